"""How each side proves who it is: the clients' passwords, and the listener's certificate."""

import asyncio
import hashlib
import hmac
import logging
import secrets
import ssl
from collections.abc import Mapping
from time import monotonic
from typing import NoReturn

from ipcrt._base.home import Home
from ipcrt._config.passwords import read_password
from ipcrt._config.stomp import Login, Stomp
from ipcrt.errors import ConfigError, Denied

log = logging.getLogger("ipcrt.stomp")

PENALTY_SECONDS = 1.0
_PENALTY_SLOTS = 1 << 14


def _digest(password: str) -> bytes:
    """Digests are compared, so that the time taken does not depend on the length."""
    return hashlib.sha256(password.encode()).digest()


class Logins:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._digests: dict[str, bytes] = {}
        self._decoy = secrets.token_bytes(32)  # compared for a login that does not exist
        # By a hash of source and login: a table that no flood can grow or empty.
        self._barred_until = [0.0] * _PENALTY_SLOTS

    def configure(self, logins: Mapping[str, Login]) -> set[str]:
        """Return the logins whose passwords no longer hold."""
        before, self._digests = self._digests, {}
        for name, login in logins.items():
            try:
                password = read_password(self._home, login.password_file)
                self._digests[name] = _digest(password)
            except ConfigError as error:
                log.error("the login %r is closed until the next reload: %s", name, error)
        return {name for name in before if before[name] != self._digests.get(name)}

    async def check(self, source: str, login: str, password: str) -> None:
        """After a failure even the right password waits, or a guesser need not await answers."""
        slot = hash((source, login)) % _PENALTY_SLOTS
        while (penalty := self._barred_until[slot] - monotonic()) > 0:
            await asyncio.sleep(penalty)
        if not hmac.compare_digest(_digest(password), self._digests.get(login, self._decoy)):
            self._barred_until[slot] = monotonic() + PENALTY_SECONDS
            raise Denied("the login or the passcode is wrong")


def load_certificate(home: Home, settings: Stomp) -> ssl.SSLContext | None:
    if not (settings.certificate_file and settings.key_file):
        return None
    certificate = home.resolve(settings.certificate_file)
    key = home.resolve(settings.key_file)

    def refuse_passphrase() -> NoReturn:
        raise ConfigError(f"the key {key} has a passphrase; save it without one")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        raise ConfigError(
            f"{certificate} and {key} must be a certificate and its key, as PEM: {error}"
        ) from None
    return context
