"""The store's thread: commits each batch that the core's journal hands it.

A batch is a list of writes that the core has encoded, and of notes, which stand for work that the
dispatcher's Python has added. Between batches a transaction is already open, so that a sender
waits only for its own rows and the sync.
"""

import errno
import itertools
import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipcrt._base.home import Home
from ipcrt._core import ffi, lib
from ipcrt._daemon.store import tables
from ipcrt._daemon.store.commits import Commits
from ipcrt._daemon.store.space import Space
from ipcrt._daemon.store.tables import Statement
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

_PUT = {
    lib.IPCRT_PUT_PIECE: "INSERT OR REPLACE INTO pieces VALUES (?, ?)",
    lib.IPCRT_PUT_MANIFEST: "INSERT OR REPLACE INTO manifests VALUES (?, ?)",
    lib.IPCRT_PUT_KEYS: "INSERT OR REPLACE INTO keys VALUES (?, ?)",
}

# Statements that are retried until they are committed; one provisional statement, which is
# committed with its batch or not at all; or a task to run after the batch.
Note = list[Statement] | Statement | Callable[[], None]


class Writer:
    def __init__(self, home: Home, on_freed: Callable[[], None]) -> None:
        """`on_freed` is called, on the store's thread, when a batch has freed space."""
        try:
            self.commits = Commits(home)
            self.space = Space(self.commits)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot open {home.store_path} for writing: {error}") from None
        self._database, self._execute = self.commits.database, self.commits.execute
        self._failure: Exception | None = None  # of the last commit
        self._notes: dict[int, Note] = {}
        self._note_numbers = itertools.count(1)
        self._on_freed = on_freed
        self._retried: list[Statement] = []
        self._provisional: list[Statement] = []
        self._tasks: list[Callable[[], None]] = []
        self._write = ffi.new("struct ipcrt_write *")
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)

    @property
    def store_has_gone(self) -> bool:
        return isinstance(self._failure, StoreError)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        lib.ipcrt_journal_stop()
        self._thread.join()
        self.commits.close()

    def add_note(self, note: Note) -> int:
        """Add to the batch that is gathering. An IPCRT_NOTED notice gives the number back."""
        number = next(self._note_numbers)
        self._notes[number] = note
        lib.ipcrt_journal_note(number)
        return number

    def withdraw_provisional(self) -> list[int]:
        """Drop the provisional notes that no batch has taken yet, and return their numbers."""
        numbers = [number for number, note in list(self._notes.items()) if isinstance(note, tuple)]
        for number in numbers:
            del self._notes[number]
        return numbers

    def _run(self) -> None:
        while lib.ipcrt_batch_await():
            status = self._commit()
            if status != lib.IPCRT_DONE:
                self.space.drop_ballast()
                if not lib.ipcrt_batch_adds_messages():
                    lib.ipcrt_batch_rewind()
                    status = self._commit()
            self._provisional.clear()
            while self._tasks:
                with suppress(sqlite3.Error, OSError, StoreError):  # Each is tried again later.
                    self._tasks.pop()()
            lib.ipcrt_batch_finish(status)
            self.commits.checkpoint_if_due()
            try:
                self._execute("BEGIN IMMEDIATE")
            except sqlite3.Error:  # The next batch tries again, and reports it.
                continue

    def _commit(self) -> int:
        committing = False
        try:
            self.commits.check()
            if not self._database.in_transaction:
                self._execute("BEGIN IMMEDIATE")
            changes = self._database.total_changes
            change = self._write_batch()
            committing = True
            if self._database.total_changes == changes:
                self._database.rollback()
            else:
                self.commits.commit(change)
        except (sqlite3.Error, OSError, StoreError) as error:
            if str(error) != str(self._failure):
                log.error("the store cannot be written, so persistent sends are refused: %s", error)
            self._failure = error.with_traceback(None)
            self.commits.roll_back()
            while lib.ipcrt_batch_next(self._write):
                if self._write.kind == lib.IPCRT_PUT_NOTE:
                    self._take_note(self._write.row)
            # A commit that ran out of room never wrote its last frame; any other may have.
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            full |= getattr(error, "errno", None) == errno.ENOSPC
            return lib.IPCRT_UNKNOWN if committing and not full else lib.IPCRT_NOT_STORED
        self._retried.clear()
        self._failure = None
        return lib.IPCRT_DONE

    def _write_batch(self) -> int:
        """Returns the change by which the commit can be recognised, as in `last_commit.Record`."""
        write, execute = self._write, self._execute
        written = manifest = removed = 0
        adds_messages = removes_manifests = False
        while lib.ipcrt_batch_next(write):
            kind, row, size = write.kind, write.row, write.size
            if kind in _PUT:
                execute(_PUT[kind], (row, ffi.buffer(write.data, size)))
                written += size
                if kind == lib.IPCRT_PUT_PIECE:
                    adds_messages = True
                elif kind == lib.IPCRT_PUT_MANIFEST:
                    manifest = row
            elif kind == lib.IPCRT_PUT_NOTE:
                self._take_note(row)
            elif kind == lib.IPCRT_DROP_KEYS:
                execute("DELETE FROM keys WHERE id <= ?", (row,))
            elif kind == lib.IPCRT_DROP_MANIFESTS:
                execute("DELETE FROM manifests WHERE id BETWEEN ? AND ?", tables.rows_of_pack(row))
                removes_manifests = True
            elif kind == lib.IPCRT_DROP_PIECES:
                self._drop_pieces(row)
                removed = row
            else:
                self._compact(row, write.data)
        for statement, values in self._retried + self._provisional:
            execute(statement, values)
        if not adds_messages:
            return -removed
        self.space.reserve(written)
        return 0 if removes_manifests else manifest

    def _take_note(self, number: int) -> None:
        note = self._notes.pop(number, [])
        if callable(note):
            self._tasks.append(note)
        elif isinstance(note, tuple):
            self._provisional.append(note)
        else:
            self._retried += note

    def _drop_pieces(self, row: int) -> None:
        self._execute("DELETE FROM pieces WHERE id BETWEEN ? AND ?", tables.rows_of_pack(row))
        self._on_freed()

    def _compact(self, row: int, keep: Any) -> None:
        """Rewrite a pack as one piece, with only the slots that `keep` flags."""
        pack = row >> lib.IPCRT_PIECE_BITS
        data = bytearray().join(tables.pieces_of(self._database, pack))
        size = lib.ipcrt_piece_compact(ffi.from_buffer(data), len(data), pack, keep)
        self._drop_pieces(row)
        self._execute(_PUT[lib.IPCRT_PUT_PIECE], (row, memoryview(data)[:size]))
