"""A connection's open routes, and the arenas that hold their larger bodies."""

import os
from collections.abc import Callable
from typing import Literal

from ipcrt._base import kernel, names
from ipcrt._client.connection import Call, Connection
from ipcrt._client.operation import Operation
from ipcrt._core import lib
from ipcrt._glue import LARGEST_SHARED_ARENA, PUBLISH, REQUEST, Draft, Mapping, Route
from ipcrt._protocol import control
from ipcrt.errors import Full

_MIB = 1 << 20
_INLINE_SPELL = 1 << 16  # Sends that stay inline after an arena was refused.
_PURPOSES: dict[int, Literal["request", "publish"]] = {REQUEST: "request", PUBLISH: "publish"}


class OpenRoute(Route):
    to: str
    description: str  # of what it leads to, for errors
    audience: int
    synchronous: bool
    limits: list[str]


class _Arena:
    def __init__(self, slot: int, number: int, mapping: Mapping) -> None:
        self.slot, self.number, self.mapping = slot, number, mapping
        self.routes: list[OpenRoute] = []


class Slots:
    """Numbers below a bound, the last freed first."""

    def __init__(self, count: int) -> None:
        self._unused = iter(range(count))
        self._freed: list[int] = []

    def take(self) -> int | None:
        return self._freed.pop() if self._freed else next(self._unused, None)

    def free(self, slot: int) -> None:
        self._freed.append(slot)


