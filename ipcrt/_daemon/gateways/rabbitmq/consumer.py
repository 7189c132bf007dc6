"""From the broker to local consumers, fetching no more than they are about to take.

The prefetch is 1 when a consumer first waits, and doubles while consumers are left waiting. When
messages sit untaken they go back to the broker for other systems, and it starts again.
"""

import asyncio
import time
from contextlib import suppress

import aiormq
from aiormq.abc import DeliveredMessage

from ipcrt._daemon.gateways.broker_port import BrokerMessage, BrokerPort
from ipcrt._daemon.gateways.rabbitmq.acks import Acks
from ipcrt._daemon.gateways.rabbitmq.cluster import CLOSE_SECONDS, CONNECT_SECONDS, BrokerError
from ipcrt._daemon.gateways.rabbitmq.jobs import DetachedJobs, Job, Key
from ipcrt._daemon.gateways.rabbitmq.mapping import from_amqp
from ipcrt._daemon.gateways.rabbitmq.tasks import race

MAX_PREFETCH = 256
MAX_PREFETCH_BYTES = 64 * 2**20
REVIEW_SECONDS = 0.5  # An untaken message goes back after one or two of these.
IDLE_SECONDS = 30  # Subscribing afresh shows up a node that is cut off from the majority.
POLL_SECONDS = 2
LINGER_SECONDS = 0.25
ACK_HOLD_SECONDS = 0.25
ROUND_TRIP_SECONDS = 0.02  # for an ack to be answered by the next message
MAX_SKIPPED = 4096  # in one search for detached jobs
# From RabbitMQ 4.3 a subscription can set its own limit on how long a message is held.
SUBSCRIPTION_ARGUMENTS = {"x-consumer-timeout": 2**31 - 1}


