"""Receipts, in the order of their frames. Each also confirms all the frames before it."""

import asyncio
from collections import deque

from ipcrt._client.extended.aio import GatewayApp
from ipcrt._daemon.gateways.stomp.stream import Stream
from ipcrt._glue import Completion
from ipcrt.errors import Error

MAX_PENDING = 4096


class Receipts:
    def __init__(self, app: GatewayApp, stream: Stream) -> None:
        self._app, self._stream = app, stream
        self._pending: deque[tuple[Completion | None, str | None]] = deque()
        self._has_pending, self._caught_up = asyncio.Event(), asyncio.Event()
        self.failed: str | None = None  # the receipt of a frame that the store refused

    def add(self, completion: Completion | None, receipt: str | None) -> None:
        if completion or (self._pending and receipt is not None):
            self._pending.append((completion, receipt))
            self._has_pending.set()
        elif receipt is not None:
            self._stream.write("RECEIPT", {"receipt-id": receipt})

    @property
    def congested(self) -> bool:
        return len(self._pending) + self._stream.frames_waiting >= MAX_PENDING

    async def catch_up(self) -> None:
        if self._pending:
            self._caught_up.clear()
            await self._caught_up.wait()

    async def run(self) -> None:
        while await self._has_pending.wait():
            while self._pending:
                completion, receipt = self._pending[0]
                try:
                    if completion:
                        await self._app.confirm(completion)
                except Error:
                    self.failed = receipt
                    raise
                self._pending.popleft()
                if receipt is not None:
                    self._stream.write("RECEIPT", {"receipt-id": receipt})
            self._stream.flush()
            self._has_pending.clear()
            self._caught_up.set()
