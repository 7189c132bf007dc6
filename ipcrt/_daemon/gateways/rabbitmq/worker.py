"""Keeps one queue's two directions going, through failures of the broker and of the dispatcher."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import aiormq

from ipcrt._daemon.gateways.broker_port import BrokerPort
from ipcrt._daemon.gateways.rabbitmq.cluster import Cluster, closure_of, declare, describe
from ipcrt._daemon.gateways.rabbitmq.consumer import Consumer
from ipcrt._daemon.gateways.rabbitmq.jobs import DetachedJobs
from ipcrt._daemon.gateways.rabbitmq.publisher import Publisher
from ipcrt._daemon.gateways.rabbitmq.tasks import race
from ipcrt.errors import ConfigError, Error

log = logging.getLogger("ipcrt.gateways.rabbitmq")

FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.05, 2.0
HEALTHY_AFTER_SECONDS = 5.0

Work = Callable[[aiormq.Channel], Coroutine[Any, Any, None]]


async def run_worker(cluster: Cluster, queue: str) -> None:
    while True:
        try:
            await _run_for_one_dispatcher(cluster, queue)
        except Error as error:
            log.info("%r waits for the dispatcher: %s", queue, error)
        await asyncio.sleep(FIRST_DELAY_SECONDS * 4)


async def _run_for_one_dispatcher(cluster: Cluster, queue: str) -> None:
    port, detached = await BrokerPort.open(cluster.home, queue), DetachedJobs()

    async def consume(channel: aiormq.Channel) -> None:
        await Consumer(port, detached, channel, queue, cluster.name).run()

    try:
        await race(
            _keep_connected(cluster, queue, "sending", Publisher(port, queue).run),
            _keep_connected(cluster, queue, "receiving", consume),
        )
    finally:
        with suppress(Error):
            await port.close()


async def _keep_connected(cluster: Cluster, queue: str, direction: str, work: Work) -> None:
    """Only the dispatcher's errors get out. A reason is logged once for each node and outage."""
    delay, reported = FIRST_DELAY_SECONDS, set[str]()
    for node in itertools.cycle(cluster.nodes):
        where, connected_at = f"{queue!r} on {node}, {direction}", None
        try:
            async with cluster.channel(node, f"ipcrt {direction} {queue}") as channel:
                await declare(channel, queue)
                log.info("%s: connected", where)
                connected_at = time.monotonic()
                await race(work(channel), closure_of(channel))
        except Exception as error:  # aiormq raises a bare Exception, among others.
            if isinstance(error, Error) and not isinstance(error, ConfigError):
                raise
            if connected_at and time.monotonic() - connected_at > HEALTHY_AFTER_SECONDS:
                delay, reported = FIRST_DELAY_SECONDS, set()
            if (report := f"{where}: {describe(error)}") not in reported:
                log.warning("%s; trying again", report)
                reported.add(report)
            log.debug("%s", where, exc_info=True)
        await asyncio.sleep(delay)
        delay = min(delay * 2, MAX_DELAY_SECONDS)
