"""A connection's open routes, and the arenas that hold their larger bodies.

Both are bounded caches: opening a slot that is in use closes what was in it. They change only under
the lock of the connection's calls, which the caller of a `start_` method holds.
"""

import os
from collections.abc import Callable
from typing import Any, Literal

from ipcrt import _glue
from ipcrt._base import kernel
from ipcrt._client.connection.calls import Call, Calls
from ipcrt._client.connection.slots import Slots
from ipcrt._core import lib
from ipcrt._glue import MAX_SHARED_ARENA, PUBLISH, REQUEST, Draft, Mapping, Route
from ipcrt._protocol import control
from ipcrt.errors import Full

_MIB = 1 << 20
_PURPOSES: dict[int, Any] = {REQUEST: "request", PUBLISH: "publish"}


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


class RouteCache:
    def __init__(self, connection: _glue.Connection, calls: Calls) -> None:
        self._connection, self._calls = connection, calls
        self._route_slots = Slots(lib.IPCRT_ROUTES)
        self._arena_slots = Slots(lib.IPCRT_ARENAS)
        self._arenas: dict[int, _Arena] = {}  # by audience
        self._opening: dict[object, Call] = {}

    def forget(self, route: OpenRoute) -> None:
        with self._calls.lock:
            if not route.retired:
                route.retired, route.arena = True, None
                self._connection.routes.pop(route.key, None)
                self._route_slots.free(route.slot)

    def start_route(self, draft: Draft) -> Call | None:
        """Ask for the draft's route, unless that has been done. None means to try again soon."""
        routes, key = self._connection.routes, draft.route_key
        if call := self._opening.get(key):
            return call
        while (slot := self._route_slots.take()) is None:
            idle = next((route for route in routes.values() if not route.pending_sends), None)
            if not idle:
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
        purpose = _PURPOSES.get(draft.purpose, "send")
        request = control.OpenRoute(slot, to, type, confirm_to, purpose, draft.id_prefix)
        call = self._calls.start(request, control.RouteOpened, install, (), clean_up)
        return self._track(key, call, clean_up)

    def _track(self, key: object, call: Call | None, clean_up: Callable[[], None]) -> Call | None:
        if call:
            self._opening[key] = call
        else:
            clean_up()
        return call

    def start_arena(self, route: OpenRoute, size: int, roomy: bool) -> Call | Literal[True] | None:
        """Ask for a larger arena for the route. True if `attach` is all that it needs."""
        arena = self._arenas.get(route.audience)
        if route.retired or (arena and route.arena is not arena.mapping):
            return True
        size = -(-size // _MIB) * _MIB
        if roomy:  # Only the pages that get used cost memory, so there is little to lose.
            outgrown = arena.mapping.size if arena else 0
            size = max(size, min(4 * max(size, outgrown), MAX_SHARED_ARENA))
        return self._opening.get(route.audience) or self._start_arena(route.audience, size)

    def attach(self, route: OpenRoute) -> None:
        with self._calls.lock:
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
            call = self._calls.start(request, int, install, [fd], clean_up)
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
        if (arena := route.arena) and arena.size > MAX_SHARED_ARENA:
            with self._calls.lock:
                self._drop_arena(route.audience)

    def on_arena_retired(self, notice: control.ArenaRetired) -> None:
        self._connection.mappings.pop(notice.number, None)
        for audience, arena in list(self._arenas.items()):
            if arena.number == notice.number:
                self._drop_arena(audience)

    def on_limits_changed(self, notice: control.LimitsChanged) -> None:
        for route in self._connection.routes.values():
            if route.audience == notice.audience:
                route.limits = notice.limits

    def clear(self) -> None:
        for audience in list(self._arenas):
            self._drop_arena(audience)
        self._opening.clear()
