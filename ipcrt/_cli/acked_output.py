"""Standard output as a consumer: a message is acknowledged once its last byte has been taken.

What "taken" means, and how the kernel tells of it, depends on what standard output is.
"""

import fcntl
import os
import select
import socket
import stat
import struct
import sys
import termios
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress

from ipcrt import Message
from ipcrt._cli import output
from ipcrt._cli.output import STDOUT

Render = Callable[[Message], bytes]

_MAX_BATCH = 4096
_BATCH_SECONDS = 0.02
_SINGLE_MESSAGES = 1000
_SPIN_SECONDS = 50e-6
_MAX_PAUSE_SECONDS = 0.05


def open_output(render: Render) -> "AckedOutput":
    mode = os.fstat(STDOUT).st_mode
    kinds = {stat.S_IFIFO: _Pipe, stat.S_IFSOCK: _Socket, stat.S_IFREG: _File}
    return kinds.get(stat.S_IFMT(mode), AckedOutput)(render)


class AckedOutput:
    """A terminal or another device, which takes whatever is written to it."""

    def __init__(self, render: Render) -> None:
        self.batch_size = 1  # how many messages to bring next
        self.delivered = 0
        self._render = render
        self._is_paced = True
        self._write_size = select.PIPE_BUF  # Up to this, no other writer's bytes come between.
        self._start_batch([])

    def _start_batch(self, batch: list[Message]) -> None:
        self._batch = batch
        self._ends: list[int] = []  # of each message, in bytes from the start of the batch
        self._written = self._taken = self._acked = 0

    def deliver(self, batch: list[Message]) -> None:
        """Return once all are taken. If this raises, only those taken are acknowledged."""
        started = time.monotonic()
        self._start_batch(batch)
        try:
            self._write_batch()
            self._await_reader()
        except BaseException:
            self._abandon_batch()
            raise
        self.delivered += len(batch)
        self.batch_size = self._next_size(time.monotonic() - started)

    def _next_size(self, seconds: float) -> int:
        """A reader such as `head` takes all that is there, and discards what it does not need.

        So only one that has read for long, and keeps up, gets several messages at a time.
        """
        if not self._is_paced:
            return _MAX_BATCH
        if self.delivered <= _SINGLE_MESSAGES:
            return 1
        growth = _BATCH_SECONDS / max(seconds, _BATCH_SECONDS / 2)
        return min(max(int(len(self._batch) * growth), 1), _MAX_BATCH)

    def _write_batch(self) -> None:
        texts: list[bytes] = []
        end = 0
        for text in map(self._render, self._batch):
            end += len(text)
            self._ends.append(end)
            if end - self._written > self._write_size:
                self._write(b"".join(texts))
                texts.clear()
            texts.append(text)
        self._write(b"".join(texts))

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            count = output.write_some(rest)
            self._written += count
            rest = rest[count:]

    def _await_reader(self) -> None:
        """The kernel has no event for a read, so this checks again at growing intervals."""
        started, has_gone = time.monotonic(), False
        while not self._acknowledge():
            if has_gone:
                sys.exit(output.CLOSED_PIPE_STATUS)
            if (waited := time.monotonic() - started) > _SPIN_SECONDS:
                time.sleep(min(waited / 4, _MAX_PAUSE_SECONDS))
                has_gone = bool(output.poll())

    def _acknowledge(self) -> bool:
        """Returns whether the whole batch is done."""
        self._measure()
        first, self._acked = self._acked, bisect_right(self._ends, self._taken)
        for message in self._batch[first : self._acked]:
            message.ack()
        return self._acked == len(self._batch)

    def _abandon_batch(self) -> None:
        self._acknowledge()

    def _measure(self) -> None:
        """Bring `_taken` up to date. It may fall short of the truth, but never exceed it."""
        self._taken = self._written


class _Pipe(AckedOutput):
    """The kernel counts the unread bytes of all writers together, even after the reader's end."""

    def _start_batch(self, batch: list[Message]) -> None:
        super()._start_batch(batch)
        self._unread: int | None = None  # at the last check
        self._left = 0  # the most that can remain up to the last byte written

    def _measure(self) -> None:
        # Other writers may keep the pipe from emptying, but each fall in the count is a read.
        unread = _count(termios.FIONREAD)
        left = unread if self._unread is None else self._left - max(self._unread - unread, 0)
        self._unread, self._left = unread, left
        self._taken = max(self._written - left, 0)


class _Socket(AckedOutput):
    """The kernel counts buffers and not bytes, so a batch is taken whole or not at all.

    Over a network, that the other machine has received it is all that can be known.
    """

    def __init__(self, render: Render) -> None:
        super().__init__(render)
        self._is_writing = False
        channel = socket.socket(fileno=STDOUT)
        self._is_paced = channel.family == socket.AF_UNIX
        if channel.type != socket.SOCK_STREAM:
            self._write_size = 0  # a packet for each message
        channel.detach()

    def _write(self, data: bytes) -> None:
        self._is_writing = True  # It stays so if the write fails, which clears the socket's error.
        super()._write(data)
        self._is_writing = False

    def _measure(self) -> None:
        # A reader that closes with bytes unread sets an error first, and then frees the buffers.
        if not (self._is_writing or _count(termios.TIOCOUTQ) or output.poll() & select.POLLERR):
            self._taken = self._written


class _File(AckedOutput):
    """A persistent message must be on the file's disk before it leaves the store."""

    def __init__(self, render: Render) -> None:
        super().__init__(render)
        self._is_paced = False

    def _start_batch(self, batch: list[Message]) -> None:
        super()._start_batch(batch)
        self._sync_tried = False
        self._size_before = os.fstat(STDOUT).st_size

    def _measure(self) -> None:
        if not self._sync_tried:  # After a failure, a second sync succeeds and means nothing.
            self._sync_tried = True
            if any(message.persistent for message in self._batch):
                os.fdatasync(STDOUT)
            self._taken = self._written

    def _abandon_batch(self) -> None:
        """Also cut off what is to be delivered again, so that the file holds whole messages."""
        self._acknowledge()
        kept = self._ends[self._acked - 1] if self._acked else 0
        has_one_writer = os.fstat(STDOUT).st_size == self._size_before + self._written
        if has_one_writer and kept < self._written:
            with suppress(OSError):
                os.ftruncate(STDOUT, os.lseek(STDOUT, self._size_before + kept, os.SEEK_SET))


def _count(request: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(STDOUT, request, bytes(4)))[0])
