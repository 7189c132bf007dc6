"""Changing the links in `ipcrt.toml`, keeping its comments, layout, line ends, mode and owner."""

import codecs
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from ipcrt._base import owner
from ipcrt._base.home import Home, sync
from ipcrt._config.loading import parse, read_bytes
from ipcrt._config.model import Config
from ipcrt._config.rules import Allow
from ipcrt.errors import ConfigError, Denied

_ERASED = "ipcrt erases this line"


@contextmanager
def locked(home: Home) -> Iterator[None]:
    """Hold this from reading the file or the keys until the change is in force, or undone."""
    try:
        home.prepare()
        lock = home.open_private("edit.lock")
    except PermissionError as error:
        raise Denied(f"only the user who runs the system can change {error.filename}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


class Editor:
    def __init__(self, path: str) -> None:
        self._path = path
        self._original = read_bytes(path)
        self.before = parse(self._original, path)
        text = self._original.decode("utf-8-sig").replace("\r\n", "\n")
        self._document: Any = tomlkit.parse(f"{text.rstrip()}\n\n" if text else "")

    def set_link(self, name: str, settings: dict[str, Any]) -> None:
        self._document.setdefault("link", tomlkit.table(is_super_table=True))
        if name in self.before.link:
            self._document["link"][name].update(settings)
        else:
            self._document["link"][name] = settings
            _leave_a_line_after(self._document["link"][name])

    def set_listen(self, address: str) -> None:
        self._document.setdefault("bridge", {})
        self._document["bridge"]["listen"] = address

    def allow(self, system: str, patterns: list[str]) -> None:
        if Allow(system=system, send=patterns) not in self.before.allow:
            self._document.setdefault("allow", tomlkit.aot())
            (rules := self._document["allow"]).append({"system": system, "send": patterns})
            _leave_a_line_after(rules[-1])

    def add_hop(self, pattern: str, link: str) -> None:
        self._document.setdefault("route", {})
        self._document["route"].setdefault(pattern, [])
        if link not in (hops := self._document["route"][pattern]):
            hops.append(link)

    def remove_link(self, name: str) -> None:
        """Remove the link, its place in the routes, and the rules that allow it by name."""
        _erase(self._document["link"], name)
        for pattern, hops in self.before.route.items():
            if set(hops) == {name}:
                del self._document["route"][pattern]
            elif name in hops:
                self._document["route"][pattern] = [hop for hop in hops if hop != name]
        for index, rule in reversed(list(enumerate(self.before.allow))):
            if rule.system == name:
                _erase(self._document["allow"], index)
                if not self._document["allow"]:
                    del self._document["allow"]  # No [[allow]] could follow `allow = []`.

    def save(self) -> Config:
        """Raises ValueError, and writes nothing, if the changes have made the file bad."""
        lines = tomlkit.dumps(self._document).rstrip().split("\n")
        text = "".join(f"{line}\n" for line in lines if not line.endswith(_ERASED))
        data = (text.replace("\n", "\r\n") if b"\r\n" in self._original else text).encode()
        if self._original.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data
        try:
            after = parse(data, "nothing was changed")
        except ConfigError as error:
            raise ValueError(str(error)) from None
        self._write(data)
        return after

    def restore(self) -> None:
        self._write(self._original)

    def _write(self, data: bytes) -> None:
        try:
            is_roots = owner.has_switched() and owner.is_roots_alone(self._path)
            with owner.as_root() if is_roots else nullcontext():
                _replace(Path(self._path).resolve(), data)
        except PermissionError as error:
            reason = f"cannot replace {self._path} and keep its owner: {error.strerror}"
            raise Denied(f"{reason}; nothing was changed") from None


def _replace(target: Path, data: bytes) -> None:
    if not target.exists():
        target.touch()
    was = target.stat()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with open(new := Path(folder, target.name), "xb") as file:
            shutil.copystat(target, new)  # with any access control list
            file.write(data)
            file.flush()
            with owner.as_root():
                os.fchown(file.fileno(), was.st_uid, -1)
                with suppress(PermissionError):  # A user can give it only a group of their own.
                    os.fchown(file.fileno(), -1, was.st_gid)
            os.fsync(file.fileno())
        new.rename(target)
    sync(target.parent)


def _leave_a_line_after(table: Any) -> None:
    if isinstance(table, Table):
        table.add(tomlkit.nl())


def _erase(parent: Any, key: str | int) -> None:
    """To tomlkit the comments above the next table are part of this one, and they must stay."""
    if isinstance(table := parent[key], Table) and "#" in table.as_string():
        table.clear()
        table.comment(_ERASED)
    else:
        del parent[key]
