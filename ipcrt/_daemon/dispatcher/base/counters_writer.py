"""Writing the counters segment. ipcrt/_protocol/counters.py describes it.

When /dev/shm has no room, slots come from private memory and the segment is withdrawn, so that
readers ask the dispatcher.
"""

import mmap
import os
import time
import zlib
from contextlib import suppress
from typing import Any

import msgspec
import posix_ipc

from ipcrt._base.home import Home
from ipcrt._core import ffi, lib
from ipcrt._protocol.control import LinkStatus
from ipcrt._protocol.counters import (
    HEADER,
    KINDS,
    LABEL,
    PART,
    PART_BYTES,
    SLOT_BYTES,
    segment_name,
)

_MAX_SHARED_SLOTS = 1 << 18


class Slot:
    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self._pointer = ffi.from_buffer(memory)

    def label(self, kind: str, name: str, number: int, uid: int = 0) -> None:
        LABEL.pack_into(self.memory, 0, KINDS.index(kind), number, uid, name.encode())

    def counters(self, c_type: str) -> Any:
        return ffi.cast(f"{c_type} *", self._pointer + LABEL.size)


class Segment:
    def __init__(self, home: Home, system: str) -> None:
        self._name, self._system, self._started = segment_name(home), system, time.time()
        self._slots: list[Slot] = []
        self._free: list[Slot] = []
        self._link_parts: list[Slot] = []
        self._links_checksum = 0
        self._fd: int | None = None
        self._published = False
        with suppress(posix_ipc.Error, OSError):
            self._unlink()
            fd = posix_ipc.SharedMemory(self._name, posix_ipc.O_CREX, 0o600).fd
            os.ftruncate(fd, _MAX_SHARED_SLOTS * SLOT_BYTES)
            self._shared, self._fd = memoryview(mmap.mmap(fd, 0)), fd
        self._header = self._memory(0)

    def _memory(self, index: int) -> memoryview:
        if self._fd is not None and index < _MAX_SHARED_SLOTS:
            with suppress(OSError):  # Touching a page that has no room behind it would be fatal.
                os.posix_fallocate(self._fd, index * SLOT_BYTES, SLOT_BYTES)
                return self._shared[index * SLOT_BYTES : (index + 1) * SLOT_BYTES]
        self.withdraw()
        return memoryview(bytearray(SLOT_BYTES))

    def take(self) -> Slot:
        if not self._free:
            self._slots.append(Slot(self._memory(len(self._slots) + 1)))
            self._free.append(self._slots[-1])
            if self._published:
                self.publish()
        return self._free.pop()

    def free(self, slot: Slot) -> None:
        slot.memory[:] = bytes(SLOT_BYTES)
        self._free.append(slot)

    def publish(self) -> None:
        self._published = True
        pids = os.getppid(), os.getpid()
        fields = lib.IPCRT_PROTOCOL, len(self._slots), *pids, self._started, self._system.encode()
        # Not pack_into, which would show readers zeros for a moment.
        self._header[: HEADER.size] = HEADER.pack(*fields, self._links_checksum)

    def show_links(self, links: list[LinkStatus]) -> None:
        state = msgspec.json.encode(links) if links else b""
        if (checksum := zlib.crc32(state)) == self._links_checksum:
            return
        old, self._link_parts = self._link_parts, []
        for at in range(0, len(state), PART_BYTES):
            self._link_parts.append(slot := self.take())
            text = state[at : at + PART_BYTES]
            PART.pack_into(slot.memory, 0, KINDS.index("links"), checksum, at, text)
        self._links_checksum = checksum
        if self._published:
            self.publish()
        for slot in old:
            self.free(slot)

    def snapshot(self) -> bytes:
        return b"".join([self._header, *(slot.memory for slot in self._slots)])

    def withdraw(self) -> None:
        self._fd = None
        with suppress(posix_ipc.Error, OSError):
            self._unlink()

    def _unlink(self) -> None:
        with suppress(posix_ipc.ExistentialError):
            posix_ipc.unlink_shared_memory(self._name)
