"""The columns of `top`, and its one-shot forms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ipcrt._cli import output, status
from ipcrt._cli.top.activity import Reading

_WIDE = 130


def short(number: float) -> str:
    """At most six characters."""
    if number < 99_999.5:
        return f"{number:.1f}" if 0 < number < 9.95 and number % 1 else f"{number:,.0f}"
    for suffix in "kMGTPE":  # noqa: B007
        if (number := number / 1000) < 999.95:
            break
    return f"{number:.1f}{suffix}"


@dataclass(frozen=True)
class Column:
    title: str
    key: str
    show: Callable[[Any], str] | None = short  # None for text
    from_width: int = 0  # of the terminal
    is_alarm: bool = False  # when it is not zero


COLUMNS = {
    "queues": (
        Column("queue", "name", None),
        Column("kind", "kind", None, _WIDE),
        Column("depth", "depth"),
        Column("size", "size", from_width=_WIDE),
        Column("bytes", "bytes", output.size, _WIDE),
        Column("unacked", "unacked"),
        Column("in/s", "in_rate"),
        Column("out/s", "out_rate"),
        Column("readers", "consumers"),
        Column("blocked", "waiting", is_alarm=True),
        Column("dropped", "dropped", from_width=100, is_alarm=True),
        Column("expired", "expired", from_width=_WIDE),
        Column("dead", "dead_lettered", is_alarm=True),
    ),
    "apps": (
        Column("app", "name", None),
        Column("pid", "pid", str),
        Column("uid", "uid", str, _WIDE),
        Column("sent", "sent", from_width=100),
        Column("received", "received", from_width=100),
        Column("sent/s", "send_rate"),
        Column("recv/s", "receive_rate"),
        Column("unacked", "unacked"),
        Column("blocked", "waiting", is_alarm=True),
    ),
    "links": (
        Column("link", "name", None),
        Column("state", "state", None),
        Column("via", "via", None, 100),
        Column("backlog", "backlog"),
        Column("in doubt", "in_doubt", from_width=_WIDE),
        Column("out/s", "out_rate"),
        Column("round trip", "round_trip", output.duration, 100),
        Column("blocked", "waiting", is_alarm=True),
        Column("refused", "transit_refused", from_width=_WIDE, is_alarm=True),
        Column("last error", "last_error", None),
    ),
}
# The title and key of each graph; those at the end are the first to go.
GRAPHS = {
    "queues": (("depth", "depth"), ("in/s", "in_rate"), ("out/s", "out_rate")),
    "apps": (("sent/s", "send_rate"), ("recv/s", "receive_rate")),
    "links": (("backlog", "backlog"), ("out/s", "out_rate")),
}


def headline(reading: Reading) -> str:
    now = reading.counters
    dispatcher = status.describe_process(now.dispatcher_pid)
    return f"{now.system}, up {status.uptime(now)}; dispatcher {dispatcher}"


def totals(reading: Reading) -> dict[str, int]:
    return {"blocked send": reading.blocked_sends, "dead letter": reading.dead_letters}


def say(reading: Reading) -> None:
    counts = (output.counted(count, noun) for noun, count in totals(reading).items())
    output.say(headline(reading), ", ".join(counts))
    for name, rows in reading.tables.items():
        if rows:
            output.say("")
            cells = ([_plain(row.values[c.key], c) for c in COLUMNS[name]] for row in rows)
            output.say_table([column.title for column in COLUMNS[name]], cells)


def _plain(value: Any, column: Column) -> object:
    if value is None or column.show is None:
        return value
    return round(value) if column.show is short else column.show(value)


def say_json(reading: Reading) -> None:
    system = {"system": reading.counters.system, "started": reading.counters.started}
    counts = {"blocked_sends": reading.blocked_sends, "dead_letters": reading.dead_letters}
    tables = {name: [row.values for row in rows] for name, rows in reading.tables.items()}
    output.say_json(system | counts | tables)
