"""One connection of a link: frames from the socket go to the lanes, and frames from them go out.

Neither way has a queue of its own. Nothing is taken from the lanes while the socket is full, and
nothing is read from the socket while the lanes are.
"""

import gc
import time
from collections.abc import Callable
from select import EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT

from ipcrt._client.connection import Lost
from ipcrt._client.operation import Operation
from ipcrt._daemon.links.bridge import framing
from ipcrt._daemon.links.bridge.framing import BATCH_BYTES
from ipcrt._daemon.links.bridge.lanes import Lanes
from ipcrt._daemon.links.bridge.loop import Loop, Task
from ipcrt._daemon.links.bridge.network import explain
from ipcrt._daemon.links.bridge.tls import TlsConnection, closed
from ipcrt.errors import Error

HEARTBEAT_SECONDS = 2.0
SILENT_BEATS = 4  # Counted, not timed, so that a pause of this process is not blamed on the peer.

_FAILURES = OSError, Error, Lost
_RUNG = 1 << 30  # Beside the socket's events: the dispatcher's bell.


class Relay:
    """`on_failure` is told why it ended, or "" if the dispatcher ended it, which knows why."""

    def __init__(
        self,
        loop: Loop,
        connection: TlsConnection,
        lanes: Lanes,
        on_open: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self.connection = connection
        self.since = time.monotonic()
        self.answers = 0
        self._loop, self._lanes, self._on_failure = loop, lanes, on_failure
        self._reader = framing.Reader(connection, self._on_control)
        self._writer = framing.Writer(connection)
        self._controls: set[int] = set()  # to be sent
        self._stalled = True  # the lanes are full, or what has been read has not been looked at
        self._events = EPOLLIN
        self._silent_beats = 0
        self._bell = -1
        self._next_turn = self._next_beat = 0
        self._opening = Task(loop, self._open(on_open))

    def close(self) -> None:
        if self._bell < 0:
            self._opening.cancel()
        self._release()

    def probe(self) -> None:
        """Ask the peer to answer, which adds to `answers`."""
        self._controls.add(framing.PROBE)
        if self._bell >= 0:
            self._turn()

    def _release(self) -> None:
        self._loop.cancel(self._next_turn)
        self._loop.cancel(self._next_beat)
        self._loop.forget(self._bell)
        self._loop.forget(self.connection.socket.fileno())
        self._lanes.close()
        self.connection.socket.close()
        # A relay's buffers are held by cycles, and this process makes too few objects to set off
        # a full collection by itself.
        self._loop.call_in(0, gc.collect)

    def _fail(self, error: Exception) -> None:
        self._release()
        self._on_failure("" if isinstance(error, Lost) else explain(error))

    def _open(self, on_open: Callable[[], None]) -> Operation[None]:
        try:
            yield from self._lanes.open()
        except _FAILURES as error:
            self._fail(error)
            return
        on_open()
        self._bell = self._lanes.connection.bell
        self._loop.watch(self._bell, lambda _: self._turn(_RUNG))
        self._loop.watch(self.connection.socket.fileno(), self._turn, self._events)
        self._beat()

    def _beat(self) -> None:
        self._silent_beats += not self._stalled
        if self._silent_beats > SILENT_BEATS:
            silence = SILENT_BEATS * HEARTBEAT_SECONDS
            self._fail(TimeoutError(f"nothing was heard for {silence:.0f} s"))
            return
        self._next_beat = self._loop.call_in(HEARTBEAT_SECONDS, self._beat)
        self._controls.add(framing.HEARTBEAT)
        self._turn()

    def _on_control(self, word: int) -> None:
        if word == framing.PROBE:
            self._controls.add(framing.ANSWER)
        self.answers += word == framing.ANSWER

    def _turn(self, events: int = 0) -> None:
        dispatcher = self._lanes.connection
        try:
            seen = dispatcher.signal
            if self._stalled or events & (EPOLLIN | EPOLLHUP | EPOLLERR):
                self._receive(events)
            if events & EPOLLOUT and self._writer.unsent:
                self._writer.flush()
            more = not self._writer.unsent and self._transmit()
            if events & _RUNG:
                dispatcher.woken()
            self._lanes.end_turn()
        except _FAILURES as error:
            self._fail(error)
            return
        # Asking whether the socket is writable brings the next turn at once, if it is.
        wanted = (0 if self._stalled else EPOLLIN) | (
            EPOLLOUT if more or self._writer.unsent else 0
        )
        if wanted != self._events:
            self._events = wanted
            self._loop.watch(self.connection.socket.fileno(), self._turn, wanted)
        if not dispatcher.arm(seen):
            self._loop.cancel(self._next_turn)
            self._next_turn = self._loop.call_in(0, self._turn)

    def _receive(self, events: int) -> None:
        if not self._stalled:
            if self._reader.receive():
                self._silent_beats = 0
        elif events & (EPOLLHUP | EPOLLERR):
            raise closed()
        elif not self._lanes.has_room():
            return
        self._stalled = False
        while (frame := self._reader.next_frame()) is not None:
            if not self._lanes.put(frame):
                self._stalled = True
                return

    def _transmit(self) -> bool:
        """Send a batch, and return whether there may be more."""
        writer, outgoing = self._writer, self.connection.outgoing
        while self._controls:
            writer.add_control(self._controls.pop())
        while outgoing.pending < BATCH_BYTES and (frames := self._lanes.take()):
            for frame in frames:
                writer.add(frame.view)
        if size := outgoing.pending:
            writer.flush()
        return size >= BATCH_BYTES
