"""Tables whose keys another system chooses."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_SYSTEMS = 4096


def remember(table: dict[K, V], key: K, value: V) -> None:
    """The oldest key makes way when the table is full."""
    table[key] = value
    if len(table) > MAX_SYSTEMS:
        del table[next(iter(table))]
