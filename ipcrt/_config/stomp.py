"""The [stomp] table."""

import ipaddress
from typing import Annotated

from msgspec import Meta, field

from ipcrt._base import names
from ipcrt._config.links import split_host_port
from ipcrt._protocol.settings import Positive, Table, parse_bytes

DEFAULT_PORT = 61613

FileName = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]


class Login(Table, kw_only=True):
    password_file: FileName


class Stomp(Table, kw_only=True):
    listen: str | None = None
    certificate_file: FileName | None = None
    key_file: FileName | None = None
    max_frame: int | str = "4MiB"
    max_connections: Positive = 1024
    login: dict[str, Login] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.max_frame = parse_bytes(self.max_frame)
        if not 2**10 <= self.max_frame <= 2**30:
            raise ValueError("`max_frame` must be between 1 KiB and 1 GiB")
        for name in self.login:
            names.check_name(name, "[stomp.login] name")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("`certificate_file` and `key_file` go together")
        if (address := self.address) and not self.key_file and not is_loopback(address[0]):
            raise ValueError(
                f"{self.listen!r} is not a loopback address, so passwords would cross the network "
                "in the clear; set `certificate_file` and `key_file`"
            )

    @property
    def address(self) -> tuple[str, int] | None:
        return None if self.listen is None else split_host_port(self.listen, DEFAULT_PORT)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