class Consumer:
    """For the life of one channel, whose end gives back all that was not acknowledged."""

    def __init__(
        self, port: BrokerPort, jobs: DetachedJobs, channel: aiormq.Channel, queue: str, broker: str
    ) -> None:
        self._port, self._channel, self._queue, self._broker = port, channel, queue, broker
        self._detached, self._acks = jobs, Acks(channel)
        self._fetched: asyncio.Queue[DeliveredMessage] = asyncio.Queue()
        self._arrival = asyncio.Event()
        self._cancelled_by_broker = asyncio.Event()
        self._wait_for_reader: asyncio.Task[None] | None = None
        self._subscription: str | None = None
        self._prefetch = 0
        self._subscribed_at = 0  # the last delivery tag before this subscription
        self._largest = 1

    async def run(self) -> None:
        self._channel.on_consumer_cancel_callbacks.add(lambda _: self._cancelled_by_broker.set())
        try:
            await race(self._regulate(), self._deliver(), self._acks.run(), self._await_cancel())
        finally:
            if self._wait_for_reader:
                self._wait_for_reader.cancel()
            try:
                await self._close()
            finally:
                self._detached.add(self._acks.detach_all())

    async def _close(self) -> None:
        with suppress(Exception):  # Either side may have gone.
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._port.recall()
                await self._acks.flush()
                # A busy channel holds acks back, and would lose them by closing.
                await self._channel.basic_qos()
                await asyncio.sleep(LINGER_SECONDS)

    async def _await_cancel(self) -> None:
        """`basic.cancel` does not say which deliveries were taken back, so the channel ends."""
        await self._cancelled_by_broker.wait()
        raise BrokerError(
            "the broker ended the subscription; the queue was deleted, or a delivery timed out"
        )

    async def _on_delivery(self, delivery: DeliveredMessage) -> None:
        assert delivery.delivery_tag
        self._acks.open(delivery.delivery_tag)
        self._largest = max(self._largest, len(delivery.body))
        self._fetched.put_nowait(delivery)
        self._arrival.set()

    async def _deliver(self) -> None:
        while True:
            delivery = await self._fetched.get()
            assert delivery.delivery_tag
            message, key, job = self._identify(delivery)
            if not job:
                job = Job(key)
                message.deliveries -= self._detached.times_skipped(key)
                await self._port.deliver(message, job.settle)
            self._acks.follow(delivery.delivery_tag, job)
            self._fetched.task_done()

    def _identify(self, delivery: DeliveredMessage) -> tuple[BrokerMessage, Key, Job | None]:
        """The job is the detached one that this is a redelivery of, if there is one."""
        message = from_amqp(properties := delivery.header.properties, delivery.body, self._broker)
        key = Key.of(properties.message_id, message)
        return message, key, self._detached.reattach(key) if delivery.redelivered else None

    async def _fetch_detached(self) -> None:
        """Get the detached jobs' redeliveries, at the queue's head, before another system does."""
        skipped: list[int] = []
        while self._detached.sought and len(skipped) < MAX_SKIPPED:
            async with asyncio.timeout(CONNECT_SECONDS):
                delivery = await self._channel.basic_get(self._queue)
            if not (tag := delivery.delivery_tag):
                break
            self._acks.open(tag)
            _, key, job = self._identify(delivery)
            if job:
                self._acks.follow(tag, job)
                continue
            skipped.append(tag)
            self._detached.skip(key)
            if not delivery.redelivered:
                break
        self._detached.end_search()
        for tag in skipped:
            self._acks.settle(tag, False)

    async def _regulate(self) -> None:
        await self._fetch_detached()
        while True:
            while not await self._reader_waits(2 * REVIEW_SECONDS if self._acks else None):
                await self._port.recall()  # A consumer may have left, and given some back.
            self._largest = 1
            await self._subscribe(1)
            while await self._review():
                pass
            await self._unsubscribe()
            await self._fetched.join()
            await self._port.recall()

    async def _review(self) -> bool:
        """Widen the prefetch if need be, and return whether the subscription should stay."""
        if self._prefetch == 1 and not self._acks and not await self._await_work():
            return False
        first, deadline = self._acks.last_tag, time.monotonic() + REVIEW_SECONDS
        while (left := deadline - time.monotonic()) > 0 and await self._reader_waits(left):
            await self._meet_demand(self._acks.last_tag - max(first, self._subscribed_at), left)
        untaken, arrived = await self._port.waiting(), self._acks.last_tag - first
        return untaken <= arrived and (arrived > 0 or self._prefetch == 1)

    async def _await_work(self) -> bool:
        """False if it is time to subscribe afresh.

        RabbitMQ does not always tell a subscriber that its queue was deleted and made again.
        """
        before = self._acks.last_tag
        for _ in range(IDLE_SECONDS // POLL_SECONDS):
            if self._acks.last_tag != before or await self._next_arrival(POLL_SECONDS):
                break
            async with asyncio.timeout(CONNECT_SECONDS):
                if (await self._channel.queue_declare(self._queue, passive=True)).message_count:
                    break
        return self._acks.last_tag != before

    async def _meet_demand(self, arrived: int, timeout: float) -> None:
        """A consumer is waiting, though `arrived` messages have come at this prefetch."""
        widest = max(1, min(MAX_PREFETCH, MAX_PREFETCH_BYTES // self._largest))
        wider = min(self._prefetch * 2, widest)
        if arrived > self._prefetch and wider != self._prefetch:
            await self._resubscribe(wider)
        elif not await self._next_arrival(ROUND_TRIP_SECONDS):
            if not self._is_used_up():
                await self._next_arrival(timeout)  # The broker has nothing.
            elif await self._reader_waits(ROUND_TRIP_SECONDS) and self._is_used_up():
                await self._resubscribe(wider)  # Other consumers, or its own batch, hold it all.
        elif self._prefetch == MAX_PREFETCH:
            await asyncio.sleep(ROUND_TRIP_SECONDS)  # There is nothing to gain by asking sooner.

    def _is_used_up(self) -> bool:
        return self._acks.open_after(self._subscribed_at) >= self._prefetch

    async def _reader_waits(self, timeout: float | None) -> bool:
        """The request stays open past a timeout, since the dispatcher would keep each one."""
        if self._wait_for_reader is None or self._wait_for_reader.done():
            self._wait_for_reader = asyncio.create_task(self._port.await_reader())
        if (await asyncio.wait([self._wait_for_reader], timeout=timeout))[1]:
            return False
        self._wait_for_reader.result()
        return True

    async def _next_arrival(self, timeout: float) -> bool:
        self._arrival.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):  # `wait_for` can swallow a cancellation.
                await self._arrival.wait()
        return self._arrival.is_set()

    async def _resubscribe(self, prefetch: int) -> None:
        """A quorum queue takes a prefetch only with a new subscription, and counts it afresh.

        What is on its way to a cancelled one comes again, out of order and counted twice. So acks
        wait until the old prefetch is used up. If it never is, it was wide enough.
        """
        async with self._acks.send_lock:
            deadline = time.monotonic() + ACK_HOLD_SECONDS
            while self._acks.unsettled_after(self._subscribed_at) < self._prefetch:
                if not await self._next_arrival(deadline - time.monotonic()):
                    return
            await self._unsubscribe()
        await self._subscribe(prefetch)

    async def _subscribe(self, prefetch: int) -> None:
        self._prefetch, self._subscribed_at = prefetch, self._acks.last_tag
        async with asyncio.timeout(CONNECT_SECONDS):
            await self._channel.basic_qos(prefetch_count=prefetch)
            answer = await self._channel.basic_consume(
                self._queue, self._on_delivery, arguments=dict(SUBSCRIPTION_ARGUMENTS)
            )
        self._subscription = answer.consumer_tag

    async def _unsubscribe(self) -> None:
        if self._subscription:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._channel.basic_cancel(self._subscription)
            self._subscription = None
