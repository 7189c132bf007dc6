"""The lanes to the bridge manager, which connects as one app for each link that is up.

Each such app takes frames from an outbound queue of its own, and all send to one inbound queue.
An exception in the code of links only cuts a link, since a restart of the dispatcher would cost
every app its non-persistent messages.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ipcrt._base.names import RUNTIME_APP
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.origins import intern
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.links.protocol.frames import BadFrame
from ipcrt._protocol.origin import Origin

log = logging.getLogger("ipcrt.links")

_FRAMES_A_TURN = 64
_BACKED_UP_BYTES = 1 << 20  # More would only delay urgent messages behind the rest.
_OVERFLOW_BYTES = 64 << 20  # Frames in transit are dropped past this; their sources send again.


class LinkLanes:
    def __init__(self, loop: Loop, system: str, arenas: Arenas, inbound: Queue) -> None:
        self._loop, self._arenas, self._inbound = loop, arenas, inbound
        self.apps: dict[str, App] = {}  # by neighbour, as are the next two
        self.errors: dict[str, str] = {}
        self._outbound: dict[str, Queue] = {}
        self._neighbours: dict[int, str] = {}  # by the id prefix of the app
        self._origin = intern(Origin(0, f"{RUNTIME_APP}@{system}", "", ""))
        self._frame = ffi.new("struct ipcrt_frame *")

    def add(self, neighbour: str, app: App, outbound: Queue) -> None:
        self.apps[neighbour], self._outbound[neighbour] = app, outbound
        self._neighbours[app.id_prefix] = neighbour
        self.errors.pop(neighbour, None)

    def remove(self, neighbour: str) -> None:
        del self._neighbours[self.apps.pop(neighbour).id_prefix], self._outbound[neighbour]

    def set_error(self, neighbour: str, error: str) -> None:
        self.errors[neighbour] = error

    def transmit(self, neighbour: str, head: bytes, tail: bytes | memoryview = b"") -> None:
        queue = self._outbound.get(neighbour)
        if queue and lib.ipcrt_queue_bytes(queue.core) < _OVERFLOW_BYTES:
            arena = self._arenas.own(queue) if len(tail) >= lib.IPCRT_BULK_BYTES else ffi.NULL
            rest = ffi.from_buffer(tail) if tail else b""
            lib.ipcrt_frame_send(queue.core, self._origin, arena, head, len(head), rest, len(tail))

    def has_room(self, neighbour: str) -> bool:
        core = self._outbound[neighbour].core
        if lib.ipcrt_queue_bytes(core) < _BACKED_UP_BYTES:
            return True
        lib.ipcrt_queue_watch_for_room(core, _BACKED_UP_BYTES)
        return False

    def read(self, receive: Callable[[str, memoryview], None]) -> bool:
        """Pass on a turn's frames, but none of an app that has gone. Returns if more may wait."""
        frame = self._frame
        for _ in range(_FRAMES_A_TURN):
            if not lib.ipcrt_frame_next(self._inbound.core, frame):
                return False
            if not (neighbour := self._neighbours.get(frame.id_prefix)):
                continue
            try:
                receive(neighbour, ffi.buffer(frame.bytes, frame.size))
            except BadFrame as error:
                self.errors[neighbour] = f"{neighbour!r} sent a bad frame: {error}"
                log.warning("closed the link: %s", self.errors[neighbour])
                self.apps[neighbour].connection.end(orderly=True)
            except Exception as error:
                self.cut_link(neighbour, error)
        lib.ipcrt_frame_release(frame)
        return True

    def cut_link(self, neighbour: str | None, error: Exception) -> None:
        """Cut the link whose code has raised, or every link if it was working for none."""
        whose = "the links" if neighbour is None else f"the link to {neighbour!r}"
        log.error("closed %s after an internal error", whose, exc_info=error)
        for name, app in self.apps.items():
            if neighbour in (None, name):
                self.errors[name] = f"an internal error ({type(error).__name__}); see the log"
                self._loop.call_soon(partial(app.connection.end, orderly=True))

    @contextmanager
    def cut_on_error(self, neighbour: str | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.cut_link(neighbour, error)
