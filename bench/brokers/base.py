"""What the store suite needs of a broker, and how a server is run."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from bench import machine
from bench.cases import CheckError, Effort

QUEUE = "jobs"
LOOPBACK = "127.0.0.1"
_START_SECONDS = 60
_port_holders: list[socket.socket] = []


class Client(Protocol):
    def put(self, bodies: Sequence[bytes]) -> None:
        """Send them all, then wait until all are confirmed."""

    def take(self, most: int) -> list[int]:
        """Receive and acknowledge at least one message; return the first byte of each."""

    def left(self) -> int:
        """How many messages have not been acknowledged."""


class Broker(Protocol):
    name: str

    def open(self, effort: Effort) -> AbstractContextManager[None]:
        """Run with an empty store."""

    def client(self) -> Client:
        """Connect and declare the queue, in a worker."""


def store_folder(effort: Effort) -> AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix="ipcrt-bench-", dir=effort.folder)


def held_port() -> int:
    """Bound until this process ends and never listening, so that no other program is given it."""
    _port_holders.append(holder := socket.socket())
    holder.bind((LOOPBACK, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)  # lets our server bind it too
    return int(holder.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def server(
    command: Sequence[str], serving: Callable[[], bool], env: Mapping[str, str] | None = None
) -> Iterator[None]:
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **(env or {})},
            start_new_session=True,
            preexec_fn=machine.die_with_parent,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not serving():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise CheckError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.01)
            yield
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
