"""The system's queues.

The core holds a queue's messages. A `Queue` holds its name and settings, and the routes and feeds
that are open on it, which must be closed before it is deleted.
"""

import itertools
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from ipcrt import _core
from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.connection import Connection
from ipcrt._daemon.dispatcher.base.counters_writer import Segment, Slot
from ipcrt._daemon.dispatcher.queues.kinds import TRAITS, Kind, filled_in
from ipcrt._protocol.control import QueueInfo, Waiter
from ipcrt._protocol.counters import KINDS
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import DeadSettings, Limit, QueueSettings
from ipcrt.errors import NoSuchQueue, not_on_a_broker

MAX_QUEUES = 20_000  # standing ones
_UNLIMITED = 2**63
_MAX_WAITERS_SHOWN = 10_000


class Target(Struct, frozen=True):
    """One queue that a route sends to, and the origin that messages have there."""

    origin: Origin
    queue: "Queue"
    persistent: bool  # by default


class AttachedRoute(Protocol):
    connection: Connection
    targets: list[Target]

    def close(self) -> None: ...
    def close_if_outdated(self) -> None: ...


class AttachedFeed(Protocol):
    connection: Connection
    core: "_core.CFeed"

    def close(self) -> None: ...


class Queue:
    def __init__(
        self, number: int, name: str, kind: Kind, system: str, slot: Slot, acks: bool
    ) -> None:
        """With `acks`, an own queue keeps each message until its app acknowledges it."""
        self.number, self.name, self.kind, self.slot = number, name, kind, slot
        self._system, self._acks = system, acks
        self.counters: _core.CQueueCounters = slot.counters("struct ipcrt_queue_counters")
        self.core = lib.ipcrt_queue_new(kind, number, name.encode(), self.counters)
        self.traits, self.deleted = TRAITS[kind], False
        self.routes: set[AttachedRoute] = set()
        self.feeds: set[AttachedFeed] = set()

    def configure(self, asked: QueueSettings, configured: bool = False) -> None:
        """`configured` says that the settings are from a [queue] in ipcrt.toml."""
        self.asked, self.settings = asked, (filled := filled_in(self.kind, asked))
        self.configured = configured
        self.limit_texts = filled.describe_limits()
        size = filled.size if isinstance(filled.size, int) else None
        core_settings = {
            "ttl_ns": round(float(filled.ttl or 0) * 1e9),
            "retry_delay_ns": round(float(filled.retry_delay or 0) * 1e9),
            "max_deliveries": filled.max_deliveries,
            "acks": self._acks,
            "keep_dropped": filled.keep_dropped,
            "discard_expired": filled.on_expiry == "discard",
        }
        strategy = _strategy(filled.when_full)
        limits = [
            {"max": filled.max_bytes, "strategy": strategy},
            {"max": _UNLIMITED if size is None else size, "strategy": strategy},
            *map(self._core_limit, filled.limits or ()),
        ]
        core_pointer = ffi.new("struct ipcrt_queue_settings *", core_settings)
        lib.ipcrt_queue_configure(self.core, core_pointer, limits, len(limits))
        if (kind := self.kind.name.lower()) in KINDS:
            self.slot.label(kind, self.name, -1 if size is None else size)

    def _core_limit(self, limit: Limit) -> dict[str, Any]:
        sender = "" if limit.sender is None else names.full_pattern(limit.sender, self._system)
        return {
            "max": limit.max,
            "strategy": _strategy(limit.when_full or self.settings.when_full),
            "sender": sender.encode(),
            "type": (limit.type or "").encode(),
            "victim_type": (limit.victim_type or "").encode(),
        }

    @property
    def holds_messages(self) -> bool:
        return bool(self.counters.depth or self.counters.unacked)

    def check_not_replicated(self, action: str) -> None:
        if self.kind is Kind.REPLICATED:
            raise not_on_a_broker(action, self.name)

    def close_routes(self) -> None:
        """Once this returns, every message whose `send` has returned is in the queue."""
        for route in list(self.routes):
            route.close()
        lib.ipcrt_drain(ffi.NULL)

    def info(self) -> QueueInfo:
        counters = self.counters
        found = ffi.new("struct ipcrt_waiter[]", min(counters.waiting, _MAX_WAITERS_SHOWN))
        waiters = found[0 : lib.ipcrt_queue_waiters(self.core, found, len(found))]
        return QueueInfo(
            name=self.name,
            kind=self.kind.name.lower(),
            settings=self.settings,
            depth=counters.depth,
            bytes=counters.bytes,
            unacked=counters.unacked,
            dropped=counters.dropped,
            consumers=len({feed.connection for feed in self.feeds}),
            waiting=[self._describe(waiter) for waiter in waiters],
        )

    def _describe(self, waiter: "_core.CWaiter") -> Waiter:
        sender = ffi.string(waiter.sender).decode().removesuffix(f"@{self._system}")
        known = waiter.limit < len(self.limit_texts)
        limit = self.limit_texts[waiter.limit] if known else "a limit of another queue"
        return Waiter(sender, ffi.string(waiter.type).decode() or None, limit)

    def delete(self, outcome: int, drop_publications: bool) -> None:
        for route in list(self.routes):
            route.close()
        for feed in list(self.feeds):
            feed.close()
        if drop_publications:
            lib.ipcrt_queue_drop_publications(self.core)
        lib.ipcrt_queue_delete(self.core, outcome)
        self.deleted = True


