"""One run of a dispatcher: the real `Node`, and a `Host` for it."""

from ipcrt._daemon.links.protocol import lineage
from ipcrt._daemon.links.protocol.node import Node

from .disk import Journal
from .intake import Intake
from .spool import Entry, Spool

EVERYTHING = 2**63 - 1


class System:
    def __init__(self, world, name, disk):
        self.world, self.name, self.disk = world, name, disk
        self.alive, self.timer_at, self.spools = True, None, {}
        self.epoch = world.random.getrandbits(62) + 1
        self.journal = Journal(self)
        self.admit = Intake(self).admit
        marks, saved = disk.marks.values(), disk.state.get(lineage.KEY)
        self.node = Node(name, self, world.routers[name], self.epoch, marks, saved)
        for number, message in disk.outbound.items():
            doubted = number <= disk.state.get(("doubt", message.target), 0)
            entry = Entry(message, held=doubted, deliveries=int(doubted), loaded=False)
            self._spool(message).entries[number] = entry
        for spool in self.spools.values():
            spool.schedule()
        self.pump()

    def later(self, seconds, action):
        def run():
            if self.alive:
                action()
                self.pump()

        self.world.later(seconds, run)

    def pump(self):
        """The node gets no time that it has not asked for."""
        now = self.now()
        self.node.pump()
        if self.timer_at is not None and self.timer_at <= now + self.node.min_sleep:
            return
        wake_at = self.node.wake_at
        if wake_at is not None and (self.timer_at is None or wake_at < self.timer_at):
            self.timer_at = wake_at
            self.world.later(max(wake_at - now, 0) + 1e-6, lambda: self._wake(wake_at))

    def _wake(self, asked_for):
        if self.alive and self.timer_at == asked_for:
            self.timer_at = None
            self.pump()

    def _spool(self, message):
        place = message.target, message.key
        if place not in self.spools:
            self.spools[place] = Spool(self, *place)
        return self.spools[place]

    def send(self, message):
        spool, entry = self._spool(message), Entry(message, storing=message.persistent)

        def store():
            self.disk.outbound[message.number] = message
            message.excused = False

        def stored(committed):
            entry.storing = False
            if not committed:
                spool.entries.pop(message.number, None)
            spool.schedule()

        message.excused = message.persistent
        if message.persistent and self.journal.refusing:
            return
        spool.entries[message.number] = entry
        if message.persistent:
            self.journal.write(store, stored, provisional=True)
        else:
            spool.schedule()

    def backlog(self):
        return [entry.message for spool in self.spools.values() for entry in spool.entries.values()]

    def now(self):
        return self.world.now

    def cut_link(self, neighbour, error):
        raise error

    def transmit(self, neighbour, head, tail=b""):
        self.world.wires[self.name, neighbour].carry(head + tail)

    def has_room(self, neighbour):
        return self.world.wires[self.name, neighbour].has_room()

    def save_mark(self, mark, then):
        marks = {(mark.source, mark.stream): mark}
        self.journal.write(lambda: self.disk.marks.update(marks), then, provisional=True)

    def forget_mark(self, source, stream):
        self.world.seen["mark retired"] += 1
        self.journal.write(lambda: self.disk.marks.pop((source, stream), None))

    def save(self, key, value, then):
        self.journal.write(lambda: self.disk.state.update({key: value}), then)

    def after_commit(self, then):
        self.journal.write(then=then)

    def give_up(self, system, outcome, older_than):
        newest = self.world.now - older_than
        for spool in self.spools.values():
            for entry in list(spool.entries.values()) if spool.system == system else ():
                if not entry.deliveries and entry.message.sent_at <= newest:
                    spool.remove(entry, outcome)

    def set_reachable(self, system, reachable):
        through = EVERYTHING if reachable else len(self.world.ledger.messages)
        self.save(("doubt", system), through, None)

    def learn_default(self, to, persistent):
        raise AssertionError("no queue here reports a default")
