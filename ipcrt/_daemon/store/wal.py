"""The write-ahead log that a crash leaves behind. commits.py writes the log and checkpoints it.

SQLite takes a damaged frame for the end of its log, and silently forgets every commit after it.
`last-commit` shows that, except after a power cut and in a store of format 1. Then two things can
still show that the log had been synced further: its index, the -shm file, which may not outlast a
power cut; and the log itself, since a commit is synced before the next one begins.
"""

import os
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from ipcrt._base.home import sync

PAGE_BYTES = 4096
_INDEX = struct.Struct("=12x?3xI12x4s4s")
_HEADER = struct.Struct(">I12x4s4s8x")  # the magic, whose last bit gives a byte order; salts
_FRAME = struct.Struct(">4xI4s4sII")  # nonzero if it ends a commit, salts, the running checksum
_FRAME_BYTES = _FRAME.size + PAGE_BYTES
INDEX_BYTES = _INDEX.size


def files_of(path: str) -> tuple[str, str, str]:
    """The database, its log and the log's index. SQLite puts those beside the target of a link."""
    real = os.path.realpath(path) if os.path.islink(path) else path
    return path, f"{real}-wal", f"{real}-shm"


def has_contents(path: str) -> bool:
    return os.path.exists(log := files_of(path)[1]) and os.path.getsize(log) > 0


def sync_leftovers(path: str) -> None:
    """SQLite recovers a commit whose writer died before syncing it, and leaves it unsynced."""
    with suppress(FileNotFoundError):
        sync(files_of(path)[1])


def read_index(data: bytes) -> tuple[bool, int, bytes, bytes]:
    """Whether the index is ready, how many pages the log's commits have, and the log's salts."""
    return _INDEX.unpack_from(data.ljust(_INDEX.size, b"\0"))


def examine(path: str) -> tuple[str | None, bool]:
    """Returns any damage, and whether the log has a sound commit. Nothing may be writing it."""
    _, log, index = map(Path, files_of(path))
    if not log.exists():
        return None, False
    if index.exists() and not os.access(index, os.W_OK, effective_ids=True):
        return None, has_contents(path)
    before = index.read_bytes() if index.exists() else b""
    reader = sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)
    with closing(reader), suppress(sqlite3.DatabaseError):
        reader.execute("PRAGMA user_version")  # SQLite now indexes what is sound of the log.
    _, synced, *old_salts = read_index(before)
    ready, sound, *salts = read_index(index.read_bytes() if index.exists() else b"")
    damage = None
    with log.open("rb") as file:
        # A log that starts over changes both salts.
        if sound < synced and set(salts) & set(old_salts):
            index.write_bytes(before)  # So that the next start finds the same.
            damage = f"only {sound:,} of the {synced:,} pages in its -wal file are sound"
        elif ready and _has_synced_commit_after(file, sound, salts):
            damage = f"its -wal file has commits beyond the {sound:,} pages that are sound"
    return damage, sound > 0


def _has_synced_commit_after(log: BinaryIO, sound: int, salts: list[bytes]) -> bool:
    """Old salts mark an earlier round of the log. Commits that failed have nothing chained on."""
    magic, *written_salts = _HEADER.unpack(log.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    if not any(b"".join(salts)):  # SQLite has not recognised the header.
        salts = written_salts
    log.seek(_HEADER.size + sound * _FRAME_BYTES)
    frame = log.read(_FRAME_BYTES)
    while len(following := log.read(_FRAME_BYTES)) == _FRAME_BYTES:
        ends_commit, *its_salts, _, _ = _FRAME.unpack_from(frame)
        if ends_commit and set(its_salts) & set(salts) and _continues(frame, following, magic):
            return True
        frame = following
    return False


def _continues(frame: bytes, following: bytes, magic: int) -> bool:
    summed = following[:8] + following[_FRAME.size :]
    if summed == frame[:8] + frame[_FRAME.size :]:  # Some builds pad a commit with repeats.
        return False
    first, second = _FRAME.unpack_from(frame)[-2:]
    for one, other in struct.iter_unpack(">II" if magic & 1 else "<II", summed):
        first = (first + one + second) & 0xFFFF_FFFF
        second = (second + other + first) & 0xFFFF_FFFF
    return (first, second) == _FRAME.unpack_from(following)[-2:]
