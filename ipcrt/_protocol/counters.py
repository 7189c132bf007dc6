"""The counters segment, which the dispatcher writes and reports read without disturbing it.

It is a header and then a slot for each app and queue: a label, followed by the counters of
csrc/dispatcher/api.h. Only the user who runs the system can open it; other admins, and anyone
who cannot see its /dev/shm, get the same bytes from the dispatcher.

The state of the links is JSON, cut into parts that take a slot each and bear its checksum. The
header names the checksum in force, so a writer that is stopped in mid-change leaves the old state.
"""

import functools
import hashlib
import os
import struct
import zlib

import msgspec
import posix_ipc
import psutil
from msgspec import Struct

from ipcrt._base import kernel
from ipcrt._base.home import Home
from ipcrt._base.names import TRANSMISSION_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._protocol import admin, control

SLOT_BYTES = 320
KINDS = (
    "free",
    "app",
    "own",
    "standing",
    "dead",
    "transmission",
    "late",
    "temporary",
    "links",
    "outgoing",
    "replicated",
)
# Protocol, slots, two pids, start, the system's name, the links' checksum.
HEADER = struct.Struct(f"=IIiid{lib.IPCRT_MAX_NAME}sI")
LABEL = struct.Struct(f"=Qqq{lib.IPCRT_MAX_NAME}s")  # kind, pid or size, uid, name
PART_BYTES = SLOT_BYTES - 24
PART = struct.Struct(f"=Qqq{PART_BYTES}s")  # kind, checksum, place in the order, text
_READ_ATTEMPTS = 5


class AppCounters(Struct):
    name: str
    pid: int
    uid: int
    sent: int
    received: int
    unacked: int
    waiting: int


class QueueCounters(Struct):
    name: str
    kind: str
    size: int | None
    depth: int
    bytes: int
    unacked: int
    waiting: int
    consumers: int
    arrived: int
    taken: int
    dropped: int
    expired: int
    dead_lettered: int
    kept: int  # dead letters that stay until they are removed
    kept_bytes: int


class Counters(Struct):
    system: str
    supervisor_pid: int
    dispatcher_pid: int
    started: float
    apps: list[AppCounters]
    queues: list[QueueCounters]
    links: list[control.LinkStatus]
    late_replies: int = 0  # whose requesters had gone


def segment_name(home: Home) -> str:
    folder = os.stat(home.run_path)
    return "/ipcrt-" + hashlib.sha256(f"{folder.st_dev}:{folder.st_ino}".encode()).hexdigest()[:24]


def read(home: Home) -> Counters:
    return Reader(home).read()


def ask(home: Home) -> Counters:
    """The counters from the dispatcher, which first catches up with what has been sent."""
    counters = _parse(admin.ask(home, control.ReadCounters(), bytes))
    assert counters
    return counters


class Reader:
    """For reading again and again. It connects only to learn who is serving, since connections
    would pile up before a dispatcher that is stuck.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._server: tuple[int, int] | None = None  # the supervisor's pid and uid

    def read(self) -> Counters:
        if counters := self._read_shared():
            return counters
        with admin.connect(self._home) as channel:
            self._server = kernel.credentials(channel)[:2]
        return self._read_shared() or ask(self._home)

    def _read_shared(self) -> Counters | None:
        for _ in range(_READ_ATTEMPTS):
            if not (data := self._server and _read_segment(self._home, *self._server)):
                break
            if counters := _parse(data):
                return counters
        return None


def _read_segment(home: Home, supervisor: int, owner: int) -> bytes | None:
    try:
        segment = posix_ipc.SharedMemory(segment_name(home), read_only=True)
    except (posix_ipc.Error, OSError):
        return None
    with open(segment.fd, "rb", buffering=0) as file:
        header = file.read(SLOT_BYTES)
        if os.fstat(segment.fd).st_uid != owner or len(header) < SLOT_BYTES:
            return None
        protocol, slots, writer_parent, writer, *_ = HEADER.unpack_from(header)
        current = writer_parent == supervisor and _is_running(writer)
        if protocol != lib.IPCRT_PROTOCOL or not current:
            return None
        return header + file.read(slots * SLOT_BYTES)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _parse(data: bytes) -> Counters | None:
    """None if the state of the links changed while `data` was being read."""
    _, _, supervisor, dispatcher, started, system, checksum = HEADER.unpack_from(data)
    counters = Counters(_text(system), supervisor, dispatcher, started, [], [], [])
    parts: dict[int, bytes] = {}
    for at in range(SLOT_BYTES, len(data), SLOT_BYTES):
        kind, number, uid, name = LABEL.unpack_from(data, at)
        if KINDS[kind] == "app":
            values = _values(data, at, "struct ipcrt_app_counters")
            counters.apps.append(AppCounters(_text(name), number, uid, **values))
        elif KINDS[kind] == "links":
            _, whose, place, text = PART.unpack_from(data, at)
            if whose == checksum:
                parts[place] = text
        elif KINDS[kind] == "late":
            counters.late_replies = _values(data, at, "struct ipcrt_queue_counters")["arrived"]
        elif kind:
            values = _values(data, at, "struct ipcrt_queue_counters")
            size = None if number < 0 else number
            counters.queues.append(QueueCounters(_text(name), KINDS[kind], size, **values))
    state = b"".join(parts[place] for place in sorted(parts)).rstrip(b"\0")
    if zlib.crc32(state) != checksum:
        return None
    counters.links = _links(state, counters.queues)
    return counters


def _links(state: bytes, queues: list[QueueCounters]) -> list[control.LinkStatus]:
    """The links, with the present counts from their transmission queues."""
    links = msgspec.json.decode(state or b"[]", type=list[control.LinkStatus])
    by_name = {queue.name: queue for queue in queues}
    for link in links:
        if queue := by_name.get(TRANSMISSION_PREFIX + link.name):
            link.backlog, link.in_doubt = queue.depth + queue.unacked, queue.unacked
    return links


@functools.cache
def _fields(c_type: str) -> list[str]:
    return [name for name, _ in ffi.typeof(c_type).fields]


def _values(data: bytes, slot_at: int, c_type: str) -> dict[str, int]:
    fields = _fields(c_type)
    values = struct.unpack_from(f"={len(fields)}Q", data, slot_at + LABEL.size)
    return dict(zip(fields, values, strict=True))


def _text(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode(errors="replace")  # It may be in mid-change.
