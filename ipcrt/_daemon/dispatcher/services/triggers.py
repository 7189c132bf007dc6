"""Triggers: running a program, or notifying a queue, when there is work."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from ipcrt._base.home import Home
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.dispatcher.routing.system_messages import PRIORITY, Post
from ipcrt._daemon.dispatcher.services.programs import Programs
from ipcrt._protocol.settings import Trigger
from ipcrt.errors import Conflict

log = logging.getLogger("ipcrt.triggers")

_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.25, 60.0
_MAX_NOTIFIED_AT_ONCE = 1000


def check_no_cycle(
    starts: Iterable[str], triggers_of: Callable[[str], list[Trigger]], config: Config, system: str
) -> None:
    """Raises Conflict if one message to any of `starts` could set off notifications without end."""
    graph = TopologicalSorter[tuple[str, str]]()
    seen = set(reached := list(starts))
    for name in reached:  # It grows as the notifications are followed.
        for trigger in triggers_of(name):
            if trigger.on == "every" and trigger.notify and trigger.min_priority <= PRIORITY:
                target, its_system = config.resolve(trigger.notify, system)[-1]
                graph.add((target, its_system), (name, system))
                if its_system == system and target not in seen:
                    seen.add(target)
                    reached.append(target)
    try:
        graph.prepare()
    except CycleError as cycle:
        chain = " -> ".join(name for name, _ in cycle.args[1])
        raise Conflict(
            f'the "every" triggers of {chain} would notify each other for ever; remove one'
        ) from None


class _Watch:
    """One trigger of one queue."""

    def __init__(self, queue: Queue, trigger: Trigger, owner: "Triggers") -> None:
        self.trigger, self._queue, self._owner = trigger, queue, owner
        self._arrivals = lib.ipcrt_queue_arrivals(queue.core, trigger.min_priority)
        self._owed = self._stored()  # firings of an "every" trigger
        self.notified = self.dropped = False
        self.running = self._failures = 0
        self._pause: Timer | None = None

    def _stored(self) -> int:
        return int(lib.ipcrt_queue_stored(self._queue.core, self.trigger.min_priority))

    def look(self) -> None:
        if self.dropped:
            return
        trigger, stored = self.trigger, self._stored()
        arrivals = lib.ipcrt_queue_arrivals(self._queue.core, trigger.min_priority)
        new, self._arrivals = arrivals - self._arrivals, arrivals
        threshold = trigger.depth or 1
        unattended = stored >= threshold and not self._queue.feeds
        self.notified &= stored - new >= threshold
        if trigger.on == "every":
            self._owed += new
        else:
            self._owed = int(unattended and not self.notified and (new or not self.running))
        if trigger.notify is not None:
            self._notify(trigger.notify)
            return
        if unattended and not self.running:
            self._owed = max(self._owed, 1)
        while self._owed and not self._pause and self.running < trigger.max_running:
            self._owed -= 1
            self._start()

    def _notify(self, to: str) -> None:
        for _ in range(count := min(self._owed, _MAX_NOTIFIED_AT_ONCE)):
            self._owner.post.send(to, "ipcrt.trigger", self._queue.name.encode())
            self.notified = True
        self._owed -= count
        if self._owed:
            self._owner.loop.call_later(0, self.look)

    def _start(self) -> None:
        on_end = partial(self._ended, self._queue.counters.taken)
        try:
            self._owner.programs.start(self.trigger.run or [], self._queue.name, on_end)
        except OSError as error:
            self._back_off(f"could not be started: {error}")
        else:
            self.running += 1

    def _ended(self, taken_before: int, failure: str | None) -> None:
        self.running -= 1
        if self.dropped:
            return
        lib.ipcrt_drain(ffi.NULL)
        if failure:
            self._back_off(failure)
        elif self._queue.counters.taken == taken_before and self._stored() and not self._owed:
            self._back_off("ended without taking a message")
        else:
            self._failures = 0
        self.look()

    def _back_off(self, what: str) -> None:
        if self._pause:
            return
        seconds = min(_FIRST_BACK_OFF * 2 ** min(self._failures, 16), _LONGEST_BACK_OFF)
        self._failures += 1
        name, command = self._queue.name, self.trigger.run
        log.warning("the trigger of %r, %r, %s; it waits %g s", name, command, what, seconds)
        self._pause = self._owner.loop.call_later(seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        self.look()


class Triggers:
    def __init__(self, loop: Loop, home: Home, post: Post) -> None:
        self.loop, self.post = loop, post
        self.programs = Programs(loop, home)
        self._watched: dict[int, tuple[Queue, list[_Watch]]] = {}

    def update(self, queue: Queue, triggers: list[Trigger]) -> None:
        """A trigger that has not changed keeps its programs and its back-off."""
        old, kept = self._watched.pop(queue.number, (queue, []))[1], []
        for trigger in triggers:
            same = next((watch for watch in old if watch.trigger == trigger), None)
            kept.append(old.pop(old.index(same)) if same else _Watch(queue, trigger, self))
        for watch in old:
            watch.dropped = True
        self.loop.on_stirred.pop(queue.number, None)
        if kept:
            self.loop.on_stirred[queue.number] = lambda: self._look(queue.number)
            self._watched[queue.number] = queue, kept
            self.loop.call_later(0, lambda: self._look(queue.number))

    def consumer_left(self, queue: Queue) -> None:
        if queue.number in self._watched and not queue.feeds:
            for watch in self._watched[queue.number][1]:
                watch.notified = False
            self.loop.call_later(0, lambda: self._look(queue.number))

    def _look(self, number: int) -> None:
        if number not in self._watched:
            return
        queue, watches = self._watched[number]
        # With a consumer at work only "every" can fire, so the others cost nothing meanwhile.
        if not queue.feeds or any(watch.trigger.on == "every" for watch in watches):
            lib.ipcrt_queue_watch(queue.core)
        for watch in watches:
            watch.look()

    def stop(self) -> None:
        for queue, _ in list(self._watched.values()):
            self.update(queue, [])
        self.programs.terminate()
