"""One neighbour: dialling it, and choosing the one connection that is the link."""

import logging
import random
import secrets
import time
from dataclasses import dataclass, field
from functools import partial

from ipcrt import _config as config
from ipcrt._base.home import Home
from ipcrt._client.operation import Operation, sleep
from ipcrt._daemon.links.bridge import hello, network
from ipcrt._daemon.links.bridge.hello import AlreadyLinked, Hello, Refused
from ipcrt._daemon.links.bridge.identity import KeyFile
from ipcrt._daemon.links.bridge.lanes import Lanes
from ipcrt._daemon.links.bridge.loop import Loop, Task
from ipcrt._daemon.links.bridge.relay import Relay
from ipcrt._daemon.links.bridge.reports import Reports
from ipcrt._daemon.links.bridge.tls import TlsConnection
from ipcrt.errors import Error

log = logging.getLogger("ipcrt.bridge")

FIRST_DELAY_SECONDS = 0.02
MAX_DELAY_SECONDS = 5.0
MAX_DELAY_AFTER_CUT_SECONDS = 0.25
STEADY_AFTER_SECONDS = 1.0
PROBE_SECONDS = 1.0

HANDSHAKE_FAILURES = OSError, ValueError, Error, Refused


@dataclass
class LocalEnd:
    """This end of every link."""

    home: Home
    system: str
    loop: Loop
    key: KeyFile
    reports: Reports
    instance: str = field(default_factory=lambda: secrets.token_hex(16))

    def hello_to(self, neighbour: str) -> Hello:
        return Hello(hello.VERSION, self.system, neighbour, self.instance)


class Link:
    def __init__(self, local: LocalEnd, name: str, settings: config.Link) -> None:
        self.name, self.settings = name, settings
        self._local = local
        self._relay: Relay | None = None
        self._dialled = False  # whether this side made the relay's connection
        self._instance = ""  # of the system at its other end
        self._dialling: Task | None = None
        self._delay = 0.0
        self._error = ""
        self._start_dialling()

    def reconfigure(self, settings: config.Link) -> None:
        """The connection stays unless the new settings would not have allowed it."""
        old, self.settings = self.settings, settings
        moved = settings.address != old.address
        if self._relay and self._relay.connection.fingerprint not in settings.fingerprints:
            self.drop("its fingerprint was changed")
        elif moved and self._dialled:
            self.drop("its address was changed")
        if moved or self._error:
            self._stop_dialling()
            self._delay = 0.0
            self._start_dialling()
        if self._error:  # The dispatcher may be a new one.
            self._local.reports.report(self.name, self._error)

    def close(self) -> None:
        self._stop_dialling()
        if self._relay:
            self._relay.close()
            self._relay = None

    def drop(self, reason: str) -> None:
        if self._relay:
            self._relay.close()
            self._went_down(reason)

    def set_error(self, error: str) -> None:
        """Report why the link is down, if it is. With "", clear the report."""
        if not self._relay and error != self._error:
            if error:
                log.warning("the link %r is down: %s", self.name, error)
            self._error = error
            self._local.reports.report(self.name, error)

    def check_replacement(self, theirs: Hello, dialled: bool) -> Operation[None]:
        """Return if a new connection should replace the one that there is, or raise Refused."""
        if not (old := self._relay):
            return
        same_peer = theirs.instance == self._instance
        # A system that dials again has given up its first connection. When both dial, the
        # connection from the name that sorts first is kept.
        preferred = dialled == (self._local.system < self.name)
        if same_peer and (dialled == self._dialled or preferred):
            return
        answers, deadline = old.answers, time.monotonic() + PROBE_SECONDS
        old.probe()
        while self._relay is old and time.monotonic() < deadline:
            if old.answers > answers and same_peer:
                raise AlreadyLinked("the systems are linked already")
            if old.answers > answers:
                raise Refused(
                    f"two systems are both named {self.name!r}, and the other is linked to "
                    f"{self._local.system!r}; give a copied home a name and a key of its own"
                )
            yield from sleep(0.005)

    def adopt(self, connection: TlsConnection, theirs: Hello, dialled: bool) -> None:
        local = self._local
        if self._relay:
            self._relay.close()
        state = "on a new connection" if self._relay else "up"
        on_open = partial(log.info, "the link %r is %s", self.name, state)
        lanes = Lanes(local.home, self.name)
        self._relay = Relay(local.loop, connection, lanes, on_open, self._went_down)
        self._dialled, self._instance = dialled, theirs.instance
        if self._error:
            self._error = ""
            local.reports.report(self.name, "")

    def _went_down(self, reason: str) -> None:
        steady = self._relay and time.monotonic() - self._relay.since >= STEADY_AFTER_SECONDS
        self._delay = 0.0 if steady else min(self._longer_delay(), MAX_DELAY_AFTER_CUT_SECONDS)
        self._relay = None
        if reason:
            self.set_error(reason)
        else:
            log.info("the link %r is down: the dispatcher ended the session", self.name)
        if not self._dialling or self._dialling.done:
            self._start_dialling()

    def _longer_delay(self) -> float:
        return min(max(self._delay * 1.5, FIRST_DELAY_SECONDS), MAX_DELAY_SECONDS)

    def _start_dialling(self) -> None:
        if self.settings.address:
            self._dialling = Task(self._local.loop, self._keep_dialling(self.settings.address))

    def _stop_dialling(self) -> None:
        if self._dialling:
            self._dialling.cancel()

    def _keep_dialling(self, address: str) -> Operation[None]:
        while True:
            # At random, so that a hub's spokes do not all come back in one instant.
            yield from sleep(self._delay * random.uniform(0.5, 1))
            if self._relay:
                return
            try:
                return (yield from self._dial(address))
            except HANDSHAKE_FAILURES as error:
                self.set_error(f"{address}: {network.explain(error)}")
            self._delay = self._longer_delay()

    def _dial(self, address: str) -> Operation[None]:
        connected = yield from network.dial(address)
        try:
            connection = TlsConnection(connected)
            yield from connection.secure_as_dialler(self._local.key)
            self._check_key(connection)
            yield from hello.send(connection, self._local.hello_to(self.name))
            theirs = yield from hello.receive(connection)
            hello.check_names(theirs, self._local.system, self.name)
            yield from self.check_replacement(theirs, dialled=True)
            self._check_key(connection)  # There may have been a reload.
        except BaseException:
            connected.close()
            raise
        self.adopt(connection, theirs, dialled=True)

    def _check_key(self, connection: TlsConnection) -> None:
        if connection.fingerprint not in self.settings.fingerprints:
            raise Refused(
                f"the system there has the fingerprint {connection.fingerprint}, which is not this "
                f"link's; compare it with what `ipcrt id` prints on {self.name!r}"
            )
