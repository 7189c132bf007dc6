"""The files that the store's writer has open, which someone may remove or overwrite under it."""

import os
import time

from ipcrt._core import lib
from ipcrt._daemon.store import wal
from ipcrt.errors import StoreError

_TICK_NS = 20_000_000  # Two changes within a tick of the kernel's clock can have one timestamp.
_SECOND_NS = 1_000_000_000


class OpenFiles:
    """Closing any descriptor of a file drops SQLite's locks on it, so close this after SQLite."""

    def __init__(self, path: str) -> None:
        self.path, self._log_path, _ = paths = wal.files_of(path)
        self.database, self._log, self._index = fds = [_open(each) for each in paths]
        self._opened = {path: os.fstat(fd) for path, fd in zip(paths, fds, strict=True)}
        self.inodes = tuple(opened.st_ino for opened in self._opened.values())
        # The signature of each folder when its files were last found in place.
        self._checked = {os.fsencode(os.path.dirname(path)): -1 for path in paths}

    def logged_pages(self) -> int:
        return wal.read_index(os.pread(self._index, wal.INDEX_BYTES, 0))[1]

    def check_in_place(self) -> None:
        """Raises StoreError unless another process would open the same files.

        They are looked at only if their folder has changed, since a look at the log has the kernel
        give its next write a new timestamp, which the next sync must then write too.
        """
        for folder, checked in self._checked.items():
            if (signature := lib.ipcrt_path_signature(folder)) != checked:
                changed_ns = _stat(os.fsdecode(folder)).st_ctime_ns
                tick_ns = _TICK_NS if changed_ns % _SECOND_NS else 2 * _SECOND_NS
                is_settled = abs(time.time_ns() - changed_ns) > tick_ns
                for path, opened in self._opened.items():
                    if not os.path.samestat(_stat(path), opened):
                        raise StoreError(f"{path} has been replaced")
                if signature and is_settled:
                    self._checked[folder] = signature

    def check_log_kept(self) -> None:
        """A log that was emptied and then written on starts with a hole."""
        if not any(os.pread(self._log, 1, 0)) and self.logged_pages():
            raise StoreError(f"{self._log_path} has been emptied")

    def close(self) -> None:
        for fd in (self.database, self._log, self._index):
            os.close(fd)


def _open(path: str) -> int:
    """A read that changes the access time makes the next sync write the inode too."""
    try:
        return os.open(path, os.O_RDWR | os.O_NOATIME)
    except PermissionError:  # Only the file's owner may ask for that.
        return os.open(path, os.O_RDWR)


def _stat(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise StoreError(f"{path} is out of reach: {error.strerror}") from None
