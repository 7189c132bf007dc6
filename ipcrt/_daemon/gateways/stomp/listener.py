"""Accepting connections, and bounding those that have not logged in."""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress

from ipcrt._base.home import Home
from ipcrt._config import Config
from ipcrt._config.stomp import Stomp, is_loopback
from ipcrt._daemon.common.unauthenticated import Unauthenticated
from ipcrt._daemon.gateways.stomp.connection import Connection
from ipcrt._daemon.gateways.stomp.credentials import Logins, load_certificate
from ipcrt.errors import Closed, ConfigError, Denied, Error, Full

log = logging.getLogger("ipcrt.stomp")

LOGIN_SECONDS = 10.0
_STOP_SECONDS = 5.0
_ACCEPT_RETRY_SECONDS = 0.1
_SOCKET_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # What waits unsent in the kernel is lost under `ack:auto`, and by default is megabytes.
    (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 64 << 10),
    # An idle client without heartbeats whose host has gone gives its messages back in two minutes.
    # TCP_USER_TIMEOUT would also drop a live client that is too busy to read.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 6),
)


class Listener:
    def __init__(self, home: Home) -> None:
        self._home, self._logins, self._settings = home, Logins(home), Stomp()
        self._tls: ssl.SSLContext | None = None
        self._address: tuple[str, int] | None = None
        self._accepting: dict[asyncio.Task[None], socket.socket] = {}
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        self._unauthenticated = Unauthenticated[Connection]()
        self._logged_in: set[Connection] = set()

    async def configure(self, in_force: Config) -> None:
        self._settings = settings = in_force.stomp
        revoked = self._logins.configure(settings.login)
        for connection in self._logged_in:
            if connection.login in revoked:
                connection.close_with(Denied("the login has been removed, or its password changed"))
        try:
            tls = load_certificate(self._home, settings)
            if settings.address != self._address:
                await self._move(settings.address, tls)
        except (ConfigError, OSError) as error:
            if not self._accepting:
                raise
            log.error("the address and the certificate stay as they were: %s", error)
            return
        self._tls = tls

    async def _move(self, address: tuple[str, int] | None, tls: ssl.SSLContext | None) -> None:
        await self._stop_accepting()  # The new address may overlap the old.
        try:
            self._listen(address, tls)
        except (ConfigError, OSError):
            self._listen(self._address, self._tls)
            raise
        self._address = address

    def _listen(self, address: tuple[str, int] | None, tls: ssl.SSLContext | None) -> None:
        if not address:
            return
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0])  # IPv4, if the name has both
        if not tls and not is_loopback(str(place[0])):
            raise ConfigError(f"{address[0]} is {place[0]} here, which needs TLS")
        channel = socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
        channel.setblocking(False)
        for option in _SOCKET_OPTIONS:  # Connections inherit them.
            channel.setsockopt(*option)
        self._accepting[asyncio.create_task(self._accept(channel))] = channel
        log.info("listening on %s, port %d%s", *address, ", with TLS" if tls else "")

    async def _stop_accepting(self) -> None:
        while self._accepting:
            task, channel = self._accepting.popitem()
            task.cancel()
            await asyncio.wait([task])
            channel.close()

    async def stop(self) -> None:
        await self._stop_accepting()
        for connection, task in self._tasks.items():
            connection.close_with(Closed("the listener is stopping"))
            if connection in self._unauthenticated.sources:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_STOP_SECONDS)

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                channel, peer = await asyncio.get_running_loop().sock_accept(listening)
            except OSError as error:
                log.error("cannot accept a connection: %s", error)
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            connection = Connection(peer[0], int(self._settings.max_frame))
            self._unauthenticated.add(connection, peer[0])
            self._tasks[connection] = asyncio.create_task(self._serve(connection, channel))
            await asyncio.sleep(0)
            if excess := self._unauthenticated.pop_excess():
                self._tasks[excess[0]].cancel()

    async def _serve(self, connection: Connection, channel: socket.socket) -> None:
        stream = connection.stream
        try:
            with suppress(EOFError):
                try:
                    async with asyncio.timeout(LOGIN_SECONDS):
                        await asyncio.get_running_loop().connect_accepted_socket(
                            lambda: stream, channel, ssl=self._tls
                        )
                        await self._admit(connection)
                    await connection.run(self._home)
                except Error as error:
                    connection.send_error(error)
            await stream.close()
        except OSError as error:
            cause = str(error) or f"no login within {LOGIN_SECONDS:g} s"
            log.info("dropped %s: %s", connection, cause)
        finally:
            stream.abort()
            self._unauthenticated.discard(connection)
            self._logged_in.discard(connection)
            del self._tasks[connection]

    async def _admit(self, connection: Connection) -> None:
        await connection.log_in(self._logins, self._unauthenticated.sources[connection])
        if len(self._logged_in) >= (limit := self._settings.max_connections):
            raise Full(f"there are {limit:,} connections; raise `max_connections` under [stomp]")
        self._unauthenticated.discard(connection)
        self._logged_in.add(connection)
