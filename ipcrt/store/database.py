"""The store's file: making it, checking it, and reading it at start-up."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from ipcrt._core import lib
from ipcrt.errors import StoreError
from ipcrt.home import Home, sync_path_to
from ipcrt.settings import QueueSettings
from ipcrt.store import wal

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"ipcr", "big")
_ADDED_IN_FORMAT_2 = """
    CREATE TABLE stamp (id BLOB NOT NULL, last_commit INT NOT NULL);
    INSERT INTO stamp VALUES (x'', 0);
    PRAGMA user_version = 2;
"""
_SCHEMA = f"""
    PRAGMA page_size = {wal.PAGE_BYTES};
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE queues (name TEXT PRIMARY KEY, definition BLOB NOT NULL, checksum INT NOT NULL);
    CREATE TABLE manifests (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE pieces (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE keys (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE state (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INT NOT NULL)
        WITHOUT ROWID;
    {_ADDED_IN_FORMAT_2}
    COMMIT;
    PRAGMA journal_mode = WAL;
"""
LAST_PIECE: int = (1 << lib.IPCRT_PIECE_BITS) - 1
# SQLite's errors that say nothing about what is in the file.
_NOT_DAMAGE = tuple(
    f"SQLITE_{name}"
    for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "PROTOCOL", "READONLY")
)
Statement = tuple[str, tuple[object, ...]]


class QueueDefinition(msgspec.Struct):
    settings: QueueSettings
    configured: bool


class _Damage(Exception):
    pass


def path_in(home: Home) -> str:
    return os.path.join(home.data_path, "store.db")


def connect(path: str, writable: bool) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={'rw' if writable else 'ro'}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def create_if_missing(path: str) -> None:
    """It appears whole, so an empty or partial file is always damage."""
    if os.path.exists(path) or os.path.exists(f"{path}-wal"):
        return
    for leftover in ("", "-journal", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.unlink(f"{path}.new{leftover}")
    try:
        with closing(sqlite3.connect(f"{path}.new", isolation_level=None)) as database:
            database.executescript(_SCHEMA)
        os.rename(f"{path}.new", path)
        sync_path_to(os.path.dirname(path))
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"cannot create {path}: {error}") from None


@contextmanager
def checked(path: str) -> Iterator[sqlite3.Connection]:
    """Open it without changing it, and explain whatever is found to be wrong."""
    try:
        _check_log(path)
        with closing(connect(path, writable=False)) as database:
            database.text_factory = bytes
            database.execute("PRAGMA temp_store = MEMORY")  # Sorting must need no room in /tmp.
            _check_format(database, path)
            yield database
    except OSError as error:
        raise StoreError(f"cannot read {error.filename}: {error.strerror}") from None
    except (_Damage, sqlite3.Error, msgspec.MsgspecError, UnicodeDecodeError, TypeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            raise StoreError(
                f"cannot read {path}: {error}; check the disk, the rights to the folder, and that "
                "no other program has the file open"
            ) from None
        raise StoreError(
            f"the store {path} is damaged ({error}), and has been left untouched. Restore a "
            "backup, or move store.db and its -wal file away to start with no messages"
        ) from None


def _check_log(path: str) -> None:
    def recover() -> None:
        with closing(connect(path, writable=False)) as database, suppress(sqlite3.DatabaseError):
            database.execute("PRAGMA user_version")

    if os.path.exists(path):
        open(path, "rb").close()  # SQLite would not say why it cannot open it.
    if damage := wal.find_damage(path, recover):
        raise _Damage(damage)


def _check_format(database: sqlite3.Connection, path: str) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID or version < 1:
        raise _Damage("it is not an ipcrt store")
    if version > FORMAT:
        raise StoreError(
            f"the store {path} has format {version}, which is newer than this ipcrt's ({FORMAT}), "
            "and has been left untouched. Upgrade ipcrt to open it"
        )


def migrate(database: sqlite3.Connection) -> None:
    """One transaction, so a kill leaves either format whole. Format 1's rows need no change."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        database.executescript(f"BEGIN IMMEDIATE; {_ADDED_IN_FORMAT_2} COMMIT;")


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
    """What links must remember."""
    rows = database.execute("SELECT * FROM state").fetchall()
    if any(checksum != _checksum(key, value) for key, value, checksum in rows):
        raise _Damage("the state of a link fails its checksum")
    return {key.decode(): value for key, value, _ in rows}


def read_queues(database: sqlite3.Connection) -> dict[str, QueueDefinition]:
    queues = {}
    for name, encoded, checksum in database.execute("SELECT * FROM queues"):
        if checksum != _checksum(name, encoded):
            raise _Damage("a queue's definition fails its checksum")
        queues[name.decode()] = msgspec.json.decode(encoded, type=QueueDefinition)
    # The index on their names is a second copy, which shows up a row that has gone.
    if database.execute("SELECT count(name) FROM queues WHERE name >= ''").fetchone()[0] != len(
        queues
    ):
        raise _Damage("a queue's definition is missing")
    return queues


def restore_messages(database: sqlite3.Connection) -> None:
    """Put every stored message and key into the core, whose queues must exist."""
    last_rows = set()
    for row, data in database.execute("SELECT id, data FROM manifests ORDER BY id"):
        if not lib.ipcrt_restore_manifest(row, data, len(data)):
            raise _Damage(f"the list of messages in row {row} fails its checksum")
        last_rows.add(row)
    of_pieces = f"SELECT max(id) FROM pieces GROUP BY id >> {lib.IPCRT_PIECE_BITS}"
    for (row,) in database.execute(of_pieces):
        if row not in last_rows:
            raise _Damage(f"the list of messages for row {row} is missing")
    for row, data in database.execute("SELECT id, data FROM keys ORDER BY id"):
        if not lib.ipcrt_restore_keys(row, data, len(data)):
            raise _Damage(f"the keys in row {row} fail their checksum")
    lib.ipcrt_restore_finish()


def pieces_of(database: sqlite3.Connection, pack: int) -> Iterator[bytes]:
    first = pack << lib.IPCRT_PIECE_BITS
    query = "SELECT CAST(data AS BLOB) FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id"
    with closing(database.execute(query, (first, first | LAST_PIECE))) as rows:
        for (data,) in rows:
            yield data or b""
