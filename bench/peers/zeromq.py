"""ZeroMQ: PUSH and PULL over Unix sockets, or over TCP with CURVE."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bench.brokers.base import LOOPBACK, held_port
from bench.cases import Effort
from bench.machine import library
from bench.peers.base import Port, by_size


class ZeroMQ:
    name = "zeromq"

    @contextmanager
    def open(self, size: int, effort: Effort) -> Iterator[None]:
        self._zmq, self._size = library("zmq"), size
        with tempfile.TemporaryDirectory() as self._folder:
            yield

    def port(self, side: int) -> Port:
        # The context and sockets outlive the port, so that the last messages still go out.
        self._context = self._zmq.Context()
        push, pull = self._context.socket(self._zmq.PUSH), self._context.socket(self._zmq.PULL)
        push.hwm = pull.hwm = by_size(self._size, 4096, 128, 64)
        push.reconnect_ivl = 1
        self._join(push, pull, side)
        self._sockets = push, pull
        if self._size < 1 << 20:
            return Port(push.send, pull.recv)
        return Port(partial(push.send, copy=False), lambda: pull.recv(copy=False).buffer)

    def _join(self, push: Any, pull: Any, side: int) -> None:
        pull.bind(f"ipc://{self._folder}/{side}")
        push.connect(f"ipc://{self._folder}/{0 if side else 1}")


class ZeroMQCurve(ZeroMQ):
    name = "zeromq-curve"

    @contextmanager
    def open(self, size: int, effort: Effort) -> Iterator[None]:
        with super().open(size, effort):
            self._addresses = [f"tcp://{LOOPBACK}:{held_port()}" for _ in range(2)]
            self._keys = [self._zmq.curve_keypair() for _ in range(2)]
            yield

    def _join(self, push: Any, pull: Any, side: int) -> None:
        for socket in (push, pull):
            socket.curve_publickey, socket.curve_secretkey = self._keys[side]
        pull.curve_server = True
        push.curve_serverkey = self._keys[1 - side][0]
        pull.bind(self._addresses[side])
        push.connect(self._addresses[1 - side])
