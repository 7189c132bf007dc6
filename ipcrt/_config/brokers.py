"""The [broker.NAME] tables. No error here may quote a URL, which could hold a password."""

import importlib.util
import re
from urllib.parse import urlsplit

from ipcrt._base import names
from ipcrt._config.links import Patterns
from ipcrt._protocol.settings import Table

_EXAMPLE = '"amqps://mq1.example:5671/vhost"'


class Broker(Table, kw_only=True):
    """Relative paths start at the home."""

    urls: str | Patterns
    user: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    ca_file: str | None = None

    def __post_init__(self) -> None:
        self.urls = [url.strip() for url in self.nodes]
        schemes = {_scheme_of(url, f"URL number {at}") for at, url in enumerate(self.urls, 1)}
        if len(schemes) > 1:
            raise ValueError("`urls` mixes amqps and amqp, so a fail-over would drop TLS")
        if self.ca_file is not None and schemes != {"amqps"}:
            raise ValueError("`ca_file` is for TLS, so `urls` must start with amqps://")
        sources = (self.password_file is not None) + (self.password_env is not None)
        if sources != (self.user is not None):
            raise ValueError("`user` goes with exactly one of `password_file` and `password_env`")
        if self.user is not None:
            names.check_text(self.user, "`user` name")
        if self.password_env is not None and not re.fullmatch(r"\w+", self.password_env):
            raise ValueError("`password_env` must be the name of a variable, without a $")

    @property
    def nodes(self) -> list[str]:
        return [self.urls] if isinstance(self.urls, str) else self.urls


def _scheme_of(url: str, which: str) -> str:
    if "@" in url:
        raise ValueError(
            f"{which} has a login in it; use `user`, with `password_file` or `password_env`"
        )
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or parts.scheme not in ("amqp", "amqps"):
            raise ValueError
        parts.hostname.encode("idna")
    except ValueError:
        raise ValueError(f"{which} is not a URL such as {_EXAMPLE}") from None
    if parts.query or parts.fragment or not re.fullmatch(r"\S+", url):
        raise ValueError(f"{which} can have only a host, a port and a virtual host: {_EXAMPLE}")
    return parts.scheme


def check_brokers(brokers: dict[str, Broker], replicated: dict[str, str]) -> None:
    """`replicated` has the name of each queue's broker."""
    for name in brokers:
        names.check_name(name, "[broker] name")
    for queue, broker in replicated.items():
        if broker not in brokers:
            known = f"the brokers are {', '.join(brokers)}" if brokers else "add one, with `urls`"
            raise ValueError(f"the [queue] {queue!r} names {broker!r}, not a [broker]; {known}")
        if not re.fullmatch(r"(?!amq\.)[\w.:#,/+ -]+", queue, re.ASCII):
            raise ValueError(
                f"the [queue] {queue!r} has a broker, so its name can have only ASCII letters, "
                "digits, spaces and _.:#,/+- and cannot start with 'amq.'"
            )
    if replicated and not importlib.util.find_spec("aio_pika"):
        raise ValueError("a [queue] with a `broker` needs aio-pika: pip install 'ipcrt[rabbitmq]'")
