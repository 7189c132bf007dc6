"""Packets on the control socket. Each is MessagePack, and may carry descriptors.

An app sends `[number, request]`; the dispatcher sends a `Reply` with that number, or with 0 for a
notice. control.py has the requests, results and notices.
"""

import errno
import os
import socket
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from ipcrt import errors
from ipcrt._base import kernel

MAX_REQUEST = 192 << 10
MAX_REPLY = 32 << 10  # A longer result goes in a memfd, which is the last descriptor.
RETRY_SECONDS = 0.001  # for a packet that the kernel would not take
OUT_OF_DESCRIPTORS = "this process is out of file descriptors; raise its limit (`ulimit -n`)"
_MAX_FDS = 4
_FD_SPACE = socket.CMSG_SPACE(_MAX_FDS * 4)
_RECEIVE_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC)
_SEND_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
_TRUNCATED, _FDS_TRUNCATED = int(socket.MSG_TRUNC), int(socket.MSG_CTRUNC)
# ETOOMANYREFS counts the descriptors that all of a user's processes have in flight.
_SHORTAGES = errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS


class Reply(Struct, array_like=True):
    number: int
    result: msgspec.Raw
    error: tuple[str, str] | None = None
    spilled: bool = False


encode = msgspec.msgpack.Encoder().encode
_decode_reply = msgspec.msgpack.Decoder(Reply).decode


class Shortage(BlockingIOError):
    """The kernel cannot take a packet just now. Polling the socket will not tell when it can."""


def send(channel: socket.socket, packet: bytes, fds: Sequence[int] = ()) -> None:
    """Raises BlockingIOError if the socket is full, or for a `Shortage`."""
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))] if fds else []
    try:
        channel.sendmsg([packet], rights, _SEND_FLAGS)
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise Shortage(*error.args) from None
        raise


def send_first(channel: socket.socket, packet: bytes) -> bool:
    """Send a connection's first packet. Returns False if it must be tried again."""
    try:
        send(channel, packet)
    except BlockingIOError:
        return False
    except ConnectionError:  # A refusal may be waiting.
        pass
    return True


def receive(channel: socket.socket, buffer: memoryview) -> tuple[bytes, list[int]] | None:
    """The next packet, or None if there is none yet. Raises EOFError at the end.

    Its descriptors are known by their places, so it comes with all of them or with none.
    """
    try:
        size, rights, flags, _ = channel.recvmsg_into([buffer], _FD_SPACE, _RECEIVE_FLAGS)
    except BlockingIOError:
        return None
    except ConnectionResetError:  # Reported once; the peer's last packets may follow.
        return receive(channel, buffer)
    fds = [fd for _, kind, data in rights if kind == socket.SCM_RIGHTS for fd in array("i", data)]
    if not size or flags & _FDS_TRUNCATED:
        close_all(fds)
        fds = []
    if not size:
        raise EOFError
    return b"" if flags & _TRUNCATED else bytes(buffer[:size]), fds


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def encode_reply(number: int, result: Any, fds: list[int]) -> bytes:
    """`result` may be an exception. A long one adds a descriptor to `fds`."""
    nothing = msgspec.Raw(b"\xc0")
    if isinstance(result, Exception):
        return encode(Reply(number, nothing, (_public_name(result), str(result)[:4000])))
    encoded = encode(result)
    if len(encoded) <= MAX_REPLY - 64:
        return encode(Reply(number, msgspec.Raw(encoded)))
    fds.append(kernel.memfd_of(encoded))
    return encode(Reply(number, nothing, spilled=True))


def _public_name(error: Exception) -> str:
    public = (errors.Error.__module__, "builtins")
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ in public)


def decode_reply(packet: bytes, fds: list[int]) -> Reply:
    reply = _decode_reply(packet)
    if reply.spilled and not fds:
        reply.error = "Full", OUT_OF_DESCRIPTORS
    elif reply.spilled:
        reply.result = msgspec.Raw(kernel.read_and_close(fds.pop()))
    return reply


def result_of(reply: Reply, kind: Any) -> Any:
    """The result as a `kind`, unless it is an error, which is raised."""
    if reply.error:
        name, text = reply.error
        raise (ValueError if name == "ValueError" else getattr(errors, name, errors.Error))(text)
    return msgspec.msgpack.decode(reply.result, type=kind)
