"""The asyncio app of a gateway, which can send without waiting for the disk or for an outcome."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._client.aio.app import App
from ipcrt._client.aio.driver import drive
from ipcrt._client.aio.spin_wait import SpinWait
from ipcrt._client.connection import Call, Connection, Lost, Reconnector
from ipcrt._client.messaging import receiving, sending
from ipcrt._client.operation import FOREVER, Operation, T
from ipcrt._core import lib
from ipcrt._glue import Completion, Demand, Draft
from ipcrt._protocol import control
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import NoRuntime, StoreError

_QUICK_COMMIT_SECONDS = 0.00025


class _Starter(_glue.App):
    """Its `send` and `publish` return None if they are done, and otherwise the draft."""

    def _finish_send(
        self, draft: Draft, connection: Connection, error: BaseException | None
    ) -> Draft:
        if error:
            raise error
        connection.drain()
        return draft


class _OutcomeWaiter:
    """One of a completion's waiters, which the connection's watcher wakes like a task."""

    __slots__ = ("_completion", "_on_outcome")

    def __init__(self, completion: Completion, on_outcome: Callable[[bool], None]) -> None:
        self._completion, self._on_outcome = completion, on_outcome

    def wake(self) -> None:
        completion = self._completion
        if completion.waiter and (completion.outcome or completion.status > lib.IPCRT_PLACED):
            completion.waiter = None
            self._on_outcome(completion.outcome not in (0, lib.IPCRT_DELETED))


class GatewayApp(App):
    """It lives for one connection to the dispatcher: what it holds means nothing to the next."""

    def __init__(
        self, home: Home, name: str | None, *, login: str | None = None, acks: bool = False
    ) -> None:
        """`name` may be a reserved one. `login` and `acks` are those of `control.Hello`."""
        hello = control.Hello(lib.IPCRT_PROTOCOL, name, QueueSettings(), login, acks)
        super().__init__(Reconnector(home, hello, 0, reconnects=False))
        self._starter: Any = _Starter()
        self._for_statuses = SpinWait(_QUICK_COMMIT_SECONDS)
        self.send_waits = asyncio.Event()

    async def open(self, closes_when_forgotten: bool = False) -> None:
        await self._open(closes_when_forgotten)
        self._connection = self._starter._connection = self._reconnector.connection

    async def disconnected(self) -> None:
        """Return when the dispatcher has ended the connection."""
        with suppress(Lost):
            await drive(self._connection.until(lambda: False, FOREVER, Call(None)))

    async def call(self, request: control.Request, kind: type[T] | None = None) -> T:
        return await self._run(self._connection.call(request, kind))  # type: ignore[no-any-return]

    async def put(self, draft: Draft, on_outcome: Callable[[bool], None]) -> None:
        """Publish a draft that asks for a receipt, without waiting for its status.

        `on_outcome` is told whether the message came to an end, rather than being refused or
        deleted with its queue. It is called only while some task is waiting on this app.
        """
        route = self._connection.routes.get(draft.route_key)
        if not route or self._connection.put(route, draft):
            await self._run(sending.put(self._connection, draft))
        assert draft.completion
        draft.completion.waiter = {_OutcomeWaiter(draft.completion, on_outcome): None}

    async def place(
        self, publish: bool, to: str, body: Any, options: dict[str, Any]
    ) -> Completion | None:
        """Return once the message has its place; with a completion, if it is not yet on disk."""
        draft = (self._starter.publish if publish else self._starter.send)(to, body, **options)
        if draft is None:
            return None
        completion: Completion | None = draft.completion
        if not (completion and completion.placed):
            self.send_waits.set()
            _, completion = await drive(
                sending.send(self._reconnector, draft, self._connection, placed_will_do=True)
            )
            self.send_waits.clear()
        return None if completion and completion.status == lib.IPCRT_DONE else completion

    async def start_flush(self) -> Completion:
        """The completion is answered when all earlier acks have taken effect."""
        completion: Completion = await drive(
            self._connection.record(lib.IPCRT_FLUSH, completion=True)
        )
        return completion

    async def confirm(self, completion: Completion) -> None:
        if not completion.status:
            waiting = sending.await_status(self._reconnector, self._connection, completion, FOREVER)
            await drive(waiting, self._for_statuses)
        if completion.status == lib.IPCRT_DONE:
            return
        if completion.route:
            raise sending.refusal(completion, completion.route, None)
        raise StoreError("the acks could not be written to the store")

    async def check_readable(self, queue: str) -> None:
        """Raise what `recv` would, and take nothing."""
        with Demand(self._connection) as demand:
            await drive(receiving.use_feed(self._connection, demand, queue))

    async def _run(self, operation: Operation[T]) -> T:
        try:
            return await drive(operation)
        except Lost:
            raise NoRuntime("the dispatcher has gone") from None
