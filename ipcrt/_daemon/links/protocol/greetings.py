"""Greetings, which test a path, and give out this system's token and its store's history.

Data must carry the token of this generation or the last, so a frame from before a mark was
forgotten cannot pass for new.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ipcrt._daemon.links.protocol.frames import Frame, Greeting, Refusal, StoreChange
from ipcrt._daemon.links.protocol.host import Host
from ipcrt._daemon.links.protocol.lineage import Lineage
from ipcrt._daemon.links.protocol.neighbours import Neighbours

_PROBE_SECONDS = 60.0  # after which no answer is expected

OnAnswer = Callable[[list[str] | Refusal, float], None]  # the path taken, and the round trip


class Probe(NamedTuple):
    system: str
    hop: str
    sent_at: float
    on_answer: OnAnswer | None


class Greetings:
    def __init__(self, host: Host, neighbours: Neighbours, epoch: int, saved: bytes | None) -> None:
        self._host, self._neighbours = host, neighbours
        self.lineage = Lineage(host, epoch, saved, self._announce)
        self._epoch, self.generation = epoch, 1
        self.first_round = epoch // 2  # so that an answer to an earlier start is told apart
        self._probes: dict[int, Probe] = {}
        self._probe_numbers = itertools.count(self.first_round + 1)

    def greeting(self, probe: int = 0, change: StoreChange = "") -> Greeting:
        token = self._epoch, self.generation
        return Greeting(probe, token, self.lineage.store, self.lineage.history, change)

    def is_current(self, token: tuple[int, int]) -> bool:
        return token[0] == self._epoch and self.generation - 1 <= token[1] <= self.generation

    def advance_generation(self) -> None:
        self.generation += 1
        for system in self._neighbours.return_paths:
            self._announce(system)

    def _announce(self, system: str, change: StoreChange = "") -> None:
        path = self._neighbours.return_paths.get(system)
        self._neighbours.send_back(path, self.greeting(change=change))

    def probe(self, system: str, hop: str, on_answer: OnAnswer | None = None) -> None:
        number = next(self._probe_numbers)
        self._probes[number] = Probe(system, hop, self._host.now(), on_answer)
        self._neighbours.send(hop, system, self.greeting(number))

    def take_probe(self, number: int) -> Probe | None:
        return self._probes.pop(number, None)

    def expire_probes(self) -> None:
        oldest = self._host.now() - _PROBE_SECONDS
        self._probes = {n: probe for n, probe in self._probes.items() if probe.sent_at > oldest}

    def on_greeting(self, frame: Frame, greeting: Greeting) -> Probe | None:
        """Returns the probe that it answers, if any."""
        source = frame.path[0]
        if change := self.lineage.on_greeting(source, greeting):
            self._announce(source, change)
        if frame.back is None:
            self._neighbours.send_back(frame.path, self.greeting(greeting.probe))
            return None
        probe = self.take_probe(greeting.probe)
        return probe if probe and probe.system == source else None
