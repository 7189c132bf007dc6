"""One connection to one dispatcher, and the ways to wait on it. Its base is in the glue.

Once a connection is no longer `usable` it stays so, and a wait on it raises Lost.
"""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from ipcrt import _glue
from ipcrt._client.connection.calls import Apply, Call, Calls, Lost, Notice, encode_request
from ipcrt._client.connection.feeds import FeedCache
from ipcrt._client.connection.routes import RouteCache
from ipcrt._client.operation import FOREVER, GRACE, Operation, sleep, with_grace
from ipcrt._core import lib
from ipcrt._glue import Completion, Mapping
from ipcrt._protocol import control, packets
from ipcrt.errors import Closed, Full, Timeout

UNACKED_WARNING = 10_000


class Connection(_glue.Connection):
    name: str
    system: str
    id_prefix: int
    calls: Calls
    route_cache: RouteCache
    feed_cache: FeedCache
    acks_in_doubt: threading.Event  # shared by all the app's connections
    given_up = False  # by `close`
    flushed_acks = 0  # how many of its `acks` a flush has vouched for
    turn = 0  # counts receives, so that the queues in a list take turns
    watcher: Any = None  # an event loop's

    @classmethod
    def open(cls, channel: socket.socket, hello: control.Hello, deadline: float) -> Operation[Self]:
        """Takes over `channel`. Raises Lost if no welcome comes."""
        buffer = memoryview(bytearray(packets.MAX_REPLY))
        # A packet must fit in the socket's buffer, which `net.core.wmem_default` may keep small.
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, packets.MAX_REQUEST)
        asked_ns = time.monotonic_ns()
        while not packets.send_first(channel, encode_request(1, hello)):
            if time.monotonic() >= deadline:
                raise Lost
            yield from sleep(packets.RETRY_SECONDS)
        try:
            while (received := packets.receive(channel, buffer)) is None:
                if time.monotonic() >= deadline:
                    raise Lost
                yield channel, 0, deadline, None
        except EOFError:
            raise Lost from None
        packet, fds = received
        try:
            welcome = packets.result_of(packets.decode_reply(packet, fds), control.Welcome)
            if len(fds) < 3:
                raise Full(packets.OUT_OF_DESCRIPTORS)
            # The clocks differ only across time namespaces.
            same_clock = asked_ns <= welcome.clock_ns <= time.monotonic_ns()
            offset_ns = 0 if same_clock else welcome.clock_ns - time.monotonic_ns()
            lanes, alive = Mapping(fds[0], lib.ipcrt_lanes_size(), True), Mapping(fds[1], 4)
            self = cls(lanes, alive, fds.pop(), offset_ns)
        finally:
            packets.close_all(fds)
        self.name, self.system, self.id_prefix = welcome.name, welcome.system, welcome.id_prefix
        self.unacked_threshold = UNACKED_WARNING
        self.calls = calls = Calls(self, channel, buffer)
        self.route_cache, self.feed_cache = RouteCache(self, calls), FeedCache(self, calls)
        return self

    @property
    def closed_by_app(self) -> bool:
        """Otherwise, if it is not usable, the runtime has ended it."""
        return self.given_up or self.inherited

    def closed_error(self) -> Closed:
        if self.inherited:
            return Closed(
                f"the app {self.name!r} belongs to the parent of this process; connect again"
            )
        return Closed(f"the app {self.name!r} has been closed")

    def shut(self) -> None:
        """Wakes all who wait on it. Messages already taken stay readable."""
        with self.calls.lock:
            self.end()
            self.poll()
            self.calls.close()
            self.route_cache.clear()
            for table in (self.routes, self.feeds, self.mappings, self.completions):
                table.clear()

    def poll(self) -> None:
        """Take in statuses, receipts, replies and notices."""
        if not self.drain() or self.inherited:
            return
        with self.calls.lock:
            count = self.control_count
            self.calls.read(self._on_notice)
            self.control_seen = count
            if self.replies:
                self.replies.missing = None  # What has just been read may be its payload.
                self.drain()
                self.feed_cache.fetch_reply(self.replies)

    def _on_notice(self, notice: Notice) -> None:
        match notice:
            case control.ArenaRetired():
                self.route_cache.on_arena_retired(notice)
            case control.LimitsChanged():
                self.route_cache.on_limits_changed(notice)
            case control.FeedClosed():
                self.feed_cache.on_feed_closed(notice)

    def until(
        self, ready: Callable[[], Any], deadline: float = FOREVER, subject: Any = None
    ) -> Operation[bool]:
        """Whether `ready`, which only the dispatcher can bring about, came true in time."""
        while True:
            seen, usable = self.signal, self.usable
            self.poll()
            if ready():
                return True
            if not usable:
                raise Lost
            if time.monotonic() >= deadline:
                return False
            yield self, seen, deadline, subject

    def expect(self, ready: Callable[[], Any], deadline: float, subject: Any) -> Operation[None]:
        """As `until`, for what a working dispatcher does at once. It may overrun the deadline."""
        if not (yield from self.until(ready, with_grace(deadline), subject)):
            raise not_answering()

    def status(self, completion: Completion, deadline: float = FOREVER) -> Operation[int]:
        yield from self.until(lambda: completion.status, deadline, completion)
        return completion.status

    def record(
        self,
        kind: int,
        flags: int = 0,
        argument: int = 0,
        payload: bytes = b"",
        completion: bool = False,
        deadline: float = FOREVER,
    ) -> Operation[Any]:
        """Publish a record other than a send, and return its completion if one is asked for."""
        post = partial(self.post, kind, flags, argument, payload, completion)
        return self.with_room(post, deadline)

    def with_room(self, post: Callable[[], Any], deadline: float) -> Operation[Any]:
        """Repeat `post`, which returns something false while FIFOOut is full."""
        while True:
            seen = self.signal
            if posted := post():
                return posted
            yield from self.expect_room(seen, deadline)

    def changed(self, seen: int, deadline: float, subject: Any = None) -> Operation[bool]:
        """Wait for room in FIFOOut. Those with the same subject can take turns."""
        return self.until(lambda: self.signal != seen, deadline, subject)

    def expect_room(self, seen: int, deadline: float, subject: Any = None) -> Operation[None]:
        return self.expect(lambda: self.signal != seen, deadline, subject)

    def result(self, call: Call | None, deadline: float = FOREVER) -> Operation[Any]:
        """With no call, it gives the socket a moment to drain."""
        if call is None:
            self.poll()
            if time.monotonic() >= deadline + GRACE:
                raise not_answering()
            return (yield from sleep(packets.RETRY_SECONDS))
        yield from self.expect(lambda: call.done, deadline, call)
        if call.error:
            raise call.error
        return call.result

    def call(
        self,
        request: control.Request,
        kind: Any = None,
        deadline: float = FOREVER,
        apply: Apply | None = None,
        fds: Sequence[int] = (),
    ) -> Operation[Any]:
        while not (call := self.calls.start(request, kind, apply, fds)):
            yield from self.result(None, deadline)
        return (yield from self.result(call, deadline))


def not_answering() -> Timeout:
    return Timeout(f"the dispatcher has not answered for {GRACE:.0f} s; see `ipcrt status`")
