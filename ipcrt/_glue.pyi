"""The types of csrc/python. Some attributes hold the Python subclasses that complete them."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeVar, overload

from ipcrt._base.names import Address
from ipcrt._client import connection
from ipcrt._client.connection.selector import Selectors
from ipcrt._client.messaging import receipt
from ipcrt._client.messaging.message import Death
from ipcrt._protocol.settings import Match

_T = TypeVar("_T")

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
    def __new__(cls, connection: Connection, /) -> Self: ...
    def use(self, key: object, /) -> Any: ...
    def want(self, count: int, /) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Receiver:
    queue: str | Sequence[str] | None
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
    def has_offer(self, feed: Feed, /) -> bool: ...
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
    @property
    def body(self) -> bytes: ...
    @property
    def view(self) -> memoryview: ...
    @property
    def id(self) -> str: ...
    @property
    def sender(self) -> Address: ...
    @property
    def to(self) -> Address: ...
    @property
    def type(self) -> str | None: ...
    @property
    def topic(self) -> str | None: ...
    @property
    def headers(self) -> dict[str, Any]: ...
    @property
    def correlation_id(self) -> str | None: ...
    @property
    def priority(self) -> int: ...
    @property
    def persistent(self) -> bool: ...
    @property
    def created(self) -> float: ...
    @property
    def expires(self) -> float | None: ...
    @property
    def deliveries(self) -> int: ...
    @property
    def path(self) -> tuple[str, ...]: ...
    @property
    def dead(self) -> Death | None: ...
    @property
    def is_request(self) -> bool: ...
    def reply(
        self,
        body: Any,
        *,
        type: str | None = None,
        headers: dict[str, Any] | None = None,
        priority: int = 4,
        ttl: float | None = None,
        timeout: float | None = None,
    ) -> Any: ...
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
        self,
        to: str,
        body: Any,
        *,
        type: str | None = None,
        headers: dict[str, Any] | None = None,
        correlation_id: str | None = None,
        priority: int = 4,
        ttl: float | None = None,
        persistent: bool | None = None,
        key: str | bytes | None = None,
        confirm: Literal["arrived", "consumed"],
        confirm_to: str | None = None,
        timeout: float | None = None,
    ) -> receipt.Receipt: ...
    @overload
    def send(
        self,
        to: str,
        body: Any,
        *,
        type: str | None = None,
        headers: dict[str, Any] | None = None,
        correlation_id: str | None = None,
        priority: int = 4,
        ttl: float | None = None,
        persistent: bool | None = None,
        key: str | bytes | None = None,
        confirm: Literal["arrived", "consumed"] | None = None,
        confirm_to: str | None = None,
        timeout: float | None = None,
    ) -> receipt.Receipt | None: ...
    def recv(
        self,
        queue: str | Sequence[str] | None = None,
        *,
        sender: str | None = None,
        type: str | None = None,
        id: str | None = None,
        correlation_id: str | None = None,
        any_of: Sequence[Match] | None = None,
        timeout: float | None = None,
    ) -> Message: ...
    def recv_many(
        self,
        queue: str | Sequence[str] | None = None,
        *,
        max: int = 256,
        sender: str | None = None,
        type: str | None = None,
        id: str | None = None,
        correlation_id: str | None = None,
        any_of: Sequence[Match] | None = None,
        timeout: float | None = None,
    ) -> list[Message]: ...
    def request(
        self,
        to: str,
        body: Any,
        *,
        type: str | None = None,
        headers: dict[str, Any] | None = None,
        correlation_id: str | None = None,
        priority: int = 4,
        ttl: float | None = None,
        persistent: bool | None = None,
        timeout: float | None = None,
    ) -> Message: ...
    def publish(
        self,
        topic: str,
        body: Any,
        *,
        type: str | None = None,
        headers: dict[str, Any] | None = None,
        correlation_id: str | None = None,
        priority: int = 4,
        ttl: float | None = None,
        persistent: bool | None = None,
        key: str | bytes | None = None,
        timeout: float | None = None,
    ) -> None: ...
    def _receiver(self, queue: str | Sequence[str] | None = None, **options: Any) -> Receiver: ...
    def _batch_receiver(
        self, queue: str | Sequence[str] | None = None, **options: Any
    ) -> Receiver: ...
    def loan(self, to: str, nbytes: int, **options: Any) -> Loan: ...

def configure(hooks: dict[str, Callable[..., Any]], /) -> None: ...
def deadline(timeout: float | None, name: str = ..., /) -> float: ...
def draft(to: str, body: Any, **options: Any) -> Draft: ...
def browsed(connection: Connection, offer: bytes, origin: bytes, payload: Any, /) -> Message: ...
def generation() -> int: ...
def after_fork() -> None: ...
def moved(marks: dict[Any, int], /) -> list[Any]: ...
