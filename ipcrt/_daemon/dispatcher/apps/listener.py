"""Accepting connections on the home's socket, even when descriptors have run out."""

import errno
import logging
import os
import socket
import time
from collections import defaultdict
from contextlib import suppress

from ipcrt._base import kernel
from ipcrt._daemon.dispatcher.apps.app import Apps
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.connection import Connection
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import Quotas, out_of_descriptors
from ipcrt._protocol import packets

log = logging.getLogger("ipcrt.dispatcher")

_MAX_UNAUTHENTICATED = 512  # connections of one user that have not said hello


class Listener:
    def __init__(
        self, loop: Loop, listening: socket.socket, quotas: Quotas, apps: Apps, handlers: Handlers
    ) -> None:
        self._loop, self._socket, self._quotas, self._handlers = loop, listening, quotas, handlers
        self._unauthenticated: dict[int, set[Connection]] = defaultdict(set)  # by uid
        self._spare_fds = [os.open(os.devnull, os.O_RDONLY)]
        listening.setblocking(False)
        loop.watch(listening.fileno(), self._accept)
        apps.on_connected.append(lambda app: self._forget(app.connection))

    def stop(self) -> None:
        self._loop.unwatch(self._socket.fileno())

    def _accept(self) -> None:
        if not self._spare_fds:
            with suppress(OSError):
                self._spare_fds = [os.open(os.devnull, os.O_RDONLY)]
        try:
            channel, _ = self._socket.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._refuse_with_spare_fd()
            return
        try:
            connection = Connection(self._loop, channel, self._handlers.handle)
        except OSError as error:
            log.error("cannot accept a connection: %s", error)
            descriptors.hang_up(kernel.credentials(channel)[1], channel)
            return
        self._quotas.count_descriptors(1)
        connection.on_end.append(lambda _: self._ended(connection))
        self._unauthenticated[connection.uid].add(connection)
        if len(self._unauthenticated[connection.uid]) > _MAX_UNAUTHENTICATED:
            connection.end(orderly=True)  # A client takes this for a restart, and tries again.

    def _ended(self, connection: Connection) -> None:
        self._quotas.count_descriptors(-1)
        self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        self._unauthenticated[connection.uid].discard(connection)

    def _refuse_with_spare_fd(self) -> None:
        log.error("%s", error := out_of_descriptors())
        packets.close_all(self._spare_fds)
        self._spare_fds = []
        try:
            channel, _ = self._socket.accept()
        except OSError:
            time.sleep(0.001)
            return
        with suppress(OSError):
            packets.send(channel, packets.encode_reply(1, error, []))
        descriptors.hang_up(kernel.credentials(channel)[1], channel)
