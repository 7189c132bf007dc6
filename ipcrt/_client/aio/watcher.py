"""Watching a connection from an event loop, and waking only the tasks that a change concerns.

A task that waits on a completion or a call is found through the connection's `to_wake`. Tasks that
wait on a feed, or for room, are on a wait list. Only the first is woken: it keeps its place until
it has what it came for, and the next is looked at as it leaves.

An exception from a signal handler may leave these records half changed. The watcher is then
stopped, which wakes every task, and they wait again with a new one.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from ipcrt._client.connection import Call, Connection
from ipcrt._client.operation import UNINTERRUPTED
from ipcrt._glue import Completion, Feed, moved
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

    __slots__ = ("future", "request", "subjects", "watcher")
    future: "asyncio.Future[None]"

    def __init__(self) -> None:
        self.watcher: Watcher | None = None
        self.subjects: list[Any] = []  # those whose wait lists it is on
        self.request: Completion | Call | None = None

    def wake(self) -> None:
        if not self.future.done():
            self.future.set_result(None)

    def wake_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.future.get_loop().call_later(seconds, next, _steps(self.wake, self.wake), None)

    def resume(self) -> None:
        if self.watcher:
            self.watcher.paused.pop(self, None)
        if request := self.request:
            self.request = None
            del request.waiter[self]
            request.waiter = request.waiter or None

    def leave(self) -> None:
        if self.watcher and self.subjects:
            self.watcher.remove(self)

    def recover_from(self, error: BaseException) -> None:
        expected = asyncio.CancelledError | GeneratorExit | Error
        if self.watcher and not isinstance(error, expected):
            self.watcher.stop()


class Watcher:
    def __init__(self, connection: Connection, loop: asyncio.AbstractEventLoop) -> None:
        self._connection, self._loop = connection, loop
        self.paused: dict[Waiter, None] = {}
        # For each waiter, the feed's mark or else the connection's signal, as it last saw it.
        self._wait_lists: dict[Any, OrderedDict[Waiter, int]] = {}
        self._marks: dict[Any, int] = {}  # of the first on each wait list
        self._seen = -1
        self._looking = False  # a look is scheduled
        self._armed = False  # the dispatcher will ring
        self._looks = _steps(self._look, self.stop)
        self._watching = connection.usable
        if self._watching:
            loop.add_reader(connection.bell, self._on_bell)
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
            self._enlist(waiter, *subject)
        elif isinstance(subject, Completion | Call):
            # A reader keeps its place while it fetches a body, or all behind it would fetch too.
            if waiter.subjects and not isinstance(waiter.subjects[0], Feed):
                self.remove(waiter)
            waiter.request, subject.waiter = subject, subject.waiter or {}
            subject.waiter[waiter] = None
        else:
            self._enlist(waiter, [subject], [seen])
        self._connection.urge()
        if not self._watching:
            waiter.wake()
        elif not self._looking and not self._armed:
            self._looking = True
            self._loop.call_soon(next, self._looks, None)

    def _enlist(self, waiter: Waiter, subjects: list[Any], marks: list[int]) -> None:
        if waiter.subjects != subjects:
            waiter.leave()
            waiter.subjects = subjects
        for subject, mark in zip(subjects, marks, strict=True):
            if (wait_list := self._wait_lists.get(subject)) is None:
                wait_list = self._wait_lists[subject] = OrderedDict()
            wait_list[waiter] = mark
            self._marks[subject] = mark if len(wait_list) == 1 else next(iter(wait_list.values()))

    def remove(self, waiter: Waiter) -> None:
        subjects, waiter.subjects = waiter.subjects, []
        for subject in subjects:
            if wait_list := self._wait_lists.get(subject):  # A list may name a queue twice.
                wait_list.pop(waiter, None)
                if wait_list:
                    self._marks[subject] = next(iter(wait_list.values()))
                    self._wake_first(subject, wait_list)
                else:
                    del self._wait_lists[subject], self._marks[subject]

    def _wake_first(self, subject: Any, wait_list: OrderedDict[Waiter, int]) -> None:
        first = next(iter(wait_list))
        if isinstance(subject, Feed):
            if subject.mark != wait_list[first] or subject.retired:
                first.wake()
        elif self._connection.signal != wait_list[first]:
            first.wake()

    def _on_bell(self) -> None:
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
            self._wake_concerned()
        elif not self.paused:
            return True
        elif connection.arm(seen):
            self._armed = True
            return True
        self._looking = True
        self._loop.call_soon(next, self._looks, None)
        return True

    def _wake_concerned(self) -> None:
        connection = self._connection
        connection.poll()
        if finished := connection.to_wake:
            for waiters in finished:
                for waiter in waiters:
                    waiter.wake()
            finished.clear()
        for subject in moved(self._marks):
            self._wake_first(subject, self._wait_lists[subject])

    def stop(self) -> None:
        """Let go of the bell, and wake everyone to find out why."""
        connection = self._connection
        with UNINTERRUPTED:
            if connection.watcher is self:
                connection.watcher = None
            self._wait_lists.clear()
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
