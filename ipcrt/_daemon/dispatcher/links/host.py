"""The dispatcher as the link protocol's `Host`: lanes, queues and the store."""

import time
from collections.abc import Callable

import msgspec

from ipcrt._core import lib
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.links.intake import Intake
from ipcrt._daemon.dispatcher.links.lanes import LinkLanes
from ipcrt._daemon.dispatcher.links.transmission import DOUBT_KEY, TransmissionQueues
from ipcrt._daemon.links.protocol.frames import Stream
from ipcrt._daemon.links.protocol.host import Mark
from ipcrt._daemon.store import tables

_MARK_KEY = "mark "
_EVERYTHING = 2**63 - 1
_AGEING_SECONDS = 1.0


class LinkHost:
    now = staticmethod(time.monotonic)

    def __init__(
        self,
        loop: Loop,
        transmission: TransmissionQueues,
        storage: Storage,
        lanes: LinkLanes,
        intake: Intake,
        run: Callable[[Callable[[], None]], None],
    ) -> None:
        """`run` makes each callback into the protocol."""
        self._loop, self._transmission, self._storage, self._run = loop, transmission, storage, run
        self.transmit, self.has_room, self.cut_link = lanes.transmit, lanes.has_room, lanes.cut_link
        self.admit, self.give_up = intake.admit, transmission.give_up
        self._defaults_are_ageing = False

    def _then(self, then: Callable[[bool], None]) -> Callable[[Exception | None], None]:
        return lambda error: self._run(lambda: then(error is None))

    def save_mark(self, mark: Mark, then: Callable[[bool], None]) -> None:
        key = _mark_key(mark.source, mark.stream)
        statement = tables.put_state(key, msgspec.msgpack.encode(mark))
        self._storage.write_provisionally(statement, self._then(then))

    def forget_mark(self, source: str, stream: Stream) -> None:
        self._storage.write([tables.drop_state(_mark_key(source, stream))])

    def save(self, key: str, value: bytes, then: Callable[[bool], None]) -> None:
        self._storage.write([tables.put_state(key, value)], self._then(then))

    def after_commit(self, then: Callable[[bool], None]) -> None:
        self._storage.write([], self._then(then))

    def set_reachable(self, system: str, reachable: bool) -> None:
        if not reachable:
            self._transmission.forget_defaults(system)
        through = _EVERYTHING if reachable else lib.ipcrt_last_number()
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
    return _MARK_KEY + msgspec.json.encode((source, stream)).decode()


def saved_marks(state: dict[str, bytes]) -> list[Mark]:
    keys = (key for key in state if key.startswith(_MARK_KEY))
    return [msgspec.msgpack.decode(state[key], type=Mark) for key in keys]
