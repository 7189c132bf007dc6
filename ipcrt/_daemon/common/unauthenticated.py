"""Bounding the network connections that have not yet proved who they are."""

import ipaddress
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

MAX_STRANGERS = 256


def source_of(host: str) -> str:
    """One IPv6 host commonly has a whole /64."""
    return str(ipaddress.ip_network((host, 64), strict=False)) if ":" in host else host


def choose_victim(sources: Mapping[T, str]) -> T:
    """The oldest connection from the busiest source, so that a flood keeps out only itself.

    `sources` has the source of each connection, oldest first.
    """
    counts = Counter(sources.values())
    return max(sources, key=lambda connection: counts[sources[connection]])
