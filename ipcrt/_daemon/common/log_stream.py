"""An output stream whose reader cannot hold up the process that writes to it."""

import io
import logging
import os
import select
import stat
import threading
import time
from collections import deque
from contextlib import suppress

from ipcrt._base import signals

log = logging.getLogger("ipcrt.logs")

MAX_PENDING_BYTES = 2**20
_DRAIN_SECONDS = 1.0


class LogStream(io.TextIOBase):
    """A thread writes to the descriptor, since O_NONBLOCK would change it for all who share it.

    Once too much is pending, lines are dropped until the reader has caught up, and then their
    number is logged. A regular file has no reader to wait for, and is written at once.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._pending: deque[bytes] = deque()
        self._pending_bytes = self._dropped_lines = 0
        self._waiting_since = 0.0  # for the reader to take the first of what is pending
        self._changed = threading.Condition()
        self._is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        if not self._is_file:
            threading.Thread(target=self._write_pending, name="log", daemon=True).start()

    def write(self, text: str) -> int:
        self.write_bytes(text.encode(errors="backslashreplace"))
        return len(text)

    def write_bytes(self, data: bytes, timeout: float = 0) -> None:
        """Waits up to `timeout` for room, unless lines are being dropped already."""
        if self._is_file:
            self._write_all(data)
            return
        with self._changed:
            if self._dropped_lines or not self._changed.wait_for(self._has_room, timeout):
                self._dropped_lines += data.count(b"\n") or 1
                return
            if not self._pending:
                self._waiting_since = time.monotonic()
            self._pending.append(data)
            self._pending_bytes += len(data)
            self._changed.notify_all()

    def drain(self) -> None:
        """Give the reader a moment to take what is pending, before the process ends."""
        with self._changed:
            timeout = self._waiting_since + _DRAIN_SECONDS - time.monotonic()
            self._changed.wait_for(lambda: not self._pending, timeout)

    def _has_room(self) -> bool:
        return self._pending_bytes < MAX_PENDING_BYTES

    def _write_pending(self) -> None:
        signals.block()
        while True:
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._pending)
            self._write_all(self._pending[0])
            dropped = 0
            with self._changed:
                self._pending_bytes -= len(self._pending.popleft())
                self._waiting_since = time.monotonic()
                if not self._pending:
                    dropped, self._dropped_lines = self._dropped_lines, 0
            if dropped:
                log.error("dropped %d lines, since the log's reader had stalled", dropped)

    def _write_all(self, data: bytes) -> None:
        with suppress(OSError):  # The reader has gone, or the disk is full: nobody can be told.
            while data:
                try:
                    data = data[os.write(self._fd, data) :]
                except BlockingIOError:
                    select.select([], [self._fd], [])
