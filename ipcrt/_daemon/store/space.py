"""Keeping room on the disk to drain the queues when it fills, and giving back what is free.

The room is held by `ballast`, a file beside the store, which is emptied when a commit fails.
"""

import errno
import os
import sqlite3
from contextlib import suppress

from ipcrt._daemon.store.commits import Commits
from ipcrt._daemon.store.wal import PAGE_BYTES
from ipcrt.errors import StoreError

BALLAST_BYTES = 4 << 20
_CHECK_EVERY = 256 << 10  # bytes written; the ballast covers the slack
_MIN_RECLAIMED = 2 << 20
_RECLAIM_STEP = 16 << 20


def _ballast_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), "ballast")


def empty_ballast(path: str) -> None:
    """Give up the room that is kept for the store at `path`."""
    with suppress(OSError):
        os.truncate(_ballast_beside(path), 0)


def _extend(fd: int, size: int) -> None:
    """Where a file system has no fallocate, glibc stands in, unless `fd` appends. musl does not."""
    if (end := os.fstat(fd).st_size) >= size:
        return
    try:
        os.posix_fallocate(fd, end, size - end)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
        while end < size:
            end += os.pwrite(fd, bytes(min(size - end, 1 << 20)), end)


class Space:
    def __init__(self, commits: Commits) -> None:
        self._commits, self._database, self._path = commits, commits.database, commits.files.path
        self._unchecked = 0
        self._shrinking = False

    def _bytes(self, pragma: str) -> int:
        return int(self._database.execute(f"PRAGMA {pragma}").fetchone()[0]) * PAGE_BYTES

    def reserve(self, written: int) -> None:
        """Before a commit, claim the room that its checkpoint will need. Raises OSError.

        A log that cannot be checkpointed only grows, and then not even acks would fit.
        """
        self._unchecked += written
        if self._unchecked >= _CHECK_EVERY:
            _extend(self._commits.files.database, self._bytes("page_count"))
            self._unchecked = 0

    def take_on_ballast(self) -> bool:
        try:
            fd = os.open(_ballast_beside(self._path), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                _extend(fd, BALLAST_BYTES)
            finally:
                os.close(fd)
        except OSError:
            empty_ballast(self._path)
            return False
        return True

    def drop_ballast(self) -> None:
        empty_ballast(self._path)
        with suppress(sqlite3.Error, StoreError):
            self._commits.checkpoint("RESTART")

    def reclaim(self, pressed: bool) -> bool:
        """Shrink the file by a step if that is worth moving pages for. True if there is more."""
        free = self._bytes("freelist_count")
        worthwhile = max(_MIN_RECLAIMED, self._bytes("page_count") * 3 // 4)
        min_free = 1 if pressed or self._shrinking else worthwhile
        self._shrinking = False
        if free < min_free:
            return False
        step = BALLAST_BYTES // 4 if pressed else _RECLAIM_STEP
        self._commits.check()
        with self._database:  # It rolls back after an error.
            vacuum = f"PRAGMA incremental_vacuum({step // PAGE_BYTES})"
            self._database.executescript(f"BEGIN IMMEDIATE; {vacuum}")
            self._commits.commit()
        finished = free <= step
        self._commits.checkpoint("TRUNCATE" if finished else "PASSIVE")
        self._shrinking = not finished
        return self._shrinking
