"""How much memory a process may use: the machine's, or less if a control group limits it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Past memory.high a process is not killed, but is throttled to a standstill.
_LIMIT_FILES = "memory.max", "memory.high", "memory.limit_in_bytes"
# Version 1 reports the limits of all ancestors, even those that a namespace hides.
_INHERITED_LIMIT = re.compile(r"^hierarchical_memory_limit (\d+)$", re.MULTILINE)


def memory_limit(pid: int | None = None, proc: Path = Path("/proc")) -> int:
    """In bytes, for `pid` or this process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for mount, group in _memory_groups(pid, proc):
        limits += map(int, _INHERITED_LIMIT.findall(_read(mount / group / "memory.stat")))
        for folder in group, *group.parents:
            values = (_read(mount / folder / name).strip() for name in _LIMIT_FILES)
            limits += (int(value) for value in values if value.isdecimal())  # or "max"
    return min(limits)


def _memory_groups(pid: int | None, proc: Path) -> Iterator[tuple[Path, PurePosixPath]]:
    """Each mount that shows the process's memory group, with the group's path below it."""
    paths = {}
    for line in _lines(proc / str(pid or "self") / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(proc / "self" / "mountinfo"):
        fields = line.split(" ")
        kind, _, options = fields[-3:]
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            root, mount = (Path(_unescape(field)) for field in fields[3:5])
            for group in _below(mount, root, paths[kind], pid or os.getpid()):
                yield mount, group


def _below(mount: Path, root: Path, path: PurePosixPath, pid: int) -> Iterator[PurePosixPath]:
    """`root`, the group at the top of the mount, and `path` start at the namespace's root."""
    if path.is_relative_to(root):
        if ".." not in (group := path.relative_to(root)).parts:
            yield group
    elif set(root.parts[1:]) == {".."}:
        # It was mounted outside the namespace, which hides the names of the groups in between.
        for folder in mount.glob("*/" * len(root.parts[1:])):
            if str(pid) in _lines(folder.joinpath(*path.parts[1:], "cgroup.procs")):
                yield PurePosixPath(folder.relative_to(mount), *path.parts[1:])


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _lines(path: Path) -> list[str]:
    return _read(path).split("\n")[:-1]


def _read(path: Path) -> str:
    """Empty if the group has no such file, or this process may not see it."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
