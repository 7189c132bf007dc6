"""The control messages: what happens once per connection, route or queue.

An app or a command sends a `Request`, and gets its result. A `Notice` comes unasked.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ipcrt._core import lib
from ipcrt._protocol.settings import Count, QueueSettings

MAX_TRACED_BODY = 1024

Number = Annotated[int, Meta(ge=0)]
Handle = Annotated[int, Meta(ge=0, lt=2**32)]
RouteSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_ROUTES)]
FeedSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_FEEDS)]
ArenaSlot = Annotated[int, Meta(ge=0, lt=lib.IPCRT_ARENAS)]
Serial = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Request(Struct, tag=True, tag_field="kind", array_like=True):
    """The comment after each kind gives its result, if that is not None."""


class Hello(Request):  # Welcome, with the lanes, the `alive` word and the bell
    protocol: int
    name: str | None
    settings: QueueSettings
    login: str | None = None  # whom a gateway has let in
    acks: bool = False  # its own queue keeps each message until the ack, as a standing one does


class Goodbye(Request):  # no reply: the dispatcher closes the connection
    orderly: bool = True  # If not, it counts as a death.


class OpenRoute(Request):  # RouteOpened
    slot: RouteSlot
    to: str
    type: str | None
    confirm_to: str | None
    purpose: Literal["send", "request", "publish"] = "send"
    id_prefix: int | None = None  # from a broker port: that of the messages' first sender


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


class Place(Struct, array_like=True):  # in a queue, where a browse goes on from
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


class AwaitReader(Request):  # None, once a consumer waits at the empty queue
    """From a broker port, as is `Untaken`."""


class Untaken(Request):  # how many fetched messages no consumer holds
    recall: bool


class Reload(Request):
    pass


class Stop(Request):  # no reply: the dispatcher closes the connection as it exits
    pass


class ReadCounters(Request):  # the bytes of the counters segment
    pass


class LinkReport(Request):
    link: str
    error: str  # the bridge manager's latest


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
    """What the dispatcher sends without a request."""


class ArenaRetired(Notice):
    number: int


class FeedClosed(Notice):
    number: int


class LimitsChanged(Notice):
    audience: int
    limits: list[str]
