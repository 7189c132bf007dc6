"""Watching a connection from an event loop, and waking only the tasks that its news concerns.

A task that waits on a ticket or a call is found through the connection's `finished`. Tasks that
wait on a feed, or for room, stand in a line. Only the first is woken: it keeps its place until it
has what it came for, and the next is looked at as it leaves.

An exception from a signal handler may leave these records half changed. The watcher is then
stopped, which wakes every task, and they wait again with a new one.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from ipcrt._client.connection import Call, Connection
from ipcrt._client.operation import UNINTERRUPTED
from ipcrt._glue import Feed, Ticket, moved
from ipcrt.errors import Error


def _steps(step: Callable[[], bool | None], recover: Callable[[], None]) -> Iterator[None]:
    """Each `next` calls `step`, until that returns nothing true. As a loop's callback it is, unlike
    a function, inside its `try` from the first instruction, so no exception skips `recover`."""

    def stepping() -> Iterator[None]:
        try:
            yield
            while step():
                yield
        except GeneratorExit:
            pass
        except BaseException:
            recover()
            raise

    next(steps := stepping())
    return steps


class Waiter:
    """One running operation."""

    __slots__ = ("future", "lines", "news", "watcher")
    future: "asyncio.Future[None]"

    def __init__(self) -> None:
        self.watcher: Watcher | None = None
        self.lines: list[Any] = []  # what it stands in line for
        self.news: Ticket | Call | None = None

    def wake(self) -> None:
        if not self.future.done():
            self.future.set_result(None)

    def wake_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.future.get_loop().call_later(seconds, next, _steps(self.wake, self.wake), None)

    def resume(self) -> None:
        if self.watcher:
            self.watcher.paused.pop(self, None)
        if news := self.news:
            self.news = None
            del news.waiter[self]
            news.waiter = news.waiter or None

    def leave(self) -> None:
        if self.watcher and self.lines:
            self.watcher.step_out(self)

    def recover_from(self, error: BaseException) -> None:
        expected = asyncio.CancelledError | GeneratorExit | Error
        if self.watcher and not isinstance(error, expected):
            self.watcher.stop()


class Watcher:
    def __init__(self, connection: Connection, loop: asyncio.AbstractEventLoop) -> None:
        self._connection, self._loop = connection, loop
        self.paused: dict[Waiter, None] = {}
        # For each waiter, the feed's mark or else the connection's signal, as it last saw it.
        self._lines: dict[Any, OrderedDict[Waiter, int]] = {}
        self._marks: dict[Any, int] = {}  # those of the first in each line
        self._seen = -1
        self._looking = False  # a look is scheduled
        self._armed = False  # the dispatcher will ring
        self._looks = _steps(self._look, self.stop)
        self._watching = connection.usable
        if self._watching:
            loop.add_reader(connection.bell, self._hear_bell)
            connection.hold_bell(True)

    @staticmethod
    def of(connection: Any, loop: asyncio.AbstractEventLoop) -> "Watcher":
        watcher: Watcher | None = connection.watcher
        if watcher and watcher._loop is loop:
            return watcher
        if watcher and watcher._loop.is_running():
            raise RuntimeError(
                f"the app {connection.name!r} is in use on another thread's event loop; "
                "connect once for each loop"
            )
        if watcher:
            watcher.stop()
        with UNINTERRUPTED:
            connection.watcher = watcher = Watcher(connection, loop)
        return watcher

    def add(self, waiter: Waiter, seen: int, subject: Any) -> None:
        if waiter.watcher is not self:
            waiter.leave()
            waiter.watcher = self
        self.paused[waiter] = None
        if type(subject) is tuple:
            self._stand(waiter, *subject)
        elif isinstance(subject, Ticket | Call):
            # A reader keeps its place while it fetches a body, or all behind it would fetch too.
            if waiter.lines and not isinstance(waiter.lines[0], Feed):
                self.step_out(waiter)
            waiter.news, subject.waiter = subject, subject.waiter or {}
            subject.waiter[waiter] = None
        else:
            self._stand(waiter, [subject], [seen])
        self._connection.urge()
        if not self._watching:
            waiter.wake()
        elif not self._looking and not self._armed:
            self._looking = True
            self._loop.call_soon(next, self._looks, None)

    def _stand(self, waiter: Waiter, subjects: list[Any], marks: list[int]) -> None:
        if waiter.lines != subjects:
            waiter.leave()
            waiter.lines = subjects
        for subject, mark in zip(subjects, marks, strict=True):
            if (line := self._lines.get(subject)) is None:
                line = self._lines[subject] = OrderedDict()
            line[waiter] = mark
            self._marks[subject] = mark if len(line) == 1 else next(iter(line.values()))

    def step_out(self, waiter: Waiter) -> None:
        subjects, waiter.lines = waiter.lines, []
        for subject in subjects:
            if line := self._lines.get(subject):  # A list may name a queue twice.
                line.pop(waiter, None)
                if line:
                    self._marks[subject] = next(iter(line.values()))
                    self._wake_first(subject, line)
                else:
                    del self._lines[subject], self._marks[subject]

    def _wake_first(self, subject: Any, line: OrderedDict[Waiter, int]) -> None:
        first = next(iter(line))
        if isinstance(subject, Feed):
            if subject.mark != line[first] or subject.retired:
                first.wake()
        elif self._connection.signal != line[first]:
            first.wake()

    def _hear_bell(self) -> None:
        try:
            self._connection.woken()
            self._armed = False
            if not self._looking:
                self._look()
        except BaseException:
            self.stop()
            raise

    def _look(self) -> bool:
        """Return whether it is still watching."""
        connection = self._connection
        self._looking = False
        if not (self._watching and connection.usable):
            self.stop()
            return False
        if (seen := connection.signal) != self._seen:
            self._seen = seen
            self._pass_on_news()
        elif not self.paused:
            return True
        elif connection.arm(seen):
            self._armed = True
            return True
        self._looking = True
        self._loop.call_soon(next, self._looks, None)
        return True

    def _pass_on_news(self) -> None:
        connection = self._connection
        connection.attend()
        if finished := connection.finished:
            for waiters in finished:
                for waiter in waiters:
                    waiter.wake()
            finished.clear()
        for subject in moved(self._marks):
            self._wake_first(subject, self._lines[subject])

    def stop(self) -> None:
        """Let go of the bell, and wake everyone to find out why."""
        connection = self._connection
        with UNINTERRUPTED:
            if connection.watcher is self:
                connection.watcher = None
            self._lines.clear()
            self._marks.clear()
            if not (self._loop.is_closed() or connection.inherited):  # That loop is the parent's.
                if self._watching:
                    self._loop.remove_reader(connection.bell)
                for waiter in self.paused:
                    waiter.wake()
            if self._watching:
                self._watching = False
                connection.hold_bell(False)
            self._looks = iter(())  # The generator refers to the watcher, and so to the lanes.
