"""Bounding the network connections that have not yet proved who they are."""

import ipaddress
from collections import Counter
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_UNAUTHENTICATED = 256


class Unauthenticated(Generic[T]):
    """A listener's connections that have yet to prove who they are."""

    def __init__(self, limit: int = MAX_UNAUTHENTICATED) -> None:
        self._limit = limit
        self.sources: dict[T, str] = {}  # oldest first

    def add(self, connection: T, host: str = "") -> None:
        # One IPv6 host commonly has a whole /64.
        source = ipaddress.ip_network((host, 64), strict=False) if ":" in host else host
        self.sources[connection] = str(source)

    def discard(self, connection: T) -> None:
        self.sources.pop(connection, None)

    def pop_excess(self) -> tuple[T, str] | None:
        """Past the limit, the connection to close and its source.

        That is the oldest from the busiest source, so that a flood keeps out only itself.
        """
        if len(self.sources) <= self._limit:
            return None
        counts = Counter(self.sources.values())
        connection = max(self.sources, key=lambda each: counts[self.sources[each]])
        return connection, self.sources.pop(connection)
