"""From the outgoing queue to the broker. A message leaves only once it is confirmed."""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any

import aiormq
from aiormq.exceptions import DeliveryError, PublishError

from ipcrt._daemon.gateways.broker_port import BrokerPort
from ipcrt._daemon.gateways.rabbitmq.cluster import BrokerError, reason_for_closing
from ipcrt._daemon.gateways.rabbitmq.mapping import to_amqp
from ipcrt._glue import Message

log = logging.getLogger("ipcrt.gateways.rabbitmq")

WINDOW, STEP = 256, 64  # unconfirmed messages, and how many of them are acked together
# One that is too large closes the channel, and whatever was unconfirmed would be sent twice.
ALONE_FROM_BYTES = 2**20
HARD_LIMIT_BYTES = 512 * 2**20  # RabbitMQ cannot be configured for more
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.01, 0.5
FIRST_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 1.0, 30.0  # with refusals, on one channel
CONFIRM_SECONDS, SLOWEST_BYTES_PER_SECOND = 30, 100_000

_TOO_LARGE = re.compile(r"larger than (?:configured )?max size (\d+)")


class Publisher:
    """A publisher outlives connections, and starts each with what the last left unconfirmed."""

    def __init__(self, port: BrokerPort, queue: str) -> None:
        self._port, self._queue = port, queue
        self._held: list[Message] = []
        self._in_flight: list[asyncio.Task[Exception | None]] = []  # for the first of those held
        self._width, self._refusal_timeout = 1, FIRST_TIMEOUT_SECONDS

    async def run(self, channel: aiormq.Channel) -> None:
        self._width = 1  # A queue that is electing its leader refuses some, and takes later ones.
        try:
            await self._publish_all(channel)
        finally:
            self._ack_confirmed(len(self._in_flight))
            # Only the reason for closing the channel tells the broker's size limit.
            if found := _TOO_LARGE.search(reason_for_closing(channel)):
                self._dead_letter_above(int(found[1]))

    async def _publish_all(self, channel: aiormq.Channel) -> None:
        pause, refused_for = FIRST_PAUSE_SECONDS, 0.0
        while True:
            await self._top_up()
            if await self._advance(channel):
                self._width = min(self._width * 2, WINDOW)
                self._refusal_timeout = FIRST_TIMEOUT_SECONDS
                pause, refused_for = FIRST_PAUSE_SECONDS, 0.0
                continue
            self._width = 1  # Asking with the first alone keeps later ones from overtaking it.
            if refused_for > self._refusal_timeout:
                # A channel opened during an election can go on refusing once there is a leader.
                self._refusal_timeout = min(self._refusal_timeout * 2, MAX_TIMEOUT_SECONDS)
                raise BrokerError("it is full, or has no leader; messages wait here")
            await asyncio.sleep(pause)
            pause, refused_for = min(pause * 2, MAX_PAUSE_SECONDS), refused_for + pause

    def _next_batch(self, width: int) -> Sequence[Message]:
        for at, message in enumerate(self._held[:width]):
            if message.view.nbytes >= ALONE_FROM_BYTES:
                return self._held[: at or 1]
        return self._held[:width]

    async def _top_up(self) -> None:
        """One take gives only what is on offer, which can be far less than is waiting."""
        while room := WINDOW - len(self._held):
            take = self._port.outgoing_now if self._held else self._port.outgoing
            if not (taken := await take(room)):
                return
            self._held += taken
            self._dead_letter_above(HARD_LIMIT_BYTES)

    async def _advance(self, channel: aiormq.Channel) -> bool:
        """Fill the window, and await its oldest part. Returns whether the broker had room."""
        in_flight, batch = self._in_flight, self._next_batch(self._width)
        for message in batch[len(in_flight) :]:
            in_flight.append(asyncio.create_task(self._attempt(channel, message)))
        size = sum(message.view.nbytes for message in batch)
        timeout, oldest = CONFIRM_SECONDS + size / SLOWEST_BYTES_PER_SECOND, in_flight[:STEP]
        await self._wait(channel, oldest, timeout)
        if any(task.cancelled() or task.result() for task in oldest):
            await self._wait(channel, oldest := in_flight[:], timeout)
        failures = self._ack_confirmed(len(oldest))
        for failure in failures:
            if isinstance(failure, PublishError):
                raise BrokerError("the queue has gone from the broker")
            if not isinstance(failure, DeliveryError):
                raise failure
        return not failures

    async def _attempt(self, channel: aiormq.Channel, message: Message) -> Exception | None:
        try:
            await channel.basic_publish(
                message.body,
                routing_key=self._queue,
                properties=to_amqp(message),
                mandatory=True,
                wait=False,
            )
        except Exception as error:
            return error
        return None

    async def _wait(
        self, channel: aiormq.Channel, tasks: list[asyncio.Task[Any]], timeout: float
    ) -> None:
        """A node that is cut off from the majority never answers, though another would."""
        unblocked, silent = channel.connection.ready, 0
        while (await asyncio.wait(tasks, timeout=1))[1]:
            try:
                async with asyncio.timeout(1):
                    await unblocked()
            except TimeoutError:
                log.warning("the broker is short of memory or disk; %r waits", self._queue)
                await unblocked()
                silent = 0
            if (silent := silent + 1) > timeout:
                raise BrokerError(f"nothing was confirmed for {silent} s")

    def _ack_confirmed(self, count: int) -> list[Exception]:
        """Of the oldest in flight, ack those confirmed, and return the failures of the others."""
        failures, kept = [], []
        for message, task in zip(self._held[:count], self._in_flight[:count], strict=True):
            is_cut_off = task.cancel() or task.cancelled()
            if failure := BrokerError("the connection closed") if is_cut_off else task.result():
                failures.append(failure)
                kept.append(message)
            else:
                message.ack()
        self._held[:count], self._in_flight[:count] = kept, []
        return failures

    def _dead_letter_above(self, limit: int) -> None:
        for message in [each for each in self._held if each.view.nbytes > limit]:
            log.warning("the broker takes at most %d bytes, so %r is a dead letter", limit, message)
            self._port.dead_letter_too_large(message)
            self._held.remove(message)
