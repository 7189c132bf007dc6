"""One run: traffic and faults that a seed decides, on a clock that only events move."""

import heapq
import itertools
import random
from collections import Counter

from ipcrt._daemon.links.protocol import frames
from ipcrt._daemon.links.protocol.receiver import RETIRE_AFTER

from . import network
from .disk import Disk
from .ledger import Ledger
from .spool import Message
from .system import System

NAMES = "abcd"
DRAIN_SECONDS = 60
MAX_EVENTS = 300_000


class World:
    def __init__(self, seed, verbose=False):
        self.random, self.verbose = random.Random(seed), verbose
        self.now, self.calm = 1000.0, False
        self.seen, self.ledger = Counter(), Ledger(self)
        self._events, self._order = [], itertools.count()
        self._cuts = Counter()
        self.rules_used = set()
        self.routers = {name: network.router(name, "closed") for name in "ad"}
        self.routers |= {name: self._some_router(name) for name in "bc"}
        ways = [way for link in network.LINKS for way in (link, link[::-1])]
        self.wires = {way: network.Wire(self, *way) for way in ways}
        self.systems = {name: System(self, name, Disk()) for name in NAMES}
        self._streams = [self._some_stream() for _ in range(3)]
        self._update_links()

    def log(self, *what):
        if self.verbose:
            shown = (frames.decode(one) if isinstance(one, bytes) else one for one in what)
            print(f"{self.now:.4f}", *shown)

    def later(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def run_for(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, order, action = heapq.heappop(self._events)
            assert order < MAX_EVENTS, "it spins"
            action()
        self.now = end

    def play(self):
        """Storms, with a lull between them in which marks retire and stalls may last."""
        self._storm()
        if self.random.random() < 0.3:
            self.run_for(self.random.uniform(0, 5 * RETIRE_AFTER))
            self._storm()
        self._calm_down()
        for _ in range(DRAIN_SECONDS):
            self.run_for(1)
            backlog = [message for one in self.systems.values() for message in one.backlog()]
            if not backlog and all(system.alive for system in self.systems.values()):
                break
        assert not backlog, f"stuck: {backlog}"
        self.run_for(2 * 3600)  # The segments of a message that died with its origin last an hour.
        self.ledger.check_nothing_is_lost()
        for name, system in self.systems.items():
            assert not system.node.receiver.buffered.total, f"{name} still holds batches"
            assert not system.disk.marks, f"{name} still has marks: {system.disk.marks}"
            assert system.node.wake_at is None, f"{name} never rests"

    def _storm(self):
        """Faults come on the heels of a burst, when they have most to disturb."""
        faults = [self._cut, self._stall, self._crash, self._fail_commits, self._change_rules]
        for _ in range(self.random.randint(3, 8)):
            self._burst()
            for fault in self.random.choices(faults, [4, 3, 3, 2, 1], k=self.random.randint(0, 3)):
                self.run_for(self.random.choice([0.001, 0.01, 0.06]) * self.random.random())
                fault()
            self.run_for(self.random.choice([0.01, 0.2, 1.5]) * self.random.random())

    def _calm_down(self):
        self.calm = True
        for name in "bc":  # What is in doubt needs some way to the destination.
            self._reconfigure(name, self._some_router(name))
        self.run_for(max(0, *(wire.stalled_until - self.now for wire in self.wires.values())))

    def _some_router(self, name):
        weights = [5, 3, 0, 0] if self.calm else [5, 3, 1, 1]
        (transit,) = self.random.choices(list(network.TRANSIT), weights)
        self.rules_used.add("closed" if transit == "ends only" else transit)
        self.log(name, "has transit rules:", transit)
        return network.router(name, transit)

    def _some_stream(self):
        source, target = self.random.choice(["ad", "ad", "ad", "da", "ab", "cd", "bc", "db"])
        queue = self.random.choice(["roomy", "roomy", "roomy", "tight", "tight", "missing"])
        key = f"app@{source}", f"{queue}@{target}", self.random.randrange(2)
        return source, target, key, self.random.choice([0, 0.5, 1, 1])

    def _burst(self):
        source, target, key, persistence = self.random.choice(self._streams)
        system, messages = self.systems[source], self.ledger.messages
        for _ in range(self.random.randint(1, 8) if system.alive else 0):
            number = len(messages) + 1
            (type,) = self.random.choices(["plain", "secret", "denied"], [8, 1, 1])
            (size,) = self.random.choices([0, 300, 1500, 9000], [3, 6, 1, 1])
            persistent, payload = self.random.random() < persistence, self.random.randbytes(size)
            messages[number] = Message(
                number, source, target, key, type, persistent, payload, system.epoch, self.now
            )
            self.log(messages[number], "is sent")
            system.send(messages[number])
        if system.alive:
            system.pump()

    def _update_links(self):
        for link in network.LINKS:
            ways = link, link[::-1]
            up = not self._cuts[link] and all(self.systems[name].alive for name in link)
            if up == (self.wires[link].frames is not None):
                continue
            self.log(link, "is up" if up else "is down")
            for way in ways:
                self.wires[way].switch(up)
            for name, neighbour in ways:
                if (system := self.systems[name]).alive:
                    system.node.set_link(neighbour, up)
                    system.pump()

    def _outage(self):
        return self.random.choice([0.02, 0.5, 4]) * self.random.random()

    def _cut(self):
        def change(by):
            self._cuts[link] += by
            self._update_links()

        link = self.random.choice(network.LINKS)
        change(1)
        self.later(self._outage(), lambda: change(-1))

    def _stall(self):
        wire = self.random.choice(list(self.wires.values()))
        (seconds,) = self.random.choices([0.5, 8, 5 * RETIRE_AFTER], [20, 20, 1])
        wire.stalled_until = max(wire.stalled_until, self.now + seconds * self.random.random())
        self.log(wire.source, "to", wire.target, "stalls until", wire.stalled_until)

    def _crash(self):
        def restart():
            self.log(name, "starts")
            self.systems[name] = System(self, name, system.disk)
            self._update_links()

        name = self.random.choice("aabcdd")
        if not (system := self.systems[name]).alive:
            return
        self.log(name, "crashes")
        self.seen["restart"] += 1
        for other in self.systems.values():
            for message in other.backlog():
                if not message.persistent and name in (message.source, message.target):
                    message.excused = True
        system.alive, system.spools = False, {}
        system.journal.crash()
        self._update_links()
        self.later(self._outage(), restart)

    def _fail_commits(self):
        self.systems[self.random.choice("aabcdd")].journal.failures_due = self.random.randint(1, 3)

    def _change_rules(self):
        name = self.random.choice("bc")
        self._reconfigure(name, self._some_router(name))
        if (system := self.systems["d"]).alive:
            system.node.receiver.review_waiters()

    def _reconfigure(self, name, router):
        self.routers[name] = router
        if (system := self.systems[name]).alive:
            system.node.reconfigure(router)
            system.pump()
