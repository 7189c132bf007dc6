"""What commands write: results to standard output, remarks to standard error.

All text passes through `printable`, since names, headers and bodies come from other programs.
"""

import functools
import json
import os
import select
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from ipcrt._base.text import printable

CLOSED_PIPE_STATUS = 128 + signal.SIGPIPE
STDOUT = 1


def write(data: bytes) -> None:
    """Return once the kernel has all of `data`."""
    rest = memoryview(data)
    while rest:
        rest = rest[write_some(rest) :]


def write_some(data: memoryview) -> int:
    """Return how many bytes the kernel took. Exit quietly if the reader has gone."""
    while True:
        try:
            return os.write(STDOUT, data)
        except BlockingIOError:  # Another program that shares it has made it non-blocking.
            select.select([], [STDOUT], [])
        except ConnectionError:
            sys.exit(CLOSED_PIPE_STATUS)


def poll(seconds: float | None = 0) -> int:
    """Wait so long for POLLERR or POLLHUP on standard output, and return those that are set."""
    poller = select.poll()
    poller.register(STDOUT, 0)
    return dict(poller.poll(None if seconds is None else seconds * 1000)).get(STDOUT, 0)


def pause(seconds: float) -> None:
    """Sleep, but exit quietly as soon as the reader has gone."""
    if poll(seconds):
        sys.exit(CLOSED_PIPE_STATUS)


@functools.cache
def is_terminal() -> bool:
    return os.isatty(STDOUT)


def encode_lines(*lines: str) -> bytes:
    text = "".join(f"{printable(line)}\n" for line in lines)
    return text.encode(sys.getfilesystemencoding(), "backslashreplace")


def say(*lines: str) -> None:
    write(encode_lines(*lines))


def note(remark: str) -> None:
    print(f"ipcrt: {printable(remark)}", file=sys.stderr, flush=True)


def as_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=str))


def say_json(value: object) -> None:
    say(as_json(value))


def say_json_list(values: Iterable[object]) -> None:
    """One array, written as it comes, since it may hold more than memory does."""
    write(b"[")
    for index, value in enumerate(values):
        write(f"{',' if index else ''}\n{as_json(value)}".encode())
    say("", "]")


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. Nothing is cut or wrapped, so ids can be copied."""
    from rich.cells import cell_len  # A rich Table is too slow for a thousand rows.

    body = list(rows)
    table = [[name.upper() for name in header], *([_cell(v) for v in row] for row in body)]
    for column in range(len(header)):
        is_numeric = any(isinstance(row[column], int) for row in body)
        width = max(cell_len(row[column]) for row in table)
        for row in table:
            gap = " " * (width - cell_len(row[column]))
            row[column] = gap + row[column] if is_numeric else row[column] + gap
    say(*("  ".join(row).rstrip() for row in table))


def say_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields))
    say(*(f"{name:{width}}  {_cell(value)}" for name, value in fields.items()))


def _cell(value: object) -> str:
    if isinstance(value, bool | dict | list | tuple):
        value = json.dumps(json.loads(as_json(value)), ensure_ascii=False)
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def moment(epoch_seconds: float | None) -> str | None:
    if epoch_seconds is None:
        return None
    return datetime.fromtimestamp(epoch_seconds).isoformat(" ", "seconds")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
