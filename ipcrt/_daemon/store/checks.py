"""Opening the store to read it, and refusing one that is damaged or lacks a confirmed commit."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import BinaryIO

import msgspec

from ipcrt._base.home import Home
from ipcrt._daemon.store import database, last_commit, space, stamp, tables, wal
from ipcrt._daemon.store.last_commit import Record
from ipcrt._daemon.store.tables import Damage
from ipcrt.errors import StoreError

# SQLite's errors that say nothing about what is in the file.
_NOT_DAMAGE = tuple(
    f"SQLITE_{name}"
    for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "PROTOCOL", "READONLY")
)


@contextmanager
def open_whole(home: Home, starting: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the store without changing it, or raise StoreError. A system may be writing it."""
    home.check_store_in_reach()
    path = home.store_path
    # The plain file closes last, since that drops SQLite's locks.
    with explaining_errors(home), open(path, "rb") as file, ExitStack() as stack:
        if not os.fstat(file.fileno()).st_size:  # SQLite would delete the log of an empty file.
            raise Damage("it is empty")
        with last_commit.probe_writer(home) as has_writer:
            is_live = not starting and (home.is_served() if has_writer is None else has_writer)
            record = last_commit.read(home.last_commit_path)
            _refuse_if((_find_replaced_file if is_live else _find_bad_log)(path, record), home)
        records = record, last_commit.read(home.store_id_path)  # first, as commits may go on
        stored = stack.enter_context(closing(database.connect_checked(path)))
        stored.execute("BEGIN")  # All that is read from here on is of one instant.
        _refuse_if(find_mismatch(stored, file, record), home)
        for each in records:
            _refuse_if(_find_missing_commits(stored, each), home)
        if not starting:  # A start finds the same as it restores the rows.
            tables.check(stored)
        yield stored


def open_for_start(home: Home) -> AbstractContextManager[sqlite3.Connection]:
    """As `open_whole`, but a new home gets an empty store."""
    database.create_if_new(home)
    space.empty_ballast(home.store_path)  # Even reading the store needs a little room.
    return open_whole(home, starting=True)


def check(home: Home, is_running: bool) -> None:
    """Raises StoreError if a start would be refused, or if the store is not the one in use."""
    with open_whole(home), last_commit.probe_writer(home) as has_writer:
        if is_running and not has_writer:
            raise StoreError(f"{home.data_path} has been replaced under the running system")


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


def _refuse_if(reason: str | None, home: Home) -> None:
    if reason:
        raise StoreError(
            f"the store {home.store_path} is damaged or has been replaced ({reason}), so confirmed "
            "messages may be missing. It has been left untouched. With the system stopped, put "
            "the right files back, restore a backup, or go on with what is left by running "
            f"{home.accept_loss_command}"
        )


def _find_replaced_file(path: str, record: Record) -> str | None:
    for name, inode in zip(wal.files_of(path), record.inodes, strict=True):
        if inode and not (os.path.exists(name) and os.stat(name).st_ino == inode):
            return f"{os.path.basename(name)} has gone from under the running system"
    return None


def _find_bad_log(path: str, record: Record) -> str | None:
    damage, has_commits = wal.examine(path)
    # After a power cut the record may be stale, and tell of a checkpoint that did finish.
    is_half_copied = record.checkpoint_boot and record.checkpoint_boot == last_commit.this_boot()
    if is_half_copied and not has_commits:
        return "its -wal file is needed to finish a checkpoint, and has nothing sound in it"
    return damage


def find_mismatch(stored: sqlite3.Connection, file: BinaryIO, record: Record) -> str | None:
    """SQLite lays any log over any database. `file` is the database, opened as a plain file."""
    foreign = "its -wal file belongs to another copy of store.db"
    if not (offset := stamp.offset(stored)):
        return foreign if record.store_id and wal.has_contents(file.name) else None
    alone = stamp.read_checkpointed(file.fileno(), offset)
    with_log = stamp.read(stored)
    if alone.id == with_log.id and alone.version > with_log.version:
        return "its -wal file ends before a commit that has been copied from it"
    is_older = with_log.id == record.store_id and (
        alone.version < record.checkpointed <= with_log.version
    )
    return foreign if record.store_id and (is_older or alone.id != with_log.id) else None


def _find_missing_commits(stored: sqlite3.Connection, record: Record) -> str | None:
    """A store without an id is a backup, or of format 1, and so has been put here on purpose."""
    found = stamp.read(stored)
    if not (found.id and record.store_id):
        return None
    if found.id != record.store_id:
        return "it is not the store that this home had"
    is_whole = found.version >= record.version
    if found.version == record.version and record.change > 0:
        is_whole = tables.has_manifest(stored, record.change, record.change)
    elif found.version == record.version and record.change < 0:
        is_whole = not tables.has_manifest(stored, *tables.rows_of_pack(-record.change))
    return None if is_whole else "it lacks the last commit that was made"
