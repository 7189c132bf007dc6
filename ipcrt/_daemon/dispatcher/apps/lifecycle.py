"""Apps connecting and leaving: a hello makes a connection an app, until the connection ends."""

import logging
import os
import re
import secrets
import time
from functools import partial

from ipcrt import _core
from ipcrt._base import names
from ipcrt._config.policy import Who
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import LANES_COST, App, Apps
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transports
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call, Connection
from ipcrt._daemon.dispatcher.base.counters_writer import Segment
from ipcrt._daemon.dispatcher.base.loop import Loop, Waiters
from ipcrt._daemon.dispatcher.base.quotas import Quotas, refusal_for
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind, filled_in
from ipcrt._daemon.dispatcher.queues.queue import Queues
from ipcrt._protocol import control
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Conflict, Denied, NameTaken

log = logging.getLogger("ipcrt.dispatcher")

_NAME_WAIT_SECONDS = 0.25  # A holder that was just killed may take a moment to go.
_SPARE_MEMORY = 1 << 20  # Newcomers are turned away first, so that the others can go on.
_APP_DESCRIPTORS = 2  # besides its control socket: the bell and the pidfd


class Lifecycle:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        quotas: Quotas,
        segment: Segment,
        queues: Queues,
        definitions: Definitions,
        apps: Apps,
        arenas: Arenas,
        transports: Transports,
        handlers: Handlers,
    ) -> None:
        self._loop, self._current, self._quotas, self._segment = loop, current, quotas, segment
        self._queues, self._definitions = queues, definitions
        self._apps, self._arenas, self._transports = apps, arenas, transports
        self._awaiting_name = Waiters(loop)
        loop.on_notice[lib.IPCRT_PROTOCOL_ERROR] = self._protocol_error
        handlers.for_anyone(control.Hello, self._hello)
        handlers.for_apps(control.Goodbye, lambda app, _, bye: app.connection.end(bye.orderly))

    def check_connect(self, who: Who) -> None:
        if who.login is not None:
            if who.uid != os.geteuid():
                raise Denied("only the user who runs the system may connect on behalf of a login")
            if who.login not in self._current.config.stomp.login:
                raise Denied(f"there is no login {who.login!r} under [stomp.login] in ipcrt.toml")
        transport = self._transports.of(who.app)
        is_ours = who.is_local_user and who.uid == os.geteuid()
        if not (transport and is_ours and transport.serves(who.app.removeprefix(transport.prefix))):
            names.check_own_name(who.app)
            generated = bool(re.fullmatch(rf"app-{who.uid}-[0-9a-f]{{12}}", who.app))
            self._current.policy.check_connect(who, generated)

    def review(self) -> None:
        """Disconnect the apps that could not connect now."""
        for app in list(self._apps.by_name.values()):
            try:
                self.check_connect(app.who)
            except (Denied, ValueError) as denial:
                log.warning("disconnected pid %d: %s", app.connection.pid, denial)
                app.connection.end(orderly=True)

    def _hello(self, call: Call, request: control.Hello, may_wait: bool = True) -> None:
        connection = call.connection
        if connection.closed or connection in self._apps.by_connection:
            return
        if request.protocol != lib.IPCRT_PROTOCOL:
            raise Conflict(
                f"this app speaks protocol {request.protocol} and the runtime "
                f"{lib.IPCRT_PROTOCOL}; give both the same version of ipcrt"
            )
        # A generated name holds the uid, so that no other user can come back under it.
        name = request.name or f"app-{connection.uid}-{secrets.token_hex(6)}"
        who = Who(name, connection.uid, connection.who.gids, login=request.login)
        self.check_connect(who)
        if holder := self._apps.by_name.get(name):
            if not may_wait:
                raise NameTaken(f"the name {name!r} is held by {holder.connection}; choose another")
            again = partial(self._hello, call, request, may_wait=False)
            self._awaiting_name.add(name, _NAME_WAIT_SECONDS, partial(call.serve, again))
            return
        self._check_queue(name, request.settings)
        connection.identify(who)
        app = self._admit(connection)
        if transport := self._transports.of(name):
            app.create_own_queue(self._queues, Kind.TO_LINK, request)
            transport.connected(app)
        elif name not in self._queues.by_name:
            app.create_own_queue(self._queues, Kind.OWN, request)
        welcome = control.Welcome(name, self._current.system, app.id_prefix, time.monotonic_ns())
        call.answer(welcome, app.handed_over)
        connection.on_sent.append(partial(lib.ipcrt_client_announce, app.core))
        for listener in self._apps.on_connected:
            listener(app)
        log.debug("%s connected", connection)

    def _check_queue(self, name: str, asked: QueueSettings) -> None:
        if name in self._current.config.alias:
            raise Conflict(f"{name!r} is an alias in ipcrt.toml, so no app can have that name")
        if queue := self._queues.by_name.get(name):
            self._definitions.check_agrees(queue, asked)
        else:
            filled_in(Kind.OWN, asked)

    def _admit(self, connection: Connection) -> App:
        account = self._quotas.account(connection.uid)
        account.check_connections()
        self._quotas.check_descriptors(newcomer=True)
        account.charge(LANES_COST, "a connection", spare=_SPARE_MEMORY)
        slot = self._segment.take()
        try:
            connection.watch_process()
            app = App(connection, account, slot, self._loop.alive_fd)
        except OSError as error:
            account.count(-LANES_COST)
            self._segment.free(slot)
            raise refusal_for(error) from None
        account.count(0, connections=1)
        self._quotas.count_descriptors(_APP_DESCRIPTORS)
        self._apps.add(app)
        connection.keep_open()
        connection.on_end.append(partial(self._disconnect, app))
        return app

    def _protocol_error(self, notice: "_core.CNotice") -> None:
        if app := self._apps.by_id_prefix.get(notice.subject):
            app.connection.expel(ffi.string(notice.text).decode())

    def _disconnect(self, app: App, orderly: bool) -> None:
        lib.ipcrt_drain(app.core)  # What it sent before it went still counts.
        for listener in self._apps.on_leaving:
            listener(app, orderly)
        app.close_routes_and_feeds()
        self._arenas.forget(app)
        if app.own_queue and (transport := self._transports.of(app.name)):
            transport.disconnected(app)
            self._queues.delete(app.own_queue, 0)
        elif app.own_queue and not self._loop.stopping:
            self._queues.delete(app.own_queue, lib.IPCRT_RECEIVER_GONE, drop_publications=orderly)
        lib.ipcrt_client_close(app.core, orderly)
        self._apps.remove(app)
        for listener in self._apps.on_left:
            listener(app, orderly)
        lib.ipcrt_drain(ffi.NULL)
        descriptors.hang_up(app.connection.uid, app.bell)
        self._segment.free(app.slot)
        app.account.count(-LANES_COST, connections=-1)
        self._quotas.count_descriptors(-_APP_DESCRIPTORS)
        log.debug("%s %s", app.connection, "left" if orderly else "died")
        self._loop.call_soon(partial(self._awaiting_name.release, app.name))