def _strategy(name: str | None) -> int:
    return int(getattr(lib, f"IPCRT_{(name or 'block').upper()}"))


class Queues:
    def __init__(self, system: str, segment: Segment) -> None:
        self._system, self._segment = system, segment
        self._numbers = itertools.count(1)
        self.by_name: dict[str, Queue] = {}
        self.standing_count = 0
        self.on_created: list[Callable[[Queue], None]] = []
        self.on_deleted: list[Callable[[Queue], None]] = []
        self.dead = self.create(names.DEAD_QUEUE, Kind.DEAD, QueueSettings())
        self.inbound = self.create(names.INBOUND_QUEUE, Kind.INBOUND, QueueSettings())
        self.receipts = self.create(names.RECEIPTS_QUEUE, Kind.RECEIPTS, QueueSettings())
        self.late = self.create(names.LATE_QUEUE, Kind.LATE, QueueSettings())

    def find(self, name: str) -> Queue:
        if (queue := self.by_name.get(name)) and not queue.traits.hidden:
            return queue
        raise NoSuchQueue(
            f"no app or standing queue is named {name!r}; start the app, `declare` the queue, "
            "or use `wait_for`"
        )

    def create(
        self,
        name: str,
        kind: Kind,
        asked: QueueSettings,
        acks: bool = False,
        configured: bool = False,
    ) -> Queue:
        filled_in(kind, asked)
        queue = Queue(next(self._numbers), name, kind, self._system, self._segment.take(), acks)
        queue.configure(asked, configured)
        self.by_name[name] = queue
        self.standing_count += kind is Kind.STANDING
        for listener in self.on_created:
            listener(queue)
        return queue

    def limit_dead_letters(self, bound: DeadSettings) -> None:
        size, max_bytes = (
            each if isinstance(each, int) else _UNLIMITED for each in (bound.size, bound.max_bytes)
        )
        lib.ipcrt_dead_letters_limit(size, max_bytes)

    def delete(self, queue: Queue, outcome: int, drop_publications: bool = False) -> None:
        """What it holds is dead-lettered with `outcome`, or discarded if that is 0."""
        for listener in self.on_deleted:
            listener(queue)
        queue.delete(outcome, drop_publications)
        del self.by_name[queue.name]
        self.standing_count -= queue.kind is Kind.STANDING
        self._segment.free(queue.slot)
