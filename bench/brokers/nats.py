"""NATS JetStream on loopback: a stream on file, with `sync_interval: always`."""

import asyncio
import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.brokers.base import LOOPBACK, QUEUE, Client, held_port, listening, server, store_folder
from bench.cases import Effort, NotInstalledError
from bench.machine import library, program


class _Client:
    def __init__(self, nats: Any, port: int) -> None:
        self._run = asyncio.new_event_loop().run_until_complete
        self._stream = self._run(nats.connect(f"nats://{LOOPBACK}:{port}")).jetstream()
        self._run(self._stream.add_stream(name=QUEUE, subjects=[QUEUE], storage="file"))
        config = nats.js.api.ConsumerConfig(ack_policy=nats.js.api.AckPolicy.ALL)
        self._consumer = self._run(self._stream.pull_subscribe(QUEUE, "worker", config=config))

    def put(self, bodies: Sequence[bytes]) -> None:
        self._run(self._put(bodies))

    async def _put(self, bodies: Sequence[bytes]) -> None:
        if len(bodies) == 1:
            await self._stream.publish(QUEUE, bodies[0])
            return
        for confirmation in [await self._stream.publish_async(QUEUE, body) for body in bodies]:
            await confirmation

    def take(self, most: int) -> list[int]:
        messages = self._run(self._consumer.fetch(most))
        self._run(messages[-1].ack_sync())
        return [message.data[0] for message in messages]

    def left(self) -> int:
        info = self._run(self._consumer.consumer_info())
        return int(info.num_pending + info.num_ack_pending)


class Nats:
    name = "nats"

    @contextmanager
    def open(self, effort: Effort) -> Iterator[None]:
        executable, self._nats = program("nats-server"), library("nats")
        version = re.findall(r"\d+", subprocess.check_output([executable, "-v"], text=True))
        if [int(part) for part in version[:2]] < [2, 10]:
            raise NotInstalledError("nats-server before 2.10 cannot sync before it confirms")
        self._port = held_port()
        with store_folder(effort) as folder:
            store = {"store_dir": folder, "sync_interval": "always"}
            config = Path(folder, "nats.conf")
            config.write_text(
                json.dumps({"host": LOOPBACK, "port": self._port, "jetstream": store})
            )
            with server([executable, "-c", str(config)], lambda: listening(self._port)):
                yield

    def client(self) -> Client:
        return _Client(self._nats, self._port)
