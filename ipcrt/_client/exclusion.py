"""A lock for operations, which no exception can leave held."""

import weakref
from collections.abc import Callable
from typing import Any

from ipcrt._client.operation import Operation, T, sleep

_RETRY_SECONDS = 0.0002


class Exclusion:
    """Lets one caller at a time run operations. The lock is held for as long as a generator is
    unfinished, so there is no release to miss.

    A signal handler is the same `caller` as the code that it interrupted, which cannot go on until
    the handler returns. So it does not wait, and the operations must allow for that.
    """

    def __init__(self, caller: Callable[[], object]) -> None:
        self._caller = caller
        self._entrants: dict[weakref.ref[Any], object] = {}  # The first unfinished one holds it.

    def run(self, operation: Operation[T]) -> Operation[T]:
        def in_turn() -> Operation[T]:
            caller = self._caller()
            while not self._enter(entrant, caller):
                yield from sleep(_RETRY_SECONDS)
            return (yield from operation)

        generator = in_turn()
        entrant = weakref.ref(generator)
        return generator

    def _enter(self, entrant: weakref.ref[Any], caller: object) -> bool:
        self._entrants[entrant] = caller
        for other, others_caller in self._entrants.copy().items():
            if getattr(other(), "gi_frame", None) is None:
                self._entrants.pop(other, None)
            elif others_caller == caller:
                return True
            else:
                break
        del self._entrants[entrant]
        return False
