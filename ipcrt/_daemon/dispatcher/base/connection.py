"""One control socket, and what the kernel says about the process at its other end.

Nothing here waits for that process. Its requests are left unread while answers to it are piling up
or being copied, and while descriptors that it sent are being closed.
"""

import errno
import logging
import os
import select
import socket
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Union

import msgspec

from ipcrt._base import kernel
from ipcrt._config.accounts import user_name
from ipcrt._config.policy import Who
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import refusal_for
from ipcrt._protocol import control, packets
from ipcrt.errors import Denied, Error, Full

log = logging.getLogger("ipcrt.dispatcher")

_SO_PEERGROUPS, _SO_PEERPIDFD = 59, 77
_MAX_OPEN = 20_000  # requests without an answer, and likewise replies and notices not yet sent
_MAX_COPIES = 4
_HELLO_SECONDS = 30.0
_REQUESTS_A_TURN = 16
_MAX_PAUSE = 0.25
_requests: Any = Union[tuple(control.Request.__subclasses__())]  # noqa: UP007
_decode = msgspec.msgpack.Decoder(tuple[control.Serial, _requests]).decode
_buffer = memoryview(bytearray(packets.MAX_REQUEST))


class Call:
    """A request that is owed one answer. A handler takes out of `fds` those that it keeps."""

    def __init__(self, connection: "Connection", number: int, fds: list[int]) -> None:
        self.connection, self._number, self.fds = connection, number, fds

    def answer(self, result: object = None, fds: Iterable[int] = ()) -> None:
        """`result` may be an exception. Takes over `fds`."""
        self.connection.answer(self._number, result, list(fds))

    def serve(self, action: Callable[[], None]) -> None:
        """Do the action, and answer with any error that it raises."""
        try:
            action()
        except (Error, ValueError) as error:
            if isinstance(error, Denied | Full):
                log.warning("refused pid %d: %s", self.connection.pid, error)
            self.answer(error if isinstance(error, Error) else ValueError(str(error)))
        except OSError as error:
            log.error("cannot serve %s: %s", self.connection, error)
            self.answer(refusal_for(error))
        except Exception as error:  # A restart would cost every app its non-persistent messages.
            log.exception("failed to serve %s", self.connection)
            self.answer(Error(f"the dispatcher failed at this request ({error!r}); see its log"))


