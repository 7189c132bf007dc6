"""One channel's acks and nacks, sent to the broker in as few frames as is safe."""

import asyncio
from functools import partial

import aiormq

from ipcrt._daemon.gateways.rabbitmq.jobs import Job


class Acks:
    def __init__(self, channel: aiormq.Channel) -> None:
        self._channel = channel
        self._open: dict[int, None] = {}  # delivery tags, rising
        self._jobs: dict[int, Job] = {}  # by tag, until recalled, or acknowledged to the broker
        self.last_tag = 0
        self._finished: list[int] = []
        self._returned: list[int] = []
        self._due = asyncio.Event()
        self.send_lock = asyncio.Lock()  # Holding it delays every ack and nack.

    def __len__(self) -> int:
        return len(self._open)

    def open_after(self, tag: int) -> int:
        return sum(each > tag for each in self._open)

    def unsettled_after(self, tag: int) -> int:
        """How many deliveries the broker still counts against the prefetch."""
        return self.open_after(tag) + sum(each > tag for each in self._finished + self._returned)

    def open(self, tag: int) -> None:
        # aiormq discards a delivery that follows a cancellation. No multiple ack may cover it.
        if tag > self.last_tag + 1:
            self._returned += range(self.last_tag + 1, tag)
            self._due.set()
        self._open[tag], self.last_tag = None, tag

    def follow(self, tag: int, job: Job) -> None:
        """Settle the delivery as the job is settled."""
        self._jobs[tag] = job
        job.attach(partial(self.settle, tag))

    def detach_all(self) -> list[Job]:
        """The jobs whose acks this channel will now never send."""
        for job in self._jobs.values():
            job.attach(None)
        return list(self._jobs.values())

    def settle(self, tag: int, is_finished: bool) -> None:
        del self._open[tag]
        if not is_finished:
            self._jobs.pop(tag, None)
        (self._finished if is_finished else self._returned).append(tag)
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            async with self.send_lock:
                await self.flush()

    async def flush(self) -> None:
        self._due.clear()
        # Both lists and the bound are of one moment, since more is settled during each await.
        oldest_open = next(iter(self._open), self.last_tag + 1)
        finished, returned = self._finished, sorted(self._returned)
        self._finished, self._returned = [], []
        try:
            while returned:
                await self._channel.basic_nack(returned[0], requeue=True, wait=False)
                del returned[0]
            if covered := [tag for tag in finished if tag < oldest_open]:
                await self._channel.basic_ack(max(covered), multiple=True, wait=False)
                finished = [tag for tag in finished if tag > oldest_open]
                for tag in covered:
                    del self._jobs[tag]
            while finished:
                await self._channel.basic_ack(finished[-1], wait=False)
                del self._jobs[finished.pop()]
        finally:  # If cancelled, the rest must still be sent, before any multiple ack.
            self._finished += finished
            self._returned += returned
