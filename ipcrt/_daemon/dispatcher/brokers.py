"""This system's side of the queues that live on a broker.

Each is two queues here. Sends wait in the stored `ipcrt.out.NAME` until the broker has them. Apps
read `NAME`, which holds copies of the few messages that have been fetched for them. The gateway
connects as a *carrier*, `ipcrt.for.NAME`, to empty the one and fill the other.
"""

import logging
from typing import Any

from msgspec import structs

from ipcrt._base.names import CARRIER_PREFIX, OUTGOING_PREFIX
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App, Leg
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.queues.definitions import Standing
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.store import database
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import ConfigError, Denied

log = logging.getLogger("ipcrt.dispatcher")


class Replicas:
    def __init__(
        self, system: str, loop: Loop, queues: Queues, storage: Storage, standing: Standing
    ) -> None:
        self._system, self._queues = system, queues
        self._storage, self._standing = storage, standing
        self._awaiting_hunger: dict[int, list[Asked]] = {}  # by the number of the queue
        loop.on_notice[lib.IPCRT_READER_WAITING] = self._hungry

    def check_config(self, config: Config) -> None:
        for name in config.replicated():
            queue = self._queues.by_name.get(name)
            if queue and queue.kind == "standing" and queue.holds_messages:
                raise ConfigError(f"[queue.{name}]: drain it before it is given a `broker`")

    def remove_unwanted(self, config: Config) -> None:
        """Nothing fetched is lost: the broker still has it."""
        for queue in list(self._queues.by_name.values()):
            name = queue.name.removeprefix(OUTGOING_PREFIX)
            if name in config.replicated():
                if queue.kind == "standing":
                    queue.close_routes()
                    self._standing.delete(queue)
            elif queue.kind == "replicated":
                self._awaiting_hunger.pop(queue.number, None)
                self._queues.delete(queue, 0)
            elif queue.kind == "outgoing" and not self._standing.delete_if_empty(queue):
                log.warning("%r has no broker now, but holds messages, so it stays", queue.name)

    def apply_config(self, config: Config) -> None:
        for name, asked in config.replicated().items():
            retries = {"max_deliveries": asked.max_deliveries, "retry_delay": asked.retry_delay}
            fetched = QueueSettings(broker=asked.broker, on_expiry=asked.on_expiry, **retries)  # type: ignore[arg-type]
            self._provide(name, "replicated", fetched)
            sending = structs.replace(asked, **dict.fromkeys(retries))
            if self._provide(OUTGOING_PREFIX + name, "outgoing", sending):
                definition = database.QueueDefinition(sending, False)
                self._storage.write([database.put_queue(OUTGOING_PREFIX + name, definition)])

    def _provide(self, name: str, kind: str, asked: QueueSettings) -> bool:
        """Returns whether anything changed."""
        if not (queue := self._queues.by_name.get(name)):
            self._queues.create(name, kind, asked)
        elif queue.asked != asked:
            queue.configure(asked)
            queue.close_routes()
        else:
            return False
        return True

    def carried_by(self, app: App) -> Queue | None:
        """The queue that the app fills, if it is a carrier."""
        if not app.name.startswith(CARRIER_PREFIX):
            return None
        queue = self._queues.by_name.get(app.name.removeprefix(CARRIER_PREFIX))
        return queue if queue and queue.kind == "replicated" else None

    def leg_for(self, carrier: App, queue: Queue, request: control.OpenRoute) -> Leg:
        """A carrier's route names the first sender in `to`, and its id prefix in `confirm_to`."""
        origin = Origin(
            id_prefix=int(request.confirm_to or "", 16) % 2**64,
            sender=request.to,
            type=request.type or "",
            to=f"{queue.name}@{self._system}",
            path=f"{request.to.partition('@')[2]}\n{self._system}",
            relay=f"{carrier.id_prefix:x}",  # Its receipts must not go to the first sender.
        )
        return Leg(origin.checked(), queue, True)

    def carrier_left(self, app: App) -> None:
        if queue := self.carried_by(app):
            self._awaiting_hunger.pop(queue.number, None)
            lib.ipcrt_queue_recall(queue.core)

    def _queue_of(self, asked: Asked) -> Queue:
        if queue := self.carried_by(asked.peer.app):
            return queue
        raise Denied("only the gateway of a replicated queue may ask that")

    def await_reader(self, asked: Asked, _: control.AwaitReader) -> None:
        queue = self._queue_of(asked)
        self._awaiting_hunger.setdefault(queue.number, []).append(asked)
        lib.ipcrt_queue_watch_for_reader(queue.core)

    def _hungry(self, notice: Any) -> None:
        for asked in self._awaiting_hunger.pop(notice.subject, ()):
            asked.answer()

    def untaken(self, asked: Asked, request: control.Untaken) -> None:
        core = self._queue_of(asked).core
        lib.ipcrt_drain(ffi.NULL)
        count = lib.ipcrt_queue_recall(core) if request.recall else lib.ipcrt_queue_stored(core, 0)
        lib.ipcrt_drain(ffi.NULL)
        asked.answer(count)
