"""The dispatcher as the link protocol's `Host`: lanes, queues and the store."""

import time
from collections.abc import Callable

import msgspec

from ipcrt._base.names import RUNTIME_APP, TRANSMISSION_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.origins import intern
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.links.intake import Intake
from ipcrt._daemon.dispatcher.links.transmission import DOUBT_KEY, TransmissionQueues
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.links.protocol.frames import Stream
from ipcrt._daemon.links.protocol.host import Admitted, Arrival, Mark, OnVerdict
from ipcrt._daemon.store import database
from ipcrt._protocol.origin import Origin

MARK_KEY = "mark "
EVERYTHING = 2**63 - 1
_BACKED_UP_BYTES = 1 << 20  # More would only delay urgent messages behind the rest.
_OVERFLOW_BYTES = 64 << 20  # Frames in transit are dropped past this; their origins send again.
_AGEING_SECONDS = 1.0


class LinkHost:
    now = staticmethod(time.monotonic)

    def __init__(
        self,
        loop: Loop,
        system: str,
        transmission: TransmissionQueues,
        queues: Queues,
        storage: Storage,
        arenas: Arenas,
        intake: Intake,
        run: Callable[[Callable[[], None]], None],
        cut_link: Callable[[str, Exception], None],
    ) -> None:
        """`run` calls back into the protocol."""
        self._transmission, self._queues, self._storage = transmission, queues, storage
        self._arenas, self.intake, self._run = arenas, intake, run
        self._loop, self._defaults_are_ageing = loop, False
        self._cut_link = cut_link
        self.lanes: dict[str, App] = {}
        self.outlets: dict[str, Queue] = {}
        self._origin = intern(Origin(0, f"{RUNTIME_APP}@{system}", "", ""))

    def cut_link(self, neighbour: str, error: Exception) -> None:
        self._cut_link(neighbour, error)

    def transmit(self, neighbour: str, head: bytes, tail: bytes | memoryview = b"") -> None:
        outlet = self.outlets.get(neighbour)
        if outlet and lib.ipcrt_queue_bytes(outlet.core) < _OVERFLOW_BYTES:
            arena = self._arenas.own(outlet) if len(tail) >= lib.IPCRT_BULK_BYTES else ffi.NULL
            rest = ffi.from_buffer(tail) if tail else b""
            lib.ipcrt_frame_send(outlet.core, self._origin, arena, head, len(head), rest, len(tail))

    def has_room(self, neighbour: str) -> bool:
        core = self.outlets[neighbour].core
        if lib.ipcrt_queue_bytes(core) < _BACKED_UP_BYTES:
            return True
        lib.ipcrt_queue_watch_for_room(core, _BACKED_UP_BYTES)
        return False

    def admit(
        self, arrival: Arrival, admitted: Admitted, saving: bool, on_verdict: OnVerdict
    ) -> None:
        self.intake.admit(arrival, admitted, saving, on_verdict)

    def _then(self, then: Callable[[bool], None]) -> Callable[[Exception | None], None]:
        return lambda error: self._run(lambda: then(error is None))

    def save_mark(self, mark: Mark, then: Callable[[bool], None]) -> None:
        key = _mark_key(mark.source, mark.stream)
        statement = database.put_state(key, msgspec.msgpack.encode(mark))
        self._storage.write_provisionally(statement, self._then(then))

    def forget_mark(self, source: str, stream: Stream) -> None:
        self._storage.write([database.drop_state(_mark_key(source, stream))])

    def save(self, key: str, value: bytes, then: Callable[[bool], None]) -> None:
        self._storage.write([database.put_state(key, value)], self._then(then))

    def after_commit(self, then: Callable[[bool], None]) -> None:
        self._storage.write([], self._then(then))

    def give_up(self, system: str, outcome: int, older_than: float) -> None:
        queue = self._queues.by_name.get(TRANSMISSION_PREFIX + system)
        if queue and older_than < 1e9:
            lib.ipcrt_queue_give_up(queue.core, outcome, int(older_than * 1e9))

    def set_reachable(self, system: str, reachable: bool) -> None:
        if not reachable:
            self._transmission.forget_defaults(system)
        through = EVERYTHING if reachable else lib.ipcrt_last_number()
        self.save(DOUBT_KEY + system, b"%d" % through, lambda _: None)

    def learn_default(self, to: str, persistent: bool) -> None:
        self._transmission.learn_default(to, persistent)
        if not persistent and not self._defaults_are_ageing:
            self._age_defaults()

    def _age_defaults(self) -> None:
        self._defaults_are_ageing = self._transmission.forget_old_defaults()
        if self._defaults_are_ageing:
            self._loop.call_later(_AGEING_SECONDS, self._age_defaults)


def _mark_key(source: str, stream: Stream) -> str:
    return MARK_KEY + msgspec.json.encode((source, stream)).decode()
