"""The control socket: what happens once per connection, route or queue.

Each packet is MessagePack, and may carry descriptors. An app sends `[number, request]`; the
dispatcher sends a `Reply` with that number, or with 0 for a notice.
"""

import errno
import os
import socket
from array import array
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ipcrt import errors
from ipcrt._base import kernel
from ipcrt._core import lib
from ipcrt._protocol.settings import Count, QueueSettings

MAX_REQUEST = 192 << 10
MAX_REPLY = 32 << 10  # A longer result goes in a memfd, which is the last descriptor.
MAX_TRACED_BODY = 1024
RETRY_SECONDS = 0.001  # for a packet that the kernel would not take
_MAX_FDS = 4
_FD_SPACE = socket.CMSG_SPACE(_MAX_FDS * 4)
_RECEIVE_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC)
_SEND_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
_TRUNCATED, _FDS_TRUNCATED = int(socket.MSG_TRUNC), int(socket.MSG_CTRUNC)
# The last counts the descriptors that all of a user's processes have in flight, to anyone.
_SHORTAGES = errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS

Number = Annotated[int, Meta(ge=0)]
Handle = Annotated[int, Meta(ge=0, lt=2**32)]
RouteSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_ROUTES)]
FeedSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_FEEDS)]
ArenaSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_ARENAS)]
Serial = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Request(Struct, tag=True, tag_field="kind", array_like=True):
    """The comment on each kind gives its result."""


class Hello(Request):  # Welcome, with the lanes, the life word and the bell
    protocol: int
    name: str | None
    settings: QueueSettings
    login: str | None = None  # whom a gateway has let in
    acks: bool = False  # its own queue keeps each message until the ack, as a standing one does


class Goodbye(Request):  # none: the dispatcher closes the connection
    orderly: bool = True  # If not, it counts as a death.


class OpenRoute(Request):  # RouteOpened
    slot: RouteSlot
    to: str
    type: str | None
    confirm_to: str | None
    purpose: Literal["send", "request", "publish"] = "send"


class OpenArena(Request):  # its number; the request carries the memfd
    slot: ArenaSlot
    audience: Number


class OpenFeed(Request):  # FeedOpened
    slot: FeedSlot
    queue: str | None


class Fetch(Request):  # Fetched, with a memfd; None if the offer is gone
    feed: FeedSlot
    handle: Handle
    serial: Number


class Place(Struct, array_like=True):
    priority: Annotated[int, Meta(ge=0, le=9)] = 9
    order: Serial = 0
    handle: Handle = 0


class Browse(Request):  # Page
    queue: str | None
    selector: bytes
    after: Place


class WaitFor(Request):  # whether it exists
    queue: str
    timeout: Annotated[float, Meta(ge=0)]


class Declare(Request):
    queue: str
    settings: QueueSettings


class Alter(Request):
    queue: str
    settings: QueueSettings
    reset: list[str]


class Delete(Request):
    queue: str


class Purge(Request):  # how many went
    queue: str


class DeclareTemporary(Request):  # the queue's name; comes with the read end of a pipe
    size: Count | Literal["unlimited"]


class FinishTask(Request):  # whether there was one to finish
    queue: str


class JoinTasks(Request):  # None, once no task is unfinished
    queue: str


class Info(Request):  # QueueInfo
    queue: str | None


class ListQueues(Request):  # their names
    pass


class Retry(Request):
    handle: Handle
    serial: Number
    id_prefix: Number
    to: str | None


class Subscribe(Request):
    patterns: list[str]
    restoring: bool = False


class Unsubscribe(Request):
    pattern: str


class Watch(Request):
    pattern: str


class AwaitReader(Request):
    pass


class Untaken(Request):  # how many fetched messages no consumer holds
    recall: bool


class Reload(Request):
    pass


class Stop(Request):  # none: the dispatcher closes the connection as it exits
    pass


class ReadCounters(Request):  # the bytes of the counters segment
    pass


class LinkReport(Request):
    link: str
    error: str


class Ping(Request):  # Pong
    system: str
    timeout: Annotated[float, Meta(ge=0)]


class Trace(Request):  # Traced: the events since this connection last asked
    pattern: str
    body_bytes: Annotated[int, Meta(ge=0, le=MAX_TRACED_BODY)]


class Traced(Struct, array_like=True):
    system: str
    log: bytes
    missed: int


class LinkStatus(Struct):
    name: str
    neighbour: bool
    state: str
    via: str | None
    last_error: str | None
    backlog: int
    in_doubt: int
    round_trip: float | None
    transit_refused: int


class Pong(Struct):
    path: list[str]
    round_trip: float


class Welcome(Struct, array_like=True):
    name: str
    system: str
    id_prefix: int
    clock_ns: int


class RouteOpened(Struct, array_like=True):
    persistent: bool
    may_persist: bool
    synchronous: bool
    audience: int
    limits: list[str]
    reply_prefix: str
    replicated: bool


class FeedOpened(Struct, array_like=True):
    number: int
    replicated: bool


class Fetched(Struct, array_like=True):
    arena: int  # 0 for a copy of the one payload
    size: int


class Page(Struct, array_like=True):
    messages: list[tuple[bytes, bytes, bytes]]  # offer, origin, payload
    last: Place | None
    apart: bool = False  # It has one large message, whose payload comes in a memfd.


class Waiter(Struct, frozen=True):
    """A sender that is waiting for a place, and the limit that holds it up."""

    sender: str
    type: str | None
    limit: str


class QueueInfo(Struct, frozen=True):
    """The state of a queue. `depth` leaves out the `unacked` messages that consumers hold."""

    name: str
    kind: str
    settings: QueueSettings
    depth: int
    bytes: int
    unacked: int
    dropped: int
    consumers: int
    waiting: list[Waiter]


class Notice(Struct, tag=True, tag_field="kind", array_like=True):
    """Something that the dispatcher says unasked."""


class ArenaRetired(Notice):
    number: int


class FeedClosed(Notice):
    number: int


class LimitsChanged(Notice):
    audience: int
    limits: list[str]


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
    """Send before the dispatcher has spoken, and return False if it must be tried again."""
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
    except ConnectionResetError:  # Reported once; the other side's last words may follow.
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
    public = (errors.__name__, "builtins")
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ in public)


def decode_reply(packet: bytes, fds: list[int]) -> Reply:
    reply = _decode_reply(packet)
    if reply.spilled and not fds:
        reply.error = "Full", OUT_OF_DESCRIPTORS
    elif reply.spilled:
        reply.result = msgspec.Raw(kernel.read_and_close(fds.pop()))
    return reply


OUT_OF_DESCRIPTORS = "this process is out of file descriptors; raise its limit (`ulimit -n`)"


def result_of(reply: Reply, kind: Any) -> Any:
    """The result as a `kind`, unless it is an error, which is raised."""
    if reply.error:
        name, text = reply.error
        raise (ValueError if name == "ValueError" else getattr(errors, name, errors.Error))(text)
    return msgspec.msgpack.decode(reply.result, type=kind)
