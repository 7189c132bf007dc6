"""Two ipcrt systems joined by a link. Side 0 is on the far one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import tomlkit

import ipcrt
from bench.brokers.base import LOOPBACK, held_port, store_folder
from bench.cases import Effort
from bench.crew import PATIENCE_SECONDS
from bench.peers.base import Port
from bench.peers.ipcrt import PlainPort, connect
from ipcrt._base.home import Home
from ipcrt._daemon.links.bridge.identity import KeyFile

NEAR, FAR = "near", "far"


@dataclass(frozen=True)
class Host:
    """Where a system runs."""

    address: str = LOOPBACK

    def entered(self) -> AbstractContextManager[None]:
        return nullcontext()


def _fingerprint(home: Path) -> str:
    home.mkdir()
    return KeyFile(Home(home)).fingerprint()


@contextmanager
def linked_systems(effort: Effort, near: Host, far: Host) -> Iterator[dict[str, Path]]:
    """Yields the homes by name, once a message has crossed."""
    with store_folder(effort) as folder, ExitStack() as runtimes:
        homes = {name: Path(folder, name) for name in (FAR, NEAR)}
        address = f"{far.address}:{held_port()}"
        links = {name: {"fingerprint": _fingerprint(home)} for name, home in homes.items()}
        links[FAR]["address"] = address
        for name, other, host in ((FAR, NEAR, far), (NEAR, FAR, near)):
            config = {
                "system": name,
                "log": {"level": "error"},
                "bridge": {"listen": address} if name == FAR else {},
                "link": {other: links[other]},
                "allow": [{"system": other, "send": ["*"]}],
            }
            (homes[name] / "ipcrt.toml").write_text(tomlkit.dumps(config))
            with host.entered():
                runtimes.enter_context(ipcrt.Runtime(homes[name]))
        with ipcrt.connect(home=homes[NEAR]) as sender, ipcrt.connect(home=homes[FAR]) as receiver:
            sender.send(f"{receiver.name}@{FAR}", b"")
            receiver.recv(timeout=PATIENCE_SECONDS)
        yield homes


class LinkedIpcrt:
    name = "ipcrt"

    @contextmanager
    def open(self, size: int, effort: Effort) -> Iterator[None]:
        with linked_systems(effort, Host(), Host()) as self._homes:
            yield

    def port(self, side: int) -> Port:
        here, there = (NEAR, FAR) if side else (FAR, NEAR)
        other = f"side-{0 if side else 1}"
        app = connect(f"side-{side}", home=self._homes[here])
        with ipcrt.connect(home=self._homes[there]) as visitor:
            visitor.wait_for(other)
        return PlainPort(app, f"{other}@{there}")
