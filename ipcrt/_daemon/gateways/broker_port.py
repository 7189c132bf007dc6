"""A gateway's connection for one replicated queue. The dispatcher's brokers.py has the model."""

import time
from collections.abc import Callable
from typing import Any, Self

from msgspec import Struct

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._base.names import BROKER_PORT_PREFIX, OUTGOING_PREFIX
from ipcrt._client.extended import messages
from ipcrt._client.extended.aio import GatewayApp
from ipcrt._core import lib
from ipcrt._glue import Message
from ipcrt._protocol import control
from ipcrt.errors import Timeout


class BrokerMessage(Struct, kw_only=True):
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


class BrokerPort:
    """A port serves one connection to the dispatcher. Once that is lost, every call raises an
    `ipcrt.Error`, nothing more is settled, and whatever was fetched must go back to the broker.

    Outcomes are heard only while some task is waiting in `outgoing` or `await_reader`.
    """

    def __init__(self, app: GatewayApp, queue: str) -> None:
        self._app, self._outgoing = app, OUTGOING_PREFIX + queue

    @classmethod
    async def open(cls, home: Home, queue: str) -> Self:
        app = GatewayApp(home, BROKER_PORT_PREFIX + queue)
        await app.open(closes_when_forgotten=True)
        return cls(app, queue)

    async def close(self) -> None:
        await self._app.close()

    async def outgoing(self, limit: int) -> list[Message]:
        """Wait for messages to publish. Acknowledge each once the broker has confirmed it."""
        return await self._app.recv_many(self._outgoing, max=limit)

    async def outgoing_now(self, limit: int) -> list[Message]:
        """As `outgoing`, but without waiting."""
        try:
            return await self._app.recv_many(self._outgoing, max=limit, timeout=0)
        except Timeout:
            return []

    def dead_letter_too_large(self, message: Message) -> None:
        messages.dead_letter_as_too_large(message)

    async def deliver(self, message: BrokerMessage, on_settled: Callable[[bool], None]) -> None:
        """`on_settled` hears True once the message is done with, or False to return it.

        Raises ValueError, TypeError or TooLarge if no message can have such fields.
        """
        now = time.time()
        draft = _glue.draft(
            message.sender,
            message.body,
            type=message.type,
            headers=message.headers or None,
            correlation_id=message.correlation_id,
            priority=message.priority,
            ttl=None if message.expires is None else max(message.expires - now, 1e-9),
            confirm="consumed",
        )
        created_ms = min(max(int((message.created or now) * 1000), 0), 2**44 - 1)
        deliveries = min(max(message.deliveries, 0), 65_000)
        id_prefix, serial = int(message.id[:16], 16), int(message.id[16:], 16)
        draft.set_broker_identity(id_prefix, serial, created_ms * 1_000_000, deliveries)
        draft.content = message.content
        await self._app.put(draft, on_settled)

    async def await_reader(self) -> None:
        """Return once a consumer is waiting, with nothing there for it."""
        await self._app.call(control.AwaitReader())

    async def waiting(self) -> int:
        """How many of the delivered messages no consumer holds."""
        return await self._app.call(control.Untaken(recall=False), int)

    async def recall(self) -> int:
        """Take back the messages that no consumer holds, except those delayed by a `nack`."""
        return await self._app.call(control.Untaken(recall=True), int)
