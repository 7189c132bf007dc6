"""The [bridge] and [link.NAME] tables, and how they must agree with [route]."""

import ipaddress
import math
import re
from typing import Annotated

from msgspec import Meta, field

from ipcrt._base import names
from ipcrt._protocol.settings import QueueSettings, Table, parse_bytes, parse_seconds

DEFAULT_PORT = 7400
MIN_SEGMENT_BYTES = 1024

Patterns = Annotated[list[str], Meta(min_length=1)]


def split_host_port(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    """Read `host`, `host:port` or `[IPv6 address]:port`."""
    found = re.fullmatch(r"(?:\[([^\]]+)\]|([\w.-]{1,253}))(?::([0-9]{1,5}))?", address)
    try:
        if not found or not 1 <= (port := int(found[3] or default_port)) <= 65_535:
            raise ValueError
        if found[1]:
            ipaddress.IPv6Address(found[1])
        else:
            found[2].encode("idna")
    except ValueError:
        raise ValueError(
            f'{address!r} is not an address such as "depot.example:7400" or "[::1]:7400"'
        ) from None
    return found[1] or found[2], port


def parse_fingerprint(text: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", fingerprint := text.strip().lower()):
        raise ValueError(
            f"{text[:80]!r} is not a fingerprint, which is sha256: and 64 hex digits; "
            "`ipcrt id` on the other system prints it"
        )
    return fingerprint


class Transit(Table, kw_only=True):
    """What this system forwards from one other system to another."""

    source: str = field(name="from")
    to: str
    app: str | None = None
    queue: str | None = None
    types: Patterns | None = None

    def __post_init__(self) -> None:
        scope = {"from": self.source, "to": self.to, "app": self.app, "queue": self.queue}
        for key, pattern in scope.items():
            if pattern is not None:
                names.check_text(pattern, f"`{key}` pattern", "@")
        for pattern in self.types or ():
            names.check_text(pattern, "`types` pattern")


class Bridge(Table, kw_only=True):
    listen: str | None = None
    transit: list[Transit] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.listen is not None:
            split_host_port(self.listen)


class Link(Table, kw_only=True):
    fingerprint: str | Patterns
    address: str | None = None
    segment_size: int | str = "256KiB"
    dead_letter_after: float | str = "7d"
    queue: QueueSettings = field(default_factory=QueueSettings)

    def __post_init__(self) -> None:
        self.fingerprint = [parse_fingerprint(text) for text in self.fingerprints]
        if self.address is not None:
            split_host_port(self.address)
        self.segment_size = parse_bytes(self.segment_size)
        if self.segment_size < MIN_SEGMENT_BYTES:
            raise ValueError("`segment_size` must be at least 1 KiB")
        never = self.dead_letter_after in ("never", math.inf)
        self.dead_letter_after = math.inf if never else parse_seconds(self.dead_letter_after)
        if 0 in (self.queue.size, *(limit.max for limit in self.queue.limits or ())):
            raise ValueError(
                "a transmission queue must hold a message until it is answered, so its `size` "
                "and each `max` must be at least 1"
            )

    @property
    def fingerprints(self) -> list[str]:
        """More than one while the other system changes its key."""
        return [self.fingerprint] if isinstance(self.fingerprint, str) else self.fingerprint


def check_links(links: dict[str, Link], system: str | None) -> None:
    owners: dict[str, str] = {}
    for name, link in links.items():
        names.check_name(name, "[link] name")
        names.check_name(names.LINK_PREFIX + name, "[link] name, with its prefix,")
        if name == system:
            raise ValueError(
                f"[link] names {name!r}, which is this system; two systems cannot have one name, "
                "so set another `system` on one of them"
            )
        for fingerprint in link.fingerprints:
            if owners.setdefault(fingerprint, name) != name:
                raise ValueError(
                    f"the links {owners[fingerprint]!r} and {name!r} have the same fingerprint; "
                    "each system needs a key of its own"
                )


def check_routes(routes: dict[str, list[str]], links: dict[str, Link]) -> None:
    for pattern, hops in routes.items():
        names.check_text(pattern, "[route] pattern", "@")
        if not hops:
            raise ValueError(f"the [route] to {pattern!r} is empty; list its next hops")
        for hop in hops:
            if hop not in links:
                raise ValueError(
                    f"the [route] to {pattern!r} goes through {hop!r}, which is not a [link]"
                )
