"""Rates and recent history, worked out from one reading of the counters after another."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._protocol import counters

HISTORY = 60  # readings

# Each rate, and the counter that it comes from.
_QUEUE_RATES = {"in_rate": "arrived", "out_rate": "taken"}
_APP_RATES = {"send_rate": "sent", "receive_rate": "received"}
_GRAPHED = "depth", "backlog", *_QUEUE_RATES, *_APP_RATES


@dataclass
class Row:
    values: dict[str, Any]
    history: dict[str, tuple[float, ...]]


@dataclass
class Reading:
    counters: counters.Counters
    tables: dict[str, list[Row]]  # queues, apps and links, each with the most notable first
    time: float

    @property
    def dead_letters(self) -> int:
        return sum(q.depth + q.unacked for q in self.counters.queues if q.kind == "dead")

    @property
    def blocked_sends(self) -> int:
        return sum(queue.waiting for queue in self.counters.queues)


class Monitor:
    def __init__(self, home: Home, pattern: str) -> None:
        self._reader, self._pattern = counters.Reader(home), pattern
        self._last: Reading | None = None

    def read(self) -> Reading:
        now = Reading(self._reader.read(), {}, time.monotonic())
        if self._last and self._last.counters.started != now.counters.started:
            self._last = None  # A new dispatcher counts from zero.
        queues = {queue.name: asdict(queue) for queue in now.counters.queues}
        links = []
        for link in now.counters.links:
            queue = queues.pop(names.TRANSMISSION_PREFIX + link.name, {})
            counts = {key: queue.get(key, 0) for key in ("arrived", "taken", "waiting")}
            links.append(asdict(link) | counts)
        self._add(now, "queues", queues.values(), _QUEUE_RATES)
        self._add(now, "apps", map(asdict, now.counters.apps), _APP_RATES)
        self._add(now, "links", links, _QUEUE_RATES)
        self._last = now
        return now

    def _add(
        self, now: Reading, table: str, found: Iterable[dict[str, Any]], rates: dict[str, str]
    ) -> None:
        last = self._last
        earlier = {row.values["name"]: row for row in last.tables[table]} if last else {}
        rows = []
        for values in found:
            if not names.matches(self._pattern, values["name"]):
                continue
            before = earlier.get(values["name"])
            if not before or _is_another(before.values, values, rates.values()):
                before = Row({}, {})
            for rate, counter in rates.items():
                growth = values[counter] - before.values.get(counter, 0)
                values[rate] = growth / (now.time - last.time) if last else None
            history = {
                key: (*before.history.get(key, ()), values[key])[-HISTORY:]
                for key in _GRAPHED
                if values.get(key) is not None
            }
            rows.append(Row(values, history))
        now.tables[table] = sorted(rows, key=_rank)


def _is_another(before: dict[str, Any], now: dict[str, Any], counts: Iterable[str]) -> bool:
    """Whether the name has passed to a new app or queue."""
    return before.get("pid") != now.get("pid") or any(now[key] < before[key] for key in counts)


def _rank(row: Row) -> tuple[object, ...]:
    """By classes and then by name, so that rows keep their places while the numbers move."""
    values = row.values
    in_trouble = values["waiting"] or values.get("state") == "down"
    in_use = values.get("unacked") or any(map(any, row.history.values()))
    return not in_trouble, not in_use, values.get("kind") == "own", values["name"]
