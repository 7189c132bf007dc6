"""One thread's epoll loop, and tasks, which run the client's kind of operation on it.

It is not asyncio, because with asyncio's loop under these same calls a round trip over a link
measured about 9% slower (`make bench ARGS=link-round-trip`), and a stream of small messages 3%.
"""

import heapq
import itertools
import os
import select
import socket
import time
from collections.abc import Callable

from ipcrt._base import signals
from ipcrt._client.operation import FOREVER, Operation
from ipcrt._glue import Connection


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._timers: list[tuple[float, int]] = []
        self._actions: dict[int, Callable[[], object]] = {}
        self._numbers = itertools.count(1)
        self._running = True

    def watch(self, fd: int, handler: Callable[[int], None], events: int = select.EPOLLIN) -> None:
        """`handler` is given the events, and must allow for a spurious call."""
        (self._epoll.modify if fd in self._handlers else self._epoll.register)(fd, events)
        self._handlers[fd] = handler

    def forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def call_at(self, when: float, action: Callable[[], object]) -> int:
        number = next(self._numbers)
        self._actions[number] = action
        heapq.heappush(self._timers, (when, number))
        return number

    def call_in(self, seconds: float, action: Callable[[], object]) -> int:
        return self.call_at(time.monotonic() + seconds, action)

    def cancel(self, timer: int) -> None:
        self._actions.pop(timer, None)

    def on_signals(self, actions: dict[int, Callable[[], None]]) -> None:
        reader = signals.open_pipe(actions)

        def act(_: int) -> None:
            for number in set(os.read(reader, 4096)):
                actions[number]()

        self.watch(reader, act)

    def stop(self) -> None:
        self._running = False

    def run(self) -> None:
        poll, handlers, timers = self._epoll.poll, self._handlers, self._timers
        while self._running:
            now = time.monotonic()
            while timers and timers[0][0] <= now:
                if action := self._actions.pop(heapq.heappop(timers)[1], None):
                    action()
            for fd, events in poll(max(timers[0][0] - now, 0) if timers else -1, 64):
                if handler := handlers.get(fd):
                    handler(events)


def ready(sock: socket.socket, deadline: float, events: int = select.EPOLLIN) -> Operation[None]:
    """Pause a task until the socket may be ready."""
    if time.monotonic() >= deadline:
        raise TimeoutError("no answer came in time")
    yield sock, 0, deadline, events


class Task:
    """Runs an operation, which must deal with its own failures, from the loop's next turn."""

    def __init__(self, loop: Loop, operation: Operation[None]) -> None:
        self._loop, self._operation = loop, operation
        self._fd = -1
        self._connection: Connection | None = None
        self._timer = loop.call_in(0, self._resume)
        self.done = False

    def cancel(self) -> None:
        self._stop_waiting()
        self._operation.close()
        self.done = True

    def _stop_waiting(self) -> None:
        self._loop.forget(self._fd)
        self._loop.cancel(self._timer)
        self._fd, self._connection = -1, None

    def _resume(self, events: int = 0) -> None:
        if self._connection and events:
            self._connection.woken()
        self._stop_waiting()
        if (pause := next(self._operation, None)) is None:
            self.done = True
            return
        source, seen, deadline, subject = pause
        if isinstance(source, socket.socket):
            self._fd = source.fileno()
            self._loop.watch(self._fd, self._resume, subject or select.EPOLLIN)
        elif source and source.arm(seen):
            self._fd, self._connection = source.bell, source
            self._loop.watch(self._fd, self._resume)
        elif source:
            deadline = time.monotonic()
        if deadline < FOREVER:
            self._timer = self._loop.call_at(deadline, self._resume)
