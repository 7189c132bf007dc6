"""The store's file: making it, checking it, and reading it at start-up."""

import os
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ipcrt._base.home import Home, sync_path_to
from ipcrt._core import lib
from ipcrt._daemon.store import wal
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import StoreError

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"ipcr", "big")
_ADDED_IN_FORMAT_2 = """
    CREATE TABLE stamp (data BLOB NOT NULL);
    INSERT INTO stamp VALUES (zeroblob(16));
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
_STAMP = struct.Struct("<QQ")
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


class Stamp(NamedTuple):
    id: int  # 0 until a dispatcher first opens the store, and in a backup
    last_commit: int


class Damage(Exception):
    pass


def connect(path: str, writable: bool, ignore_log: bool = False) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={'rw' if writable else 'ro'}&immutable={ignore_log:d}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def create_if_new(home: Home) -> None:
    """It appears whole, so an empty or partial file is always damage."""
    home.check_store_in_reach()
    if os.path.exists(path := home.store_path):
        return
    try:
        with closing(_connect_to_new(f"{path}.new")) as database:
            database.executescript(_SCHEMA)
        os.rename(f"{path}.new", path)
        sync_path_to(os.path.dirname(path))
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"cannot create {path}: {error}") from None


def _connect_to_new(path: str) -> sqlite3.Connection:
    for leftover in ("", "-journal", "-wal", "-shm"):
        Path(path + leftover).unlink(missing_ok=True)
    return sqlite3.connect(path, isolation_level=None)


def copy_as_backup(database: sqlite3.Connection, path: str) -> None:
    """The copy has no id, so any home accepts it in place of the store that it had."""
    with closing(_connect_to_new(path)) as copy:
        database.backup(copy)
        if stamp_offset(copy):
            copy.execute(*put_stamp(0, 0))
        # Closing would do this too, but would not report a failure.
        copy.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def explaining_errors(home: Home) -> Iterator[None]:
    """Turn whatever goes wrong in reading the store into a StoreError that says what to do."""
    path = home.store_path
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot read {error.filename}: {error.strerror}") from None
    except (Damage, sqlite3.Error, msgspec.MsgspecError, UnicodeDecodeError, TypeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
            raise StoreError(
                f"cannot read {path}: {error}; check the disk, the rights to the folder, and that "
                "no other program has the file open"
            ) from None
        raise StoreError(
            f"the store {path} is damaged ({error}), and has been left untouched. Restore a "
            "backup or, to start with no messages, move store.db away and run "
            f"{home.accept_loss_command}"
        ) from None


def connect_checked(path: str, ignore_log: bool = False) -> sqlite3.Connection:
    """For reading a store whose format is known to this version."""
    database = connect(path, writable=False, ignore_log=ignore_log)
    try:
        database.text_factory = bytes
        database.execute("PRAGMA temp_store = MEMORY")  # Sorting must need no room in /tmp.
        _check_format(database, path)
    except BaseException:
        database.close()
        raise
    return database


def recover_log(path: str) -> None:
    """Have SQLite index what is sound of the log."""
    with closing(connect(path, writable=False)) as database, suppress(sqlite3.DatabaseError):
        database.execute("PRAGMA user_version")


def check_pages(database: sqlite3.Connection) -> None:
    if (result := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != b"ok":
        raise Damage(" ".join(result.decode().split()))


def _check_format(database: sqlite3.Connection, path: str) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID or version < 1:
        raise Damage("it is not an ipcrt store")
    if version > FORMAT:
        raise StoreError(
            f"the store {path} has format {version}, which is newer than this ipcrt's ({FORMAT}), "
            "and has been left untouched. Upgrade ipcrt to open it"
        )


def migrate(database: sqlite3.Connection) -> None:
    """One transaction, so a kill leaves either format whole. Format 1's rows need no change."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        database.executescript(f"BEGIN IMMEDIATE; {_ADDED_IN_FORMAT_2} COMMIT;")


def put_stamp(store_id: int, last_commit: int) -> Statement:
    return "UPDATE stamp SET data = ?", (_STAMP.pack(store_id, last_commit),)


def read_stamp(database: sqlite3.Connection) -> Stamp:
    if not stamp_offset(database):
        return Stamp(0, 0)
    (data,) = database.execute("SELECT data FROM stamp").fetchone()
    if len(data) != _STAMP.size:
        raise Damage("its stamp has the wrong size")
    return Stamp(*_STAMP.unpack(data))


def stamp_offset(database: sqlite3.Connection) -> int:
    """Where in the file the stamp is: a table's only row ends its page. 0 in format 1."""
    query = "SELECT rootpage * page_size FROM sqlite_master, pragma_page_size WHERE name = 'stamp'"
    ends = database.execute(query).fetchall()
    return ends[0][0] - _STAMP.size if ends else 0


def read_checkpointed_stamp(fd: int, offset: int) -> Stamp:
    """The stamp in store.db itself, which SQLite shows only with the log laid over it."""
    return Stamp(*_STAMP.unpack(os.pread(fd, _STAMP.size, offset).ljust(_STAMP.size, b"\0")))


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
        raise Damage("the state of a link fails its checksum")
    return {key.decode(): value for key, value, _ in rows}


def read_queues(database: sqlite3.Connection) -> dict[str, QueueDefinition]:
    queues = {}
    for name, encoded, checksum in database.execute("SELECT * FROM queues"):
        if checksum != _checksum(name, encoded):
            raise Damage("a queue's definition fails its checksum")
        queues[name.decode()] = msgspec.json.decode(encoded, type=QueueDefinition)
    # The index on their names is a second copy, which shows up a row that has gone.
    if database.execute("SELECT count(name) FROM queues WHERE name >= ''").fetchone()[0] != len(
        queues
    ):
        raise Damage("a queue's definition is missing")
    return queues


def restore_messages(database: sqlite3.Connection) -> None:
    """Put every stored message and key into the core, whose queues must exist."""
    last_rows = set()
    for row, data in database.execute("SELECT id, data FROM manifests ORDER BY id"):
        if not lib.ipcrt_restore_manifest(row, data, len(data)):
            raise Damage(f"the list of messages in row {row} fails its checksum")
        last_rows.add(row)
    of_pieces = f"SELECT max(id) FROM pieces GROUP BY id >> {lib.IPCRT_PIECE_BITS}"
    for (row,) in database.execute(of_pieces):
        if row not in last_rows:
            raise Damage(f"the list of messages for row {row} is missing")
    for row, data in database.execute("SELECT id, data FROM keys ORDER BY id"):
        if not lib.ipcrt_restore_keys(row, data, len(data)):
            raise Damage(f"the keys in row {row} fail their checksum")
    lib.ipcrt_restore_finish()


def pieces_of(database: sqlite3.Connection, pack: int) -> Iterator[bytes]:
    first = pack << lib.IPCRT_PIECE_BITS
    query = "SELECT CAST(data AS BLOB) FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id"
    with closing(database.execute(query, (first, first | LAST_PIECE))) as rows:
        for (data,) in rows:
            yield data or b""
