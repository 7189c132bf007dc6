"""A gateway's connection for one replicated queue. The dispatcher's replicas.py has the model."""

import struct
import time
from collections.abc import Callable
from typing import Any, Self

from msgspec import Struct

from ipcrt import _glue, aio
from ipcrt._base.home import Home
from ipcrt._base.names import CARRIER_PREFIX, OUTGOING_PREFIX
from ipcrt._client import sending
from ipcrt._client.aio.app import connect_as_runtime
from ipcrt._client.aio.driver import drive
from ipcrt._client.connection import Lost
from ipcrt._client.operation import Operation, T
from ipcrt._core import lib
from ipcrt._glue import Message, Ticket
from ipcrt._protocol import control
from ipcrt.errors import NoRuntime, Timeout

_IDENTITY = struct.Struct("=QQ")  # the serial; the creation in ms, above the deliveries


class Foreign(Struct, kw_only=True):
    """A message from the broker. `id` has 32 hexadecimal digits, and `sender` names its system."""

    id: str
    sender: str
    body: bytes
    type: str | None = None
    content: int = lib.IPCRT_BYTES
    headers: dict[str, Any] | None = None
    correlation_id: str | None = None
    priority: int = 4
    created: float | None = None
    expires: float | None = None  # seconds since the epoch, like `created`
    deliveries: int = 0  # so far


class _Outcome:
    """Stands among a ticket's waiters, where the asyncio client wakes it."""

    __slots__ = ("_on_settled", "_ticket")

    def __init__(self, ticket: Ticket, on_settled: Callable[[bool], None]) -> None:
        self._ticket, self._on_settled = ticket, on_settled
        ticket.waiter = {self: None}

    def wake(self) -> None:
        ticket = self._ticket
        if ticket.waiter and (ticket.outcome or ticket.status > lib.IPCRT_PLACED):
            ticket.waiter = None
            self._on_settled(ticket.outcome not in (0, lib.IPCRT_DELETED))


class BrokerPort:
    """It serves one connection to the dispatcher. Once that is lost, every call raises an
    `ipcrt.Error`, nothing more is settled, and whatever was fetched must go back to the broker.

    Outcomes are heard only while some task is waiting in `outgoing` or `hunger`.
    """

    def __init__(self, app: aio.App, queue: str) -> None:
        self._app, self._line, self._outgoing = app, app._lifeline.line, OUTGOING_PREFIX + queue
        self.system = app.system

    @classmethod
    async def open(cls, home: Home, queue: str) -> Self:
        return cls(await connect_as_runtime(home, CARRIER_PREFIX + queue), queue)

    async def close(self) -> None:
        await self._app.close()

    async def outgoing(self, most: int) -> list[Message]:
        """Acknowledging one says that the broker has confirmed it."""
        return await self._app.recv_many(self._outgoing, max=most)

    async def outgoing_now(self, most: int) -> list[Message]:
        """Likewise, but without waiting for one."""
        try:
            return await self._app.recv_many(self._outgoing, max=most, timeout=0)
        except Timeout:
            return []

    def bury_too_large(self, message: Message) -> None:
        message._settle(lib.IPCRT_DEAD_LETTER, b"")

    async def deliver(self, foreign: Foreign, on_settled: Callable[[bool], None]) -> None:
        """`on_settled` is told whether it is finished with, or else must go back to the broker.

        Raises ValueError, TypeError or TooLarge if no message can have such fields.
        """
        now = time.time()
        draft = _glue.draft(
            foreign.sender,
            foreign.body,
            type=foreign.type,
            headers=foreign.headers or None,
            correlation_id=foreign.correlation_id,
            priority=foreign.priority,
            ttl=None if foreign.expires is None else max(foreign.expires - now, 1e-9),
            confirm="consumed",
            confirm_to=foreign.id[:16],
        )
        created_ms = min(max(int((foreign.created or now) * 1000), 0), 2**44 - 1)
        stamp = created_ms << 16 | min(max(foreign.deliveries, 0), 65_000)
        draft.key, draft.content = _IDENTITY.pack(int(foreign.id[16:], 16), stamp), foreign.content
        route = self._line.routes.get(draft.route_key)
        if not route or self._line.put(route, draft):
            await self._run(sending.publish(self._line, draft))
        assert draft.ticket
        _Outcome(draft.ticket, on_settled)

    async def hunger(self) -> None:
        """Return once a consumer is waiting, with nothing there for it."""
        await self._run(self._line.call(control.AwaitReader()))

    async def waiting(self) -> int:
        """How many of those delivered no consumer holds."""
        return await self._run(self._line.call(control.Untaken(recall=False), int))  # type: ignore[no-any-return]

    async def recall(self) -> int:
        """Take those back, but for any that is waiting out a `nack`."""
        return await self._run(self._line.call(control.Untaken(recall=True), int))  # type: ignore[no-any-return]

    async def _run(self, operation: Operation[T]) -> T:
        try:
            return await drive(operation)
        except Lost:
            raise NoRuntime("the dispatcher has gone") from None
