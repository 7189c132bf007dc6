"""The file `store.db`: opening, creating, migrating and copying it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ipcrt._base.home import Home, sync_path_to
from ipcrt._daemon.store import stamp, tables, wal
from ipcrt._daemon.store.tables import Damage
from ipcrt.errors import StoreError

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"ipcr", "big")
_ADDED_IN_FORMAT_2 = f"{stamp.SCHEMA} PRAGMA user_version = 2;"
_SCHEMA = f"""
    PRAGMA page_size = {wal.PAGE_BYTES};
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    {tables.SCHEMA}
    {_ADDED_IN_FORMAT_2}
    COMMIT;
    PRAGMA journal_mode = WAL;
"""


def connect(path: str, writable: bool, ignore_log: bool = False) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={'rw' if writable else 'ro'}&immutable={ignore_log:d}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def connect_checked(path: str, ignore_log: bool = False) -> sqlite3.Connection:
    """For reading a store whose format is known to this version."""
    database = connect(path, writable=False, ignore_log=ignore_log)
    try:
        database.text_factory = bytes
        database.execute("PRAGMA temp_store = MEMORY")  # Sorting must need no room in /tmp.
        (version,) = database.execute("PRAGMA user_version").fetchone()
        (application,) = database.execute("PRAGMA application_id").fetchone()
        if application != _APPLICATION_ID or version < 1:
            raise Damage("it is not an ipcrt store")
        if version > FORMAT:
            raise StoreError(
                f"the store {path} has format {version}, which is newer than this ipcrt's "
                f"({FORMAT}), and has been left untouched. Upgrade ipcrt to open it"
            )
    except BaseException:
        database.close()
        raise
    return database


def create_if_new(home: Home) -> None:
    """The file appears whole, so an empty or partial file is always damage."""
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
        if stamp.offset(copy):
            copy.execute(*stamp.put(0, 0))
        # Closing would do this too, but would not report a failure.
        copy.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_checkpoint(TRUNCATE)")


def migrate(database: sqlite3.Connection) -> None:
    """One transaction, so a kill leaves either format whole. Format 1's rows need no change."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        database.executescript(f"BEGIN IMMEDIATE; {_ADDED_IN_FORMAT_2} COMMIT;")
