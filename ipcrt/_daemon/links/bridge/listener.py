"""Accepts connections, and bounds how many may be waiting to prove who they are."""

import logging
import socket
from collections.abc import Callable
from functools import partial

from ipcrt._client.operation import Operation, sleep
from ipcrt._daemon.common.unauthenticated import MAX_STRANGERS, choose_victim, source_of
from ipcrt._daemon.links.bridge import network
from ipcrt._daemon.links.bridge.loop import Loop, Task

log = logging.getLogger("ipcrt.bridge")

_RETRY_SECONDS = 0.25


class Listener:
    """`greet` takes over each connection. `on_error` hears why there is no listening, or ""."""

    def __init__(
        self,
        loop: Loop,
        address: str,
        greet: Callable[[socket.socket, str], Operation[None]],
        on_error: Callable[[str], None],
    ) -> None:
        self.address = address
        self._loop, self._greet, self._on_error = loop, greet, on_error
        self._sockets: list[socket.socket] = []
        self._strangers: dict[socket.socket, tuple[str, Task]] = {}  # oldest first
        self._binding = Task(loop, self._bind())

    def close(self) -> None:
        self._binding.cancel()
        for listening in self._sockets:
            self._loop.forget(listening.fileno())
            listening.close()
        for connected in list(self._strangers):
            self._turn_away(connected)

    def _bind(self) -> Operation[None]:
        complaint = ""
        while not self._sockets:
            try:
                self._sockets = yield from network.listen(self.address)
            except OSError as error:
                earlier = complaint
                complaint = f"cannot listen on {self.address}: {network.explain(error)}"
                if complaint != earlier:
                    log.error("%s; trying on", complaint)
                    self._on_error(complaint)
                yield from sleep(_RETRY_SECONDS)
        log.info("listening on %s", self.address)
        if complaint:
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
        if len(self._strangers) >= MAX_STRANGERS:
            self._make_room()
        greeting = Task(self._loop, self._receive(connected, host))
        self._strangers[connected] = source_of(host), greeting

    def _receive(self, connected: socket.socket, host: str) -> Operation[None]:
        yield from self._greet(connected, host)
        del self._strangers[connected]

    def _make_room(self) -> None:
        hosts = {connected: host for connected, (host, _) in self._strangers.items()}
        victim = choose_victim(hosts)
        log.warning("%s has too many connections that have not authenticated", hosts[victim])
        self._turn_away(victim)

    def _turn_away(self, connected: socket.socket) -> None:
        self._strangers.pop(connected)[1].cancel()
        connected.close()
