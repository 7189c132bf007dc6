"""Telling a damaged store from one that cannot be read for the moment."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from ipcrt._base.home import Home
from ipcrt.errors import StoreError

# SQLite's errors that say nothing about what is in the file.
_NOT_DAMAGE = tuple(
    f"SQLITE_{name}"
    for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "PROTOCOL", "READONLY")
)


class Damage(Exception):
    pass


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
