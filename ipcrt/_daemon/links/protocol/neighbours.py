"""This system's place among the others: which links are up, and which way a frame leaves."""

from typing import TypeVar

from ipcrt._daemon.links.protocol.frames import AnyBody, Frame, encode, encode_parts
from ipcrt._daemon.links.protocol.host import Host
from ipcrt._daemon.links.protocol.routing import Router

K = TypeVar("K")
V = TypeVar("V")
MAX_SYSTEMS = 4096


def remember(table: dict[K, V], key: K, value: V) -> None:
    """Set a key that another system has chosen. A full table drops its oldest."""
    table[key] = value
    if len(table) > MAX_SYSTEMS:
        del table[next(iter(table))]


class Neighbours:
    def __init__(self, here: str, host: Host, router: Router) -> None:
        self.here, self.router, self._host = here, router, host
        self.up: set[str] = set()
        self.return_paths: dict[str, list[str]] = {}  # by system: the path of its latest frame

    def set_link(self, neighbour: str, up: bool) -> None:
        (self.up.add if up else self.up.discard)(neighbour)

    def reconfigure(self, router: Router) -> None:
        self.router = router

    def note_return_path(self, path: list[str]) -> None:
        remember(self.return_paths, path[0], path)

    def usable_hops(self, system: str) -> list[str]:
        """The neighbours that lead to the system and whose links are up, best first."""
        return [hop for hop in self.router.hops(system) if hop in self.up]

    def send(self, hop: str, target: str, body: AnyBody) -> None:
        self._host.transmit(hop, *encode_parts(Frame(target, [self.here], None, body)))

    def send_back(self, path: list[str] | None, body: AnyBody, in_the_name_of: str = "") -> None:
        """Answer along the path by which a frame came, if its link is still up."""
        if path and path[-1] in self.up:
            passed = [] if in_the_name_of in ("", self.here) else [in_the_name_of]
            self._host.transmit(path[-1], encode(Frame(path[0], [*passed, self.here], path, body)))
