"""The one connection that writes the store. It numbers each commit, and tells the witness."""

import logging
import secrets
import sqlite3
import time
from contextlib import suppress

from ipcrt._base.home import Home
from ipcrt._daemon.store import database, wal, witness
from ipcrt._daemon.store.open_files import OpenFiles
from ipcrt._daemon.store.witness import Record, Witness
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

# Checkpoints are made here and not by SQLite, because the witness must know of each.
_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA busy_timeout = 200;
    PRAGMA cache_size = -8192;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = 16777216;
"""
_CHECKPOINT_PAGES = 1024
_LOOK_EVERY_SECONDS = 0.001  # inside the files; at each commit it would slow a fast disk
# Connections that must outlive the process's Python objects, since closing one makes a checkpoint.
_left_open: list[sqlite3.Connection] = []


class Commits:
    def __init__(self, home: Home) -> None:
        """Migrates a store of an earlier format, and gives a new or restored one its id."""
        self._witness, self._boot = Witness(home), witness.this_boot()
        wal.sync_leftovers(home.store_path)
        self.database = database.connect(home.store_path, writable=True)
        _left_open.append(self.database)
        self.database.executescript(_SETTINGS)
        self.execute = self.database.cursor().execute
        database.migrate(self.database)
        self._id, self._last_commit = database.read_stamp(self.database)
        self._stamp_offset = database.stamp_offset(self.database)
        self.files = OpenFiles(home.store_path)
        self._next_look = self._next_log_look = 0.0
        if not self._id:
            self._witness.write_durably(Record())  # It may tell of the store that this replaces.
            self._id = secrets.randbits(63) + 1
            self.execute(*database.put_stamp(self._id, self._last_commit))
        self._start_witnessing()

    def _start_witnessing(self) -> None:
        # The id must be in store.db itself, or the loss of the log would pass for a restore.
        with suppress(sqlite3.Error):
            self._copy_log()
        if database.read_checkpointed_stamp(self.files.database, self._stamp_offset).id != self._id:
            raise StoreError(
                f"cannot make a checkpoint in {self.files.path}; check the disk, and that no "
                "other program has the file open"
            )
        checkpoint = self._witness.record.last_checkpoint, self._witness.record.checkpoint_boot
        self._record_durably(Record(self._id, self._last_commit, *checkpoint, *self.files.inodes))

    def _record_durably(self, record: Record) -> None:
        try:
            self._witness.write_durably(record)
        except OSError as error:  # A full disk must not keep the queues from being drained.
            log.error("cannot record the last commit of %s: %s", self.files.path, error.strerror)

    def check(self) -> None:
        """Raises StoreError if a restart would not find what is committed now."""
        self.files.check_in_place()
        if time.monotonic() >= self._next_look:
            self._check_contents()
            self._next_look = time.monotonic() + _LOOK_EVERY_SECONDS

    def _check_contents(self) -> None:
        self.files.check_log_kept()
        store_id, commit = database.read_checkpointed_stamp(self.files.database, self._stamp_offset)
        if store_id != self._id or commit < self._witness.record.last_checkpoint:
            raise StoreError(f"{self.files.path} has been emptied or overwritten")

    def commit(self) -> None:
        """End the open transaction, which has changed the store."""
        self.execute(*database.put_stamp(self._id, self._last_commit + 1))
        self.execute("COMMIT")
        self._last_commit += 1
        self._witness.write_commit(self._last_commit)

    def checkpoint_if_due(self) -> None:
        if (now := time.monotonic()) < self._next_log_look:
            return
        self._next_log_look = now + _LOOK_EVERY_SECONDS
        if self.files.logged_pages() >= _CHECKPOINT_PAGES:
            with suppress(sqlite3.Error, StoreError):  # It is due again after the next commit.
                self.checkpoint()

    def checkpoint(self, mode: str = "PASSIVE") -> None:
        """It works through descriptors, so it also saves the commits of a log that was deleted."""
        self._check_contents()
        if self._copy_log("PASSIVE" if mode == "PASSIVE" else "FULL") and mode != "PASSIVE":
            self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _copy_log(self, mode: str = "PASSIVE") -> bool:
        """Returns whether store.db now holds all of the log, which stays as it is."""
        if self.files.logged_pages():
            self._witness.write(self._witness.record._replace(checkpoint_boot=self._boot))
            [(busy, logged, copied)] = self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
            if busy or copied < logged:
                return False
        finished = self._witness.record._replace(last_checkpoint=self._last_commit)
        self._witness.write(finished._replace(checkpoint_boot=0))
        return True

    def close(self) -> None:
        """If the log cannot be copied, it is left for the next start, as after a crash."""
        with suppress(sqlite3.Error, StoreError):
            self._check_contents()
            if self._copy_log():
                _left_open.remove(self.database)
                self.database.close()
                self.files.close()
        self._record_durably(self._witness.record)
        self._witness.close()
