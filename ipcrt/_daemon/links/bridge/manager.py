"""Keeps the links and the listener in step with the configuration, and admits neighbours."""

import logging
import socket
from contextlib import suppress

from ipcrt._client.operation import Operation
from ipcrt._config import Config
from ipcrt._daemon.links.bridge import hello, network
from ipcrt._daemon.links.bridge.hello import AlreadyLinked, Hello, Refused
from ipcrt._daemon.links.bridge.link import HANDSHAKE_FAILURES, Link, LocalEnd
from ipcrt._daemon.links.bridge.listener import Listener
from ipcrt._daemon.links.bridge.tls import TlsConnection

log = logging.getLogger("ipcrt.bridge")


class BridgeManager:
    def __init__(self, local: LocalEnd) -> None:
        self._local = local
        self._links: dict[str, Link] = {}
        self._listener: Listener | None = None
        self._fingerprint = ""

    def configure(self, config: Config) -> None:
        for name in self._links.keys() - config.link.keys():
            self._links.pop(name).close()
            log.info("the link %r was removed", name)
        for name, settings in config.link.items():
            if name in self._links:
                self._links[name].reconfigure(settings)
            else:
                self._links[name] = Link(self._local, name, settings)
        self._listen(config.bridge.listen)
        self._follow_key()

    def _listen(self, address: str | None) -> None:
        if self._listener and self._listener.address != address:
            self._listener.close()
            self._listener = None
        if address and not self._listener:
            self._listener = Listener(self._local.loop, address, self._accept, self._cannot_listen)

    def _cannot_listen(self, error: str) -> None:
        for link in self._links.values():
            if not link.settings.address:
                link.set_error(error)

    def _follow_key(self) -> None:
        old = self._fingerprint
        try:
            self._fingerprint = self._local.key.fingerprint()
        except HANDSHAKE_FAILURES as error:
            log.error("cannot use this system's key: %s", error)
            for link in self._links.values():
                link.set_error(str(error))
        if old and old != self._fingerprint:
            for link in self._links.values():
                link.drop("this system's key was changed")

    def _accept(self, connected: socket.socket, host: str) -> Operation[None]:
        try:
            connection = TlsConnection(connected)
            yield from connection.secure_as_listener(self._local.key)
            yield from self._admit(connection)
        except HANDSHAKE_FAILURES as error:
            level = logging.DEBUG if isinstance(error, AlreadyLinked) else logging.WARNING
            log.log(level, "closed a connection from %s: %s", host, network.explain(error))
            connected.close()
        except Exception:  # Whatever an unauthenticated peer's bytes cause, the other links go on.
            log.exception("closed a connection from %s", host)
            connected.close()

    def _admit(self, connection: TlsConnection) -> Operation[None]:
        link = self._link_with(connection.fingerprint)
        try:
            theirs = yield from hello.receive(connection)
            if not link:
                raise self._unknown_key(theirs, connection.fingerprint)
            hello.check_names(theirs, self._local.system, link.name)
            yield from link.check_replacement(theirs, dialled=False)
            yield from hello.send(connection, self._local.hello_to(link.name))
        except Refused as refusal:
            if link:
                link.set_error(str(refusal))
            with suppress(OSError):
                yield from hello.send(connection, Hello(hello.VERSION, refusal=str(refusal)))
            raise
        if link is not self._link_with(connection.fingerprint):
            raise Refused("its link was changed while it was connecting")
        link.adopt(connection, theirs, dialled=False)

    def _link_with(self, fingerprint: str) -> Link | None:
        links = self._links.values()
        return next((link for link in links if fingerprint in link.settings.fingerprints), None)

    def _unknown_key(self, theirs: Hello, fingerprint: str) -> Refused:
        name = theirs.system
        if name != self._local.system and name not in self._links:
            return Refused(
                f"the listening system has no link with the fingerprint {fingerprint} of {name!r}; "
                "add one there with `ipcrt link add`"
            )
        refusal = Refused(
            f"the listening system knows {name!r} by another key than {fingerprint}: either two "
            "systems are both named so, or the key has changed and the link needs this fingerprint"
        )
        if link := self._links.get(name):
            link.set_error(str(refusal))
        return refusal
