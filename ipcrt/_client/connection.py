"""One connection to one dispatcher: its lanes, and calls on its control socket."""

import itertools
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from ipcrt._client.operation import FOREVER, GRACE, Operation, sleep, with_grace
from ipcrt._core import lib
from ipcrt._glue import Feed, Guard, Mapping, Session, Ticket
from ipcrt._protocol import control
from ipcrt.errors import Error, Full, Timeout, TooLarge

UNACKED_WARNING = 10_000
_decode_notice = msgspec.msgpack.Decoder(
    control.ArenaRetired | control.FeedClosed | control.LimitsChanged
).decode


class Lost(Exception):
    """The connection has ended. Users never see this."""


class Call:
    """A request whose reply is applied by whichever thread reads it, even if nobody waits."""

    def __init__(self, kind: Any, apply: Callable[[Any, list[int]], Any] | None) -> None:
        self.kind, self.apply = kind, apply
        self.done = False
        self.result: Any = None
        self.error: Exception | None = None
        self.clean_up: Callable[[], Any] | None = None
        self.waiter: Any = None  # as a ticket's

    def finish(self, reply: control.Reply, fds: list[int]) -> None:
        try:
            self.result = control.result_of(reply, self.kind)
            if self.apply:
                self.result = self.apply(self.result, fds)
        except (Error, ValueError, OSError) as error:
            self.error = error
        if self.clean_up:
            self.clean_up()
        self.done = True


