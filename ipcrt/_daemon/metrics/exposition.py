"""The counters in Prometheus's text format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from ipcrt._base.text import printable
from ipcrt._protocol.counters import Counters

# A series for each name that is used only once would swamp Prometheus.
_GENERATED_NAME = re.compile(r"app-\d+-[0-9a-f]{12}")
_Series = Sequence[tuple[type[Counter | Gauge], str, str]]
_OF_QUEUES: _Series = (
    (Gauge, "depth", "Messages waiting."),
    (Gauge, "bytes", "Bytes held."),
    (Gauge, "unacked", "Messages taken and not yet acknowledged."),
    (Gauge, "waiting", "Sends waiting for room."),
    (Gauge, "consumers", "Consumers."),
    (Gauge, "size", "The most messages that it holds."),
    (Counter, "arrived", "Messages admitted."),
    (Counter, "taken", "Messages taken."),
    (Counter, "dropped", "Messages dropped to make room."),
    (Counter, "expired", "Messages whose lifetime ended."),
    (Counter, "dead_lettered", "Messages that became dead letters."),
)
_OF_APPS: _Series = (
    (Counter, "sent", "Messages sent."),
    (Counter, "received", "Messages received."),
    (Gauge, "unacked", "Messages taken and not yet acknowledged."),
    (Gauge, "waiting", "Sends waiting for room."),
)
_OF_LINKS: _Series = (
    (Gauge, "backlog", "Messages in the transmission queue."),
    (Gauge, "in_doubt", "Messages sent and not yet answered."),
    (Counter, "transit_refused", "Batches and probes that were not forwarded."),
)


def render(counters: Counters, encode: Callable[..., bytes] = generate_latest) -> bytes:
    return encode(_Collector(counters))


class _Collector(Collector):
    def __init__(self, counters: Counters) -> None:
        self._now = counters

    def collect(self) -> Iterator[Metric]:
        now = self._now
        yield Gauge("ipcrt_start_time_seconds", "When the dispatcher started.", now.started)
        yield Gauge("ipcrt_apps", "Apps connected.", len(now.apps))
        yield Counter("ipcrt_late_replies", "Replies whose askers had gone.", now.late_replies)
        queues = {queue.name: queue for queue in now.queues if queue.kind != "temporary"}
        dead = [queue for queue in now.queues if queue.kind == "dead"]
        for field, what in ("kept", "Dead letters"), ("kept_bytes", "Bytes of dead letters"):
            total = sum(getattr(queue, field) for queue in dead)
            yield Gauge(f"ipcrt_dead_letters_{field}", f"{what} that stay until removed.", total)
        yield from _families("queue", _OF_QUEUES, queues)
        yield from _families("app", _OF_APPS, {app.name: app for app in now.apps})
        yield from _families("link", _OF_LINKS, {link.name: link for link in now.links})
        up = Gauge("ipcrt_link_up", "1 if the system can be reached.", labels=["link"])
        trip = Gauge("ipcrt_link_round_trip_seconds", "The latest measurement.", labels=["link"])
        for link in now.links:
            up.add_metric([printable(link.name)], link.state == "up")
            if link.round_trip is not None:
                trip.add_metric([printable(link.name)], link.round_trip)
        yield from (up, trip)


def _families(label: str, series: _Series, rows: Mapping[str, object]) -> Iterator[Metric]:
    named = sorted(name for name in rows if not _GENERATED_NAME.fullmatch(name))
    for kind, field, meaning in series:
        family = kind(f"ipcrt_{label}_{field}", meaning, labels=[label])
        for name in named:
            if (value := getattr(rows[name], field)) is not None:
                family.add_metric([printable(name)], value)
        yield family
