"""`ipcrt accept-loss`: going on with what is left of a store that was refused."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing, suppress

from ipcrt._base.home import Home, sync
from ipcrt._daemon.store import checks, database, last_commit, tables, wal
from ipcrt.errors import Conflict, StoreError


def accept(home: Home) -> str:
    """Returns what was done. Nothing of the store is deleted."""
    with last_commit.probe_writer(home) as has_writer:
        if has_writer or home.is_served():
            raise Conflict(f"a runtime is running in {home.path}; end it with `ipcrt stop` first")
        for path in (home.data_path, home.store_path):
            if os.path.islink(path) and not os.path.exists(path):
                raise StoreError(f"{path} is a link to nothing; mend it or remove it first")
        try:
            os.stat(home.store_path)
        except FileNotFoundError:
            return _start_afresh(home)
        with suppress(StoreError), checks.open_whole(home):
            return "The store has every commit that was confirmed, so nothing has been changed."
        return _keep_what_is_left(home)


def _start_afresh(home: Home) -> str:
    aside = _set_aside(home)
    _remove(*wal.files_of(home.store_path), home.last_commit_path, home.store_id_path)
    remains = f" What was left of the old one is in {aside}." if aside else ""
    return f"The next start makes an empty store.{remains}"


def _keep_what_is_left(home: Home) -> str:
    path, log_path, index_path = wal.files_of(os.path.realpath(home.store_path))
    copy = f"{path}.new"
    with checks.explaining_errors(home):
        if not os.path.getsize(path):
            raise tables.Damage("it is empty")
        use_log = _log_fits(home)
        with closing(database.connect_checked(path, ignore_log=not use_log)) as stored:
            if (result := stored.execute("PRAGMA quick_check(1)").fetchone()[0]) != b"ok":
                raise tables.Damage(" ".join(result.decode().split()))
            tables.check(stored)
            try:
                database.copy_as_backup(stored, copy)
            except sqlite3.Error as error:
                raise StoreError(f"cannot copy {path} to {copy}: {error}") from None
    aside = _set_aside(home)
    _remove(log_path, index_path)
    os.rename(copy, path)
    _remove(home.last_commit_path)
    sync(os.path.dirname(path))
    return f"The next start goes on with what could be read. The damaged files are in {aside}."


def _log_fits(home: Home) -> bool:
    record = last_commit.read(home.last_commit_path)
    with (
        suppress(sqlite3.DatabaseError, tables.Damage),
        open(home.store_path, "rb") as file,
        closing(database.connect_checked(home.store_path)) as stored,
    ):
        return not checks.find_mismatch(stored, file, record)
    return False


def _set_aside(home: Home) -> str | None:
    """Keep the old files in a new folder. They are hard-linked, so that a kill loses no store."""
    real = os.path.realpath(home.store_path)
    if not (paths := [each for each in wal.files_of(real) if os.path.exists(each)]):
        return None
    folder = tempfile.mkdtemp(prefix=time.strftime("damaged-%Y%m%d-"), dir=os.path.dirname(real))
    for path in paths:
        os.link(path, os.path.join(folder, os.path.basename(path)))
    sync(folder)
    return folder


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
