"""Reading payloads back. Each thread that reads has a connection of its own."""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from ipcrt._core import ffi, lib
from ipcrt._daemon.store import database, tables
from ipcrt._daemon.store.open_files import OpenFiles
from ipcrt.errors import StoreError

log = logging.getLogger("ipcrt.store")


class Reader:
    def __init__(self, files: OpenFiles) -> None:
        self._files, self._path = files, files.path
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []

    def pieces(self, pack: int) -> Iterator[bytes]:
        """Stops short at damage, and the checksums then show which messages are affected."""
        try:
            if not hasattr(self._local, "database"):
                self._files.check_in_place()  # Another store may have a pack of this number.
                self._local.database = database.connect(self._path, writable=False)
                self._connections.append(self._local.database)
            yield from tables.pieces_of(self._local.database, pack)
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise StoreError(f"cannot read {self._path}: {error}") from None
            log.error("the store %s is damaged: %s", self._path, error)

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()


def read_payload(pieces: Iterable[bytes], pack: int, slot: int, into: Any) -> bool:
    """Fill the buffer `into`, and return whether all of the payload was there and sound."""
    filled, sound = ffi.new("size_t *"), True
    with ffi.from_buffer(into, require_writable=True) as target:
        for piece in pieces:
            sound &= lib.ipcrt_piece_read(piece, len(piece), pack, slot, target, len(into), filled)
    return bool(sound and filled[0] == len(into))
