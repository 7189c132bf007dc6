"""Answers often come sooner than a sleep and a wake-up would take, so a task first looks for one
briefly. After every few looks, whatever else is ready in the event loop has its turn."""

from collections.abc import Callable, Generator
from time import monotonic
from types import coroutine

from ipcrt._glue import Connection

_LOOKS_A_TURN = 3
_MAX_SKIPS = 64


class SpinWait:
    """After each spin in vain, twice as many waits go without one."""

    __slots__ = ("_penalty", "_seconds", "_skips")

    def __init__(self, seconds: float = 0.0001) -> None:
        self._seconds = seconds
        self._skips = self._penalty = 0

    def may_pay(self) -> bool:
        self._skips -= 1
        return self._skips < 0

    @coroutine
    def until(
        self, connection: Connection, ready: Callable[[], object]
    ) -> Generator[None, None, None]:
        give_up = monotonic() + self._seconds
        while connection.yield_cpu() and monotonic() < give_up:
            for _ in range(_LOOKS_A_TURN):
                if ready():
                    self._penalty = 0
                    return
                connection.yield_cpu()
            yield  # as asyncio.sleep(0) does
        self._skips, self._penalty = self._penalty, min(self._penalty * 2 + 1, _MAX_SKIPS)
