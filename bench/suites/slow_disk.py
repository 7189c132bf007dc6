"""Persistent messages of 1 KiB on a disk that syncs in 5 ms, where the number of syncs decides."""

import os
from collections.abc import Sequence
from functools import partial
from unittest import mock

from bench import slow_disk
from bench.brokers.base import Broker
from bench.brokers.ipcrt import IpcrtStore
from bench.brokers.redis import Redis
from bench.cases import RATE, Case, Effort, Row, Sample, Target, Trial
from bench.crew import PROGRESS, Crew, Seat
from bench.suites.store import IN_FLIGHT, LAP, fill_and_drain

SYNC_MS = 5
SENDERS = 2
BROKERS: list[Broker] = [IpcrtStore(), Redis()]


def _on_slow_disk(trial: Trial, effort: Effort) -> Sample:
    with mock.patch.dict(os.environ, slow_disk.environment(SYNC_MS, SYNC_MS)):
        return trial(effort)


def _send_while_receiving(broker: Broker, effort: Effort) -> Sample:
    """The rate is the consumer's, so that a consumer that is starved shows."""

    def send(seat: Seat) -> None:
        client = broker.client()
        seat.ready()
        while True:
            client.put(LAP[:1])

    def receive(seat: Seat) -> None:
        client = broker.client()
        seat.ready()
        while True:
            seat.board[PROGRESS] += len(client.take(IN_FLIGHT))

    with broker.open(effort), Crew() as crew:
        for work in [receive, *[send] * SENDERS]:
            crew.add(work)
        return crew.measure(effort.seconds)


def _case(name: str, title: str, trials: Sequence[Trial]) -> Case:
    rows = [
        Row(broker.name, partial(_on_slow_disk, trial))
        for broker, trial in zip(BROKERS, trials, strict=True)
    ]
    return Case(name, f"{title}, with {SYNC_MS} ms syncs", rows, [Target(RATE, None, 1, ["redis"])])


CASES = [
    _case(
        "slow-disk-send",
        "sending persistent 1 KiB, 256 in flight",
        [partial(fill_and_drain, broker, IN_FLIGHT, False) for broker in BROKERS],
    ),
    _case(
        "slow-disk-consumer",
        f"receiving persistent 1 KiB while {SENDERS} senders send one at a time",
        [partial(_send_while_receiving, broker) for broker in BROKERS],
    ),
]
