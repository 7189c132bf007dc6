"""A quorum queue on three RabbitMQ nodes: through ipcrt, and with aio-pika directly."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import aio_pika
from aio_pika.abc import AbstractIncomingMessage

import ipcrt
from bench.brokers.base import QUEUE, store_folder
from bench.brokers.rabbitmq_nodes import cluster
from bench.cases import RATE, Case, Effort, Row, Sample, Target, expect
from bench.crew import Seat, alone
from bench.peers.ipcrt import connect, home
from bench.suites.store import IN_FLIGHT, LAP, drain, timed
from ipcrt._daemon.gateways.rabbitmq import consumer, publisher
from ipcrt._daemon.gateways.rabbitmq.cluster import ARGUMENTS

LAPS_A_SECOND = 40  # of effort: about what the cluster takes


class Direct:
    def __init__(self, url: str) -> None:
        self._run = asyncio.new_event_loop().run_until_complete
        self._received: list[AbstractIncomingMessage] = []
        self._arrival, self._consuming = asyncio.Event(), False
        self._run(self._open(url))

    async def _open(self, url: str) -> None:
        self._connection = await aio_pika.connect(url)
        self._channel = await self._connection.channel(on_return_raises=True)
        await self._channel.set_qos(prefetch_count=IN_FLIGHT)
        self._queue = await self._channel.declare_queue(QUEUE, durable=True, arguments=ARGUMENTS)

    def put(self, bodies: Sequence[bytes]) -> None:
        """Publishes one more whenever one is confirmed."""
        rest, publish = iter(bodies), self._channel.default_exchange.publish

        async def take_turns() -> None:
            for body in rest:
                await publish(aio_pika.Message(body, delivery_mode=2), QUEUE)

        async def fill_window() -> None:
            await asyncio.gather(*(take_turns() for _ in range(IN_FLIGHT)))

        self._run(fill_window())

    def take(self, most: int) -> list[int]:
        return self._run(self._take(most))

    async def _take(self, most: int) -> list[int]:
        if not self._consuming:
            self._consuming = True
            await self._queue.consume(self._on_message)
        while not self._received:
            self._arrival.clear()
            await self._arrival.wait()
        taken, self._received = self._received[:most], self._received[most:]
        await taken[-1].ack(multiple=True)
        return [message.body[0] for message in taken]

    async def _on_message(self, message: AbstractIncomingMessage) -> None:
        self._received.append(message)
        self._arrival.set()

    def left(self) -> int:
        return self._run(self._queue.declare()).message_count or 0


class ThroughIpcrt(Direct):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._app = connect()

    def put(self, bodies: Sequence[bytes]) -> None:
        """Waits for the broker's confirmation of each."""
        laps = (bodies[first : first + IN_FLIGHT] for first in range(0, len(bodies), IN_FLIGHT))
        receipts = [self._app.send_many(QUEUE, lap, confirm="arrived") for lap in laps]
        for receipt in itertools.chain.from_iterable(filter(None, receipts)):
            receipt.wait()

    def take(self, most: int) -> list[int]:
        messages = self._app.recv_many(QUEUE, max=most)
        marks = [message.body[0] for message in messages]
        for message in messages:
            message.ack()
        return marks


@contextmanager
def _system(effort: Effort, url: str) -> Iterator[None]:
    with home(effort) as folder:
        with Path(folder, "ipcrt.toml").open("a") as file:
            file.write(f'[broker.bench]\nurls = "{url}"\n[queue.{QUEUE}]\nbroker = "bench"\n')
        with ipcrt.Runtime(folder):
            yield


def fill_and_drain(kind: type[Direct], receiving: bool, effort: Effort) -> Sample:
    expect("the gateway's windows", {publisher.WINDOW, consumer.MAX_PREFETCH}, {IN_FLIGHT})
    bodies = list(LAP) * max(1, round(effort.seconds * LAPS_A_SECOND))

    def work(url: str, seat: Seat) -> Sample:
        client = kind(url)

        def fill() -> int:
            client.put(bodies)
            return len(bodies)

        client.put(LAP)  # to warm up
        _, filling = timed(seat, effort, fill)
        _, draining = timed(seat, effort, partial(drain, client, len(LAP) + len(bodies)))
        expect("messages left over", client.left(), 0)
        return draining if receiving else filling

    with store_folder(effort) as folder, cluster(folder, 3) as nodes:
        url = nodes[0].url
        with _system(effort, url) if kind is ThroughIpcrt else nullcontext():
            return alone(partial(work, url), patience=120)


def _case(name: str, title: str, *, receiving: bool) -> Case:
    kinds = {"ipcrt": ThroughIpcrt, "aio-pika": Direct}
    rows = [Row(peer, partial(fill_and_drain, kind, receiving)) for peer, kind in kinds.items()]
    return Case(name, title, rows, [Target(RATE, 0.8, 1, ["aio-pika"])])


CASES = [
    _case("replicated-send", "sending 1 KiB to three nodes, 256 unconfirmed", receiving=False),
    _case("replicated-receive", "receiving 1 KiB from three nodes, 256 fetched", receiving=True),
]
