"""The store's thread: commits each batch that the core's journal hands it."""

import errno
import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipcrt._base.home import Home
from ipcrt._core import ffi, lib
from ipcrt._daemon.store import database
from ipcrt._daemon.store.commits import Commits
from ipcrt._daemon.store.database import LAST_PIECE, Statement
from ipcrt._daemon.store.space import Space
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")

_PUT = {
    lib.IPCRT_PUT_PIECE: "INSERT OR REPLACE INTO pieces VALUES (?, ?)",
    lib.IPCRT_PUT_MANIFEST: "INSERT OR REPLACE INTO manifests VALUES (?, ?)",
    lib.IPCRT_PUT_KEYS: "INSERT OR REPLACE INTO keys VALUES (?, ?)",
}
_DROP_PACK = {
    lib.IPCRT_DROP_PIECES: "DELETE FROM pieces WHERE id BETWEEN ? AND ?",
    lib.IPCRT_DROP_MANIFESTS: "DELETE FROM manifests WHERE id BETWEEN ? AND ?",
}

# Statements that must reach the disk in the end, one that stands or falls with its batch, or a
# chore to do after the batch.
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
        self.notes: dict[int, Note] = {}
        self._on_freed = on_freed
        self._owed: list[Statement] = []  # kept until they are committed
        self._provisional: list[Statement] = []
        self._chores: list[Callable[[], None]] = []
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

    def _run(self) -> None:
        while lib.ipcrt_batch_await():
            status = self._commit()
            if status != lib.IPCRT_DONE:
                self.space.drop_ballast()
                if not lib.ipcrt_batch_adds_messages():
                    lib.ipcrt_batch_rewind()
                    status = self._commit()
            self._provisional.clear()
            while self._chores:
                with suppress(sqlite3.Error, OSError, StoreError):  # Each is tried again later.
                    self._chores.pop()()
            lib.ipcrt_batch_finish(status)
            self.commits.checkpoint_if_due()

    def _commit(self) -> int:
        committing = False
        try:
            self.commits.check()
            self._execute("BEGIN IMMEDIATE")
            changes = self._database.total_changes
            self._write_batch()
            committing = True
            if self._database.total_changes == changes:
                self._database.rollback()
            else:
                self.commits.commit()
        except (sqlite3.Error, OSError, StoreError) as error:
            if str(error) != str(self._failure):
                log.error("the store cannot be written, so persistent sends are refused: %s", error)
            self._failure = error.with_traceback(None)
            with suppress(sqlite3.Error):
                self._database.rollback()
            while lib.ipcrt_batch_next(self._write):
                if self._write.kind == lib.IPCRT_PUT_NOTE:
                    self._take_note(self._write.row)
            # A commit that ran out of room never wrote its last frame; any other may have.
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            full |= getattr(error, "errno", None) == errno.ENOSPC
            return int(lib.IPCRT_UNKNOWN if committing and not full else lib.IPCRT_NOT_STORED)
        self._owed.clear()
        self._failure = None
        return int(lib.IPCRT_DONE)

    def _write_batch(self) -> None:
        write, execute, written = self._write, self._execute, 0
        while lib.ipcrt_batch_next(write):
            if statement := _PUT.get(write.kind):
                execute(statement, (write.row, ffi.buffer(write.data, write.size)))
                written += write.size
            else:
                self._apply(write)
        for statement, values in self._owed + self._provisional:
            execute(statement, values)
        if lib.ipcrt_batch_adds_messages():
            self.space.reserve(written)

    def _apply(self, write: Any) -> None:
        if write.kind == lib.IPCRT_PUT_NOTE:
            self._take_note(write.row)
        elif write.kind == lib.IPCRT_DROP_KEYS:
            self._execute("DELETE FROM keys WHERE id <= ?", (write.row,))
        elif write.kind == lib.IPCRT_COMPACT:
            self._compact(write.row, write.data)
        else:
            self._drop_pack(write.kind, write.row)

    def _take_note(self, number: int) -> None:
        note = self.notes.pop(number, [])
        if callable(note):
            self._chores.append(note)
        elif isinstance(note, tuple):
            self._provisional.append(note)
        else:
            self._owed += note

    def _drop_pack(self, kind: int, row: int) -> None:
        self._execute(_DROP_PACK[kind], (row & ~LAST_PIECE, row | LAST_PIECE))
        if kind == lib.IPCRT_DROP_PIECES:
            self._on_freed()

    def _compact(self, row: int, keep: Any) -> None:
        pack = row >> lib.IPCRT_PIECE_BITS
        data = bytearray().join(database.pieces_of(self._database, pack))
        size = lib.ipcrt_piece_compact(ffi.from_buffer(data), len(data), pack, keep)
        self._drop_pack(lib.IPCRT_DROP_PIECES, row)
        self._execute(_PUT[lib.IPCRT_PUT_PIECE], (row, memoryview(data)[:size]))
