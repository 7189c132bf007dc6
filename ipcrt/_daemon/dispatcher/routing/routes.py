"""Opening routes and feeds, and checking those that are open against a new configuration."""

import itertools

from msgspec import structs

from ipcrt._base import names
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.apps.app import App, Feed, Leg, Route
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.brokers import Replicas
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.dispatcher.routing.replies import reply_prefix
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.services.triggers import Triggers
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, Error

_LIMITS_OF_ANY_QUEUE = ["its max_bytes", "its size"]


class Traffic:
    def __init__(
        self, directory: Directory, topics: Topics, triggers: Triggers, replicas: Replicas
    ) -> None:
        self._replicas = replicas
        self._directory, self._topics, self._triggers = directory, topics, triggers
        self._feed_numbers = itertools.count(1)

    def open_route(self, asked: Asked, request: control.OpenRoute) -> None:
        app: App = asked.peer.app
        if replaced := app.routes.get(request.slot):
            replaced.close()
        try:
            legs = self._resolve(app, request)
        except Error as error:
            self._directory.tracers.refused(self._attempt(app, request), error)
            raise
        route = Route(app, request, legs)
        if publishing := request.purpose == "publish":
            self._topics.track(route)
        may_persist = (publishing or legs[0].queue.keeps_messages) and not route.synchronous
        opened = control.RouteOpened(
            persistent=may_persist and any(leg.persistent for leg in legs),
            may_persist=may_persist,
            synchronous=route.synchronous,
            audience=route.audience,
            limits=legs[0].queue.limit_texts if len(legs) == 1 else _LIMITS_OF_ANY_QUEUE,
            reply_prefix="" if publishing else reply_prefix(legs[0].origin.reply_to),
            replicated=not publishing and legs[0].queue.kind == "outgoing",
        )
        lib.ipcrt_drain(app.core)  # Its first credit is there when it hears.
        asked.answer(opened)

    def _attempt(self, app: App, request: control.OpenRoute) -> Origin:
        system, topic = self._directory.system, request.to if request.purpose == "publish" else ""
        to = request.to if "@" in request.to else f"{request.to}@{system}"
        return Origin(app.id_prefix, f"{app.name}@{system}", request.type or "", to, topic=topic)

    def _resolve(self, app: App, request: control.OpenRoute) -> list[Leg]:
        directory, system = self._directory, self._directory.system
        type = "" if request.type is None else names.check_type(request.type)
        if type.startswith(names.RESERVED_PREFIX):
            raise ValueError(f"types that start with {names.RESERVED_PREFIX!r} are the runtime's")
        if carried := self._replicas.carried_by(app):
            return [self._replicas.leg_for(app, carried, request)]
        origin = Origin(app.id_prefix, f"{app.name}@{system}", type, "", path=system)
        if request.purpose == "publish":
            origin = structs.replace(origin, topic=names.check_own_name(request.to, "topic"))
            targets = self._topics.subscribers(app.who, request.to, request.type)
        else:
            steps = directory.steps(request.to)
            targets = [(steps, directory.destination(app.who, steps, request.type))]
        if request.purpose == "request":
            reply_to = directory.replies.address_for(app.id_prefix, "@".join(steps[-1]))
            origin = structs.replace(origin, reply_to=reply_to)
        elif request.confirm_to is not None:
            confirm_to = self._answer_address(app, request.confirm_to)
            origin = structs.replace(origin, confirm_to=confirm_to)
        return [self._leg(directory.addressed(origin, way, to), to) for way, to in targets]

    def _leg(self, origin: Origin, queue: Queue) -> Leg:
        return Leg(origin, queue, self._directory.persists_by_default(queue, origin.to))

    def _answer_address(self, app: App, confirm_to: str) -> str:
        """A receipt needs no rule, but must not be a way to fill someone else's queue."""
        directory = self._directory
        steps = directory.steps(confirm_to)
        directory.check_visible(app, steps)
        directory.destination(None, steps, None)
        return "@".join(steps[-1])

    def open_feed(self, asked: Asked, request: control.OpenFeed) -> None:
        app: App = asked.peer.app
        if replaced := app.feeds.get(request.slot):
            replaced.close()
        queue = self._readable(app, request.queue)
        feed = Feed(app, request, queue, next(self._feed_numbers), self._triggers.consumer_left)
        asked.answer(control.FeedOpened(feed.number, queue.kind == "replicated"))

    def _readable(self, app: App, address: str | None) -> Queue:
        if address == names.REPLY_PREFIX:
            return self._directory.replies.queue_of(app.id_prefix)
        if carried := self._replicas.carried_by(app):
            return self._directory.destination(None, [(carried.name, self._directory.system)], None)
        queue = self._directory.source(app, address)
        if (
            queue.name.removeprefix(names.OUTGOING_PREFIX) in self._directory.config.replicated()
            and queue.kind == "outgoing"
        ):
            raise Denied(f"only its gateway takes from {queue.name!r}; `browse` it instead")
        if queue.kind == "transmission":
            raise Denied(f"only its link takes from {queue.name!r}; `browse` it instead")
        if queue.kind == "own" and queue is not app.own_queue:
            raise Denied(
                f"only the app {queue.name!r} takes from its own queue; `browse` it instead"
            )
        return queue

    def review(self, app: App) -> None:
        """Close what would not be opened the same way now. The rest keep their places in line."""
        for route in list(app.routes.values()):
            try:
                if self._resolve(app, route.request) == route.legs:
                    continue
            except Error:
                pass
            route.close()
        for feed in list(app.feeds.values()):
            try:
                if self._readable(app, feed.request.queue) is feed.queue:
                    continue
            except Error:
                pass
            feed.close()
