"""Calls on a connection's control socket. Any thread may read a reply, and finish its call."""

import itertools
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ipcrt import _glue
from ipcrt._protocol import control, packets
from ipcrt.errors import Error, TooLarge

Apply = Callable[[Any, list[int]], Any]  # is given a reply's result and descriptors
Notice = control.ArenaRetired | control.FeedClosed | control.LimitsChanged
_decode_notice = msgspec.msgpack.Decoder(Notice).decode


class Lost(Exception):
    """The connection has ended. Users never see this."""


class Call:
    """A request whose reply is applied by whichever thread reads it, even if nobody waits."""

    def __init__(
        self, kind: Any, apply: Apply | None = None, clean_up: Callable[[], Any] | None = None
    ) -> None:
        self.kind, self.apply, self.clean_up = kind, apply, clean_up
        self.done = False
        self.result: Any = None
        self.error: Exception | None = None
        self.waiter: Any = None  # as a completion's

    def finish(self, reply: packets.Reply, fds: list[int]) -> None:
        try:
            self.result = packets.result_of(reply, self.kind)
            if self.apply:
                self.result = self.apply(self.result, fds)
        except (Error, ValueError, OSError) as error:
            self.error = error
        if self.clean_up:
            self.clean_up()
        self.done = True


class Calls:
    def __init__(
        self, connection: _glue.Connection, channel: socket.socket, buffer: memoryview
    ) -> None:
        # Also for the routes, arenas and feeds that calls open.
        self.lock = _glue.Guard(threading.RLock)
        self._connection, self._channel, self._buffer = connection, channel, buffer
        self._unanswered: dict[int, Call] = {}
        self._numbers = itertools.count(2)  # The hello was the first.

    def start(
        self,
        request: control.Request,
        kind: Any = None,
        apply: Apply | None = None,
        fds: Sequence[int] = (),
        clean_up: Callable[[], Any] | None = None,
    ) -> Call | None:
        """None if the socket cannot take it just now."""
        number, call = next(self._numbers), Call(kind, apply, clean_up)
        packet = encode_request(number, request)
        with self.lock:
            if not self._connection.usable:
                raise Lost
            self._unanswered[number] = call
            try:
                packets.send(self._channel, packet, fds)
            except ConnectionError:
                self._connection.end()
                raise Lost from None
            except OSError as error:
                del self._unanswered[number]
                if isinstance(error, BlockingIOError):
                    return None
                raise
        return call

    def read(self, on_notice: Callable[[Notice], None]) -> None:
        """Apply all that has come. The caller holds the lock."""
        with suppress(EOFError):
            while self._channel.fileno() >= 0 and (
                received := packets.receive(self._channel, self._buffer)
            ):
                packet, fds = received
                try:
                    self._apply(packets.decode_reply(packet, fds), fds, on_notice)
                finally:
                    packets.close_all(fds)

    def _apply(
        self, reply: packets.Reply, fds: list[int], on_notice: Callable[[Notice], None]
    ) -> None:
        if not reply.number:
            on_notice(_decode_notice(reply.result))
        elif call := self._unanswered.pop(reply.number, None):
            call.finish(reply, fds)
            if call.waiter:
                self._connection.to_wake.append(call.waiter)

    def close(self) -> None:
        self._channel.close()
        self._unanswered.clear()


def encode_request(number: int, request: control.Request) -> bytes:
    packet = packets.encode((number, request))
    if len(packet) > packets.MAX_REQUEST:
        raise TooLarge(f"the settings take more than {packets.MAX_REQUEST:,} bytes; use fewer")
    return packet
