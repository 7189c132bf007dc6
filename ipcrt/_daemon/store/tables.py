"""The rows of the store: statements that write them, and functions that read and check them.

Queues and the state of links are encoded here. The core encodes the rows of messages and keys.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec

from ipcrt._core import lib
from ipcrt._protocol.settings import QueueSettings

SCHEMA = """
    CREATE TABLE queues (name TEXT PRIMARY KEY, definition BLOB NOT NULL, checksum INT NOT NULL);
    CREATE TABLE manifests (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE pieces (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE keys (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE state (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INT NOT NULL)
        WITHOUT ROWID;
"""
_LAST_PIECE = (1 << lib.IPCRT_PIECE_BITS) - 1
Statement = tuple[str, tuple[object, ...]]
_OnRow = Callable[[int, bytes, int], bool]  # id, data and size; returns whether the row is sound


class Damage(Exception):
    """The store's contents are wrong, as opposed to unreadable for the moment."""


class QueueDefinition(msgspec.Struct):
    settings: QueueSettings
    configured: bool


def _checksum(name: bytes, definition: bytes) -> int:
    return zlib.crc32(definition, zlib.crc32(name))


def put_queue(name: str, definition: QueueDefinition) -> Statement:
    encoded = msgspec.json.encode(definition)
    values = name, encoded, _checksum(name.encode(), encoded)
    return "INSERT OR REPLACE INTO queues VALUES (?, ?, ?)", values


def drop_queue(name: str) -> Statement:
    return "DELETE FROM queues WHERE name = ?", (name,)


def put_state(key: str, value: bytes) -> Statement:
    values = key, value, _checksum(key.encode(), value)
    return "INSERT OR REPLACE INTO state VALUES (?, ?, ?)", values


def drop_state(key: str) -> Statement:
    return "DELETE FROM state WHERE key = ?", (key,)


def read_state(database: sqlite3.Connection) -> dict[str, bytes]:
    """What links must remember across a restart."""
    rows = database.execute("SELECT * FROM state").fetchall()
    if any(checksum != _checksum(key, value) for key, value, checksum in rows):
        raise Damage("the state of a link fails its checksum")
    return {key.decode(): value for key, value, _ in rows}


def read_queues(database: sqlite3.Connection) -> dict[str, QueueDefinition]:
    queues = {}
    for name, encoded, checksum in database.execute("SELECT * FROM queues"):
        if checksum != _checksum(name, encoded):
            raise Damage("a queue's definition fails its checksum")
        queues[name.decode()] = msgspec.json.decode(encoded, type=QueueDefinition)
    # The index on their names is a second copy, which shows up a row that has gone.
    (indexed,) = database.execute("SELECT count(name) FROM queues WHERE name >= ''").fetchone()
    if indexed != len(queues):
        raise Damage("a queue's definition is missing")
    return queues


def restore_messages(database: sqlite3.Connection) -> None:
    """Put every stored message and key into the core, whose queues must exist."""
    _read_messages(database, lib.ipcrt_restore_manifest, lib.ipcrt_restore_keys)
    lib.ipcrt_restore_finish()


def check(database: sqlite3.Connection) -> None:
    """Read all that a start reads, so as to raise what it would."""
    read_queues(database)
    _read_messages(database, lib.ipcrt_row_is_sound, lib.ipcrt_row_is_sound)
    read_state(database)


def _read_messages(database: sqlite3.Connection, on_manifest: _OnRow, on_keys: _OnRow) -> None:
    last_rows = set()
    for row, data in database.execute("SELECT id, data FROM manifests ORDER BY id"):
        if not on_manifest(row, data, len(data)):
            raise Damage(f"the list of messages in row {row} fails its checksum")
        last_rows.add(row)
    of_pieces = f"SELECT max(id) FROM pieces GROUP BY id >> {lib.IPCRT_PIECE_BITS}"
    for (row,) in database.execute(of_pieces):
        if row not in last_rows:
            raise Damage(f"the list of messages for row {row} is missing")
    for row, data in database.execute("SELECT id, data FROM keys ORDER BY id"):
        if not on_keys(row, data, len(data)):
            raise Damage(f"the keys in row {row} fail their checksum")


def has_manifest(database: sqlite3.Connection, first: int, last: int) -> bool:
    query = "SELECT 1 FROM manifests WHERE id BETWEEN ? AND ?"
    return bool(database.execute(query, (first, last)).fetchall())


def rows_of_pack(row: int) -> tuple[int, int]:
    """The first and last row ids of the pack that has `row`."""
    return row & ~_LAST_PIECE, row | _LAST_PIECE


def pieces_of(database: sqlite3.Connection, pack: int) -> Iterator[bytes]:
    query = "SELECT CAST(data AS BLOB) FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id"
    with closing(database.execute(query, rows_of_pack(pack << lib.IPCRT_PIECE_BITS))) as rows:
        for (data,) in rows:
            yield data or b""
