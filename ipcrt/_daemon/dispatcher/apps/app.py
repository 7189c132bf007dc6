"""A connected app, and what it has open in the core."""

import hashlib
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from msgspec import Struct

from ipcrt._base import kernel
from ipcrt._base.names import RESERVED_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.connection import Peer
from ipcrt._daemon.dispatcher.base.quotas import Account
from ipcrt._daemon.dispatcher.base.segment import Slot
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin

LANES_COST: int = lib.IPCRT_OUT_BYTES + (128 << 10)


class App:
    def __init__(
        self, number: int, peer: Peer, account: Account, slot: Slot, alive_fd: int
    ) -> None:
        """Raises OSError. `handed_over` are the app's ends, which the caller sends and closes."""
        self.number, self.peer, self.account, self.slot = number, peer, account, slot
        self.name, self.who = peer.who.app, peer.who
        self.id_prefix = secrets.randbits(64)
        self.own_queue: Queue | None = None
        self.generated = False
        self.routes: dict[int, Route] = {}
        self.feeds: dict[int, Feed] = {}
        self.arenas: dict[int, Any] = {}
        self.bell, their_bell = socket.socketpair()
        with their_bell, ExitStack() as undo:
            undo.callback(self.bell.close)
            # Or a read would drop an out-of-band byte unseen, and close the descriptors with it.
            self.bell.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
            undo.callback(os.close, alive := os.dup(alive_fd))
            lanes = kernel.memfd("lanes")
            undo.callback(os.close, lanes)
            self.core = self._open_lanes(lanes)
            undo.pop_all()
            self.handed_over = lanes, alive, their_bell.detach()
        lib.ipcrt_client_name(self.core, self.name.encode())
        if not self.name.startswith(RESERVED_PREFIX):
            slot.label("app", self.name, peer.pid, peer.uid)

    def _open_lanes(self, lanes: int) -> Any:
        os.ftruncate(lanes, lib.ipcrt_lanes_size())
        kernel.seal(lanes, kernel.FIXED_SIZE)
        counters = self.slot.counters("struct ipcrt_app_counters")
        bell, memory = self.bell.fileno(), self.account.memory
        if core := lib.ipcrt_client_open(self.number, lanes, bell, memory, counters):
            return core
        raise kernel.last_error()

    def announce(self) -> None:
        lib.ipcrt_client_announce(self.core)

    def close_routes_and_feeds(self) -> None:
        lib.ipcrt_drain(self.core)  # What it sent before it went still counts.
        for route in list(self.routes.values()):
            route.close()
        for feed in list(self.feeds.values()):
            feed.close()


def intern(origin: Origin) -> Any:
    """The caller releases it."""
    encoded = origin.encode()
    return lib.ipcrt_origin_intern(encoded, len(encoded))


_size = ffi.new("size_t *")


def origin_bytes(interned: Any) -> bytes:
    return bytes(ffi.unpack(lib.ipcrt_origin_bytes(interned, _size), _size[0]))


class Leg(Struct, frozen=True):
    origin: Origin
    queue: Queue
    persistent: bool  # by default

    def for_core(self) -> dict[str, Any]:
        """The caller releases its origin."""
        scope = (self.origin.to + (self.origin.topic and f"@{self.origin.topic}")).encode()
        return {
            "queue": self.queue.core,
            "origin": intern(self.origin),
            "key_salt": hashlib.blake2b(scope, digest_size=lib.IPCRT_KEY_BYTES).digest(),
            "persistent": self.persistent,
        }


class Route:
    def __init__(self, app: App, request: control.OpenRoute, legs: list[Leg]) -> None:
        self.app, self.request, self.legs = app, request, legs
        self._queues = {leg.queue for leg in legs}
        self.audience = _audience(self._queues)
        core_legs = [leg.for_core() for leg in legs]
        self.core = lib.ipcrt_route_open(
            app.core, request.slot, core_legs, len(legs), self.audience
        )
        for leg in core_legs:
            lib.ipcrt_origin_release(leg["origin"])
        self.synchronous: bool = lib.ipcrt_route_synchronous(self.core)
        self.on_closed: Callable[[], None] = lambda: None
        app.routes[request.slot] = self
        for queue in self._queues:
            queue.routes.add(self)

    def close(self) -> None:
        """The app finds out when it next sends, and opens the route again."""
        lib.ipcrt_route_close(self.core)
        del self.app.routes[self.request.slot]
        for queue in self._queues:
            queue.routes.remove(self)
        self.on_closed()


def _audience(queues: set[Queue]) -> int:
    """Routes share an arena only if the same queues, and so the same readers, get all of it."""
    numbers = sorted(queue.number for queue in queues)
    if len(numbers) == 1:
        return numbers[0]
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:8]) >> 2 | 1 << 62


class Feed:
    def __init__(
        self,
        app: App,
        request: control.OpenFeed,
        queue: Queue,
        number: int,
        on_closed: Callable[[Queue], None],
    ) -> None:
        self.app, self.request, self.queue, self.number = app, request, queue, number
        wide = request.slot < lib.IPCRT_WIDE_FEEDS
        self._cost = lib.IPCRT_WIDE_BYTES if wide else 2 * lib.IPCRT_NARROW_BYTES
        self._on_closed = on_closed
        if not request.slot:  # The first comes with the connection.
            self._cost = 0
        elif wide:  # Never refused: receiving is how a user gets back under its quota.
            app.account.memory.used += self._cost
        else:
            app.account.charge(self._cost, f"receiving from {queue.name!r}")
        self.core = lib.ipcrt_feed_open(app.core, request.slot, queue.core)
        app.feeds[request.slot] = self
        queue.feeds.add(self)

    def close(self) -> None:
        lib.ipcrt_feed_close(self.core)
        del self.app.feeds[self.request.slot]
        self.queue.feeds.remove(self)
        self.app.account.refund(self._cost)
        self.app.peer.notify(control.FeedClosed(self.number))
        self._on_closed(self.queue)
