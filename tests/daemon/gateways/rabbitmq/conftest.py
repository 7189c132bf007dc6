"""One three-node RabbitMQ cluster for all these tests, each of which has a queue of its own."""

import asyncio
import itertools
import json
import tempfile

import aiormq
import pytest
import trustme
from pamqp.commands import Basic

from bench.brokers.base import LOOPBACK
from bench.brokers.rabbitmq_nodes import cluster
from ipcrt._daemon.gateways.rabbitmq.cluster import ARGUMENTS
from support import HeldPort, wait_until

_numbers = itertools.count()


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """The folder of `ca.pem` and of the first node's certificate, and that node's TLS port."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert(LOOPBACK)
    certificate.cert_chain_pems[0].write_to_path(folder / "node.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    with HeldPort() as port:
        yield folder, port.number


@pytest.fixture(scope="session")
def nodes(tls):
    """The first takes bodies of at most 2 MiB."""
    files, port = tls
    settings = (
        f"max_message_size = {2 * 2**20}\n"
        f"listeners.ssl.1 = {LOOPBACK}:{port}\n"
        f"ssl_options.certfile = {files}/node.pem\nssl_options.keyfile = {files}/key.pem\n"
    )
    with tempfile.TemporaryDirectory() as folder, cluster(folder, 3, settings) as nodes:
        yield nodes


@pytest.fixture
def queue():
    return f"jobs{next(_numbers)}"


@pytest.fixture
def configuration(nodes, queue):
    def configuration(name="shop", *, urls=None, broker="", settings=""):
        urls = json.dumps(urls or [node.url for node in nodes])
        return (
            f'system = "{name}"\n[broker.cluster]\nurls = {urls}\n{broker}\n'
            f'[queue.{queue}]\nbroker = "cluster"\n{settings}\n'
        )

    return configuration


@pytest.fixture
def join(start_system, configuration):
    """`join(name, ...)` gives a system whose gateway has connected."""

    def join(*name, **options):
        system = start_system(configuration(*name, **options))
        for direction in ("sending", "receiving"):
            system.wait_for_log(f"{direction}: connected")
        return system

    return join


class PlainClient:
    """Someone else's AMQP program, which connects for each thing that it does."""

    def __init__(self, node, queue):
        self.node, self._queue = node, queue

    def _do(self, action):
        async def visit():
            connection = await aiormq.connect(self.node.url)
            try:
                return await action(await connection.channel())
            finally:
                await connection.close()

        return asyncio.run(visit())

    def declare(self, arguments=ARGUMENTS):
        return self._do(lambda c: c.queue_declare(self._queue, durable=True, arguments=arguments))

    def delete(self):
        self._do(lambda channel: channel.queue_delete(self._queue))

    def ready(self):
        """How many messages the broker has given to nobody."""
        return self.declare().message_count

    def publish(self, body, properties=None):
        options = {"routing_key": self._queue, "properties": properties or Basic.Properties()}
        self._do(lambda channel: channel.basic_publish(body, **options))

    def take(self):
        taken = self._do(lambda channel: channel.basic_get(self._queue, no_ack=True))
        assert taken.delivery_tag, "the queue is empty"
        return taken

    def wait_until_empty(self):
        """Of unacknowledged messages too. The broker's figures lag by a few seconds."""

        def is_empty():
            rows = self.node.control("list_queues", "name", "messages").splitlines()
            return f"{self._queue}\t0" in rows

        wait_until(is_empty, "the broker's queue to empty", timeout=60)


@pytest.fixture
def plain(nodes, queue):
    return PlainClient(nodes[0], queue)
