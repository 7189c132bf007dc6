"""Records, outside the database, of how far the store has come.

`data/last-commit` is written after each commit has been synced, and before it is confirmed. It is
not synced itself: it outlasts any crash of a process, and a power cut can only leave it behind the
store, which refuses nothing. The home's `store-id` has the same layout. It is written at each start
and stop, and tells of the store when all of `data/` has gone or been replaced.
"""

import fcntl
import logging
import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ipcrt._base.home import Home, sync
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

_FIELDS = struct.Struct("<7Q")
_LOCK_PATIENCE_SECONDS = 10.0


class Record(NamedTuple):
    """All zeros says nothing of any store."""

    store_id: int = 0
    last_commit: int = 0
    last_checkpoint: int = 0  # the last commit that store.db is known to hold without its log
    checkpoint_boot: int = 0  # the boot in which a checkpoint began that has not finished
    database_inode: int = 0
    log_inode: int = 0
    index_inode: int = 0


def this_boot() -> int:
    """0 if /proc is hidden."""
    with suppress(OSError):
        return int(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16], 16)
    return 0


def read(path: str) -> Record:
    """A record that is missing, or that a power cut has torn, says nothing."""
    with suppress(FileNotFoundError):
        data = Path(path).read_bytes()
        if len(data) > _FIELDS.size and data == _sealed(fields := data[: _FIELDS.size]):
            return Record(*_FIELDS.unpack(fields))
    return Record()


def _sealed(fields: bytes) -> bytes:
    return fields + zlib.crc32(fields).to_bytes(4, "little")


@contextmanager
def probe_writer(home: Home) -> Iterator[bool | None]:
    """Whether a dispatcher is writing the store; if not, none starts to during the block.

    None if there is no record to tell by.
    """
    if not os.path.exists(home.last_commit_path):
        yield None
        return
    with open(home.last_commit_path, "rb") as file:
        yield not _try_lock(file.fileno(), fcntl.LOCK_SH)


def _try_lock(fd: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
        return True
    return False


class Witness:
    """Writes both records. Its lock marks the store as having a writer."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._fd = os.open(home.last_commit_path, os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while not _try_lock(self._fd, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise StoreError(f"another runtime is using the store in {home.data_path}")
            time.sleep(0.01)
        self._fds = [self._fd]
        try:
            self._fds.append(os.open(home.store_id_path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            if os.path.lexists(home.store_id_path):
                raise
            log.warning("the loss of %s would go unnoticed: %s", home.data_path, error)
        self._failing = False
        self.write(
            read(home.last_commit_path)._replace(database_inode=0, log_inode=0, index_inode=0)
        )

    @property
    def record(self) -> Record:
        return Record(*self._fields)

    def write(self, record: Record) -> None:
        self._fields = list(record)
        self.write_commit(record.last_commit)

    def write_commit(self, number: int) -> None:
        """The commit stands even if this fails, and a record that lags refuses nothing."""
        self._fields[1] = number
        try:
            os.pwrite(self._fd, _sealed(_FIELDS.pack(*self._fields)), 0)
        except OSError as error:
            if not self._failing:
                log.error("cannot write %s: %s", self._home.last_commit_path, error.strerror)
            self._failing = True
        else:
            self._failing = False

    def write_durably(self, record: Record) -> None:
        """To both files. Raises OSError."""
        self._fields = list(record)
        for fd in self._fds:
            os.pwrite(fd, _sealed(_FIELDS.pack(*record)), 0)
            os.fsync(fd)
        with suppress(PermissionError):  # Then nothing was made in it.
            sync(self._home.path)

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
