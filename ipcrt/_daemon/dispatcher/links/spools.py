"""Transmission queues as the link protocol reads them."""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from ipcrt import _core
from ipcrt._base.names import TRANSMISSION_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.routing.fetch import Payload
from ipcrt._daemon.links.protocol.frames import Refused, SpoolKey
from ipcrt._daemon.links.protocol.host import Packed
from ipcrt._daemon.store.reader import Reader

log = logging.getLogger("ipcrt.links")

_records = ffi.new("char[]", 256 << 10)
_records_view = memoryview(ffi.buffer(_records))  # valid until the next pack
_size, _priority = ffi.new("size_t *"), ffi.new("unsigned *")
_message = ffi.new("struct ipcrt_message *")


class CoreSpool:
    def __init__(self, owner: "Spools", core: "_core.CSpool", priority: int) -> None:
        self._owner, self._core, self._priority = owner, core, priority
        key = ffi.unpack(lib.ipcrt_spool_retain(core, _size), _size[0])
        sender, to, queue, _ = key.decode().split("\0")
        self.key: SpoolKey = sender, to, priority
        self.system = queue.removeprefix(TRANSMISSION_PREFIX)
        self._packed = ffi.new("struct ipcrt_packed *")
        self._loaded: tuple[int, bytes | None] = 0, None  # a large payload from the disk

    def pack(self, after: int, epoch: int, budget: int) -> Packed | None:
        packed = self._packed
        if not lib.ipcrt_spool_pack(
            self._core, self._priority, after, epoch, _records, budget, packed
        ):
            return None
        origins = [self._owner.for_the_wire(packed.origins[i]) for i in range(packed.origin_count)]
        return Packed(
            packed.epoch,
            packed.first,
            packed.last,
            packed.count,
            packed.large,
            packed.urgent,
            origins,
            _records_view[: packed.size],
            packed.more,
        )

    def holds(self, number: int) -> bool:
        return bool(lib.ipcrt_spool_describe(self._core, self._priority, number, _message))

    def read(self, number: int, offset: int, size: int) -> memoryview | None:
        if not self.holds(number):
            return None
        if body := _message.body:
            data = lib.ipcrt_body_pin(body)
            lib.ipcrt_body_unpin(body)  # The frame is encoded before anything can free it.
            return memoryview(ffi.buffer(data + offset, size))
        if self._loaded[0] != number:
            self._load(number, Payload(_message))
        if (payload := self._loaded[1]) is None:
            return None
        if offset + size == len(payload):
            self._loaded = 0, None
        return memoryview(payload)[offset : offset + size]

    def _load(self, number: int, payload: Payload) -> None:
        def loaded(reading: Future[bytes]) -> None:
            payload.release()
            failure = reading.exception()
            if failure:
                log.error("%s", failure)
            if self._loaded[0] == number:
                self._loaded = (
                    (number, reading.result()) if payload.sound and not failure else (0, None)
                )
            self._owner.loop.call_later(1 if failure else 0, self._report_loaded)

        self._loaded = number, None
        self._owner.loop.in_worker(lambda: payload.read(self._owner.reader.pieces), loaded)

    def _report_loaded(self) -> None:
        if self._owner.open.get((self._core, self._priority)) is self:
            self._owner.on_loaded(self)

    def ack(self, epoch: int, through: int, refused: list[Refused]) -> bool:
        runs = sorted(refused) or ffi.NULL
        return bool(
            lib.ipcrt_spool_ack(self._core, self._priority, epoch, through, runs, len(refused))
        )

    def bounce(self, first: int, last: int, forbidden: list[str]) -> bool:
        types = [ffi.new("char[]", type.encode()) for type in forbidden]
        return bool(
            lib.ipcrt_spool_bounce(self._core, self._priority, first, last, types, len(types))
        )

    def is_empty(self) -> bool:
        return bool(lib.ipcrt_spool_is_empty(self._core, self._priority))

    def close(self) -> None:
        self._owner.forget(self._core, self._priority)
        lib.ipcrt_spool_release(self._core)


class Spools:
    def __init__(
        self,
        loop: Loop,
        reader: Reader,
        for_the_wire: Callable[["_core.COrigin"], bytes],
        on_loaded: Callable[[CoreSpool], None],
    ) -> None:
        self.loop, self.reader = loop, reader
        self.for_the_wire, self.on_loaded = for_the_wire, on_loaded
        self.open: dict[tuple[_core.CSpool, int], CoreSpool] = {}

    def next_dirty(self) -> CoreSpool | None:
        if not (core := lib.ipcrt_spool_next_dirty(_priority)):
            return None
        key = core, _priority[0]
        if key not in self.open:
            self.open[key] = CoreSpool(self, *key)
        return self.open[key]

    def forget(self, core: "_core.CSpool", priority: int) -> None:
        del self.open[core, priority]
