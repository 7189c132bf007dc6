"""A connected app, and the routes and feeds that it has open in the core.

While a route or a feed is open it is listed both by its app and by its queues.
"""

import hashlib
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ipcrt import _core
from ipcrt._base import kernel
from ipcrt._base.names import RESERVED_PREFIX
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.base.connection import Connection
from ipcrt._daemon.dispatcher.base.counters_writer import Slot
from ipcrt._daemon.dispatcher.base.origins import intern
from ipcrt._daemon.dispatcher.base.quotas import Account
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, Target
from ipcrt._protocol import control

LANES_COST: int = lib.IPCRT_OUT_BYTES + (128 << 10)


class App:
    def __init__(self, connection: Connection, account: Account, slot: Slot, alive_fd: int) -> None:
        """Raises OSError. `handed_over` are the app's ends, which the caller sends and closes."""
        self.connection, self.account, self.slot = connection, account, slot
        self.name, self.who = connection.who.app, connection.who
        self.id_prefix = secrets.randbits(64)
        self.own_queue: Queue | None = None  # None if it has the name of a standing queue
        self.routes: dict[int, Route] = {}  # by slot
        self.feeds: dict[int, Feed] = {}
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
            slot.label("app", self.name, connection.pid, connection.uid)

    def _open_lanes(self, lanes: int) -> "_core.CClient":
        os.ftruncate(lanes, lib.ipcrt_lanes_size())
        kernel.seal(lanes, kernel.FIXED_SIZE)
        counters = self.slot.counters("struct ipcrt_app_counters")
        bell, memory = self.bell.fileno(), self.account.memory
        if core := lib.ipcrt_client_open(self.id_prefix, lanes, bell, memory, counters):
            return core
        raise kernel.last_error()

    def create_own_queue(self, queues: Queues, kind: Kind, hello: control.Hello) -> None:
        acks = hello.acks and kind is Kind.OWN
        self.own_queue = queues.create(self.name, kind, hello.settings, acks)

    def close_routes_and_feeds(self) -> None:
        lib.ipcrt_drain(self.core)  # What it sent before it went still counts.
        for route in list(self.routes.values()):
            route.close()
        for feed in list(self.feeds.values()):
            feed.close()


class Apps:
    """The apps that are connected."""

    def __init__(self) -> None:
        self.by_name: dict[str, App] = {}
        self.by_id_prefix: dict[int, App] = {}
        self.by_connection: dict[Connection, App] = {}
        self.on_connected: list[Callable[[App], None]] = []
        # These are also given whether the app left in an orderly way.
        self.on_leaving: list[Callable[[App, bool], None]] = []  # Its feeds are still open.
        self.on_left: list[Callable[[App, bool], None]] = []

    def add(self, app: App) -> None:
        self.by_name[app.name] = self.by_id_prefix[app.id_prefix] = app
        self.by_connection[app.connection] = app

    def remove(self, app: App) -> None:
        del self.by_name[app.name], self.by_id_prefix[app.id_prefix]
        del self.by_connection[app.connection]


class Route:
    def __init__(self, app: App, request: control.OpenRoute, targets: list[Target]) -> None:
        self._app, self.connection = app, app.connection
        self.request, self.targets = request, targets
        self._queues = {target.queue for target in targets}
        self.audience = _audience(self._queues)
        for_core = [_core_target(target) for target in targets]
        self._core = lib.ipcrt_route_open(
            app.core, request.slot, for_core, len(targets), self.audience
        )
        for target in for_core:
            lib.ipcrt_origin_release(target["origin"])
        self.synchronous = lib.ipcrt_route_synchronous(self._core)
        self.on_closed: list[Callable[[Route], None]] = []
        app.routes[request.slot] = self
        for queue in self._queues:
            queue.routes.add(self)

    def close(self) -> None:
        """The app finds out when it next sends, and opens the route again."""
        lib.ipcrt_route_close(self._core)
        del self._app.routes[self.request.slot]
        for queue in self._queues:
            queue.routes.remove(self)
        for listener in self.on_closed:
            listener(self)

    def close_if_outdated(self) -> None:
        if self.synchronous != lib.ipcrt_route_synchronous(self._core):
            self.close()


def _core_target(target: Target) -> dict[str, Any]:
    """A `struct ipcrt_target`, whose origin the caller releases."""
    origin = target.origin
    scope = (origin.to + (origin.topic and f"@{origin.topic}")).encode()
    return {
        "queue": target.queue.core,
        "origin": intern(origin),
        "key_salt": hashlib.blake2b(scope, digest_size=lib.IPCRT_KEY_BYTES).digest(),
        "persistent": target.persistent,
    }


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
        on_closed: list[Callable[[Queue], None]],
    ) -> None:
        self._app, self.connection = app, app.connection
        self.request, self.queue, self.number = request, queue, number
        wide = request.slot < lib.IPCRT_WIDE_FEEDS
        self._cost = lib.IPCRT_WIDE_BYTES if wide else 2 * lib.IPCRT_NARROW_BYTES
        self._on_closed = on_closed
        if not request.slot:  # The first comes with the connection.
            self._cost = 0
        elif wide:  # Never refused: receiving is how a user gets back under its quota.
            app.account.count(self._cost)
        else:
            app.account.charge(self._cost, f"receiving from {queue.name!r}")
        self.core = lib.ipcrt_feed_open(app.core, request.slot, queue.core)
        app.feeds[request.slot] = self
        queue.feeds.add(self)

    def close(self) -> None:
        lib.ipcrt_feed_close(self.core)
        del self._app.feeds[self.request.slot]
        self.queue.feeds.remove(self)
        self._app.account.count(-self._cost)
        self.connection.notify(control.FeedClosed(self.number))
        for listener in self._on_closed:
            listener(self.queue)
