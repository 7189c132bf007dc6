"""A round trip of core NATS through a leaf node: two servers on loopback, unencrypted.

Its client is quickest from callbacks, so this does not go through a blocking `Port`.
"""

import asyncio
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench import laps
from bench.brokers.base import LOOPBACK, held_port, listening, server
from bench.cases import MICROSECONDS, RATE, Effort, Sample, expect
from bench.crew import MEASURING, PHASE, PROGRESS, Crew, Seat
from bench.machine import library, program

_SPREAD_SECONDS = 0.3  # for a subscription to reach the other server, which nothing reports


@contextmanager
def _servers() -> Iterator[list[str]]:
    executable = program("nats-server")
    ports, leaf_port = [held_port(), held_port()], held_port()
    hub = {"host": LOOPBACK, "port": leaf_port}
    leaf = {"remotes": [{"url": f"nats://{LOOPBACK}:{leaf_port}"}]}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        for port, role in zip(ports, (hub, leaf), strict=True):
            config = Path(folder, f"{port}.conf")
            config.write_text(json.dumps({"host": LOOPBACK, "port": port, "leafnodes": role}))
            command = [executable, "-c", str(config)]
            servers.enter_context(server(command, partial(listening, port)))
        yield [f"nats://{LOOPBACK}:{port}" for port in ports]


async def _listen(connection: Any, subject: str, callback: Any, seat: Seat) -> None:
    await connection.subscribe(subject, cb=callback)
    await connection.flush()
    await asyncio.sleep(_SPREAD_SECONDS)
    seat.ready()


async def _echo(nats: Any, url: str, seat: Seat) -> None:
    connection = await nats.connect(url)

    async def answer(message: Any) -> None:
        await connection.publish("pong", message.data)

    await _listen(connection, "ping", answer, seat)
    while seat.running():
        await asyncio.sleep(0.05)


async def _ping(nats: Any, url: str, seat: Seat) -> float:
    connection, lap = await nats.connect(url), itertools.cycle(laps.bodies(range(laps.LAP), 64))
    body, start, times, wrong = b"", 0, [], 0

    async def ping() -> None:
        nonlocal body, start
        body, start = next(lap), time.perf_counter_ns()
        await connection.publish("ping", body)

    async def hear(message: Any) -> None:
        nonlocal wrong
        if seat.board[PHASE] == MEASURING:
            times.append(time.perf_counter_ns() - start)
        wrong += message.data != body
        seat.board[PROGRESS] += 1
        await ping()

    await _listen(connection, "pong", hear, seat)
    await ping()
    while seat.running():
        await asyncio.sleep(0.05)
    expect("wrong echoes", wrong, 0)
    return statistics.median(times)


def leaf_round_trip(effort: Effort) -> Sample:
    nats = library("nats")
    with _servers() as (hub, leaf), Crew() as crew:
        crew.add(lambda seat: asyncio.run(_ping(nats, leaf, seat)))
        crew.add(lambda seat: asyncio.run(_echo(nats, hub, seat)))
        sample = crew.measure(effort.seconds)
        median, _ = crew.results()
    del sample[RATE]
    return {MICROSECONDS: median / 1000} | sample
