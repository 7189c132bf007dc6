"""A transmission queue's stream, as csrc/dispatcher/link/spool.c keeps it."""

from dataclasses import dataclass, field

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import RECORD
from ipcrt._daemon.links.protocol.host import Packed
from ipcrt._protocol.origin import Origin

PERSISTENT = 1


@dataclass(eq=False)
class Message:
    number: int
    source: str
    target: str
    key: tuple
    type: str
    persistent: bool
    payload: bytes
    epoch: int
    sent_at: float
    excused: bool = False  # it was only in memory when one end restarted, or was never accepted
    outcomes: list = field(default_factory=list, repr=False)

    def __repr__(self):
        kind = "persistent" if self.persistent else "volatile"
        return f"<{self.number} {self.key} {self.type} {kind} {len(self.payload)} B>"


@dataclass(eq=False)
class Entry:
    message: Message
    storing: bool = False
    held: bool = False
    deliveries: int = 0
    loaded: bool = True


class Spool:
    def __init__(self, host, system, key):
        self.host, self.system, self.key = host, system, key
        self.entries = {}

    def schedule(self):
        if self.entries:
            self.host.node.channels.schedule(self)

    def _load(self, entry):
        def loaded():
            for other in self.entries.values():
                other.loaded = True
            self.schedule()

        if not entry.loaded:
            self.host.later(0.002, loaded)
        return entry.loaded

    def pack(self, after, epoch, budget):
        records, origins, numbers, large = bytearray(), [], [], 0
        for number, entry in self.entries.items():
            message, size = entry.message, len(entry.message.payload)
            if number <= after:
                continue
            fits = len(records) + RECORD.size + size <= budget
            if entry.storing or large or epoch not in (0, message.epoch):
                break
            if not self._load(entry) if fits else numbers:
                break
            origin = Origin(
                1, message.key[0], message.type, message.key[1], path=message.source
            ).encode()
            if origin not in origins:
                origins.append(origin)
            flags = PERSISTENT * message.persistent
            records += RECORD.pack(number, 0, 0, 0, size, 0, 0, 0, origins.index(origin), flags)
            records += message.payload if fits else b""
            large, epoch = 0 if fits else size, message.epoch
            entry.held, entry.deliveries = True, entry.deliveries + 1
            numbers.append(number)
        if not numbers:
            return None
        urgent, view = numbers[0] % 2 == 0, memoryview(bytes(records))
        first, last = numbers[0], numbers[-1]
        more = max(self.entries) > last
        return Packed(epoch, first, last, len(numbers), large, urgent, origins, view, more)

    def read(self, number, offset, size):
        entry = self.entries.get(number)
        if entry and self._load(entry):
            return memoryview(entry.message.payload)[offset : offset + size]
        return None

    def holds(self, number):
        return number in self.entries

    def ack(self, epoch, through, refused):
        durable = False
        for number, entry in list(self.entries.items()):
            if not entry.held or number > through or entry.message.epoch != epoch:
                break
            durable |= entry.message.persistent
            outcomes = (outcome for first, last, outcome in refused if first <= number <= last)
            self.remove(entry, next(outcomes, None))
        return durable

    def bounce(self, first, last, forbidden):
        dead_lettered = False
        for number, entry in list(self.entries.items()):
            if number < first:
                continue
            if number > last or not entry.held:
                break
            entry.deliveries = max(entry.deliveries - 1, 0)
            if not entry.deliveries and entry.message.type in forbidden:
                self.remove(entry, lib.IPCRT_NO_ROUTE)
                dead_lettered = True
        return dead_lettered

    def remove(self, entry, outcome):
        """With an outcome it becomes a dead letter, in the same step."""
        system, message = self.host, entry.message
        del self.entries[message.number]

        def apply():
            stored = system.disk.outbound.pop(message.number, None)
            if outcome and (stored or not message.persistent):
                system.world.ledger.dead_letter(message, outcome)

        system.journal.write(apply) if message.persistent else apply()

    def is_empty(self):
        return not self.entries

    def close(self):
        assert not self.entries, "closed a spool that holds messages"
