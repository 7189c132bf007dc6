"""Descriptors that apps pass to the dispatcher, whose own thread never closes one.

Closing one can block for as long as the app likes: a socket with SO_LINGER, or a file on a file
system that has stalled. So can reading a packet whose descriptors do not all fit, and closing a
socket with such packets unread, since the kernel then closes them on the caller's thread.
"""

import os
import select
import socket
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_MAX_THREADS = 256  # for each user; one is added only when all the others are busy
_PEEK_FLAGS = int(socket.MSG_PEEK | socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC)
_TRUNCATED, _FDS_TRUNCATED = int(socket.MSG_TRUNC), int(socket.MSG_CTRUNC)
_FD_SPACE = socket.CMSG_SPACE(4)  # No request has more than one.
_NO_LINGER = struct.pack("ii", 0, 0)
_threads: dict[int, ThreadPoolExecutor] = defaultdict(
    lambda: ThreadPoolExecutor(_MAX_THREADS, "closer")
)


def peek(channel: socket.socket, buffer: memoryview) -> tuple[bytes, list[int], bool] | None:
    """The next packet, copies of its descriptors, and whether those are all of them.

    None if there is no packet yet. Raises EOFError at the end.
    """
    try:
        size, rights, flags, _ = channel.recvmsg_into([buffer], _FD_SPACE, _PEEK_FLAGS)
    except BlockingIOError:
        return None
    except ConnectionResetError:  # Reported once, ahead of the app's last packets.
        return peek(channel, buffer)
    fds = [fd for _, kind, data in rights if kind == socket.SCM_RIGHTS for fd in array("i", data)]
    if not size and not fds:
        raise EOFError
    return b"" if flags & _TRUNCATED else bytes(buffer[:size]), fds, not flags & _FDS_TRUNCATED


def skip_packet(channel: socket.socket) -> None:
    """Take the packet that was peeked at. This cannot block while all the copies are open."""
    try:
        channel.recvmsg(1, 0, socket.MSG_DONTWAIT)
    except ConnectionResetError:
        skip_packet(channel)


def in_thread(uid: int, action: Callable[[], object]) -> None:
    """Do what that user's apps may be able to block."""
    with suppress(RuntimeError):  # No thread can be added now. The action stays in the queue.
        _threads[uid].submit(action)


def close_passed(fds: Iterable[int]) -> None:
    """For `in_thread`. The commonest cause of a wait is removed, to keep the thread free."""
    for fd in fds:
        with suppress(OSError):  # Closing can report a file's write errors.
            try:
                passed = socket.socket(fileno=fd)
            except OSError:
                os.close(fd)
                continue
            with passed:
                passed.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)


def hang_up(uid: int, channel: socket.socket) -> None:
    """Close a socket that an app can write to. The app sees the end at once."""
    with suppress(OSError):
        channel.shutdown(socket.SHUT_RDWR)  # Nothing more can arrive.
        if _is_empty(channel):
            channel.close()
            return
    in_thread(uid, channel.close)


def _is_empty(channel: socket.socket) -> bool:
    if channel.type == socket.SOCK_SEQPACKET:  # Credentials tell an empty packet from the end.
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    data, _, flags, _ = channel.recvmsg(1, 0, _PEEK_FLAGS)
    return not data and not flags & _FDS_TRUNCATED


def is_ready(fd: int, events: int) -> bool:
    poll = select.poll()
    poll.register(fd, events)
    return bool(poll.poll(0))


def is_pipe(fd: int) -> bool:
    """`fstat` would ask the file system of whatever else it is."""
    return os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:")
