"""What an asyncio app's calls return, where it differs from the blocking app's."""

from types import CoroutineType
from typing import Self

from ipcrt import _glue
from ipcrt._client.aio.driver import TimeSlices, drive
from ipcrt._client.connection import Reconnector
from ipcrt._client.exclusion import Exclusion
from ipcrt._client.messaging.receipt import BaseReceipt
from ipcrt._client.messaging.transaction import BaseTransaction


class Receipt(BaseReceipt):
    """What `send` returns when it is asked to confirm."""

    __slots__ = ()

    async def wait(self, timeout: float | None = None) -> None:
        """Return once the message is confirmed, or raise Undeliverable with the reason."""
        await drive(self._wait(timeout))


class Transaction(BaseTransaction):
    """Sends and acks that take effect together when the `async with` block ends, or not at all."""

    def __init__(
        self,
        reconnector: Reconnector,
        staging: Exclusion,
        timeout: float | None,
        slices: TimeSlices,
    ) -> None:
        super().__init__(reconnector, staging, timeout)
        self._slices = slices

    async def __aenter__(self) -> Self:
        await self._slices.give_way_if_due()
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        await drive(self._end(commit=kind is None))


class Loan:
    """For `async with`: a buffer in shared memory, which is sent when the block ends."""

    __slots__ = ("_loan", "_slices", "receipt")

    def __init__(self, loan: _glue.Loan, slices: TimeSlices) -> None:
        self._loan, self._slices = loan, slices
        self.receipt: Receipt | None = None

    async def __aenter__(self) -> memoryview:
        await self._slices.give_way_if_due()
        view = self._loan.__enter__()
        return await view if isinstance(view, CoroutineType) else view

    async def __aexit__(self, *exception: object) -> None:
        self._loan.__exit__(*exception)
        rest = self._loan.receipt
        self.receipt = await rest if isinstance(rest, CoroutineType) else rest
