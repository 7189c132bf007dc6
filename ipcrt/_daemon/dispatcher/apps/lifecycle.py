"""Apps arriving and leaving."""

import errno
import itertools
import logging
import os
import re
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipcrt._base import kernel, names
from ipcrt._config.policy import Who
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import LANES_COST, App
from ipcrt._daemon.dispatcher.apps.connection import Asked, Peer
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.quotas import out_of_descriptors, refusal_for
from ipcrt._daemon.dispatcher.queues.queue import filled_in
from ipcrt._protocol import control
from ipcrt.errors import Conflict, NameTaken

if TYPE_CHECKING:
    from ipcrt._daemon.dispatcher.system import System

log = logging.getLogger("ipcrt.dispatcher")

_HELLO_SECONDS = 30.0
_MAX_STRANGERS = 512  # connections of one user that have not said hello
_NAME_WAIT_SECONDS = 0.25  # A holder that was just killed may take a moment to go.
_SPARE_MEMORY = 1 << 20  # Newcomers are turned away first, so that the others can go on.
_APP_DESCRIPTORS = 2  # besides its control socket: the bell and the pidfd


class Sessions:
    def __init__(
        self, system: "System", listener: socket.socket, on_request: Callable[[Asked, Any], None]
    ) -> None:
        self._system, self._listener, self._on_request = system, listener, on_request
        self.apps: dict[str, App] = {}
        self.by_id_prefix: dict[int, App] = {}
        self._by_number: dict[int, App] = {}
        self._strangers: dict[int, set[Peer]] = {}
        self._awaiting_name: dict[str, list[Callable[[], None]]] = {}
        self._numbers = itertools.count(1)
        self._spare_fds = [os.open(os.devnull, os.O_RDONLY)]
        listener.setblocking(False)
        system.loop.watch(listener.fileno(), self._accept)
        system.loop.on_notice[lib.IPCRT_PROTOCOL_ERROR] = self._broke

    def stop_accepting(self) -> None:
        self._system.loop.unwatch(self._listener.fileno())

    def _accept(self) -> None:
        if not self._spare_fds:
            with suppress(OSError):
                self._spare_fds = [os.open(os.devnull, os.O_RDONLY)]
        try:
            channel, _ = self._listener.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._refuse_with_spare_fd()
            return
        try:
            peer = Peer(self._system.loop, channel, self._on_request, self._ended)
        except OSError as error:
            log.error("cannot accept a connection: %s", error)
            descriptors.hang_up(kernel.credentials(channel)[1], channel)
            return
        self._system.quotas.descriptors += 1
        strangers = self._strangers.setdefault(peer.uid, set())
        strangers.add(peer)
        if len(strangers) > _MAX_STRANGERS:
            peer.end(orderly=True)  # A client takes this for a restart, and tries again.
            return
        self._system.loop.call_later(_HELLO_SECONDS, lambda: self._end_if_stranger(peer))

    def _end_if_stranger(self, peer: Peer) -> None:
        if not peer.app and peer not in self._system.directory.tracers:
            peer.end(orderly=True)

    def _refuse_with_spare_fd(self) -> None:
        log.error("%s", error := out_of_descriptors())
        control.close_all(self._spare_fds)
        self._spare_fds = []
        try:
            channel, _ = self._listener.accept()
        except OSError:
            time.sleep(0.001)
            return
        with suppress(OSError):
            control.send(channel, control.encode_reply(1, error, []))
        descriptors.hang_up(kernel.credentials(channel)[1], channel)

    def hello(self, asked: Asked, request: control.Hello, patient: bool = True) -> None:
        peer, system = asked.peer, self._system
        if peer.closed or peer.app:
            return
        if request.protocol != lib.IPCRT_PROTOCOL:
            raise Conflict(
                f"this app speaks protocol {request.protocol} and the runtime "
                f"{lib.IPCRT_PROTOCOL}; give both the same version of ipcrt"
            )
        # A generated name holds the uid, so that no other user can come back under it.
        name = request.name or f"app-{peer.uid}-{secrets.token_hex(6)}"
        generated = bool(re.fullmatch(rf"app-{peer.uid}-[0-9a-f]{{12}}", name))
        who = Who(name, peer.uid, peer.who.gids, login=request.login)
        system.directory.check_connect(who, generated)
        if holder := self.apps.get(name):
            if not patient:
                raise NameTaken(f"the name {name!r} is held by {holder.peer}; choose another")
            self._await_name(name, asked, request)
            return
        self._check_queue(name, request)
        peer.who = who
        app = self._admit(peer, generated)
        if name.startswith(names.LINK_PREFIX):
            app.own_queue = system.queues.create(name, "outlet", request.settings)
            system.links.link_up(app, app.own_queue)
        elif name not in system.queues.by_name:
            kind = "outlet" if name.startswith(names.CARRIER_PREFIX) else "own"
            app.own_queue = system.queues.create(name, kind, request.settings, request.acks)
        welcome = control.Welcome(name, system.name, app.id_prefix, time.monotonic_ns())
        asked.answer(welcome, app.handed_over)
        peer.on_sent = app.announce
        system.presence.joined(app)
        log.debug("%s connected", peer)

    def _check_queue(self, name: str, request: control.Hello) -> None:
        system = self._system
        if name in system.directory.config.alias:
            raise Conflict(f"{name!r} is an alias in ipcrt.toml, so no app can have that name")
        if queue := system.queues.by_name.get(name):
            system.standing.check_agrees(queue, request.settings)
        else:
            filled_in("own", request.settings)

    def _await_name(self, name: str, asked: Asked, request: control.Hello) -> None:
        def again() -> None:
            if again in self._awaiting_name.get(name, ()):
                self._awaiting_name[name].remove(again)
                if not self._awaiting_name[name]:
                    del self._awaiting_name[name]
                self._system.serve(asked, lambda: self.hello(asked, request, patient=False))

        self._awaiting_name.setdefault(name, []).append(again)
        self._system.loop.call_later(_NAME_WAIT_SECONDS, again)

    def _admit(self, peer: Peer, generated: bool) -> App:
        system = self._system
        account = system.quotas.account(peer.uid)
        account.check_connections()
        system.quotas.check_descriptors(newcomer=True)
        account.charge(LANES_COST, "a connection", spare=_SPARE_MEMORY)
        slot = system.segment.take()
        try:
            peer.watch_process()
            app = App(next(self._numbers), peer, account, slot, system.alive_fd)
        except OSError as error:
            account.refund(LANES_COST)
            system.segment.free(slot)
            raise refusal_for(error) from None
        app.generated = generated
        account.connections += 1
        system.quotas.descriptors += _APP_DESCRIPTORS
        self._forget_stranger(peer)
        peer.app = self.apps[app.name] = self._by_number[app.number] = app
        self.by_id_prefix[app.id_prefix] = app
        return app

    def _forget_stranger(self, peer: Peer) -> None:
        self._strangers.get(peer.uid, set()).discard(peer)

    def _broke(self, notice: Any) -> None:
        if app := self._by_number.get(notice.subject):
            app.peer.expel(ffi.string(notice.text).decode())

    def _ended(self, peer: Peer, orderly: bool) -> None:
        system = self._system
        system.quotas.descriptors -= 1
        system.directory.tracers.forget(peer)
        self._forget_stranger(peer)
        if not (app := peer.app):
            return
        if not orderly:
            system.temporary.write_off_tasks(app)
        app.close_routes_and_feeds()
        system.arenas.forget(app)
        system.replicas.carrier_left(app)
        if app.name.startswith(names.LINK_PREFIX):
            system.links.link_down(app)
            system.queues.delete(app.own_queue, 0)
        elif app.own_queue and not system.stopping:
            system.queues.delete(app.own_queue, lib.IPCRT_RECEIVER_GONE, drop_publications=orderly)
        system.directory.replies.forget(app.id_prefix)
        lib.ipcrt_client_close(app.core, orderly)
        if not system.stopping:
            system.presence.left(app, orderly)
        lib.ipcrt_drain(ffi.NULL)
        descriptors.hang_up(peer.uid, app.bell)
        system.segment.free(app.slot)
        app.account.connections -= 1
        app.account.refund(LANES_COST)
        system.quotas.descriptors -= _APP_DESCRIPTORS
        del self.apps[app.name], self._by_number[app.number], self.by_id_prefix[app.id_prefix]
        peer.app = None
        log.debug("%s %s", peer, "left" if orderly else "died")
        for again in list(self._awaiting_name.get(app.name, ())):
            system.loop.call_soon(again)
        system.app_left()
