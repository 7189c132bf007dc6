"""The glue's calls never wait here: each returns its result, or a coroutine that will get it."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from ipcrt._client import receiving, sending
from ipcrt._client.aio.driver import Turns, drive
from ipcrt._client.aio.parts import Receipt
from ipcrt._client.aio.spin_wait import Lingering
from ipcrt._client.app import finish_send
from ipcrt._client.lifeline import Lifeline, Line
from ipcrt._core import lib
from ipcrt._glue import Demand, Draft, Endpoint, Feed, Loan, Message, Receiver

_WANT: int = lib.IPCRT_WANT


class AsyncEndpoint(Endpoint):
    def __init__(self, lifeline: Lifeline) -> None:
        self._lifeline, self._receipt_type = lifeline, Receipt
        self._for_offers, self._for_tickets = Lingering(), Lingering()
        self._lingered_on: set[Feed] = set()

    def _finish_send(self, draft: Draft, line: Line, error: BaseException | None) -> Awaitable[Any]:
        return drive(finish_send(self._lifeline, draft, line, error, Receipt), self._for_tickets)

    def _finish_loan(self, loan: Loan) -> Awaitable[memoryview]:
        return drive(sending.lend(self._lifeline, loan))

    async def finish_recv(self, receiver: Receiver) -> Any:
        if receiver.feed:
            await self._linger(receiver, receiver.feed)
        while True:
            try:
                return receiver.result_or_raise
            except StopIteration:  # `suppress` would run Python code with the message in hand.
                pass
            await drive(receiving.await_offer(self._lifeline, receiver))

    async def _linger(self, receiver: Receiver, feed: Feed) -> None:
        """A feed's only reader looks briefly for an offer, before it gets in line."""
        line = self._lifeline.line
        if feed.users and feed in self._lingered_on:
            with Demand(line) as demand:
                demand.use(feed.key)  # The task that lingers sees this, and gets in line first.
                await asyncio.sleep(0)
        elif not feed.users and monotonic() < receiver.deadline and self._for_offers.may_pay():
            with Demand(line) as demand:
                if demand.use(feed.key) is not feed:
                    return
                mark = feed.mark
                self._lingered_on.add(feed)
                try:
                    if not line.has_offer(feed) and not feed.missing:
                        demand.want(receiver.most or 1)
                        if line.post(_WANT, 0, feed.slot):
                            await self._for_offers.until(
                                line, lambda: feed.mark != mark or feed.users > 1 or line.pump()
                            )
                finally:
                    self._lingered_on.discard(feed)
                if line.unacked < line.unacked_mark:
                    receiver.found(line, feed)


async def reply(turns: Turns, request: Message, body: Any, **options: Any) -> None:
    if monotonic() > turns.due:
        await turns.give_way()
    if rest := request._reply_now(body, **options):
        await rest
