"""What an asyncio app's calls return, where it differs from the blocking app's."""

from types import CoroutineType
from typing import Self

from ipcrt import _glue
from ipcrt._client.aio.driver import Turns, drive
from ipcrt._client.lifeline import Lifeline
from ipcrt._client.receipt import BaseReceipt
from ipcrt._client.transaction import BaseTransaction


class Receipt(BaseReceipt):
    """What `send` returns when it is asked to confirm."""

    __slots__ = ()

    async def wait(self, timeout: float | None = None) -> None:
        """Return once the message is confirmed, or raise Undeliverable with the reason."""
        await drive(self._wait(timeout))


class Transaction(BaseTransaction):
    """Sends and acks that take effect together when the `async with` block ends, or not at all."""

    def __init__(self, lifeline: Lifeline, timeout: float | None, turns: Turns) -> None:
        super().__init__(lifeline, timeout)
        self._turns = turns

    async def __aenter__(self) -> Self:
        await self._turns.give_way_if_due()
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        await drive(self._end(commit=kind is None))


class Loan:
    """For `async with`: a buffer in shared memory, which is sent when the block ends."""

    __slots__ = ("_loan", "_turns", "receipt")

    def __init__(self, loan: _glue.Loan, turns: Turns) -> None:
        self._loan, self._turns = loan, turns
        self.receipt: Receipt | None = None

    async def __aenter__(self) -> memoryview:
        await self._turns.give_way_if_due()
        view = self._loan.__enter__()
        return await view if isinstance(view, CoroutineType) else view

    async def __aexit__(self, *exception: object) -> None:
        self._loan.__exit__(*exception)
        rest = self._loan.receipt
        self.receipt = await rest if isinstance(rest, CoroutineType) else rest
