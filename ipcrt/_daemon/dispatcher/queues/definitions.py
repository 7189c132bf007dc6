"""Changing and deleting queues, with the store, topics, triggers and configuration kept in step."""

import logging
from collections.abc import Iterable

from msgspec import structs

from ipcrt._base import names
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.storage import Storage, Then
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.services.triggers import Triggers, check_no_cycle
from ipcrt._daemon.store import database
from ipcrt._protocol import control
from ipcrt._protocol.settings import STANDING_DEFAULTS, QueueSettings, Trigger
from ipcrt.errors import ConfigError, Conflict, Full

log = logging.getLogger("ipcrt.dispatcher")

MAX_QUEUES = 20_000


class Standing:
    def __init__(
        self,
        directory: Directory,
        queues: Queues,
        storage: Storage,
        triggers: Triggers,
        topics: Topics,
    ) -> None:
        self._directory, self._queues = directory, queues
        self._storage, self._triggers, self._topics = storage, triggers, topics
        directory.make_transmission_queue = self._make_transmission_queue

    def check_config(self, config: Config) -> None:
        for name in config.queue:
            if (queue := self._queues.by_name.get(name)) and queue.kind in ("own", "temporary"):
                raise ConfigError(
                    f"[queue.{name}]: an app is connected under that name; close it first"
                )
        if len(config.queue) > MAX_QUEUES:
            raise ConfigError(f"a system has at most {MAX_QUEUES:,} standing queues")
        for alias in config.alias:  # The file was checked under the host's name, not the system's.
            config.resolve(alias, self._directory.system)
        try:
            self.check_no_cycle(config, config.queue, [*self._queues.by_name, *config.queue])
        except Conflict as cycle:
            raise ConfigError(str(cycle)) from None

    def check_no_cycle(
        self, config: Config, changes: dict[str, QueueSettings], starts: Iterable[str]
    ) -> None:
        def triggers_of(name: str) -> list[Trigger]:
            if name in changes:
                return changes[name].triggers or []
            queue = self._queues.by_name.get(name)
            # One that leaves the file keeps its triggers only if it stays for its messages.
            if queue and (not queue.configured or name in config.queue or queue.holds_messages):
                return queue.asked.triggers or []
            return []

        check_no_cycle(starts, triggers_of, config, self._directory.system)

    def apply_config(self, config: Config) -> None:
        self._queues.limit_dead_letters(config.dead)
        lib.ipcrt_drain(ffi.NULL)
        for name, asked in config.queue.items():
            if asked.broker is not None:
                continue
            queue = self._queues.by_name.get(name) or self._queues.create(name, "standing", asked)
            if not queue.configured or queue.asked != asked:
                queue.configured = True
                self.change(queue, asked)
        for queue in list(self._queues.by_name.values()):
            if queue.configured and queue.name not in config.queue:
                self._unconfigure(queue)
            elif queue.kind == "standing":
                self._triggers.update(queue, queue.settings.triggers or [])

    def _transmission_settings(self, system: str) -> QueueSettings:
        link = self._directory.router.link_for(system)
        return link.queue if link else QueueSettings()

    def _make_transmission_queue(self, system: str) -> Queue:
        if len(self._queues.by_name) - self._queues.standing_count >= 2 * MAX_QUEUES:
            raise Full(f"there are too many queues for one more, to {system!r}")
        asked = self._transmission_settings(system)
        queue = self._queues.create(names.TRANSMISSION_PREFIX + system, "transmission", asked)
        definition = database.QueueDefinition(asked, False)
        self._storage.write([database.put_queue(queue.name, definition)])
        return queue

    def apply_links(self, config: Config) -> None:
        """A transmission queue with nowhere to go stays until its messages are settled."""
        for system in config.link:
            self._directory.transmission_queue(system)
        for queue in list(self._queues.by_name.values()):
            system = queue.name.removeprefix(names.TRANSMISSION_PREFIX)
            if queue.kind != "transmission":
                continue
            if not self._directory.router.hops(system) and not queue.holds_messages:
                self.delete(queue)
            elif queue.asked != (asked := self._transmission_settings(system)):
                self.change(queue, asked)

    def _unconfigure(self, queue: Queue) -> None:
        if self.delete_if_empty(queue):
            return
        log.warning("%r is gone from ipcrt.toml but holds messages, so it stays", queue.name)
        queue.configured = False
        notifying = [trigger for trigger in queue.asked.triggers or () if trigger.run is None]
        self.change(queue, structs.replace(queue.asked, triggers=notifying or None, topics=None))

    def change(self, queue: Queue, asked: QueueSettings, then: Then | None = None) -> None:
        before = queue.settings, queue.limit_texts
        queue.configure(asked)
        self._topics.update(queue)
        # A route was told the queue's default and its limits, and whether it is synchronous.
        changed = before[0].persistent != queue.settings.persistent
        for route in list(queue.routes):
            if changed or route.synchronous != lib.ipcrt_route_synchronous(route.core):
                route.close()
        if before[1] != queue.limit_texts:
            for app in {route.app for route in queue.routes}:
                app.peer.notify(control.LimitsChanged(queue.number, queue.limit_texts))
        lib.ipcrt_drain(ffi.NULL)
        if queue.kind == "own":
            if then:
                then(None)
            return
        self._triggers.update(queue, queue.settings.triggers or [])
        definition = database.QueueDefinition(asked, queue.configured)
        self._storage.write([database.put_queue(queue.name, definition)], then)

    def delete(self, queue: Queue, then: Then | None = None) -> None:
        self._triggers.update(queue, [])
        self._queues.delete(queue, lib.IPCRT_DELETED)
        self._storage.write([database.drop_queue(queue.name)], then)

    def delete_if_empty(self, queue: Queue) -> bool:
        queue.close_routes()
        if is_empty := not queue.holds_messages:
            self.delete(queue)
        return is_empty

    def check_agrees(self, queue: Queue, asked: QueueSettings) -> None:
        replicated = self._directory.config.replicated().get(queue.name)
        settings = replicated.over(STANDING_DEFAULTS) if replicated else queue.settings
        for key, value in asked.given().items():
            if (actual := getattr(settings, key)) != value:
                raise Conflict(
                    f"the queue {queue.name!r} exists with {key} = {actual!r}, not {value!r}; "
                    "use `alter` to change it"
                )
