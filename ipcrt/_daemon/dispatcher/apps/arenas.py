"""The life of arenas: checked when opened, retired when idle or outgrown, closed when drained.

Most are a sender's. The dispatcher makes its own for a queue that it fills with a link's bulk.
"""

import itertools
import os
from contextlib import suppress
from typing import Any

from ipcrt._base import kernel
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import Account, Quotas, out_of_descriptors
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._protocol import control
from ipcrt.errors import Full

_MIB = 1 << 20
_LARGEST = lib.IPCRT_MAX_BODY + _MIB
_IDLE_SECONDS = 5.0
_DRAIN_SECONDS = 0.5
_MAX_SWEPT = 256
_OWN_BYTES, _MAX_OWN = 64 * _MIB, 16


class Arena:
    def __init__(self, number: int, fd: int, size: int, core: Any, account: Account) -> None:
        self.number, self.fd, self.size, self.core, self.account = number, fd, size, core, account
        self.sender: App | None = None
        self.slot = 0  # among its sender's; for one of the dispatcher's own, its queue's number
        self.retired = False
        self.readers: set[App] = set()
        self.messages_seen = -1

    @property
    def live_bytes(self) -> int:
        return int(lib.ipcrt_arena_use(self.core).live_bytes)


class Arenas:
    def __init__(self, loop: Loop, quotas: Quotas) -> None:
        self._loop, self._quotas = loop, quotas
        self._numbers = itertools.count()
        self.by_number: dict[int, Arena] = {}
        self._draining: dict[Arena, None] = {}  # oldest first
        self._shown: dict[App, set[Arena]] = {}
        self._own: dict[int, Arena] = {}
        self._own_account = Account(os.geteuid())
        self._own_account.memory.limit = _MAX_OWN * _OWN_BYTES

    def open(self, asked: Asked, request: control.OpenArena) -> None:
        app: App = asked.peer.app
        if replaced := app.arenas.get(request.slot):
            self.retire(replaced)
        self._close_drained()
        self._quotas.check_descriptors(newcomer=False)
        if not asked.fds:
            raise out_of_descriptors()
        if (size := self._sealed_size(asked.fds[0])) is None:
            asked.peer.expel("an arena that is not a sealed memfd of a proper size")
            return
        app.account.charge(size, "this message")
        number = self._next_number()
        core = lib.ipcrt_arena_open(
            app.core, request.slot, asked.fds[0], size, number, request.audience % 2**64
        )
        if not core:
            app.account.refund(size)
            raise Full(f"the dispatcher cannot map {size:,} bytes: {os.strerror(ffi.errno)}")
        arena = app.arenas[request.slot] = Arena(number, asked.fds.pop(0), size, core, app.account)
        arena.sender, arena.slot = app, request.slot
        self._add(arena)
        asked.answer(number)

    def own(self, queue: Queue) -> Any:
        """The core of the dispatcher's arena for the queue. With NULL, bodies go on the heap."""
        memory = self._own_account.memory
        if queue.number not in self._own and memory.used < memory.limit:
            with suppress(Full, OSError):
                self._open_own(queue)
        return arena.core if (arena := self._own.get(queue.number)) else ffi.NULL

    def _open_own(self, queue: Queue) -> None:
        self._quotas.check_descriptors(newcomer=True)
        fd = kernel.memfd("arena")
        try:
            os.ftruncate(fd, _OWN_BYTES)
            number = self._next_number()
            if not (core := lib.ipcrt_arena_open_own(fd, _OWN_BYTES, number, queue.number)):
                raise kernel.last_error()
        except OSError:
            os.close(fd)
            raise
        kernel.seal(fd, kernel.ONE_WRITER)
        self._own_account.memory.used += _OWN_BYTES
        arena = self._own[queue.number] = Arena(number, fd, _OWN_BYTES, core, self._own_account)
        arena.slot = queue.number
        self._add(arena)

    def _next_number(self) -> int:
        return next(self._numbers) % (2**32 - 1) + 1

    def _add(self, arena: Arena) -> None:
        self.by_number[arena.number] = arena
        self._quotas.descriptors += 1
        self._retire_if_idle(arena)

    @staticmethod
    def _sealed_size(fd: int) -> int | None:
        """Anything else could be cut short, or lack pages, while the dispatcher reads it."""
        try:
            sealed, status = kernel.is_sealed(fd, kernel.ONE_WRITER), os.fstat(fd)
        except OSError:
            return None
        huge_pages = os.fstatvfs(fd).f_bsize != os.sysconf("SC_PAGESIZE")
        proper = 0 < status.st_size <= _LARGEST and status.st_size % _MIB == 0
        return status.st_size if sealed and proper and not huge_pages else None

    def show(self, number: int, reader: App) -> Arena:
        arena = self.by_number[number]
        arena.readers.add(reader)
        self._shown.setdefault(reader, set()).add(arena)
        return arena

    def _retire_if_idle(self, arena: Arena) -> None:
        if arena.retired:
            return
        messages = lib.ipcrt_arena_use(arena.core).messages
        if messages == arena.messages_seen and not (arena.sender and arena.live_bytes):
            self.retire(arena)
            return
        arena.messages_seen = messages
        self._loop.call_later(_IDLE_SECONDS, lambda: self._retire_if_idle(arena))

    def retire(self, arena: Arena, shareable: bool = True) -> None:
        lib.ipcrt_arena_retire(arena.core, shareable)
        if arena.retired:
            return
        arena.retired = True
        if sender := arena.sender:
            arena.sender = None
            del sender.arenas[arena.slot]
            sender.peer.notify(control.ArenaRetired(arena.number))
        else:
            del self._own[arena.slot]
        self._close_when_drained(arena, copy_stragglers=False)

    def retire_all(self) -> None:
        """After a change of rules: a new reader must not see what was sent before it."""
        for arena in list(self.by_number.values()):
            self.retire(arena, shareable=False)

    def forget(self, app: App) -> None:
        for arena in list(app.arenas.values()):
            self.retire(arena)
        for arena in self._shown.pop(app, ()):
            arena.readers.discard(app)

    def _close_when_drained(self, arena: Arena, copy_stragglers: bool = True) -> None:
        """One that is still well filled is worth its descriptor, and is left to drain."""
        if arena.number not in self.by_number:
            return
        most_copied = max(4 * _MIB, arena.size // 8) if copy_stragglers else 0
        if arena.live_bytes > most_copied or not self._close(arena):
            self._draining[arena] = None
            self._loop.call_later(_DRAIN_SECONDS, lambda: self._close_when_drained(arena))

    def _close_drained(self) -> None:
        """What has been read must not count against the next sender."""
        for arena in list(itertools.islice(self._draining, _MAX_SWEPT)):
            if not arena.live_bytes:
                self._close(arena)

    def _close(self, arena: Arena) -> bool:
        if not lib.ipcrt_arena_close(arena.core):
            return False
        self._draining.pop(arena, None)
        del self.by_number[arena.number]
        os.close(arena.fd)
        self._quotas.descriptors -= 1
        arena.account.refund(arena.size)
        for reader in arena.readers:
            self._shown[reader].discard(arena)
            reader.peer.notify(control.ArenaRetired(arena.number))
        return True
