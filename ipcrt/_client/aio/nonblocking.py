"""The glue's calls never wait here: each returns its result, or a coroutine that will get it."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from ipcrt._client.aio.driver import BackgroundAcks, TimeSlices, drive
from ipcrt._client.aio.handles import Receipt
from ipcrt._client.aio.spin_wait import SpinWait
from ipcrt._client.app import finish_send
from ipcrt._client.connection import Connection, Reconnector
from ipcrt._client.messaging import receiving, sending
from ipcrt._glue import App, Demand, Draft, Feed, Loan, Message, Receiver


class NonblockingApp(App):
    def __init__(self, reconnector: Reconnector, background_acks: BackgroundAcks) -> None:
        self._finish_ack = background_acks.start
        self._reconnector, self._receipt_type = reconnector, Receipt
        self._for_offers, self._for_completions = SpinWait(), SpinWait()
        self._spun_on: set[Feed] = set()

    def _finish_send(
        self, draft: Draft, connection: Connection, error: BaseException | None
    ) -> Awaitable[Any]:
        return drive(
            finish_send(self._reconnector, draft, connection, error, Receipt), self._for_completions
        )

    def _finish_loan(self, loan: Loan) -> Awaitable[memoryview]:
        return drive(sending.open_loan(self._reconnector, loan))

    async def finish_recv(self, receiver: Receiver) -> Any:
        if receiver.feed:
            await self._spin(receiver, receiver.feed)
        while True:
            try:
                return receiver.result_or_raise
            except StopIteration:  # `suppress` would run Python code with the message in hand.
                pass
            await drive(receiving.await_offer(self._reconnector, receiver))

    async def _spin(self, receiver: Receiver, feed: Feed) -> None:
        """A feed's only reader looks briefly for an offer, before it goes on the wait list.

        It takes the demand's steps itself. Setting up `receiving.await_offer`, to spin in its
        pause, would take longer than a whole round trip does this way.
        """
        connection = self._reconnector.connection
        if feed.users and feed in self._spun_on:
            with Demand(connection) as demand:
                demand.use(feed.key)  # The spinning task sees this, and goes on the list first.
                await asyncio.sleep(0)
        elif not feed.users and monotonic() < receiver.deadline and self._for_offers.may_pay():
            with Demand(connection, receiver.max) as demand:
                if demand.use(feed.key) is not feed:
                    return
                self._spun_on.add(feed)
                try:
                    if not demand.look(0) and not feed.missing and demand.ask():
                        await self._for_offers.until(
                            connection,
                            lambda: demand.answered() or feed.users > 1 or connection.drain(),
                        )
                finally:
                    self._spun_on.discard(feed)
                if connection.unacked < connection.unacked_threshold:
                    receiver.found(connection, feed)


async def reply(slices: TimeSlices, request: Message, body: Any, **options: Any) -> None:
    if monotonic() > slices.due:
        await slices.give_way()
    if rest := request._reply_now(body, **options):
        await rest
