"""The stamp: one row with the store's id, and a version that rises whenever the row is written."""

import os
import sqlite3
import struct
from typing import NamedTuple

from ipcrt._daemon.store.tables import Damage, Statement

SCHEMA = "CREATE TABLE stamp (data BLOB NOT NULL); INSERT INTO stamp VALUES (zeroblob(16));"
_LAYOUT = struct.Struct("<QQ")


class Stamp(NamedTuple):
    id: int  # 0 until a dispatcher first opens the store, and in a backup
    version: int


def put(store_id: int, version: int) -> Statement:
    return "UPDATE stamp SET data = ?", (_LAYOUT.pack(store_id, version),)


def read(database: sqlite3.Connection) -> Stamp:
    if not offset(database):
        return Stamp(0, 0)
    (data,) = database.execute("SELECT data FROM stamp").fetchone()
    if len(data) != _LAYOUT.size:
        raise Damage("its stamp has the wrong size")
    return Stamp(*_LAYOUT.unpack(data))


def offset(database: sqlite3.Connection) -> int:
    """Where in the file the stamp is: a table's only row ends its page. 0 in format 1."""
    query = "SELECT rootpage * page_size FROM sqlite_master, pragma_page_size WHERE name = 'stamp'"
    ends = database.execute(query).fetchall()
    return ends[0][0] - _LAYOUT.size if ends else 0


def read_checkpointed(fd: int, at: int) -> Stamp:
    """The stamp in store.db itself, which SQLite shows only with the log laid over it."""
    return Stamp(*_LAYOUT.unpack(os.pread(fd, _LAYOUT.size, at).ljust(_LAYOUT.size, b"\0")))