class Connection:
    def __init__(
        self,
        loop: Loop,
        channel: socket.socket,
        on_request: Callable[[Call, control.Request], None],
    ) -> None:
        self._loop, self._channel, self._on_request = loop, channel, on_request
        self.pid, self.uid, gid = kernel.credentials(channel)
        self.who = Who("", self.uid, frozenset([gid, *_groups(channel)]))
        self.closed = False
        self.on_sent: list[Callable[[], None]] = []
        self.on_end: list[Callable[[bool], None]] = []  # given whether the end is orderly
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._open_calls = self._copies = self._events = 0
        self._paused = False  # for a shortage in the kernel
        self._pause = 0.0
        self._discarding = False
        self._pidfd: int | None = None
        self._watch()
        self._hello_timer = loop.call_later(_HELLO_SECONDS, lambda: self.end(orderly=True))

    def keep_open(self) -> None:
        """Without this call the connection is ended after `_HELLO_SECONDS`."""
        self._hello_timer.cancel()

    def identify(self, who: Who) -> None:
        self.who = who

    def __str__(self) -> str:
        process = f"pid {self.pid}, user {user_name(self.uid)}"
        return f"app {self.who.app!r} ({process})" if self.who.app else f"a client ({process})"

    def watch_process(self) -> None:
        """The socket alone would miss a death, if a forked child has kept it open."""
        if self._pidfd is not None:
            return
        try:
            self._pidfd = self._channel.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
        except OSError:  # Before Linux 6.5. A pid of 0 is one that this namespace cannot see.
            with suppress(ProcessLookupError):
                self._pidfd = kernel.pidfd(self.pid) if self.pid else None
        if self._pidfd is not None:
            self._loop.watch(self._pidfd, self._process_ended)

    def _process_ended(self) -> None:
        if descriptors.is_ready(self._pidfd or 0, select.POLLIN):
            self._ready()  # It may have said goodbye.
            self.end(orderly=False)

    def count_copy(self, change: int) -> None:
        """A worker has started (1) or finished (-1) copying payloads for this connection."""
        self._copies += change
        self._watch()

    @property
    def _listening(self) -> bool:
        busy = self._outbox or self._discarding or self._copies >= _MAX_COPIES
        return not self.closed and not busy

    def _watch(self) -> None:
        events = select.EPOLLOUT if self._outbox else select.EPOLLIN if self._listening else 0
        if self._paused:
            events = 0
        if self.closed or events == self._events:
            return
        if events:
            self._loop.watch(self._channel.fileno(), self._ready, events)
        else:
            self._loop.unwatch(self._channel.fileno())
        self._events = events

    def _ready(self) -> None:
        self._flush()
        for _ in range(_REQUESTS_A_TURN):
            try:
                if not self._listening or not (peeked := descriptors.peek(self._channel, _buffer)):
                    return
                packet, fds, is_whole = peeked
                if is_whole:
                    descriptors.skip_packet(self._channel)
            except (EOFError, OSError):
                self.end(orderly=False)
                return
            self._discarding = bool(fds) or not is_whole
            self._handle(packet, fds if is_whole else [])
            if self._discarding:
                self._discard(fds, is_whole)

    def _discard(self, fds: list[int], is_whole: bool) -> None:
        """Close the descriptors that the request's handler has not kept."""

        def discard() -> None:
            descriptors.close_passed(fds)
            if not is_whole:
                try:
                    descriptors.skip_packet(self._channel)
                except OSError:  # Or the request would be handled twice.
                    self._loop.call_soon(lambda: self.end(orderly=False))
            self._loop.call_soon(self._discarded)

        if fds or not is_whole:
            self._watch()
            descriptors.in_thread(self.uid, discard)
        else:
            self._discarded()

    def _discarded(self) -> None:
        self._discarding = False
        if self.closed:
            descriptors.hang_up(self.uid, self._channel)
        self._watch()

    def _handle(self, packet: bytes, fds: list[int]) -> None:
        try:
            number, request = _decode(packet)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            self.expel("a malformed request")
        else:
            if self._open_calls < _MAX_OPEN or isinstance(request, control.Goodbye):
                self._open_calls += 1
                self._on_request(Call(self, number, fds), request)
            else:
                self._send(number, Full(f"an app has at most {_MAX_OPEN:,} calls open at once"), [])

    def answer(self, number: int, result: object, fds: list[int]) -> None:
        self._open_calls -= 1
        self._send(number, result, fds)

    def _send(self, number: int, result: object, fds: list[int]) -> None:
        if self.closed:
            packets.close_all(fds)
            return
        self._outbox.append((self._encode(number, result, fds), fds))
        if len(self._outbox) == 1:
            self._flush()
        elif len(self._outbox) > _MAX_OPEN:
            self._loop.call_soon(
                lambda: self.expel("too many requests whose replies it left unread")
            )

    def _encode(self, number: int, result: object, fds: list[int]) -> bytes:
        if isinstance(result, Exception):  # A path in its text need not be UTF-8.
            result = type(result)(str(result).encode(errors="backslashreplace").decode())
        try:
            return packets.encode_reply(number, result, fds)
        except OSError as error:  # A long one needs a descriptor and memory.
            if not number:
                self._hang_up_after(error)
            return packets.encode_reply(number, refusal_for(error), fds)

    def _hang_up_after(self, error: OSError) -> None:
        """Hang up. The app takes that for a restart, and connects again."""
        log.error("cannot answer %s: %s", self, error)
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def notify(self, notice: control.Notice) -> None:
        self._send(0, notice, [])

    def _flush(self) -> None:
        while self._outbox:
            packet, fds = self._outbox[0]
            try:
                packets.send(self._channel, packet, fds)
            except packets.Shortage as shortage:
                if not self._has_hung_up():  # The kernel reports a shortage ahead of that.
                    self._wait_out(shortage)
                    break
            except BlockingIOError:
                break
            except OSError as error:
                if not isinstance(error, ConnectionError):
                    self._hang_up_after(error)
            self._pause = 0.0
            self._outbox.popleft()
            packets.close_all(fds)
            for listener in self.on_sent:
                listener()
        self._watch()

    def _has_hung_up(self) -> bool:
        return descriptors.is_ready(self._channel.fileno(), select.POLLHUP)

    def _wait_out(self, shortage: OSError) -> None:
        """The cause may be other apps, which have not read the descriptors sent to them."""

        def resume() -> None:
            self._paused = False
            self._flush()

        if self._paused:
            return
        if self._pause < _MAX_PAUSE <= self._pause * 2:
            log.warning("the answer to %s waits for the kernel: %s", self, shortage.strerror)
        self._pause = min(self._pause * 2, _MAX_PAUSE) or packets.RETRY_SECONDS
        self._paused = True
        self._loop.call_later(self._pause, resume)

    def expel(self, protocol_error: str) -> None:
        if not self.closed:
            log.warning("disconnected %s, which sent %s", self, protocol_error)
            self.end(orderly=False)

    def end(self, orderly: bool) -> None:
        if self.closed:
            return
        self.closed = True
        self._hello_timer.cancel()
        while self.on_end:
            self.on_end.pop(0)(orderly)
        for _, fds in self._outbox:
            packets.close_all(fds)
        self._outbox.clear()
        self._loop.unwatch(self._channel.fileno())
        if self._discarding:  # Another thread may be reading the socket, so it is closed later.
            self._channel.shutdown(socket.SHUT_RDWR)
        else:
            descriptors.hang_up(self.uid, self._channel)
        if self._pidfd is not None:
            self._loop.unwatch(self._pidfd)
            os.close(self._pidfd)


def _groups(channel: socket.socket) -> Iterable[int]:
    try:
        return array("I", channel.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024))
    except OSError as error:
        if error.errno != errno.ERANGE:
            raise
    # More groups than Python's getsockopt has room for; a [[deny]] could name any of them.
    from ctypes import CDLL, byref, c_uint, create_string_buffer

    groups, size = create_string_buffer(4 * 65536), c_uint(4 * 65536)
    if CDLL(None).getsockopt(
        channel.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS, groups, byref(size)
    ):
        raise OSError(errno.ERANGE, "cannot read the groups of the process")
    return array("I", groups.raw[: size.value])
