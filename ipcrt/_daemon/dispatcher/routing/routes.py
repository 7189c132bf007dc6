"""Opening routes: the name and the policy are looked up once, and the core keeps the answer."""

from contextlib import suppress

from msgspec import structs

from ipcrt._base import names
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.apps.app import App, Route
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transports
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Target
from ipcrt._daemon.dispatcher.routing.replies import Replies, reply_prefix
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.routing.tracers import Tracers
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Error

_LIMITS_OF_ANY_QUEUE = ["its max_bytes", "its size"]


class Routes:
    def __init__(
        self,
        current: CurrentConfig,
        resolver: Resolver,
        replies: Replies,
        topics: Topics,
        tracers: Tracers,
        transports: Transports,
        handlers: Handlers,
    ) -> None:
        self._current, self._resolver, self._replies = current, resolver, replies
        self._topics, self._tracers, self._transports = topics, tracers, transports
        handlers.for_apps(control.OpenRoute, self._open)

    def _open(self, app: App, call: Call, request: control.OpenRoute) -> None:
        if replaced := app.routes.get(request.slot):
            replaced.close()
        try:
            targets = self._resolve(app, request)
        except Error as error:
            self._tracers.refused(self._attempt(app, request), error)
            raise
        route = Route(app, request, targets)
        if publishing := request.purpose == "publish":
            self._topics.track(route)
        durable = publishing or lib.ipcrt_queue_is_durable(targets[0].queue.core)
        may_persist = durable and not route.synchronous
        opened = control.RouteOpened(
            persistent=may_persist and any(target.persistent for target in targets),
            may_persist=may_persist,
            synchronous=route.synchronous,
            audience=route.audience,
            limits=targets[0].queue.limit_texts if len(targets) == 1 else _LIMITS_OF_ANY_QUEUE,
            reply_prefix="" if publishing else reply_prefix(targets[0].origin.reply_to),
            replicated=not publishing and targets[0].queue.kind is Kind.OUTGOING,
        )
        lib.ipcrt_drain(app.core)  # So that the first credit is there before the answer.
        call.answer(opened)

    def _attempt(self, app: App, request: control.OpenRoute) -> Origin:
        system, topic = self._current.system, request.to if request.purpose == "publish" else ""
        to = request.to if "@" in request.to else f"{request.to}@{system}"
        return Origin(app.id_prefix, f"{app.name}@{system}", request.type or "", to, topic=topic)

    def _resolve(self, app: App, request: control.OpenRoute) -> list[Target]:
        resolver, system = self._resolver, self._current.system
        type = "" if request.type is None else names.check_type(request.type)
        if type.startswith(names.RESERVED_PREFIX):
            raise ValueError(f"types that start with {names.RESERVED_PREFIX!r} are the runtime's")
        if transport := self._transports.of(app.name):
            return [transport.target(app, request)]
        origin = Origin(app.id_prefix, f"{app.name}@{system}", type, "", path=system)
        if request.purpose == "publish":
            origin = structs.replace(origin, topic=names.check_own_name(request.to, "topic"))
            destinations = self._topics.subscribers(app.who, request.to, request.type)
        else:
            steps = self._current.steps(request.to)
            destinations = [(steps, resolver.destination(app.who, steps, request.type))]
        if request.purpose == "request":
            reply_to = self._replies.address_for(app.id_prefix, "@".join(steps[-1]))
            origin = structs.replace(origin, reply_to=reply_to)
        elif request.confirm_to is not None:
            confirm_to = self._answer_address(app, request.confirm_to)
            origin = structs.replace(origin, confirm_to=confirm_to)
        return [resolver.target(origin, *destination) for destination in destinations]

    def _answer_address(self, app: App, confirm_to: str) -> str:
        """A receipt needs no rule, but must not be a way to fill someone else's queue."""
        steps = self._current.steps(confirm_to)
        self._resolver.check_visible(app, steps)
        self._resolver.destination(None, steps, None)
        return "@".join(steps[-1])

    def review(self, app: App) -> None:
        """Close what would not be opened the same way now. The rest keep their places in line."""
        for route in list(app.routes.values()):
            with suppress(Error):
                if self._resolve(app, route.request) == route.targets:
                    continue
            route.close()
