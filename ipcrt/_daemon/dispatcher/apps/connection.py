"""One control socket, and what the kernel says about the process at its other end."""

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
from ipcrt._protocol import control
from ipcrt.errors import Full

log = logging.getLogger("ipcrt.dispatcher")

_SO_PEERGROUPS, _SO_PEERPIDFD = 59, 77
_MAX_OPEN = 20_000  # requests without an answer, and likewise replies and notices not yet sent
_MAX_COPIES = 4
_REQUESTS_A_TURN = 16
_LONGEST_PAUSE = 0.25
_requests: Any = Union[tuple(control.Request.__subclasses__())]  # noqa: UP007
_decode = msgspec.msgpack.Decoder(tuple[control.Serial, _requests]).decode
_buffer = memoryview(bytearray(control.MAX_REQUEST))


class Asked:
    """A request that is owed one answer."""

    def __init__(self, peer: "Peer", number: int, fds: list[int]) -> None:
        self.peer, self._number, self.fds = peer, number, fds
        peer.open_requests += 1

    def answer(self, result: Any = None, fds: Iterable[int] = ()) -> None:
        """`result` may be an exception. Takes over `fds`."""
        self.peer.open_requests -= 1
        self.peer.send(self._number, result, list(fds))


class Peer:
    """Its requests are left unread while replies to it are piling up or being copied, and while
    descriptors that it sent are being closed.
    """

    def __init__(
        self,
        loop: Loop,
        channel: socket.socket,
        on_request: Callable[[Asked, Any], None],
        on_end: Callable[["Peer", bool], None],
    ) -> None:
        self._loop, self._channel = loop, channel
        self._on_request, self._on_end = on_request, on_end
        self.pid, self.uid, gid = kernel.credentials(channel)
        self.who = Who("", self.uid, frozenset([gid, *_groups(channel)]))
        self.app: Any = None
        self.closed = False
        self.on_sent: Callable[[], None] = lambda: None
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self.open_requests = self._copies = self._events = 0
        self._paused = False  # for a shortage in the kernel
        self._pause = 0.0
        self._discarding = False
        self._pidfd: int | None = None
        self._watch()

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
        if _is_ready(self._pidfd or 0, select.POLLIN):
            self._ready()  # It may have said goodbye.
            self.end(orderly=False)

    def count_copy(self, change: int) -> None:
        """A worker has started (1) or finished (-1) copying payloads for it."""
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
            self._hear(packet, fds if is_whole else [])
            if self._discarding:
                self._discard(fds, is_whole)

    def _discard(self, fds: list[int], is_whole: bool) -> None:
        """The descriptors that the request's handler has not kept."""

        def discard() -> None:
            descriptors.close_passed(fds)
            if not is_whole:
                try:
                    descriptors.skip_packet(self._channel)
                except OSError:  # Or the request would be heard twice.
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

    def _hear(self, packet: bytes, fds: list[int]) -> None:
        try:
            number, request = _decode(packet)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            self.expel("a malformed request")
        else:
            if self.open_requests < _MAX_OPEN or isinstance(request, control.Goodbye):
                self._on_request(Asked(self, number, fds), request)
            else:
                self.send(number, Full(f"an app has at most {_MAX_OPEN:,} calls open at once"), [])

    def send(self, number: int, result: Any, fds: list[int]) -> None:
        if self.closed:
            control.close_all(fds)
            return
        self._outbox.append((self._encode(number, result, fds), fds))
        if len(self._outbox) == 1:
            self._flush()
        elif len(self._outbox) > _MAX_OPEN:
            self._loop.call_soon(
                lambda: self.expel("too many requests whose replies it left unread")
            )

    def _encode(self, number: int, result: Any, fds: list[int]) -> bytes:
        if isinstance(result, Exception):  # A path in its text need not be UTF-8.
            result = type(result)(str(result).encode(errors="backslashreplace").decode())
        try:
            return control.encode_reply(number, result, fds)
        except OSError as error:  # A long one needs a descriptor and memory.
            if not number:
                self._give_up(error)
            return control.encode_reply(number, refusal_for(error), fds)

    def _give_up(self, error: OSError) -> None:
        """The app takes this for a restart, and connects again."""
        log.error("cannot answer %s: %s", self, error)
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def notify(self, notice: control.Notice) -> None:
        self.send(0, notice, [])

    def _flush(self) -> None:
        while self._outbox:
            packet, fds = self._outbox[0]
            try:
                control.send(self._channel, packet, fds)
            except control.Shortage as shortage:
                if not self._has_hung_up():  # The kernel reports a shortage ahead of that.
                    self._wait_out(shortage)
                    break
            except BlockingIOError:
                break
            except OSError as error:
                if not isinstance(error, ConnectionError):
                    self._give_up(error)
            self._pause = 0.0
            self._outbox.popleft()
            control.close_all(fds)
            self.on_sent()
        self._watch()

    def _has_hung_up(self) -> bool:
        return _is_ready(self._channel.fileno(), select.POLLHUP)

    def _wait_out(self, shortage: OSError) -> None:
        """The app is not to blame: others may be sitting on the descriptors sent to them."""

        def resume() -> None:
            self._paused = False
            self._flush()

        if self._paused:
            return
        if self._pause < _LONGEST_PAUSE <= self._pause * 2:
            log.warning("the answer to %s waits for the kernel: %s", self, shortage.strerror)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE) or control.RETRY_SECONDS
        self._paused = True
        self._loop.call_later(self._pause, resume)

    def expel(self, offence: str) -> None:
        if not self.closed:
            log.warning("disconnected %s, which sent %s", self, offence)
            self.end(orderly=False)

    def end(self, orderly: bool) -> None:
        if self.closed:
            return
        self.closed = True
        self._on_end(self, orderly)
        for _, fds in self._outbox:
            control.close_all(fds)
        self._outbox.clear()
        self._loop.unwatch(self._channel.fileno())
        if self._discarding:  # Another thread may be reading the socket, so it is closed later.
            self._channel.shutdown(socket.SHUT_RDWR)
        else:
            descriptors.hang_up(self.uid, self._channel)
        if self._pidfd is not None:
            self._loop.unwatch(self._pidfd)
            os.close(self._pidfd)


def _is_ready(fd: int, events: int) -> bool:
    poll = select.poll()
    poll.register(fd, events)
    return bool(poll.poll(0))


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
