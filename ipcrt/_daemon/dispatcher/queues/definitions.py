"""Defining, changing and deleting queues, with the store and ipcrt.toml kept in step."""

import logging
from collections.abc import Callable

from msgspec import structs

from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.storage import Storage, Then
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import MAX_QUEUES, Queue, Queues
from ipcrt._daemon.store import tables
from ipcrt._protocol import control
from ipcrt._protocol.settings import STANDING_DEFAULTS, QueueSettings
from ipcrt.errors import ConfigError, Conflict

log = logging.getLogger("ipcrt.dispatcher")


class Definitions:
    def __init__(self, current: CurrentConfig, queues: Queues, storage: Storage) -> None:
        self._current, self._queues, self._storage = current, queues, storage
        self.on_changed: list[Callable[[Queue], None]] = []

    def check_config(self, config: Config) -> None:
        for name in config.queue:
            if (queue := self._queues.by_name.get(name)) and queue.kind in (
                Kind.OWN,
                Kind.TEMPORARY,
            ):
                raise ConfigError(
                    f"[queue.{name}]: an app is connected under that name; close it first"
                )
        if len(config.queue) > MAX_QUEUES:
            raise ConfigError(f"a system has at most {MAX_QUEUES:,} standing queues")
        for alias in config.alias:  # The file was checked under the host's name, not the system's.
            config.resolve(alias, self._current.system)

    def apply_config(self, config: Config) -> None:
        queues = self._queues
        queues.limit_dead_letters(config.dead)
        lib.ipcrt_drain(ffi.NULL)
        for name, asked in config.queue.items():
            if asked.broker is None:
                queue = queues.by_name.get(name) or queues.create(name, Kind.STANDING, asked)
                if not queue.configured or queue.asked != asked:
                    self.change(queue, asked, configured=True)
        for queue in list(queues.by_name.values()):
            if queue.configured and queue.name not in config.queue:
                self._unconfigure(queue)

    def _unconfigure(self, queue: Queue) -> None:
        if self.delete_if_empty(queue):
            return
        log.warning("%r is gone from ipcrt.toml but holds messages, so it stays", queue.name)
        notifying = [trigger for trigger in queue.asked.triggers or () if trigger.run is None]
        self.change(queue, structs.replace(queue.asked, triggers=notifying or None, topics=None))

    def change(
        self, queue: Queue, asked: QueueSettings, then: Then | None = None, configured: bool = False
    ) -> None:
        was_persistent, old_limits = queue.settings.persistent, queue.limit_texts
        queue.configure(asked, configured)
        # A route was told the queue's default and its limits, and whether it is synchronous.
        for route in list(queue.routes):
            if was_persistent != queue.settings.persistent:
                route.close()
            else:
                route.close_if_outdated()
        if old_limits != queue.limit_texts:
            for connection in {route.connection for route in queue.routes}:
                connection.notify(control.LimitsChanged(queue.number, queue.limit_texts))
        lib.ipcrt_drain(ffi.NULL)
        for listener in self.on_changed:
            listener(queue)
        if queue.kind is not Kind.OWN:
            self.save(queue, then)
        elif then:
            then(None)

    def save(self, queue: Queue, then: Then | None = None) -> None:
        definition = tables.QueueDefinition(queue.asked, queue.configured)
        self._storage.write([tables.put_queue(queue.name, definition)], then)

    def delete(self, queue: Queue, then: Then | None = None) -> None:
        self._queues.delete(queue, lib.IPCRT_DELETED)
        self._storage.write([tables.drop_queue(queue.name)], then)

    def delete_if_empty(self, queue: Queue) -> bool:
        queue.close_routes()
        if is_empty := not queue.holds_messages:
            self.delete(queue)
        return is_empty

    def check_agrees(self, queue: Queue, asked: QueueSettings) -> None:
        replicated = self._current.config.replicated().get(queue.name)
        settings = replicated.over(STANDING_DEFAULTS) if replicated else queue.settings
        for key, value in asked.given().items():
            if (actual := getattr(settings, key)) != value:
                raise Conflict(
                    f"the queue {queue.name!r} exists with {key} = {actual!r}, not {value!r}; "
                    "use `alter` to change it"
                )
