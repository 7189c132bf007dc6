"""Topics: who subscribes to what.

A publisher's route has a target for each subscriber's queue, and is closed whenever that list would
change.
"""

import logging
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ipcrt._base import names
from ipcrt._config.policy import Steps, Who
from ipcrt._daemon.dispatcher.apps.app import App, Route
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.resolver import NoRoute, Resolver
from ipcrt._protocol import control
from ipcrt.errors import Conflict, Denied, Full, NoSuchQueue

log = logging.getLogger("ipcrt.dispatcher")

MAX_PATTERNS = 10_000


class Topics:
    def __init__(
        self,
        current: CurrentConfig,
        queues: Queues,
        definitions: Definitions,
        resolver: Resolver,
        handlers: Handlers,
    ) -> None:
        self._current, self._resolver = current, resolver
        self._patterns: dict[Queue, set[str]] = defaultdict(set)
        # By pattern, the queues, each with the app whose rights it has; a standing one has all.
        # The patterns are grouped by their stem, so that a topic is tried against few of them.
        self._by_stem: dict[str, dict[str, dict[Queue, Who | None]]] = {}
        self._routes: dict[str, set[Route]] = {}
        self._routed: list[str] = []  # the keys of `_routes`, sorted
        queues.on_created.append(self._close_alias_routes)
        queues.on_deleted.append(self._forget_queue)
        definitions.on_changed.append(self._update)
        handlers.for_apps(control.Subscribe, self._subscribe)
        handlers.for_apps(control.Unsubscribe, self._unsubscribe)
        for queue in queues.by_name.values():
            self._update(queue)

    def is_subscriber(self, queue: Queue) -> bool:
        return bool(self._patterns[queue])

    def subscribers(
        self, publisher: Who, topic: str, type: str | None
    ) -> list[tuple[Steps, Queue]]:
        self._current.policy.check_publish(publisher, topic, type)
        found: dict[tuple[str, str], tuple[Steps, Queue]] = {}
        for steps, queue in (*self._queues_for(topic), *self._aliases_for(topic)):
            try:
                self._current.policy.check_not_barred(publisher, steps, type)
                queue.settings.check_can_subscribe()  # An alias can lead to any queue.
                found[steps[-1]] = steps, queue
            except (Denied, ValueError) as why:
                log.warning(
                    "%r, which subscribes to %r, is passed over: %s", queue.name, topic, why
                )
        return [found[address] for address in sorted(found)]

    def _queues_for(self, topic: str) -> Iterator[tuple[Steps, Queue]]:
        stems = (topic[:length] for length in range(len(topic) + 1))
        likely = (item for stem in stems for item in self._by_stem.get(stem, {}).items())
        for queues in [queues for pattern, queues in likely if names.matches(pattern, topic)]:
            for queue, who in queues.items():
                with suppress(Denied):
                    if who:
                        self._current.policy.check_subscribe(who, topic)
                    yield [(queue.name, self._current.system)], queue

    def _aliases_for(self, topic: str) -> Iterator[tuple[Steps, Queue]]:
        for alias, patterns in self._current.config.alias_topics().items():
            if any(names.matches(pattern, topic) for pattern in patterns):
                steps = self._current.steps(alias)
                try:
                    yield steps, self._resolver.destination(None, steps, None)
                except NoRoute:
                    raise
                except NoSuchQueue:
                    continue  # An app that is not connected does not subscribe.

    def track(self, route: Route) -> None:
        topic = route.request.to
        if topic not in self._routes:
            insort(self._routed, topic)
        self._routes.setdefault(topic, set()).add(route)
        route.on_closed.append(self._forget_route)

    def _forget_route(self, route: Route) -> None:
        self._routes[topic := route.request.to].remove(route)
        if not self._routes[topic]:
            del self._routes[topic], self._routed[bisect_left(self._routed, topic)]

    def _forget_queue(self, queue: Queue) -> None:
        self._remove(queue, self._patterns[queue])
        del self._patterns[queue]

    def _subscribe(self, app: App, call: Call, request: control.Subscribe) -> None:
        patterns = [names.check_topic_pattern(pattern) for pattern in request.patterns]
        if not (queue := app.own_queue):
            raise Conflict(
                f"{app.name!r} reads a standing queue; give that the setting `topics` instead"
            )
        if not request.restoring:  # Each topic is checked when it is published, in any case.
            queue.settings.check_can_subscribe()
            for pattern in patterns:
                self._current.policy.check_subscribe(app.who, pattern)
        if len(self._patterns[queue]) + len(set(patterns) - self._patterns[queue]) > MAX_PATTERNS:
            raise Full(f"an app has at most {MAX_PATTERNS:,} subscriptions; use patterns")
        self._add(queue, patterns, app.who)
        call.answer()

    def _unsubscribe(self, app: App, call: Call, request: control.Unsubscribe) -> None:
        if queue := app.own_queue:
            self._remove(queue, [request.pattern])
        call.answer()

    def _update(self, queue: Queue) -> None:
        """A standing queue's subscriptions are among its settings."""
        self._close_alias_routes(queue)
        if queue.kind is Kind.STANDING:
            wanted = queue.settings.topics or ()
            self._remove(queue, self._patterns[queue].difference(wanted))
            self._add(queue, wanted, None)

    def _close_alias_routes(self, queue: Queue) -> None:
        for alias, patterns in self._current.config.alias_topics().items():
            if self._current.steps(alias)[-1] == (queue.name, self._current.system):
                for pattern in patterns:
                    self._close_routes(pattern)

    def _add(self, queue: Queue, patterns: Iterable[str], who: Who | None) -> None:
        for pattern in set(patterns) - self._patterns[queue]:
            self._patterns[queue].add(pattern)
            self._by_stem.setdefault(_stem(pattern), {}).setdefault(pattern, {})[queue] = who
            self._close_routes(pattern)

    def _remove(self, queue: Queue, patterns: Iterable[str]) -> None:
        for pattern in self._patterns[queue].intersection(patterns):
            self._patterns[queue].remove(pattern)
            del (table := self._by_stem[_stem(pattern)])[pattern][queue]
            if not table[pattern]:
                del table[pattern]
            if not table:
                del self._by_stem[_stem(pattern)]
            self._close_routes(pattern)

    def _close_routes(self, pattern: str) -> None:
        stem = _stem(pattern)
        first = bisect_left(self._routed, stem)
        end = bisect_right(self._routed, stem, first, key=lambda topic: topic[: len(stem)])
        for topic in self._routed[first:end] if stem != pattern else [pattern]:
            if names.matches(pattern, topic):
                for route in list(self._routes.get(topic, ())):
                    route.close()


def _stem(pattern: str) -> str:
    """What every topic that fits it starts with."""
    return pattern.partition("*")[0]
