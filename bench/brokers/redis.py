"""Redis Streams: a Unix socket, `appendfsync always`, pipelines and hiredis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bench.brokers.base import QUEUE, Client, server, store_folder
from bench.cases import Effort
from bench.machine import library, program

_GROUP = "workers"


class _Client:
    def __init__(self, redis: Any) -> None:
        self._redis = redis

    def put(self, bodies: Sequence[bytes]) -> None:
        if len(bodies) == 1:
            self._redis.execute_command("XADD", QUEUE, b"*", b"body", bodies[0])
            return
        pipeline = self._redis.pipeline(transaction=False)
        for body in bodies:
            pipeline.execute_command("XADD", QUEUE, b"*", b"body", body)
        pipeline.execute()

    def take(self, most: int) -> list[int]:
        [(_, entries)] = self._redis.xreadgroup(_GROUP, "worker", {QUEUE: ">"}, most, block=0)
        self._redis.xack(QUEUE, _GROUP, *[key for key, _ in entries])
        return [fields[b"body"][0] for _, fields in entries]

    def left(self) -> int:
        unread = self._redis.xreadgroup(_GROUP, "worker", {QUEUE: ">"})
        return len(unread) + int(self._redis.xpending(QUEUE, _GROUP)["pending"])


class Redis:
    name = "redis"

    @contextmanager
    def open(self, effort: Effort) -> Iterator[None]:
        self._redis = library("redis")
        library("hiredis")
        with store_folder(effort) as folder:
            self._socket = f"{folder}/socket"
            command = [program("redis-server"), "--port", "0", "--unixsocket", self._socket]
            command += ["--dir", folder, "--save", "", "--auto-aof-rewrite-percentage", "0"]
            command += ["--appendonly", "yes", "--appendfsync", "always"]
            with server(command, self._serving):
                with self._connect() as redis:
                    redis.xgroup_create(QUEUE, _GROUP, mkstream=True)
                yield

    def _connect(self) -> Any:
        return self._redis.Redis(unix_socket_path=self._socket, protocol=2, retry=None)

    def _serving(self) -> bool:
        try:
            with self._connect() as redis:
                return bool(redis.ping())
        except self._redis.ConnectionError:
            return False

    def client(self) -> Client:
        return _Client(self._connect())
