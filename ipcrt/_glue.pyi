"""The types of csrc/python. Some attributes hold the Python subclasses that complete them."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, Self, TypedDict, TypeVar, Unpack, overload

from ipcrt._base.names import Address
from ipcrt._client import connection
from ipcrt._client.connection.selector import Selectors
from ipcrt._client.messaging import receipt
from ipcrt._client.messaging.message import Death
from ipcrt._protocol.settings import Match

_T = TypeVar("_T")
_Confirm = Literal["arrived", "consumed"]
_Queues = str | Sequence[str] | None

class _ReplyOptions(TypedDict, total=False):
    type: str | None
    headers: dict[str, Any] | None
    priority: int
    ttl: float | None
    timeout: float | None

class _RequestOptions(_ReplyOptions, total=False):
    correlation_id: str | None
    persistent: bool | None

class _PublishOptions(_RequestOptions, total=False):
    key: str | bytes | None

class _SendOptions(_PublishOptions, total=False):
    confirm_to: str | None

class _RecvOptions(TypedDict, total=False):
    sender: str | None
    type: str | None
    id: str | None
    correlation_id: str | None
    any_of: Sequence[Match] | None
    timeout: float | None

ARRAY_HEADER: str
NO_ROOM: int
NO_ARENA: int
NO_ROUTE: int
REQUEST: int
PUBLISH: int
FINAL: int
UNACKED: int
ACKED: int
BROWSED: int
ACKING: int
MAX_SHARED_ARENA: int
MAX_PENDING_SENDS: int

class Mapping:
    size: int
    def __new__(cls, fd: int, size: int, writable: bool = ..., /) -> Self: ...
    def make_arena(self, connection: Connection, slot: int, /) -> None: ...
    def add_copy_on_write(self, fd: int, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Guard:
    def __new__(cls, lock_type: Callable[[], object] = ..., /) -> Self: ...
    def __enter__(self) -> bool: ...
    def __exit__(self, *exception: object) -> None: ...

class Completion:
    serial: int
    status: int
    detail: int
    outcome: int
    placed: bool
    at_risk: bool
    route: Any
    waiter: Any
    reply: Message | None
    wants_receipt: bool

class Route:
    slot: int
    persistent: bool
    may_persist: bool
    replicated: bool
    key: object
    pending_sends: int
    retired: bool
    arena: Mapping | None
    medium_sends: int
    reply_prefix: bytes | None
    def __new__(cls, slot: int, persistent: bool, may_persist: bool, /) -> Self: ...

class Draft:
    to: str
    type: str | None
    confirm_to: str | None
    id_prefix: int | None
    timeout: float | None
    flags: int
    purpose: int
    content: int
    ttl_from_timeout: bool
    persistent: int
    key: Any
    completion: Completion | None
    published: bool
    position: int
    deadline: float
    size: int
    route_key: object
    def detach(self) -> None: ...
    def set_broker_identity(
        self, id_prefix: int, serial: int, created_ns: int, deliveries: int, /
    ) -> None: ...

class Feed:
    slot: int
    generation: int
    key: object
    users: int
    in_hand: int
    retired: bool
    mark: int
    delegated: bool
    missing: tuple[int, int, int] | None
    fetched: tuple[tuple[int, int, int], Mapping] | None
    def __new__(cls, connection: Connection, slot: int, /) -> Self: ...

class Demand:
    def __new__(cls, connection: Connection, wanted: int = ..., /) -> Self: ...
    def use(self, key: object, /) -> Any: ...
    def look(self, index: int, /) -> bool: ...
    def declare(self) -> None: ...
    def ask(self) -> bool: ...
    def answered(self) -> bool: ...
    def marks(self) -> list[int]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Receiver:
    queue: _Queues
    selectors: Selectors
    max: int
    deadline: float
    feed: Feed | None
    result: Any
    result_or_raise: Any
    unpickled: Any
    def found(self, connection: Connection, feed: Feed, /) -> None: ...

class Connection:
    routes: dict[object, Any]
    feeds: dict[object, Any]
    mappings: dict[int, Mapping]
    completions: dict[int, Completion]
    to_wake: list[Any]
    replies: Feed | None
    late_replies: int
    app: Callable[[], App | None]
    reply_later: Callable[..., Any] | None
    unacked: int
    unacked_threshold: int
    acks: int
    stagings: int
    pending_sends: int
    control_seen: int
    control_count: int
    closing: bool
    inherited: bool
    bell: int
    signal: int
    usable: bool
    at_risk: bool
    def __new__(
        cls, lanes: Mapping, alive: Mapping, bell: int, clock_offset_ns: int, /
    ) -> Self: ...
    def end(self) -> None: ...
    def post(
        self, kind: int, flags: int, argument: int, payload: bytes = ..., completion: bool = ..., /
    ) -> Any: ...
    def put(self, route: Route, draft: Draft, staged: bool = ..., /) -> int: ...
    def put_run(
        self, route: Route, options: Draft, bodies: list[Any], out: list[Completion], /
    ) -> None: ...
    def commit(self, staging: int, acks: tuple[Message, ...], out: list[Completion], /) -> None: ...
    def should_pause(self) -> bool: ...
    def take(self, feed: Feed, max: int, /) -> Any: ...
    def wait(self, seen: int, deadline: float, /) -> None: ...
    def drain(self) -> bool: ...
    def arm(self, seen: int, /) -> bool: ...
    def woken(self) -> None: ...
    def yield_cpu(self) -> bool: ...
    def urge(self) -> None: ...
    def hold_bell(self, hold: bool, /) -> None: ...

class Message:
    body: Final[bytes]
    view: Final[memoryview]
    id: Final[str]
    sender: Final[Address]
    to: Final[Address]
    type: Final[str | None]
    topic: Final[str | None]
    headers: Final[dict[str, Any]]
    correlation_id: Final[str | None]
    priority: Final[int]
    persistent: Final[bool]
    created: Final[float]
    expires: Final[float | None]
    deliveries: Final[int]
    path: Final[tuple[str, ...]]
    dead: Final[Death | None]
    is_request: Final[bool]
    def reply(self, body: Any, **options: Unpack[_ReplyOptions]) -> Any: ...
    @overload
    def decode(self, type: builtins.type[_T]) -> _T: ...
    @overload
    def decode(self, type: Any = ...) -> Any: ...
    def ack(self) -> None: ...
    def nack(self, delay: float | None = None) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    _all_headers: dict[str, Any]
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    def _post(self, expected: int, kind: int, flags: int, payload: bytes, /) -> bool: ...
    def _change_ack_state(self, expected: int, ack_state: int, /) -> bool: ...
    def _reply_now(self, body: Any, **options: Any) -> Any: ...
    _app: Any
    _reply_to: str | None
    _serial: int
    _handle: int
    _flags: int
    _outcome: int
    _died_ns: int
    _content: int
    _connection: connection.Connection
    _ack_state: int

class Receipt:
    _connection: connection.Connection
    _completion: Completion
    _to: str
    def __new__(cls, connection: Connection, completion: Completion, to: str, /) -> Self: ...

class Loan:
    receipt: Any
    _draft: Draft
    def __enter__(self) -> memoryview: ...
    def __exit__(self, *exception: object) -> None: ...
    def _open_on(self, connection: Connection, route: Route, /) -> memoryview | None: ...

class App:
    _connection: connection.Connection
    _may_wait: bool
    _receipt_type: builtins.type[Receipt]
    @overload
    def send(
        self, to: str, body: Any, *, confirm: _Confirm, **options: Unpack[_SendOptions]
    ) -> receipt.Receipt: ...
    @overload
    def send(
        self,
        to: str,
        body: Any,
        *,
        confirm: _Confirm | None = None,
        **options: Unpack[_SendOptions],
    ) -> receipt.Receipt | None: ...
    def recv(self, queue: _Queues = None, **options: Unpack[_RecvOptions]) -> Message: ...
    def recv_many(
        self, queue: _Queues = None, *, max: int = 256, **options: Unpack[_RecvOptions]
    ) -> list[Message]: ...
    def request(self, to: str, body: Any, **options: Unpack[_RequestOptions]) -> Message: ...
    def publish(self, topic: str, body: Any, **options: Unpack[_PublishOptions]) -> None: ...
    def _receiver(self, queue: _Queues = None, **options: Any) -> Receiver: ...
    def _batch_receiver(self, queue: _Queues = None, **options: Any) -> Receiver: ...
    def loan(self, to: str, nbytes: int, **options: Any) -> Loan: ...

def configure(hooks: dict[str, Callable[..., Any]], /) -> None: ...
def deadline(timeout: float | None, name: str = ..., /) -> float: ...
def draft(to: str, body: Any, **options: Any) -> Draft: ...
def browsed(connection: Connection, offer: bytes, origin: bytes, payload: Any, /) -> Message: ...
def generation() -> int: ...
def after_fork() -> None: ...
def moved(marks: dict[Any, int], /) -> list[Any]: ...
