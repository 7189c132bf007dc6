"""Triggers: running a program, or notifying a queue, when there is work.

The core reports only that a watched queue has changed. Each trigger then reads the queue's counts.
"""

import logging
from collections.abc import Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.feeds import Feeds
from ipcrt._daemon.dispatcher.routing.system_messages import PRIORITY, SystemMessages
from ipcrt._daemon.dispatcher.services.programs import Programs
from ipcrt._protocol.settings import QueueSettings, Trigger
from ipcrt.errors import ConfigError, Conflict

log = logging.getLogger("ipcrt.triggers")

_FIRST_BACK_OFF, _MAX_BACK_OFF = 0.25, 60.0
_MAX_NOTIFIED_AT_ONCE = 1000


class _Watch:
    """One trigger of one queue."""

    def __init__(
        self,
        queue: Queue,
        trigger: Trigger,
        loop: Loop,
        messages: SystemMessages,
        programs: Programs,
    ) -> None:
        self.trigger, self._queue = trigger, queue
        self._loop, self._messages, self._programs = loop, messages, programs
        self._arrivals = lib.ipcrt_queue_arrivals(queue.core, trigger.min_priority)
        self._owed = self._stored()  # firings of an "every" trigger
        self._notified = self._cancelled = False
        self._running = self._failures = 0
        self._pause: Timer | None = None

    def _stored(self) -> int:
        return lib.ipcrt_queue_stored(self._queue.core, self.trigger.min_priority)

    def cancel(self) -> None:
        self._cancelled = True

    def rearm(self) -> None:
        self._notified = False

    def look(self) -> None:
        if self._cancelled:
            return
        trigger, stored = self.trigger, self._stored()
        arrivals = lib.ipcrt_queue_arrivals(self._queue.core, trigger.min_priority)
        new, self._arrivals = arrivals - self._arrivals, arrivals
        threshold = trigger.depth or 1
        unattended = stored >= threshold and not self._queue.feeds
        self._notified &= stored - new >= threshold
        if trigger.on == "every":
            self._owed += new
        else:
            self._owed = int(unattended and not self._notified and (new or not self._running))
        if trigger.notify is not None:
            self._notify(trigger.notify)
            return
        if unattended and not self._running:
            self._owed = max(self._owed, 1)
        while self._owed and not self._pause and self._running < trigger.max_running:
            self._owed -= 1
            self._start()

    def _notify(self, to: str) -> None:
        for _ in range(count := min(self._owed, _MAX_NOTIFIED_AT_ONCE)):
            self._messages.send(to, "ipcrt.trigger", self._queue.name.encode())
            self._notified = True
        self._owed -= count
        if self._owed:
            self._loop.call_later(0, self.look)

    def _start(self) -> None:
        on_end = partial(self._ended, self._queue.counters.taken)
        try:
            self._programs.start(self.trigger.run or [], self._queue.name, on_end)
        except OSError as error:
            self._back_off(f"could not be started: {error}")
        else:
            self._running += 1

    def _ended(self, taken_before: int, failure: str | None) -> None:
        self._running -= 1
        if self._cancelled:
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
        seconds = min(_FIRST_BACK_OFF * 2 ** min(self._failures, 16), _MAX_BACK_OFF)
        self._failures += 1
        name, command = self._queue.name, self.trigger.run
        log.warning("the trigger of %r, %r, %s; it waits %g s", name, command, what, seconds)
        self._pause = self._loop.call_later(seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        self.look()


class Triggers:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        queues: Queues,
        definitions: Definitions,
        feeds: Feeds,
        messages: SystemMessages,
        programs: Programs,
    ) -> None:
        self._loop, self._current, self._queues = loop, current, queues
        self._new_watch = partial(_Watch, loop=loop, messages=messages, programs=programs)
        self._watched: dict[Queue, list[_Watch]] = {}
        definitions.on_changed.append(lambda queue: self._set(queue, queue.settings.triggers))
        queues.on_deleted.append(lambda queue: self._set(queue, None))
        feeds.on_closed.append(self._consumer_left)

    def check_no_cycle(
        self, config: Config, changes: dict[str, QueueSettings], starts: Iterable[str]
    ) -> None:
        """Raises Conflict if a message to any of `starts` could set off endless notifications."""
        graph, system = TopologicalSorter[tuple[str, str]](), self._current.system
        seen = set(reached := list(starts))
        for name in reached:  # It grows as the notifications are followed.
            triggers = changes[name].triggers if name in changes else self._kept(config, name)
            for trigger in triggers or ():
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

    def _kept(self, config: Config, name: str) -> list[Trigger] | None:
        """A queue that leaves the file keeps its triggers only if it stays for its messages."""
        queue = self._queues.by_name.get(name)
        if queue and (not queue.configured or name in config.queue or queue.holds_messages):
            return queue.asked.triggers
        return None

    def check_config(self, config: Config) -> None:
        try:
            self.check_no_cycle(config, config.queue, [*self._queues.by_name, *config.queue])
        except Conflict as cycle:
            raise ConfigError(str(cycle)) from None

    def start(self) -> None:
        """Take up the triggers of the standing queues, those from the store included."""
        for queue in self._queues.by_name.values():
            if queue.kind is Kind.STANDING:
                self._set(queue, queue.settings.triggers)

    def _set(self, queue: Queue, triggers: list[Trigger] | None) -> None:
        """A trigger that has not changed keeps its programs and its back-off."""
        old, kept = self._watched.pop(queue, []), []
        for trigger in triggers or ():
            same = next((watch for watch in old if watch.trigger == trigger), None)
            kept.append(old.pop(old.index(same)) if same else self._new_watch(queue, trigger))
        for watch in old:
            watch.cancel()
        self._loop.on_queue_changed.pop(queue.number, None)
        if kept:
            self._loop.on_queue_changed[queue.number] = lambda: self._look(queue)
            self._watched[queue] = kept
            self._loop.call_later(0, lambda: self._look(queue))

    def _consumer_left(self, queue: Queue) -> None:
        if queue in self._watched and not queue.feeds:
            for watch in self._watched[queue]:
                watch.rearm()
            self._loop.call_later(0, lambda: self._look(queue))

    def _look(self, queue: Queue) -> None:
        if not (watches := self._watched.get(queue)):
            return
        # With a consumer at work only "every" can fire, so the others cost nothing meanwhile.
        if not queue.feeds or any(watch.trigger.on == "every" for watch in watches):
            lib.ipcrt_queue_watch(queue.core)
        for watch in watches:
            watch.look()

    def stop(self) -> None:
        for queue in list(self._watched):
            self._set(queue, None)
