"""The listener's certificate and key."""

import ssl
from typing import NoReturn

from ipcrt._base.home import Home
from ipcrt._config.stomp import Stomp
from ipcrt.errors import ConfigError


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
