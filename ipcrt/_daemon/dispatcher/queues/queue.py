"""The system's queues, by name, and their settings in the core."""

import itertools
from collections.abc import Callable
from typing import Any

from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.segment import Segment
from ipcrt._protocol import settings
from ipcrt._protocol.control import QueueInfo, Waiter
from ipcrt._protocol.counters import KINDS
from ipcrt._protocol.settings import DeadSettings, Limit, QueueSettings
from ipcrt.errors import NoSuchQueue

_UNLIMITED = 2**63
_MAX_WAITERS_SHOWN = 10_000
# The runtime's plumbing, which reports leave out.
_HIDDEN = "inbound", "outlet", "receipts", "replies", "late"
_DEFAULTS = {
    "own": settings.OWN_DEFAULTS,
    "standing": settings.STANDING_DEFAULTS,
    "transmission": settings.STANDING_DEFAULTS,
    "inbound": QueueSettings(max_bytes="32MiB").over(settings.OWN_DEFAULTS),
    "outlet": QueueSettings(size="unlimited", max_bytes=2**61).over(settings.OWN_DEFAULTS),
    "temporary": QueueSettings(max_bytes=2**61).over(settings.OWN_DEFAULTS),
    "outgoing": QueueSettings(max_deliveries=65_000).over(settings.STANDING_DEFAULTS),
    "replicated": QueueSettings(size="unlimited", max_bytes=2**61).over(settings.STANDING_DEFAULTS),
    "receipts": settings.STANDING_DEFAULTS,
    "replies": QueueSettings(persistent=False).over(settings.STANDING_DEFAULTS),
    "late": QueueSettings(when_full="drop_oldest").over(settings.OWN_DEFAULTS),
    "dead": QueueSettings(size="unlimited", max_bytes=2**61, retry_delay=0).over(
        settings.STANDING_DEFAULTS
    ),
}


def stored_kind(name: str) -> str:
    if name.startswith(names.TRANSMISSION_PREFIX):
        return "transmission"
    return "outgoing" if name.startswith(names.OUTGOING_PREFIX) else "standing"


def filled_in(kind: str, asked: QueueSettings) -> QueueSettings:
    """Raises ValueError if that kind of queue cannot have the settings."""
    if kind == "own" and (asked.persistent or asked.triggers or asked.topics):
        raise ValueError(
            "`persistent`, `triggers` and `topics` need a standing queue; use `declare`"
        )
    if asked.broker is not None and kind not in ("outgoing", "replicated"):
        raise ValueError("only a [queue] in ipcrt.toml can have a `broker`")
    return asked.over(_DEFAULTS[kind])


class Queue:
    def __init__(self, number: int, name: str, kind: str, system: str, segment: Segment) -> None:
        self.number, self.name, self.kind, self._system = number, name, kind, system
        self.slot = segment.take()
        self.counters = self.slot.counters("struct ipcrt_queue_counters")
        self.core = lib.ipcrt_queue_create(number, name.encode(), self.counters)
        self.asked = self.settings = QueueSettings()
        self.limit_texts: list[str] = []
        self.configured = self.deleted = False
        self.acks = False  # an own queue whose app acknowledges
        self.hidden = kind in _HIDDEN
        self.routes: set[Any] = set()
        self.feeds: set[Any] = set()
        self.topics: set[str] = set()

    def configure(self, asked: QueueSettings) -> None:
        self.asked, self.settings = asked, (filled := filled_in(self.kind, asked))
        self.limit_texts = filled.describe_limits()
        size = filled.size if isinstance(filled.size, int) else None
        core_settings = {
            "ttl_ns": round(float(filled.ttl or 0) * 1e9),
            "retry_delay_ns": round(float(filled.retry_delay or 0) * 1e9),
            "max_deliveries": filled.max_deliveries,
            "standing": self.keeps_messages,
            "acks": self.acks,
            "transmission": self.kind == "transmission",
            "untraced": self.kind in ("inbound", "outlet", "receipts"),
            "outgoing": self.kind == "outgoing",
            "replicated": self.kind == "replicated",
            "eager": self.kind == "replies",
            "ordered": self.kind == "temporary",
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
        if self.kind in KINDS:
            self.slot.label(self.kind, self.name, -1 if size is None else size)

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
    def keeps_messages(self) -> bool:
        """Whether it can hold persistent messages, and holds each until it is acknowledged."""
        return self.kind in (
            "standing",
            "transmission",
            "outgoing",
            "replicated",
            "receipts",
            "dead",
        )

    @property
    def holds_messages(self) -> bool:
        return bool(self.counters.depth or self.counters.unacked)

    def close_routes(self) -> None:
        """Once this returns, all that their senders were told is sent is in the queue."""
        for route in list(self.routes):
            route.close()
        lib.ipcrt_drain(ffi.NULL)

    def info(self) -> QueueInfo:
        counters = self.counters
        found = ffi.new("struct ipcrt_waiter[]", min(counters.waiting, _MAX_WAITERS_SHOWN))
        waiters = found[0 : lib.ipcrt_queue_waiters(self.core, found, len(found))]
        return QueueInfo(
            name=self.name,
            kind=self.kind,
            settings=self.settings,
            depth=counters.depth,
            bytes=counters.bytes,
            unacked=counters.unacked,
            dropped=counters.dropped,
            consumers=len({feed.app for feed in self.feeds}),
            waiting=[self._describe(waiter) for waiter in waiters],
        )

    def _describe(self, waiter: Any) -> Waiter:
        sender = ffi.string(waiter.sender).decode().removesuffix(f"@{self._system}")
        known = waiter.limit < len(self.limit_texts)
        limit = self.limit_texts[waiter.limit] if known else "a limit of another queue"
        return Waiter(sender, ffi.string(waiter.type).decode() or None, limit)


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
        self.dead = self.create(names.DEAD_QUEUE, "dead", QueueSettings())
        self.inbound = self.create(names.INBOUND_QUEUE, "inbound", QueueSettings())
        self.receipts = self.create(names.RECEIPTS_QUEUE, "receipts", QueueSettings())
        self.late = self.create(names.LATE_QUEUE, "late", QueueSettings())

    def find(self, name: str) -> Queue:
        if (queue := self.by_name.get(name)) and not queue.hidden:
            return queue
        raise NoSuchQueue(
            f"no app or standing queue is named {name!r}; start the app, `declare` the queue, "
            "or use `wait_for`"
        )

    def create(self, name: str, kind: str, asked: QueueSettings, acks: bool = False) -> Queue:
        filled_in(kind, asked)
        queue = Queue(next(self._numbers), name, kind, self._system, self._segment)
        queue.acks = acks
        queue.configure(asked)
        self.by_name[name] = queue
        self.standing_count += kind == "standing"
        for listener in self.on_created:
            listener(queue)
        return queue

    def limit_dead_letters(self, bound: DeadSettings) -> None:
        most = (
            _UNLIMITED if each == "unlimited" else each for each in (bound.size, bound.max_bytes)
        )
        lib.ipcrt_dead_letters_limit(*most)

    def delete(self, queue: Queue, outcome: int, drop_publications: bool = False) -> None:
        for listener in self.on_deleted:
            listener(queue)
        for opened in (*queue.routes, *queue.feeds):
            opened.close()
        if drop_publications:
            lib.ipcrt_queue_drop_publications(queue.core)
        lib.ipcrt_queue_delete(queue.core, outcome)
        queue.deleted = True
        del self.by_name[queue.name]
        self.standing_count -= queue.kind == "standing"
        self._segment.free(queue.slot)
