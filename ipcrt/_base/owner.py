"""Root acting as the owner of a home.

The owner controls the home's links and configuration, so whatever follows them must have only the
owner's rights. Root's stay in the saved user id, for `as_root`. An exec gives them up.
"""

import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from ipcrt._base.home import Home
from ipcrt.errors import Denied


def invoking_user() -> int:
    """Who ran the command, whomever it acts as."""
    return os.getresuid()[2]


def has_switched() -> bool:
    return invoking_user() == 0 != os.geteuid()


def become(home: Home) -> None:
    """Take the user and groups of the home's owner, if this is root and that is someone else."""
    if os.geteuid() != 0 or not (owned := _first_of_another_user(home)):
        return
    import ctypes  # noqa: F401 (as_root needs it, and so cannot be used to load it)

    uid, gid = owned.st_uid, owned.st_gid or owned.st_uid
    groups, variables = [gid], {"HOME": home.path, "USER": str(uid)}
    with suppress(KeyError):  # A bare number, as containers have, is not on record.
        user = pwd.getpwuid(uid)
        gid, groups = user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)
        variables = {"HOME": user.pw_dir, "USER": user.pw_name}
    try:
        os.setgroups(groups)
        os.setresgid(gid, gid, os.getegid())
        os.setresuid(uid, uid, 0)
    except OSError as error:
        raise Denied(f"cannot act as user {uid}, who owns {home.path}: {error.strerror}") from None
    if not home.is_default:  # Else HOME is that user's already, and locates the home.
        os.environ.update(variables, LOGNAME=variables["USER"])
    sys.meta_path[sys.meta_path.index(PathFinder)] = _RootPathFinder


def _first_of_another_user(home: Home) -> os.stat_result | None:
    """The first that root does not own of: the home (or its parent), its data, links to it."""
    way = _existing_ancestry(home.path)
    folder = next(path for path in way if path.exists())
    candidates = [folder.resolve(), Path(home.data_path), *filter(Path.is_symlink, way)]
    statuses = (path.lstat() for path in candidates if os.path.lexists(path))
    return next((found for found in statuses if found.st_uid != 0), None)


def _existing_ancestry(path: str) -> list[Path]:
    return list(filter(os.path.lexists, (Path(path), *Path(path).parents)))


@contextmanager
def as_root() -> Iterator[None]:
    """After `become`, give this thread alone root's rights to files; otherwise do nothing."""
    if not has_switched():
        yield
        return
    libc = sys.modules["ctypes"].CDLL(None)
    uid, gid = libc.setfsuid(0), libc.setfsgid(os.getresgid()[2])
    try:
        yield
    finally:
        libc.setfsgid(gid)
        libc.setfsuid(uid)


def is_roots_alone(path: str) -> bool:
    """Whether no other user has a say in where the absolute `path` leads."""
    with as_root():
        for each in _existing_ancestry(path):
            found = each.lstat()
            if stat.S_ISLNK(found.st_mode):
                is_safe = each.exists() and is_roots_alone(str(each.parent / each.readlink()))
            else:  # In a sticky folder, others cannot replace what is root's.
                is_safe = not found.st_mode & 0o022 or bool(found.st_mode & stat.S_ISVTX)
            if found.st_uid != 0 or not is_safe:
                return False
    return True


def provide_folder(path: str) -> None:
    """Give the owner a new or empty folder that root has named, in a place that is root's."""
    if not (has_switched() and is_roots_alone(path)):
        return
    with as_root():
        os.makedirs(path, exist_ok=True)
        # Someone may have got there first, in a folder such as /tmp.
        if is_roots_alone(path) and not os.listdir(path):
            os.chown(path, os.geteuid(), os.getegid())


class _RootPathFinder(PathFinder):
    """Root's Python may be where the owner cannot read it. Modules still run as the owner."""

    @classmethod
    def find_spec(cls, *arguments: Any, **keywords: Any) -> ModuleSpec | None:
        with as_root():
            spec = super().find_spec(*arguments, **keywords)
        for method in "get_code", "create_module":
            if spec and hasattr(spec.loader, method):
                setattr(spec.loader, method, as_root()(getattr(spec.loader, method)))
        return spec
