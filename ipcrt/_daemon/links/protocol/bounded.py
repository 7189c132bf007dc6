"""Tables whose keys another system chooses."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MOST_SYSTEMS = 4096


def remember(table: dict[K, V], key: K, value: V) -> None:
    """The oldest key makes way when the table is full."""
    table[key] = value
    if len(table) > MOST_SYSTEMS:
        del table[next(iter(table))]
