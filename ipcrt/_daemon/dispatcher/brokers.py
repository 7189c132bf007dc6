"""This system's side of the queues that live on a broker.

Each is two queues here. Sends wait in the stored `ipcrt.out.NAME` until the broker has them. Apps
read `NAME`, which holds copies of the few messages that have been fetched for them. The gateway
connects as a *broker port*, `ipcrt.for.NAME`, to empty the one and fill the other.
"""

import logging
from contextlib import suppress

from msgspec import structs

from ipcrt._base.names import BROKER_PORT_PREFIX, OUTGOING_PREFIX
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transport
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, Target
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import ConfigError, Denied

log = logging.getLogger("ipcrt.dispatcher")


class Brokers(Transport):
    prefix = BROKER_PORT_PREFIX

    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        queues: Queues,
        definitions: Definitions,
        handlers: Handlers,
    ) -> None:
        self._current, self._queues, self._definitions = current, queues, definitions
        self._awaiting_reader: dict[int, list[Call]] = {}  # by the number of the queue
        loop.on_notice[lib.IPCRT_READER_WAITING] = lambda notice: self._reader_waits(notice.subject)
        handlers.for_apps(control.AwaitReader, self._await_reader)
        handlers.for_apps(control.Untaken, self._untaken)

    def serves(self, name: str) -> bool:
        return name in self._current.config.replicated()

    def check_config(self, config: Config) -> None:
        for name in config.replicated():
            queue = self._queues.by_name.get(name)
            if queue and queue.kind is Kind.STANDING and queue.holds_messages:
                raise ConfigError(f"[queue.{name}]: drain it before it is given a `broker`")

    def _remove_unwanted(self, config: Config) -> None:
        """Nothing fetched is lost: the broker still has it."""
        for queue in list(self._queues.by_name.values()):
            name = queue.name.removeprefix(OUTGOING_PREFIX)
            if name in config.replicated():
                if queue.kind is Kind.STANDING:
                    queue.close_routes()
                    self._definitions.delete(queue)
            elif queue.kind is Kind.REPLICATED:
                self._awaiting_reader.pop(queue.number, None)
                self._queues.delete(queue, 0)
            elif queue.kind is Kind.OUTGOING and not self._definitions.delete_if_empty(queue):
                log.warning("%r has no broker now, but holds messages, so it stays", queue.name)

    def apply_config(self, config: Config) -> None:
        self._remove_unwanted(config)
        for name, asked in config.replicated().items():
            retries = {"max_deliveries": asked.max_deliveries, "retry_delay": asked.retry_delay}
            fetched = QueueSettings(broker=asked.broker, on_expiry=asked.on_expiry, **retries)  # type: ignore[arg-type]
            self._provide(name, Kind.REPLICATED, fetched)
            sending = structs.replace(asked, **dict.fromkeys(retries))
            if changed := self._provide(OUTGOING_PREFIX + name, Kind.OUTGOING, sending):
                self._definitions.save(changed)

    def _provide(self, name: str, kind: Kind, asked: QueueSettings) -> Queue | None:
        """Returns the queue if it is new or has changed."""
        if not (queue := self._queues.by_name.get(name)):
            return self._queues.create(name, kind, asked)
        if queue.asked == asked:
            return None
        queue.configure(asked)
        queue.close_routes()
        return queue

    def _filled_by(self, port: App) -> Queue:
        queue = self._queues.by_name.get(port.name.removeprefix(self.prefix))
        if port.name.startswith(self.prefix) and queue and queue.kind is Kind.REPLICATED:
            return queue
        raise Denied("only the gateway of a replicated queue may ask that")

    def target(self, app: App, request: control.OpenRoute) -> Target:
        """A broker port's route names the first sender in `to`, and gives its id prefix."""
        queue, system = self._filled_by(app), self._current.system
        origin = Origin(
            id_prefix=(request.id_prefix or 0) % 2**64,
            sender=request.to,
            type=request.type or "",
            to=f"{queue.name}@{system}",
            path=f"{request.to.partition('@')[2]}\n{system}",
            relay=f"{app.id_prefix:x}",  # The port's receipts must not go to the first sender.
        )
        return Target(origin.checked(), queue, True)

    def source(self, app: App) -> Queue:
        return self._queues.find(OUTGOING_PREFIX + self._filled_by(app).name)

    def check_source(self, queue: Queue) -> None:
        if queue.kind is Kind.OUTGOING and self.serves(queue.name.removeprefix(OUTGOING_PREFIX)):
            raise Denied(f"only its gateway takes from {queue.name!r}; `browse` it instead")

    def disconnected(self, app: App) -> None:
        with suppress(Denied):  # A reload may have deleted the queue.
            queue = self._filled_by(app)
            self._awaiting_reader.pop(queue.number, None)
            lib.ipcrt_queue_recall(queue.core)

    def _await_reader(self, app: App, call: Call, _: control.AwaitReader) -> None:
        queue = self._filled_by(app)
        self._awaiting_reader.setdefault(queue.number, []).append(call)
        lib.ipcrt_queue_watch_for_reader(queue.core)

    def _reader_waits(self, queue_number: int) -> None:
        for call in self._awaiting_reader.pop(queue_number, ()):
            call.answer()

    def _untaken(self, app: App, call: Call, request: control.Untaken) -> None:
        core = self._filled_by(app).core
        lib.ipcrt_drain(ffi.NULL)
        count = lib.ipcrt_queue_recall(core) if request.recall else lib.ipcrt_queue_stored(core, 0)
        lib.ipcrt_drain(ffi.NULL)
        call.answer(count)