class Connection(Session):
    channel: socket.socket
    name: str
    system: str
    id_prefix: int
    given_up: bool  # by `close`
    lock: Guard  # for the control socket, and the routes, arenas and feeds that it opens
    acks_in_doubt: threading.Event  # shared by all the app's connections
    on_notice: dict[type, Callable[[Any], None]]
    on_reply_missing: Callable[[Feed], None]
    see_through: Callable[[Operation[None]], None]  # runs what no caller will await
    watcher: Any = None  # an event loop's
    _calls: dict[int, Call]
    _numbers: "itertools.count[int]"
    _buffer: memoryview

    @classmethod
    def open(cls, channel: socket.socket, hello: control.Hello, deadline: float) -> Operation[Self]:
        """Takes over `channel`. Raises Lost if no welcome comes."""
        buffer = memoryview(bytearray(control.MAX_REPLY))
        # A packet must fit in the socket's buffer, which `net.core.wmem_default` may keep small.
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, control.MAX_REQUEST)
        asked_ns = time.monotonic_ns()
        while not control.send_first(channel, _encode_request(1, hello)):
            if time.monotonic() >= deadline:
                raise Lost
            yield from sleep(control.RETRY_SECONDS)
        try:
            while (received := control.receive(channel, buffer)) is None:
                if time.monotonic() >= deadline:
                    raise Lost
                yield channel, 0, deadline, None
        except EOFError:
            raise Lost from None
        packet, fds = received
        try:
            welcome = control.result_of(control.decode_reply(packet, fds), control.Welcome)
            if len(fds) < 3:
                raise Full(control.OUT_OF_DESCRIPTORS)
            # The clocks differ only across time namespaces.
            same_clock = asked_ns <= welcome.clock_ns <= time.monotonic_ns()
            offset_ns = 0 if same_clock else welcome.clock_ns - time.monotonic_ns()
            lanes, alive = Mapping(fds[0], lib.ipcrt_lanes_size(), True), Mapping(fds[1], 4)
            self = cls(lanes, alive, fds.pop(), offset_ns)
        finally:
            control.close_all(fds)
        self.channel, self._buffer = channel, buffer
        self.name, self.system, self.id_prefix = welcome.name, welcome.system, welcome.id_prefix
        self.given_up = False
        self.unacked_mark = UNACKED_WARNING
        self.lock = Guard(threading.RLock)
        self.on_notice, self._calls, self._numbers = {}, {}, itertools.count(2)
        return self

    @property
    def closed_by_app(self) -> bool:
        """Otherwise, if it is not usable, the runtime has ended it."""
        return self.given_up or self.inherited

    def shut(self) -> None:
        """Wakes all who wait on it. Messages already taken stay readable."""
        with self.lock:
            self.end()
            self.attend()
            self.channel.close()
            for cache in (self.routes, self.feeds, self.mappings, self.on_notice, self._calls):
                cache.clear()

    def attend(self) -> None:
        """Take in statuses, receipts, replies and notices."""
        if not self.pump() or self.inherited:
            return
        with self.lock:
            count = self.control_count
            with suppress(EOFError):
                while self.channel.fileno() >= 0 and (
                    received := control.receive(self.channel, self._buffer)
                ):
                    self._hear(*received)
            self.control_seen = count
            if self.replies:
                self.replies.missing = None  # What has just been heard may be its payload.
                self.pump()
                self.on_reply_missing(self.replies)

    def _hear(self, packet: bytes, fds: list[int]) -> None:
        try:
            reply = control.decode_reply(packet, fds)
            if not reply.number:
                notice = _decode_notice(reply.result)
                self.on_notice[type(notice)](notice)
            elif call := self._calls.pop(reply.number, None):
                call.finish(reply, fds)
                if call.waiter:
                    self.finished.append(call.waiter)
        finally:
            control.close_all(fds)

    def until(
        self, ready: Callable[[], Any], deadline: float = FOREVER, subject: Any = None
    ) -> Operation[bool]:
        """Whether `ready`, which only the dispatcher can bring about, came true in time."""
        while True:
            seen, usable = self.signal, self.usable
            self.attend()
            if ready():
                return True
            if not usable:
                raise Lost
            if time.monotonic() >= deadline:
                return False
            yield self, seen, deadline, subject

    def status(self, ticket: Ticket, deadline: float = FOREVER) -> Operation[int]:
        yield from self.until(lambda: ticket.status, deadline, ticket)
        return ticket.status

    def record(
        self,
        kind: int,
        flags: int = 0,
        argument: int = 0,
        payload: bytes = b"",
        ticket: bool = False,
        deadline: float = FOREVER,
    ) -> Operation[Any]:
        """Publish a record other than a send, and return its ticket if one is asked for."""
        while True:
            seen = self.signal
            if posted := self.post(kind, flags, argument, payload, ticket):
                return posted
            if not (yield from self.changed(seen, with_grace(deadline))):
                raise not_answering()

    def changed(self, seen: int, deadline: float, subject: Any = None) -> Operation[bool]:
        """Wait for room in FIFOOut. Those with the same subject can take turns."""
        return self.until(lambda: self.signal != seen, deadline, subject)

    def start_call(
        self,
        request: control.Request,
        kind: Any = None,
        apply: Callable[[Any, list[int]], Any] | None = None,
        fds: Sequence[int] = (),
        clean_up: Callable[[], Any] | None = None,
    ) -> Call | None:
        """None if the socket cannot take it just now."""
        number, call = next(self._numbers), Call(kind, apply)
        packet = _encode_request(number, request)
        call.clean_up = clean_up
        with self.lock:
            if not self.usable:
                raise Lost
            self._calls[number] = call
            try:
                control.send(self.channel, packet, fds)
            except ConnectionError:
                self.end()
                raise Lost from None
            except OSError as error:
                del self._calls[number]
                if isinstance(error, BlockingIOError):
                    return None
                raise
        return call

    def result(self, call: Call | None, deadline: float = FOREVER) -> Operation[Any]:
        """With no call, it gives the socket a moment to drain."""
        if call is None:
            self.attend()
            if time.monotonic() >= deadline + GRACE:
                raise not_answering()
            return (yield from sleep(control.RETRY_SECONDS))
        if not (yield from self.until(lambda: call.done, with_grace(deadline), call)):
            raise not_answering()
        if call.error:
            raise call.error
        return call.result

    def call(
        self,
        request: control.Request,
        kind: Any = None,
        deadline: float = FOREVER,
        apply: Callable[[Any, list[int]], Any] | None = None,
    ) -> Operation[Any]:
        while not (call := self.start_call(request, kind, apply)):
            yield from self.result(None, deadline)
        return (yield from self.result(call, deadline))


def not_answering() -> Timeout:
    return Timeout(f"the dispatcher has not answered for {GRACE:.0f} s; see `ipcrt status`")


def _encode_request(number: int, request: control.Request) -> bytes:
    packet = control.encode((number, request))
    if len(packet) > control.MAX_REQUEST:
        raise TooLarge(f"the settings take more than {control.MAX_REQUEST:,} bytes; use fewer")
    return packet
