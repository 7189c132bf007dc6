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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ipcrt._base.home import Home, sync
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

_SEALED = struct.Struct("<7Q")  # the fields under the CRC
_LOCK_TIMEOUT_SECONDS = 10.0


@dataclass(slots=True)
class Record:
    """All zeros says nothing of any store."""

    # The row that the last commit added to `manifests`, removing none; or minus a row of a pack
    # that it removed, adding no message; or 0. The CRC leaves it out, so it can be written alone.
    change: int = 0
    store_id: int = 0
    version: int = 0  # of the stamp
    checkpointed: int = 0  # the version that store.db is known to hold without its log
    checkpoint_boot: int = 0  # the boot in which a checkpoint began that has not finished
    inodes: Sequence[int] = (0, 0, 0)  # of the open files, in the order of wal.files_of

    def encode(self) -> bytes:
        fields = self.store_id, self.version, self.checkpointed, self.checkpoint_boot
        sealed = _SEALED.pack(*fields, *self.inodes)
        return struct.pack("<q", self.change) + sealed + struct.pack("<I", zlib.crc32(sealed))


def this_boot() -> int:
    """0 if /proc is hidden."""
    with suppress(OSError):
        return int(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16], 16)
    return 0


def read(path: str) -> Record:
    """A record that is missing, or that a power cut has torn, says nothing."""
    with suppress(FileNotFoundError, struct.error):
        data = Path(path).read_bytes()
        record = Record(*struct.unpack_from("<q4Q", data))
        record.inodes = struct.unpack_from("<40x3Q", data)
        if record.encode() == data:
            return record
    return Record()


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


class RecordFiles:
    """Both files, open for writing. A lock on `last-commit` shows that the store has a writer."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._fds = [os.open(home.last_commit_path, os.O_RDWR | os.O_CREAT, 0o600)]
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not _try_lock(self._fds[0], fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise StoreError(f"another runtime is using the store in {home.data_path}")
            time.sleep(0.01)
        try:
            self._fds.append(os.open(home.store_id_path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            if os.path.lexists(home.store_id_path):
                raise
            log.warning("the loss of %s would go unnoticed: %s", home.data_path, error)
        self._failing = False

    def write(self, encoded: bytes) -> None:
        """Overwrite the start of `last-commit`. If that fails it lags, which refuses nothing."""
        try:
            os.pwrite(self._fds[0], encoded, 0)
        except OSError as error:
            if not self._failing:
                log.error("cannot write %s: %s", self._home.last_commit_path, error.strerror)
            self._failing = True
        else:
            self._failing = False

    def write_durably(self, record: Record) -> None:
        """To both files. Raises OSError."""
        for fd in self._fds:
            os.pwrite(fd, record.encode(), 0)
            os.fsync(fd)
        with suppress(PermissionError):  # Then no file was made in the home.
            sync(self._home.path)

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
