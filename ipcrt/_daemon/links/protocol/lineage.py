"""Noticing that another system's store has been wiped or restored.

A store has a random id, and a history: the epoch of each recent start, with a tick that advances
when traffic changes the store. Each system remembers the last that it saw of the others'.
"""

import logging
from collections.abc import Callable

import msgspec
from msgspec import Struct

from ipcrt._daemon.links.protocol.frames import Greeting, StoreChange
from ipcrt._daemon.links.protocol.host import Host
from ipcrt._daemon.links.protocol.neighbours import remember

log = logging.getLogger("ipcrt.links")

KEY = "lineage"
_KEPT_EPOCHS = 64
_SAVE_EVERY = 0.1


class _Saved(Struct):
    store: int
    history: list[tuple[int, int]] = []
    others: dict[str, tuple[int, int, int]] = {}  # store, epoch, tick


class Lineage:
    def __init__(
        self, host: Host, epoch: int, saved: bytes | None, announce: Callable[[str], None]
    ) -> None:
        self._host, self._announce = host, announce
        self._state = msgspec.json.decode(saved, type=_Saved) if saved else _Saved(epoch)
        self.store = self._state.store
        self.history = list(self._state.history)  # only as much as is on disk
        self._state.history = [*self.history[1 - _KEPT_EPOCHS :], (epoch, 0)]
        self._to_tell: dict[str, None] = {}
        self._ended: dict[str, list[int]] = {}  # by system: epochs that are known to be over
        self.unsaved = self._saving = False
        self._saved_at = -_SAVE_EVERY

    def advance(self, system: str) -> None:
        """Traffic with the system has changed the store, or is about to begin."""
        remember(self._to_tell, system, None)
        self.unsaved = True
        self.tick()

    def tick(self) -> None:
        now = self._host.now()
        if not self.unsaved or self._saving or now - self._saved_at < _SAVE_EVERY:
            return
        epoch, tick = self._state.history[-1]
        self._state.history[-1] = epoch, tick + 1
        history, to_tell = list(self._state.history), self._to_tell
        self._to_tell, self.unsaved, self._saving, self._saved_at = {}, False, True, now

        def saved(done: bool) -> None:
            self._saving = False
            if done:
                self.history = history
                for system in to_tell:
                    self._announce(system)

        self._host.save(KEY, msgspec.json.encode(self._state), saved)

    def on_greeting(self, system: str, greeting: Greeting) -> StoreChange:
        """Returns what has become of that system's store, which it cannot know by itself."""
        if greeting.your_store:
            log.warning(
                "%r reports that this system's store has been %s: messages from there may have "
                "been lost, and messages either way may be repeated",
                system,
                greeting.your_store,
            )
        change: StoreChange = ""
        known, ticks = self._state.others.get(system), dict(greeting.history)
        epoch, tick = greeting.history[-1] if greeting.history else (0, 0)
        running = greeting.token[0]
        if running in self._ended.get(system, ()):
            return ""  # The greeting was overtaken by one from a later start.
        remember(self._ended, system, [past for past in ticks if past != running])
        if known and known[0] != greeting.store:
            change = "wiped"
            log.warning(
                "the store of %r has been wiped: what it held is lost, and what was in doubt "
                "may arrive there twice",
                system,
            )
        elif known and known[1] == running and (epoch != running or tick <= known[2]):
            return ""  # Nothing new; the greeting may have been overtaken.
        elif known and ticks.get(known[1], 0 if len(ticks) < _KEPT_EPOCHS else known[2]) < known[2]:
            change = "restored"
            log.warning(
                "the store of %r has been restored from a backup: what reached it since is "
                "lost, and what it had sent on may come again",
                system,
            )
        if not known:
            remember(self._to_tell, system, None)
        if greeting.history and known != (greeting.store, epoch, tick):
            remember(self._state.others, system, (greeting.store, epoch, tick))
            self.unsaved = True
            self.tick()
        elif known and not greeting.history:
            del self._state.others[system]
        return change