class Routes:
    """Both are bounded caches. Opening a slot that is in use closes what was in it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._route_slots = Slots(lib.IPCRT_ROUTES)
        self._arena_slots = Slots(lib.IPCRT_ARENAS)
        self._arenas: dict[int, _Arena] = {}  # by audience
        self._opening: dict[object, Call] = {}
        connection.on_notice[control.ArenaRetired] = self._arena_retired
        connection.on_notice[control.LimitsChanged] = self._limits_changed

    def open(self, draft: Draft) -> Operation[OpenRoute]:
        connection = self._connection
        if draft.purpose == PUBLISH:
            names.check_own_name(draft.to, "topic")
        else:
            names.split_address(draft.to)
        if draft.type is not None:
            names.check_type(draft.type)
        if draft.confirm_to is not None:
            names.split_address(draft.confirm_to, "address in confirm_to")
        while (route := connection.routes.get(key := draft.route_key)) is None:
            with connection.lock:
                if key in connection.routes:
                    continue
                call = self._opening.get(key) or self._start_route(key, draft)
            yield from connection.result(call, draft.deadline)
        return route  # type: ignore[no-any-return]

    def forget(self, route: OpenRoute) -> None:
        with self._connection.lock:
            if not route.retired:
                route.retired, route.arena = True, None
                self._connection.routes.pop(route.key, None)
                self._route_slots.free(route.slot)

    def _start_route(self, key: object, draft: Draft) -> Call | None:
        routes = self._connection.routes
        while (slot := self._route_slots.take()) is None:
            if not (idle := next((route for route in routes.values() if not route.asking), None)):
                return None
            self.forget(idle)
        to = str(draft.to)
        description = f"a subscriber to {to!r}" if draft.purpose == PUBLISH else repr(to)

        def install(opened: control.RouteOpened, _: list[int]) -> None:
            route = OpenRoute(slot, opened.persistent, opened.may_persist)
            route.key, route.to, route.synchronous = key, to, opened.synchronous
            route.audience, route.limits = opened.audience, opened.limits
            route.description = description
            route.reply_prefix = opened.reply_prefix.encode() or None
            route.replicated = opened.replicated
            routes[key] = route

        def clean_up() -> None:
            self._opening.pop(key, None)
            if key not in routes:
                self._route_slots.free(slot)

        type, confirm_to = (text and str(text) for text in (draft.type, draft.confirm_to))
        request = control.OpenRoute(
            slot, to, type, confirm_to, _PURPOSES.get(draft.purpose, "send")
        )
        call = self._connection.start_call(request, control.RouteOpened, install, (), clean_up)
        return self._track(key, call, clean_up)

    def _track(self, key: object, call: Call | None, clean_up: Callable[[], None]) -> Call | None:
        if call:
            self._opening[key] = call
        else:
            clean_up()
        return call

    def provide_arena(self, route: OpenRoute, size: int, deadline: float) -> Operation[None]:
        """Give the route an arena, or a larger one. It may need asking again."""
        if self._connection.control_count != self._connection.control_seen:
            self._connection.attend()  # The arena that it has may do, once the notices are read.
            return
        try:
            yield from self._replace_arena(route, size, deadline, roomy=True)
        except Full:
            if size <= lib.IPCRT_MAX_INLINE:
                route.medium_sends = -_INLINE_SPELL
                return
            yield from self._replace_arena(route, size, deadline, roomy=False)

    def _replace_arena(
        self, route: OpenRoute, size: int, deadline: float, roomy: bool
    ) -> Operation[None]:
        with self._connection.lock:
            arena, call = self._arenas.get(route.audience), self._opening.get(route.audience)
            if route.retired or (arena and route.arena is not arena.mapping):
                self._attach(route)
                return
            least = -(-size // _MIB) * _MIB
            wanted = _roomy_size(least, arena.mapping.size if arena else 0) if roomy else least
            call = call or self._start_arena(route.audience, wanted)
        yield from self._connection.result(call, deadline)
        self._attach(route)

    def _attach(self, route: OpenRoute) -> None:
        with self._connection.lock:
            if (arena := self._arenas.get(route.audience)) and not route.retired:
                route.arena = arena.mapping
                arena.routes = [*(other for other in arena.routes if not other.retired), route]

    def _start_arena(self, audience: int, size: int) -> Call | None:
        self._drop_arena(audience)
        while (slot := self._arena_slots.take()) is None:
            if not self._arenas:
                return None
            self._drop_arena(next(iter(self._arenas)))

        def install(number: int, _: list[int]) -> None:
            mapping.make_arena(self._connection, slot)
            self._arenas[audience] = _Arena(slot, number, mapping)

        def clean_up() -> None:
            self._opening.pop(audience, None)
            if audience not in self._arenas:
                self._arena_slots.free(slot)

        call, fd = None, None
        try:
            fd = kernel.memfd("arena")
            os.ftruncate(fd, size)
            mapping = Mapping(fd, size, True)
            mapping.add_copy_on_write(fd)
            kernel.seal(fd, kernel.ONE_WRITER)
            request = control.OpenArena(slot, audience)
            call = self._connection.start_call(request, int, install, [fd], clean_up)
        except OSError as error:
            raise Full(f"cannot get {size:,} bytes of shared memory: {error.strerror}") from None
        finally:
            self._track(audience, call, clean_up)
            if fd is not None:
                os.close(fd)
        return call

    def _drop_arena(self, audience: int) -> None:
        if arena := self._arenas.pop(audience, None):
            for route in arena.routes:
                route.arena, route.medium_sends = None, 0
            self._arena_slots.free(arena.slot)

    def drop_outsize_arena(self, route: OpenRoute) -> None:
        if (arena := route.arena) and arena.size > LARGEST_SHARED_ARENA:
            with self._connection.lock:
                self._drop_arena(route.audience)

    def _arena_retired(self, notice: control.ArenaRetired) -> None:
        self._connection.mappings.pop(notice.number, None)
        for audience, arena in list(self._arenas.items()):
            if arena.number == notice.number:
                self._drop_arena(audience)

    def _limits_changed(self, notice: control.LimitsChanged) -> None:
        for route in self._connection.routes.values():
            if route.audience == notice.audience:
                route.limits = notice.limits

    def clear(self) -> None:
        for audience in list(self._arenas):
            self._drop_arena(audience)
        self._opening.clear()


def _roomy_size(least: int, outgrown: int) -> int:
    """Only the pages that get used cost memory, so there is little to lose by asking for more."""
    return max(least, min(max(least * 4, outgrown * 4), LARGEST_SHARED_ARENA))
