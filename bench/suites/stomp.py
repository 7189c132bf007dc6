"""stomp.py against the STOMP listener and RabbitMQ's plug-in, with persistent messages of 1 KiB."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ipcrt
from bench.brokers.base import LOOPBACK, QUEUE, Broker, Client, held_port, listening, store_folder
from bench.brokers.ipcrt import IpcrtClient
from bench.brokers.rabbitmq_nodes import cluster
from bench.cases import RATE, Case, CheckError, Effort, Row, Target
from bench.crew import PATIENCE_SECONDS
from bench.machine import library
from bench.peers.ipcrt import home
from bench.suites.store import IN_FLIGHT, fill_and_drain

LOGIN = PASSWORD = "guest"
PREFETCH = 512


def log_in(port: int, messages: SimpleQueue[Any], receipts: threading.Semaphore) -> Any:
    stomp = library("stomp")
    listener = stomp.ConnectionListener()
    listener.on_message = messages.put
    listener.on_receipt = lambda frame: receipts.release()
    connection = stomp.Connection12([(LOOPBACK, port)], vhost="/", auto_decode=False)
    connection.set_listener("bench", listener)
    connection.connect(LOGIN, PASSWORD, wait=True)
    return connection


class _Client:
    """Asks for a receipt for each message, and acknowledges many at once."""

    def __init__(self, port: int, destination: str, count_left: Callable[[], int]) -> None:
        self._destination, self._count_left = destination, count_left
        self._receipts = threading.Semaphore(0)
        self._messages: SimpleQueue[Any] = SimpleQueue()
        self._subscribed = False
        self._connection = log_in(port, self._messages, self._receipts)

    def put(self, bodies: Sequence[bytes]) -> None:
        for number, body in enumerate(bodies):
            self._connection.send(self._destination, body, persistent="true", receipt=str(number))
        for _ in bodies:
            self._receipts.acquire()

    def take(self, most: int) -> list[int]:
        if not self._subscribed:
            self._subscribed = True
            window = {"prefetch-count": PREFETCH}
            self._connection.subscribe(self._destination, "0", "client", window)
        frames = [self._messages.get() for _ in range(most)]
        self._connection.ack(frames[-1].headers["ack"])
        return [frame.body[0] for frame in frames]

    def left(self) -> int:
        self._connection.disconnect(receipt="end")
        self._receipts.acquire()
        return self._count_left()


class Listener:
    name = "ipcrt"

    @contextmanager
    def open(self, effort: Effort) -> Iterator[None]:
        self.port = held_port()
        with home(effort) as folder:
            Path(folder, "password").write_text(PASSWORD)
            with Path(folder, "ipcrt.toml").open("a") as config:
                config.write(
                    f'[stomp]\nlisten = "{LOOPBACK}:{self.port}"\n'
                    f'login.{LOGIN}.password_file = "password"\n'
                    f'[[allow]]\nlogin = "{LOGIN}"\nsend = ["{QUEUE}"]\nrecv = ["{QUEUE}"]\n'
                )
            with ipcrt.Runtime(folder):
                await_port(self.port)
                yield

    def client(self) -> Client:
        return _Client(self.port, f"/queue/{QUEUE}", IpcrtClient().left)


class PlugIn:
    def __init__(self, queue_type: str) -> None:
        self.name, self._queue_type = f"rabbitmq, {queue_type}", queue_type

    @contextmanager
    def open(self, effort: Effort) -> Iterator[None]:
        self._pika, self._port = library("pika"), held_port()
        settings = f"stomp.listeners.tcp.1 = {LOOPBACK}:{self._port}\n"
        with (
            store_folder(effort) as folder,
            cluster(folder, 1, settings, ["rabbitmq_stomp"]) as (node,),
        ):
            self._url = node.url
            await_port(self._port)
            yield

    def _declare(self) -> int:
        with self._pika.BlockingConnection(self._pika.URLParameters(self._url)) as connection:
            kind = {"x-queue-type": self._queue_type}
            declared = connection.channel().queue_declare(QUEUE, durable=True, arguments=kind)
            return int(declared.method.message_count)

    def client(self) -> Client:
        self._declare()
        return _Client(self._port, f"/amq/queue/{QUEUE}", self._declare)


def await_port(port: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not listening(port):
        if time.monotonic() > deadline:
            raise CheckError("the STOMP port did not open")
        time.sleep(0.01)


def _case(name: str, title: str, in_flight: int, *, receiving: bool = False) -> Case:
    brokers: list[Broker] = [Listener(), PlugIn("classic"), PlugIn("quorum")]
    rows = [Row(each.name, partial(fill_and_drain, each, in_flight, receiving)) for each in brokers]
    return Case(name, title, rows, [Target(RATE, 1, None, [row.label for row in rows[1:]])])


CASES = [
    _case("stomp-send", "stomp.py sending persistent 1 KiB, 256 in flight", IN_FLIGHT),
    _case("stomp-single", "stomp.py sending persistent 1 KiB, one at a time", 1),
    _case(
        "stomp-receive",
        "stomp.py receiving persistent 1 KiB, with one ack for 256",
        IN_FLIGHT,
        receiving=True,
    ),
]
