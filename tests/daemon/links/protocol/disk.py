"""A store that commits as the journal does: one batch gathers while the other is written."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Change:
    apply: Callable = lambda: None  # to the disk
    then: Callable | None = None
    provisional: bool = False  # dropped if a commit fails; the others are tried again


@dataclass
class Disk:
    state: dict = field(default_factory=dict)
    marks: dict = field(default_factory=dict)
    outbound: dict = field(default_factory=dict)


class Journal:
    def __init__(self, system):
        self.system, self.random = system, system.world.random
        self.gathering, self.writing = [], []
        self.busy = self.refusing = False
        self.failures_due = 0

    def write(self, *change, **options):
        self.gathering.append(Change(*change, **options))
        if not self.busy:
            self.busy = True
            self.system.later(0, self._cut)

    def _cut(self):
        self.writing, self.gathering = self.gathering, []
        slow = self.random.random() < 0.03 and not self.system.world.calm
        self.system.later(self.random.uniform(0.0005, 1.0 if slow else 0.01), self._finish)

    def _finish(self):
        batch, self.writing = self.writing, []
        committed = not self.failures_due
        if committed:
            self.refusing = False
            for change in batch:
                change.apply()
        else:
            self.system.world.seen["failed commit"] += 1
            self.failures_due -= 1
            self.refusing = True
            again = [Change(change.apply) for change in batch if not change.provisional]
            batch += [change for change in self.gathering if change.provisional]
            self.gathering = again + [change for change in self.gathering if not change.provisional]
        for change in batch:
            if change.then:
                change.then(committed)
        self.busy = bool(self.gathering) or self.refusing
        if self.busy:
            self.system.later(0 if committed else 0.2, self._cut)

    def crash(self):
        """The batch that was being written may have survived."""
        if not self.failures_due and self.random.random() < 0.5:
            for change in self.writing:
                change.apply()
