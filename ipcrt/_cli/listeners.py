"""Whether the system listens where its configuration says, according to the kernel.

So a listener cannot look healthy, whatever keeps it from its port or its process from starting.
"""

import os
import socket
import time
from contextlib import suppress

import psutil
from msgspec import Struct

from ipcrt import _config as config
from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._config.links import split_host_port
from ipcrt._protocol import counters
from ipcrt.errors import ConfigError

START_SECONDS = 5.0  # A listener is started after the dispatcher, or after a reload has returned.
_POLL_SECONDS = 0.05
Place = tuple[str, int]


class ListenerStatus(Struct):
    name: str  # its table in ipcrt.toml
    address: str
    listening: bool | None  # None if the system's processes cannot be seen from here

    def describe(self) -> str:
        if self.listening is None:
            return f"{self.address}, not visible from here"
        return f"{'listening' if self.listening else 'NOT listening'} on {self.address}"


def read(home: Home, now: counters.Counters, timeout: float = 0) -> list[ListenerStatus]:
    """Waits up to `timeout` for those that may still be starting."""
    deadline = time.monotonic() + timeout
    while True:
        wanted = _configured(home)
        held = _held_by_children(now.supervisor_pid) if wanted else None
        found = [
            ListenerStatus(name, address, None if held is None else _is_among(place, held))
            for name, address, place in wanted
        ]
        if time.monotonic() >= deadline or all(each.listening is not False for each in found):
            return found
        time.sleep(_POLL_SECONDS)


def _configured(home: Home) -> list[tuple[str, str, Place]]:
    try:
        in_force = config.load_accepted(home)
    except ConfigError:  # Only the system's own user can read it.
        return []
    found = []
    for name, address in ("bridge", in_force.bridge.listen), ("metrics", in_force.metrics.listen):
        if address:
            found.append((name, address, split_host_port(address)))
    if place := in_force.stomp.address:
        found.append(("stomp", str(in_force.stomp.listen), place))
    return found


def _held_by_children(supervisor_pid: int) -> set[Place] | None:
    held: set[Place] = set()
    try:
        supervisor = psutil.Process(supervisor_pid)
        # In another namespace, the pid is another process's, or the sockets are not listed.
        same_network = os.path.samefile(f"/proc/{supervisor_pid}/ns/net", "/proc/self/ns/net")
        if processes.SUPERVISOR not in supervisor.cmdline() or not same_network:
            return None
        for child in supervisor.children():
            with suppress(psutil.NoSuchProcess):
                if processes.DISPATCHER not in child.cmdline():  # It has many sockets, none TCP.
                    sockets = child.net_connections("tcp")
                    held.update(each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
    except (psutil.Error, OSError):
        return None
    return held


def _is_among(place: Place, held: set[Place]) -> bool:
    try:
        found = socket.getaddrinfo(*place, type=socket.SOCK_STREAM)
    except OSError:
        return False
    return any(each[4][:2] in held for each in found)
