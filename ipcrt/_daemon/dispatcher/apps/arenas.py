"""The life of arenas: checked when opened, retired when idle or outgrown, closed when drained.

Most are a sender's. The dispatcher makes its own for a queue that it fills with a link's bulk.
"""

import itertools
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from ipcrt import _core
from ipcrt._base import kernel
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import Account, Quotas, out_of_descriptors
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._protocol import control
from ipcrt.errors import Full

_MIB = 1 << 20
_MAX_BYTES = lib.IPCRT_MAX_BODY + _MIB
_IDLE_SECONDS = 5.0
_DRAIN_SECONDS = 0.5
_MAX_SWEPT = 256
_OWN_BYTES, _MAX_OWN = 64 * _MIB, 16


@dataclass(eq=False)
class Arena:
    number: int
    fd: int
    size: int
    core: "_core.CArena"
    account: Account
    sender: App | None  # None for one of the dispatcher's own
    slot: int  # among its sender's; for one of the dispatcher's own, its queue's number
    retired: bool = False
    readers: set[App] = field(default_factory=set)
    messages_seen: int = -1

    @property
    def live_bytes(self) -> int:
        return lib.ipcrt_arena_use(self.core).live_bytes


class Arenas:
    def __init__(self, loop: Loop, quotas: Quotas, handlers: Handlers) -> None:
        self._loop, self._quotas = loop, quotas
        self._numbers = itertools.count()
        self._by_number: dict[int, Arena] = {}
        self._draining: dict[Arena, None] = {}  # oldest first
        self._shown: dict[App, set[Arena]] = {}
        self._own: dict[int, Arena] = {}  # by slot, until retired
        self._by_sender: dict[App, dict[int, Arena]] = defaultdict(dict)  # likewise
        self._own_account = Account(os.geteuid(), 0, _MAX_OWN * _OWN_BYTES)
        handlers.for_apps(control.OpenArena, self._open)

    def _open(self, app: App, call: Call, request: control.OpenArena) -> None:
        if replaced := self._by_sender[app].get(request.slot):
            self._retire(replaced)
        self._close_drained()
        self._quotas.check_descriptors(newcomer=False)
        if not call.fds:
            raise out_of_descriptors()
        if (size := self._sealed_size(call.fds[0])) is None:
            call.connection.expel("an arena that is not a sealed memfd of a proper size")
            return
        app.account.charge(size, "this message")
        number = self._next_number()
        core = lib.ipcrt_arena_open(
            app.core, request.slot, call.fds[0], size, number, request.audience % 2**64
        )
        if not core:
            app.account.count(-size)
            raise Full(f"the dispatcher cannot map {size:,} bytes: {os.strerror(ffi.errno)}")
        self._add(Arena(number, call.fds.pop(0), size, core, app.account, app, request.slot))
        call.answer(number)

    def own(self, queue: Queue) -> "_core.CArena":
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
        self._own_account.count(_OWN_BYTES)
        self._add(Arena(number, fd, _OWN_BYTES, core, self._own_account, None, queue.number))

    def _slots_of(self, sender: App | None) -> dict[int, Arena]:
        return self._by_sender[sender] if sender else self._own

    def _next_number(self) -> int:
        return next(self._numbers) % (2**32 - 1) + 1

    def _add(self, arena: Arena) -> None:
        self._by_number[arena.number] = self._slots_of(arena.sender)[arena.slot] = arena
        self._quotas.count_descriptors(1)
        self._retire_if_idle(arena)

    @staticmethod
    def _sealed_size(fd: int) -> int | None:
        """None unless it is a sealed memfd: other files could shrink or lack pages when read."""
        try:
            sealed, status = kernel.is_sealed(fd, kernel.ONE_WRITER), os.fstat(fd)
        except OSError:
            return None
        huge_pages = os.fstatvfs(fd).f_bsize != os.sysconf("SC_PAGESIZE")
        proper = 0 < status.st_size <= _MAX_BYTES and status.st_size % _MIB == 0
        return status.st_size if sealed and proper and not huge_pages else None

    def show(self, number: int, reader: App) -> Arena:
        arena = self._by_number[number]
        arena.readers.add(reader)
        self._shown.setdefault(reader, set()).add(arena)
        return arena

    def _retire_if_idle(self, arena: Arena) -> None:
        if arena.retired:
            return
        messages = lib.ipcrt_arena_use(arena.core).messages
        if messages == arena.messages_seen and not (arena.sender and arena.live_bytes):
            self._retire(arena)
            return
        arena.messages_seen = messages
        self._loop.call_later(_IDLE_SECONDS, lambda: self._retire_if_idle(arena))

    def _retire(self, arena: Arena, shareable: bool = True) -> None:
        lib.ipcrt_arena_retire(arena.core, shareable)
        if arena.retired:
            return
        arena.retired = True
        del self._slots_of(arena.sender)[arena.slot]
        if arena.sender:
            arena.sender.connection.notify(control.ArenaRetired(arena.number))
            arena.sender = None
        self._close_when_drained(arena, copy_stragglers=False)

    def retire_all(self) -> None:
        """After a change of rules: a new reader must not see what was sent before it."""
        for arena in list(self._by_number.values()):
            self._retire(arena, shareable=False)

    def forget(self, app: App) -> None:
        for arena in list(self._by_sender[app].values()):
            self._retire(arena)
        del self._by_sender[app]
        for arena in self._shown.pop(app, ()):
            arena.readers.discard(app)

    def _close_when_drained(self, arena: Arena, copy_stragglers: bool = True) -> None:
        """An arena that is still well filled is worth its descriptor, and is left to drain."""
        if arena.number not in self._by_number:
            return
        max_copied = max(4 * _MIB, arena.size // 8) if copy_stragglers else 0
        if arena.live_bytes > max_copied or not self._close(arena):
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
        del self._by_number[arena.number]
        os.close(arena.fd)
        self._quotas.count_descriptors(-1)
        arena.account.count(-arena.size)
        for reader in arena.readers:
            self._shown[reader].discard(arena)
            reader.connection.notify(control.ArenaRetired(arena.number))
        return True
