"""The dispatcher's event loop.

It spends its time in the core's scan, which returns when the core has a notice for Python, a
watched descriptor is ready or a timer is due. Only `call_soon` may be used from another thread.
"""

import heapq
import itertools
import mmap
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from ipcrt import _core
from ipcrt._base import kernel
from ipcrt._core import ffi, lib

T = TypeVar("T")
_NEVER = 2**64 - 1


class Timer:
    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Loop:
    def __init__(self) -> None:
        self.epoll = select.epoll()
        self.stopping = False
        self.on_notice: dict[int, Callable[[_core.CNotice], None]] = {}  # by its kind
        self.on_queue_changed: dict[int, Callable[[], None]] = {}  # by a watched queue's number
        self.on_notice[lib.IPCRT_QUEUE_CHANGED] = lambda notice: self._queue_changed(notice.subject)
        self._watchers: dict[int, Callable[[], None]] = {}
        self._timers: list[tuple[int, int, Timer]] = []
        self._order = itertools.count()
        self._soon: deque[Callable[[], None]] = deque()
        self._notice = ffi.new("struct ipcrt_notice *")
        self._workers = ThreadPoolExecutor(2, "worker")
        self._wake_read, self._wake_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._wake_read, self._run_soon)
        signal.set_wakeup_fd(self._wake_write, warn_on_full_buffer=False)
        self._start_core()

    def _start_core(self) -> None:
        """Apps map the word in `alive_fd`, which the kernel marks when this thread dies."""
        lib.ipcrt_keep_heap()
        self.alive_fd = kernel.memfd("alive")
        os.ftruncate(self.alive_fd, 4)
        self._alive = ffi.from_buffer(mmap.mmap(self.alive_fd, 4))
        kernel.seal(self.alive_fd, kernel.ONE_WRITER)
        if not lib.ipcrt_start(self.epoll.fileno(), self._alive):
            raise kernel.last_error()

    def watch(self, fd: int, action: Callable[[], None], events: int = select.EPOLLIN) -> None:
        """`action` may be called when there turns out to be nothing to do."""
        (self.epoll.modify if fd in self._watchers else self.epoll.register)(fd, events)
        self._watchers[fd] = action

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None):
            self.epoll.unregister(fd)

    def on_signal(self, number: int, action: Callable[[], None]) -> None:
        signal.signal(number, lambda *_: self.call_soon(action))

    def call_later(self, seconds: float, action: Callable[[], None]) -> Timer:
        timer, due_ns = Timer(action), time.monotonic_ns() + int(seconds * 1e9)
        heapq.heappush(self._timers, (due_ns, next(self._order), timer))
        return timer

    def call_soon(self, action: Callable[[], None]) -> None:
        """From any thread."""
        self._soon.append(action)
        with suppress(BlockingIOError):
            os.write(self._wake_write, b"\0")

    def in_worker(self, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        """Do something slow on another thread, and `then` on this one."""
        self._workers.submit(work).add_done_callback(
            lambda done: self.call_soon(lambda: then(done))
        )

    def stop(self) -> None:
        self.stopping = True

    def stop_workers(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def run_once(self, timeout_ns: int | None = None) -> None:
        deadline_ns = self._timers[0][0] if self._timers else _NEVER
        if timeout_ns is not None:
            deadline_ns = min(deadline_ns, time.monotonic_ns() + timeout_ns)
        ready = lib.ipcrt_scan(deadline_ns)
        while lib.ipcrt_next_notice(self._notice):
            self.on_notice[self._notice.kind](self._notice)
        for fd, _ in self.epoll.poll(0, 64) if ready else ():
            if action := self._watchers.get(fd):
                action()
        now_ns = time.monotonic_ns()
        while self._timers and self._timers[0][0] <= now_ns:
            if action := heapq.heappop(self._timers)[2].action:
                action()

    def _queue_changed(self, number: int) -> None:
        if action := self.on_queue_changed.get(number):
            action()

    def _run_soon(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._wake_read, 4096)
        while self._soon:
            self._soon.popleft()()


class Waiters:
    """Actions that each run once: when their name is released, or at their timeout."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._by_name: dict[str, dict[Callable[[], None], Timer]] = {}

    def add(self, name: str, seconds: float, action: Callable[[], None]) -> None:
        timer = self._loop.call_later(seconds, lambda: self._run(name, action))
        self._by_name.setdefault(name, {})[action] = timer

    def release(self, name: str) -> None:
        for action in list(self._by_name.get(name, ())):
            self._run(name, action)

    def release_all(self) -> None:
        for name in list(self._by_name):
            self.release(name)

    def _run(self, name: str, action: Callable[[], None]) -> None:
        self._by_name[name].pop(action).cancel()
        if not self._by_name[name]:
            del self._by_name[name]
        action()
