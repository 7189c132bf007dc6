"""Receipts, in the order of their frames. Each vouches for all the frames before it."""

import asyncio
from collections import deque

from ipcrt._daemon.gateways.stomp.client import Client
from ipcrt._daemon.gateways.stomp.wire import Wire
from ipcrt._glue import Ticket
from ipcrt.errors import Error

MAX_OWED = 4096


class Receipts:
    def __init__(self, client: Client, wire: Wire) -> None:
        self._client, self._wire = client, wire
        self._owed: deque[tuple[Ticket | None, str | None]] = deque()
        self._some, self._none = asyncio.Event(), asyncio.Event()
        self.failed: str | None = None  # the receipt of a frame that the store refused

    def add(self, ticket: Ticket | None, receipt: str | None) -> None:
        if ticket or (self._owed and receipt is not None):
            self._owed.append((ticket, receipt))
            self._some.set()
        elif receipt is not None:
            self._wire.write("RECEIPT", {"receipt-id": receipt})

    @property
    def congested(self) -> bool:
        return len(self._owed) + self._wire.frames_waiting >= MAX_OWED

    async def catch_up(self) -> None:
        if self._owed:
            self._none.clear()
            await self._none.wait()

    async def run(self) -> None:
        while await self._some.wait():
            while self._owed:
                ticket, receipt = self._owed[0]
                try:
                    if ticket:
                        await self._client.confirm(ticket)
                except Error:
                    self.failed = receipt
                    raise
                self._owed.popleft()
                if receipt is not None:
                    self._wire.write("RECEIPT", {"receipt-id": receipt})
            self._wire.flush()
            self._some.clear()
            self._none.set()
