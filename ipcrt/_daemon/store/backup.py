"""Copying a home, while it runs or not."""

import os
import shutil
import sqlite3
import stat
from contextlib import suppress
from pathlib import Path

from ipcrt._base.home import Home, sync, sync_path_to
from ipcrt._config.files import plan_backup
from ipcrt._daemon.store import checks, database
from ipcrt.errors import Conflict, Denied, StoreError

_NOT_COPIED = shutil.ignore_patterns(
    "store.db*", "last-commit", "damaged-*", "ballast", "lock", "*.lock", "*.log"
)


def back_up(source: Home, folder: str | os.PathLike[str]) -> list[str]:
    """Make `folder` a home with a consistent copy of this one, which may be running.

    Returns a remark on each thing that the configuration names and the copy lacks.
    """
    named, remarks = plan_backup(source)
    target = Home(folder)
    _check_homes(source, target)
    with checks.open_whole(source) as stored:
        try:
            _prepare(source, target)
            in_data = os.listdir(source.data_path)
            kept = set(in_data) - _NOT_COPIED(source.data_path, in_data)
            for name in ("ipcrt.toml", *named, *(f"data/{name}" for name in kept)):
                _copy(Path(source.path), Path(target.path), Path(name))
            database.copy_as_backup(stored, f"{target.store_path}.new")
            os.rename(f"{target.store_path}.new", target.store_path)
            sync_path_to(target.data_path)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot back up {source.path} to {target.path}: {error}") from None
    return remarks


def _check_homes(source: Home, target: Home) -> None:
    try:
        os.stat(source.store_path)
    except PermissionError:
        raise Denied(f"only the user who runs the system can read {source.data_path}") from None
    except FileNotFoundError:
        source.check_store_in_reach()
        raise StoreError(
            f"there is no store in {source.path}; give the right one with --home"
        ) from None
    has_run = os.path.exists(target.store_id_path) and os.path.getsize(target.store_id_path)
    if has_run or os.path.lexists(target.store_path):
        raise Conflict(f"{target.path} already holds a store; back up into a new folder")


def _prepare(source: Home, target: Home) -> None:
    """The empty store-id keeps a backup that is cut short from being served with no messages."""
    os.makedirs(target.path, exist_ok=True)
    if not os.listdir(target.path):  # The home's mode may be all that protects a password.
        with suppress(PermissionError):
            allowed = os.stat(source.path).st_mode | stat.S_IRWXU | stat.S_ISVTX
            os.chmod(target.path, os.stat(target.path).st_mode & allowed)
    Path(target.store_id_path).unlink(missing_ok=True)
    target.prepare()
    Path(target.store_id_path).touch(0o600)


def _copy(source: Path, target: Path, name: Path, above: tuple[Path, ...] = ()) -> None:
    """Follows links, so that the copy stands alone. Sockets and pipes hold nothing to copy."""
    original, copy, real = source / name, target / name, (source / name).resolve()
    if original.is_file():
        _make_folders(source, target, name.parent)
        with suppress(FileNotFoundError):  # It has gone meanwhile.
            copy.unlink(missing_ok=True)
            copy.touch(0o600)  # A password is never open to others, even for a moment.
            sync(shutil.copy2(original, copy))
            sync(copy.parent)
    elif original.is_dir() and real not in (*above, source.resolve(), target.resolve()):
        _make_folders(source, target, name)
        for inner in os.listdir(original):
            _copy(source, target, name / inner, (*above, real))


def _make_folders(source: Path, target: Path, name: Path) -> None:
    if not (target / name).is_dir():
        _make_folders(source, target, name.parent)
        (target / name).mkdir(0o700)
        (target / name).chmod((source / name).stat().st_mode | stat.S_IRWXU)
        sync((target / name).parent)
