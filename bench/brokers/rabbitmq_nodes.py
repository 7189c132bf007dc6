"""A private RabbitMQ cluster, with every file in one folder and every listener on loopback."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.brokers.base import LOOPBACK, held_port, listening, server
from bench.machine import program


def _tool(name: str) -> str:
    # Debian's commands on the PATH are wrappers that switch to the system's own instance.
    debian = Path("/usr/lib/rabbitmq/bin", name)
    return str(debian) if debian.exists() else program(name)


class Node:
    def __init__(self, home: str, number: int, epmd: dict[str, str]) -> None:
        self.name, self.port = f"node{number}@localhost", held_port()
        self.url = f"amqp://{LOOPBACK}:{self.port}"
        self.folder = Path(home, f"node{number}")
        self.folder.mkdir()
        self.settings = f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
        loopback_only = "-kernel inet_dist_use_interface {127,0,0,1}"
        self._running = ExitStack()
        self._env = epmd | {
            "HOME": home,  # for the cookie that the nodes share
            "RUNNING_UNDER_SYSTEMD": "true",  # The script then becomes the VM, and dies with us.
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(held_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": loopback_only,
            "RABBITMQ_CTL_ERL_ARGS": loopback_only,
            "RABBITMQ_CONF_ENV_FILE": f"{self.folder}/rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/plugins",
            "RABBITMQ_MNESIA_BASE": str(self.folder),
            "RABBITMQ_LOG_BASE": str(self.folder),
        }

    def start(self) -> None:
        (self.folder / "rabbitmq.conf").write_text(self.settings)
        command = [_tool("rabbitmq-server")]
        self._running.enter_context(server(command, lambda: listening(self.port), self._env))

    def kill(self) -> None:
        self._running.close()

    def control(self, *arguments: str) -> str:
        """What `rabbitmqctl` prints."""
        command = [_tool("rabbitmqctl"), "--quiet", "--node", self.name, *arguments]
        return subprocess.check_output(command, env=os.environ | self._env, text=True)


@contextmanager
def cluster(
    folder: str, size: int, first_settings: str = "", plugins: Sequence[str] = ()
) -> Iterator[list[Node]]:
    """`first_settings` are lines for the first node's rabbitmq.conf."""
    port = held_port()
    epmd = {"ERL_EPMD_ADDRESS": LOOPBACK, "ERL_EPMD_PORT": str(port)}
    with ExitStack() as running:
        # Erlang would start an epmd of its own and leave it running.
        running.enter_context(server([program("epmd")], lambda: listening(port), epmd))
        nodes: list[Node] = []
        for number in range(size):
            nodes.append(node := Node(folder, number, epmd))
            node.settings += _joining(nodes[0], node) if number else first_settings
            (node.folder / "plugins").write_text(f"[{','.join(plugins)}].\n")
            running.callback(node.kill)
            node.start()
        yield nodes


def _joining(first: Node, node: Node) -> str:
    return (
        "cluster_formation.peer_discovery_backend = classic_config\n"
        f"cluster_formation.classic_config.nodes.1 = {first.name}\n"
        f"cluster_formation.classic_config.nodes.2 = {node.name}\n"
    )
