"""Accepts connections, and bounds how many may be waiting to prove who they are."""

import logging
import socket
from collections.abc import Callable
from functools import partial

from ipcrt._client.operation import Operation, sleep
from ipcrt._daemon.common.unauthenticated import Unauthenticated
from ipcrt._daemon.links.bridge import network
from ipcrt._daemon.links.bridge.loop import Loop, Task

log = logging.getLogger("ipcrt.bridge")

_RETRY_SECONDS = 0.25


class Listener:
    """`handshake` takes over each connection. `on_error` is told why it cannot listen, or ""."""

    def __init__(
        self,
        loop: Loop,
        address: str,
        handshake: Callable[[socket.socket, str], Operation[None]],
        on_error: Callable[[str], None],
    ) -> None:
        self.address = address
        self._loop, self._handshake, self._on_error = loop, handshake, on_error
        self._sockets: list[socket.socket] = []
        self._handshakes: dict[socket.socket, Task] = {}
        self._unauthenticated = Unauthenticated[socket.socket]()
        self._binding = Task(loop, self._bind())

    def close(self) -> None:
        self._binding.cancel()
        for listening in self._sockets:
            self._loop.forget(listening.fileno())
            listening.close()
        for connected in list(self._handshakes):
            self._abort(connected)

    def _bind(self) -> Operation[None]:
        problem = ""
        while not self._sockets:
            try:
                self._sockets = yield from network.listen(self.address)
            except OSError as error:
                earlier = problem
                problem = f"cannot listen on {self.address}: {network.explain(error)}"
                if problem != earlier:
                    log.error("%s; trying on", problem)
                    self._on_error(problem)
                yield from sleep(_RETRY_SECONDS)
        log.info("listening on %s", self.address)
        if problem:
            self._on_error("")
        for listening in self._sockets:
            listening.setblocking(False)
            self._watch(listening)

    def _watch(self, listening: socket.socket) -> None:
        if listening.fileno() >= 0:
            self._loop.watch(listening.fileno(), lambda _: self._accept(listening))

    def _accept(self, listening: socket.socket) -> None:
        try:
            connected, (host, *_) = listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # Out of descriptors, most likely, and it would spin.
            log.error("cannot accept a connection: %s", network.explain(error))
            self._loop.forget(listening.fileno())
            self._loop.call_in(_RETRY_SECONDS, partial(self._watch, listening))
            return
        self._handshakes[connected] = Task(self._loop, self._authenticate(connected, host))
        self._unauthenticated.add(connected, host)
        if excess := self._unauthenticated.pop_excess():
            log.warning("%s has too many connections that have not authenticated", excess[1])
            self._abort(excess[0])

    def _authenticate(self, connected: socket.socket, host: str) -> Operation[None]:
        yield from self._handshake(connected, host)
        del self._handshakes[connected]
        self._unauthenticated.discard(connected)

    def _abort(self, connected: socket.socket) -> None:
        self._handshakes.pop(connected).cancel()
        connected.close()
