"""The one connection that writes the store: its transactions and its checkpoints.

`last-commit` names a change that only the last commit made, which a start then looks for: a row
added to `manifests`, a pack removed, or else a new version of the stamp, which costs one more page
in the log. Within one version no removal follows an addition, so no such change is ever undone.
The commits on each side of a checkpoint always write the stamp, so part of a log never passes for
the whole when it is laid over store.db.
"""

import logging
import secrets
import sqlite3
import time
from contextlib import suppress

from ipcrt._base.home import Home
from ipcrt._daemon.store import database, last_commit, stamp, wal
from ipcrt._daemon.store.last_commit import Record, RecordFiles
from ipcrt._daemon.store.open_files import OpenFiles
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

# Checkpoints are made here and not by SQLite, because `last-commit` must tell of each.
_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA busy_timeout = 200;
    PRAGMA cache_size = -8192;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = 16777216;
"""
_CHECKPOINT_PAGES = 1024
_CHECK_EVERY_SECONDS = 0.001  # Reading the files at each commit would slow a fast disk.
# Connections that must outlive the process's Python objects, since closing one makes a checkpoint.
_left_open: list[sqlite3.Connection] = []


class Commits:
    def __init__(self, home: Home) -> None:
        """Migrates a store of an earlier format, and gives a new or restored one its id."""
        self._record_files, self._boot = RecordFiles(home), last_commit.this_boot()
        self._record = last_commit.read(home.last_commit_path)
        self._record.inodes = 0, 0, 0
        self._write_record()
        wal.sync_leftovers(home.store_path)
        self.database = database.connect(home.store_path, writable=True)
        _left_open.append(self.database)
        self.database.executescript(_SETTINGS)
        self.execute = self.database.cursor().execute
        database.migrate(self.database)
        self._id, self._version = stamp.read(self.database)
        self._stamp_offset = stamp.offset(self.database)
        self.files = OpenFiles(home.store_path)
        self._next_contents_check = self._next_log_check = 0.0
        self._must_stamp = True
        if not self._id:
            self._record = Record()  # The old one may tell of the store that this one replaces.
            self._record_files.write_durably(self._record)
            self._id = secrets.randbits(63) + 1
        # The id must be in store.db itself, or the loss of the log would pass for a restore.
        with suppress(sqlite3.Error):
            self.commit()
        with suppress(sqlite3.Error):
            self._copy_log()
        if stamp.read_checkpointed(self.files.database, self._stamp_offset).id != self._id:
            raise StoreError(
                f"cannot make a checkpoint in {self.files.path}; check the disk, and that no "
                "other program has the file open"
            )
        self._record.store_id, self._record.inodes = self._id, self.files.inodes
        self._record_durably()

    def _write_record(self) -> None:
        self._record_files.write(self._record.encode())

    def _record_durably(self) -> None:
        try:
            self._record_files.write_durably(self._record)
        except OSError as error:  # A full disk must not keep the queues from being drained.
            log.error("cannot record the last commit of %s: %s", self.files.path, error.strerror)

    def check(self) -> None:
        """Raises StoreError if a restart would not find what is committed now."""
        self.files.check_in_place()
        if time.monotonic() >= self._next_contents_check:
            self._check_contents()
            self._next_contents_check = time.monotonic() + _CHECK_EVERY_SECONDS

    def _check_contents(self) -> None:
        self.files.check_log_kept()
        store_id, version = stamp.read_checkpointed(self.files.database, self._stamp_offset)
        if store_id != self._id or version < self._record.checkpointed:
            raise StoreError(f"{self.files.path} has been emptied or overwritten")

    def commit(self, change: int = 0) -> None:
        """`change` is as in Record. With no transaction open, this commits the stamp alone."""
        if change and not self._must_stamp and not change < 0 < self._record.change:
            self.execute("COMMIT")
            self._record_files.write(change.to_bytes(8, "little", signed=True))
            self._record.change = change
        else:
            self.execute(*stamp.put(self._id, self._version + 1))
            if self.database.in_transaction:
                self.execute("COMMIT")
            self._version += 1
            self._record.change, self._record.version = 0, self._version
            self._write_record()
            self._must_stamp = False

    def roll_back(self) -> None:
        with suppress(sqlite3.Error):
            self.database.rollback()

    def checkpoint_if_due(self) -> None:
        if (now := time.monotonic()) < self._next_log_check:
            return
        self._next_log_check = now + _CHECK_EVERY_SECONDS
        if self.files.logged_pages() >= _CHECKPOINT_PAGES:
            with suppress(sqlite3.Error, StoreError):  # It is due again after the next commit.
                self.checkpoint()

    def checkpoint(self, mode: str = "PASSIVE") -> None:
        """SQLite works through descriptors, so this also saves the commits of a deleted log."""
        self._check_contents()
        if self._copy_log("PASSIVE" if mode == "PASSIVE" else "FULL") and mode != "PASSIVE":
            self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _copy_log(self, mode: str = "PASSIVE") -> bool:
        """Returns whether store.db now holds all of the log, which stays as it is."""
        if self._record.change:
            # Without the stamp the checkpoint still goes on: a full disk needs the room, and files
            # that were copied away and removed must be accepted when they are put back.
            with suppress(sqlite3.Error, StoreError):
                self.files.check_in_place()
                self.commit()
        self._must_stamp = True
        if self.files.logged_pages():
            self._record.checkpoint_boot = self._boot
            self._write_record()
            [(busy, logged, copied)] = self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
            if busy or copied < logged:
                return False
        self._record.checkpointed, self._record.checkpoint_boot = self._version, 0
        self._write_record()
        return True

    def close(self) -> None:
        """If the log cannot be copied, it is left for the next start, as after a crash."""
        self.roll_back()
        with suppress(sqlite3.Error, StoreError):
            self._check_contents()
            if self._copy_log():
                _left_open.remove(self.database)
                self.database.close()
                self.files.close()
        self._record_durably()
        self._record_files.close()
