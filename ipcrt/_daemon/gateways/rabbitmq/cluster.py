"""Connecting to one of a broker's nodes, and declaring a queue that drops nothing."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import aio_pika
import aiormq
from aiormq.exceptions import AMQPError, ChannelPreconditionFailed
from pamqp.common import FieldTable
from yarl import URL

from ipcrt._base.home import Home
from ipcrt._config.brokers import Broker
from ipcrt._config.passwords import read_password
from ipcrt.errors import ConfigError

ARGUMENTS: FieldTable = {
    "x-queue-type": "quorum",
    "x-overflow": "reject-publish",  # Under a length limit, the default drops the oldest.
    # From 4.0 a message is dropped after 20 deliveries. -1 lifts that, but only from 4.0.
    "x-delivery-limit": 2**31 - 1,
}
CONNECT_SECONDS = 10
CLOSE_SECONDS = 3
HEARTBEAT_SECONDS = 10

# At the debug level these would log whole frames, and they repeat each failure that we report.
for _library in ("aio_pika", "aiormq", "pamqp"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class BrokerError(Exception):
    """Connecting again, perhaps to another node, may cure it."""


def describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error.__cause__, OSError) and not isinstance(error, BrokerError):
        return str(error.__cause__)
    return " ".join(str(part) for part in error.args if part) or type(error).__name__


class Cluster:
    """Passwords and certificates are read for each connection, so that they can be replaced."""

    def __init__(self, home: Home, name: str, settings: Broker) -> None:
        self.home, self.name, self._settings = home, name, settings
        self.nodes = settings.nodes

    @asynccontextmanager
    async def channel(self, node: str, purpose: str) -> AsyncIterator[aiormq.Channel]:
        """Each channel has its own connection: a broker short of room stops reading from one that
        publishes, and must still hear the acknowledgements that would make room.
        """
        url = self._with_login(URL(node)).with_query(heartbeat=HEARTBEAT_SECONDS, name=purpose)
        connection = aio_pika.Connection(url, ssl_context=self._tls(url))
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await connection.connect()
                channel = await connection.channel(on_return_raises=True)
            # The layer below aio-pika's messages, which would rewrite properties and cost time.
            yield cast(aiormq.Channel, await channel.get_underlay_channel())
        finally:
            closing = asyncio.create_task(connection.close())
            await asyncio.wait([closing], timeout=CLOSE_SECONDS)
            closing.cancel()

    def probe(self, node: str) -> str | None:
        """Log in and leave. Returns why that failed."""

        async def visit() -> None:
            async with self.channel(node, "ipcrt doctor"):
                pass

        try:
            asyncio.run(visit())
        except (AMQPError, ConfigError, OSError) as error:
            return describe(error)
        return None

    def _with_login(self, url: URL) -> URL:
        settings, password = self._settings, None
        if settings.password_file is not None:
            password = read_password(self.home, settings.password_file)
        elif settings.password_env and not (password := os.environ.get(settings.password_env)):
            raise ConfigError("the variable that `password_env` names is not set, or is empty")
        return url.with_user(settings.user).with_password(password) if password else url

    def _tls(self, url: URL) -> ssl.SSLContext | None:
        if url.scheme != "amqps":
            return None
        path = self._settings.ca_file and self.home.resolve(self._settings.ca_file)
        try:
            return ssl.create_default_context(cafile=path)
        except OSError as error:
            raise ConfigError(f"the `ca_file` {path} cannot be used: {error.strerror}") from None


async def declare(channel: aiormq.Channel, queue: str) -> None:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await channel.queue_declare(queue, durable=True, arguments=dict(ARGUMENTS))
    except ChannelPreconditionFailed as error:
        raise BrokerError(
            f"it exists there with other arguments, so it might drop messages; delete it there, "
            f"or declare it with {ARGUMENTS} ({describe(error)})"
        ) from None


async def closure_of(channel: aiormq.Channel) -> None:
    """Raises the reason, once the channel has closed."""
    await asyncio.wait([channel.closing])
    raise BrokerError(reason_for_closing(channel) or "the connection was closed")


def reason_for_closing(channel: aiormq.Channel) -> str:
    if channel.is_closed and not channel.closing.cancelled():
        reason = channel.closing.exception()
        return describe(reason) if isinstance(reason, Exception) else ""
    return ""
