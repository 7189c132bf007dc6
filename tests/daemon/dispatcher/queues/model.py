"""The rules of an input pool, written for plainness: lists, searched afresh each time."""

from dataclasses import dataclass, field

from ipcrt import Limit

NARROWEST_FIRST = [(True, True), (True, False), (False, True)]


@dataclass(eq=False)
class Item:
    number: int  # in order of sending; also the start of the body
    sender: str
    type: str
    priority: int
    size: int
    arrival: int = 0
    deliveries: int = 0
    synchronous: bool = False


@dataclass
class Bound:
    """One limit as it applies to one arriving item."""

    limit: Limit
    strategy: str
    item: Item
    in_bytes: bool = False

    @property
    def drops(self):
        return self.strategy.startswith("drop")

    def members(self, items):
        return [
            each
            for each in items
            if not each.synchronous
            and (self.limit.sender is None or each.sender == self.item.sender)
            and (self.limit.type is None or each.type == self.item.type)
        ]

    def has_room(self, stored, unacked):
        counted = self.members(stored if self.drops else stored + unacked)
        if self.in_bytes:
            return not counted or sum(e.size for e in [*counted, self.item]) <= self.limit.max
        return len(counted) < self.limit.max

    def victim(self, stored):
        eligible = [e for e in self.members(stored) if self.limit.victim_type in (None, e.type)]
        choose = min if self.strategy == "drop_oldest" else max
        return choose(eligible, key=lambda each: each.arrival, default=None)


def without(items, unwanted):
    return [each for each in items if each not in unwanted]


@dataclass
class Pool:
    settings: dict
    stored: list = field(default_factory=list)
    unacked: list = field(default_factory=list)
    waiters: list = field(default_factory=list)
    dropped: int = 0
    arrivals: int = 0

    def bounds(self, item):
        default, chosen = self.settings["when_full"], []
        for kind in NARROWEST_FIRST:
            matching = [
                limit
                for limit in self.settings["limits"]
                if (limit.sender is not None, limit.type is not None) == kind
                and limit.sender in (None, "*", item.sender)
                and limit.type in (None, "*", item.type)
            ]
            matching.sort(key=lambda limit: [limit.sender, limit.type].count("*"))
            chosen += [Bound(limit, limit.when_full or default, item) for limit in matching[:1]]
        return [
            *chosen,
            Bound(Limit(max=self.settings["size"]), default, item),
            Bound(Limit(max=self.settings["max_bytes"]), default, item, in_bytes=True),
        ]

    def is_synchronous(self, item):
        return any(bound.limit.max == 0 for bound in self.bounds(item))

    def plan(self, item):
        """Return the victims that make room for `item`, or "wait", or "reject"."""
        bounds, victims = self.bounds(item), []

        def full(gone):
            left = without(self.stored, gone)
            return [bound for bound in bounds if not bound.has_room(left, self.unacked)]

        for bound in bounds:
            while bound.drops and bound in full(victims):
                victim = bound.victim(without(self.stored, victims))
                if victim is None:
                    break  # it now acts as a blocking limit
                victims.append(victim)
        if still_full := full(victims):
            return "reject" if any(b.strategy == "reject" for b in still_full) else "wait"
        for victim in list(victims):
            if not full(without(victims, [victim])):
                victims.remove(victim)
        return victims

    def outcome(self, item):
        """What a send would do now: "store", "wait", "reject" or "hand over"."""
        if self.is_synchronous(item):
            return "hand over"
        plan = self.plan(item)
        return plan if isinstance(plan, str) else "store"

    def admit(self, item):
        item.synchronous = self.is_synchronous(item)
        victims = [] if item.synchronous else self.plan(item)
        self.dropped += len(victims)
        self.arrivals += 1
        item.arrival = self.arrivals
        self.stored = [*without(self.stored, victims), item]

    def release_waiter(self):
        """Resolve the longest waiter that need wait no more; return it and its outcome."""
        for item in self.waiters:
            if (outcome := self.outcome(item)) != "wait":
                self.waiters.remove(item)
                if outcome == "store":
                    self.admit(item)
                return item, outcome
        return None

    def in_delivery_order(self):
        return sorted(self.stored, key=lambda each: (-each.priority, each.arrival))

    def take(self, wanted):
        item = next(filter(wanted, self.in_delivery_order()), None)
        if item:
            self.stored.remove(item)
            item.deliveries += 1
        return item

    def give_back(self, item):
        self.unacked.remove(item)
        self.stored.append(item)
