"""The dispatcher as a whole: building its parts, lowest first, and reloading and stopping them."""

import logging
import operator
import socket
import time

from ipcrt._base.home import Home
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.common import logs
from ipcrt._daemon.dispatcher.apps.app import Apps
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.lifecycle import Lifecycle
from ipcrt._daemon.dispatcher.apps.listener import Listener
from ipcrt._daemon.dispatcher.apps.transport import Transports
from ipcrt._daemon.dispatcher.base import configuration
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.counters_writer import Segment
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.base.quotas import Quotas
from ipcrt._daemon.dispatcher.base.signer import Signer
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.brokers import Brokers
from ipcrt._daemon.dispatcher.links.intake import Intake
from ipcrt._daemon.dispatcher.links.transmission import TransmissionQueues
from ipcrt._daemon.dispatcher.links.transport import Links
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import stored_kind
from ipcrt._daemon.dispatcher.queues.queue import Queues
from ipcrt._daemon.dispatcher.routing.feeds import Feeds
from ipcrt._daemon.dispatcher.routing.fetch import Fetcher
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.dispatcher.routing.routes import Routes
from ipcrt._daemon.dispatcher.routing.system_messages import SystemMessages
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.routing.tracers import Tracers
from ipcrt._daemon.dispatcher.services.management import Management
from ipcrt._daemon.dispatcher.services.presence import Presence
from ipcrt._daemon.dispatcher.services.programs import Programs
from ipcrt._daemon.dispatcher.services.temporary import TemporaryQueues
from ipcrt._daemon.dispatcher.services.triggers import Triggers
from ipcrt._daemon.store import checks, tables
from ipcrt._protocol import control
from ipcrt.errors import ConfigError, Error

log = logging.getLogger("ipcrt.dispatcher")

IDLE_SECONDS = 60.0
_LAST_COMMIT_SECONDS = 20.0
_access_rules = operator.attrgetter("allow", "deny", "alias", "system_alias", "route")


class System:
    def __init__(
        self, home: Home, config: Config, listening: socket.socket, on_demand: bool
    ) -> None:
        self._home, self._on_demand = home, on_demand
        home.check_store_in_reach()  # The system's name would have gone with it.
        name = configuration.system_name(home, config.system)
        self._idle_timer: Timer | None = None

        self.loop = loop = Loop()
        self.segment = segment = Segment(home, name)
        self.queues = queues = Queues(name, segment)
        try:
            state = self._restore()
            self._storage = storage = Storage(loop, home)
        except Error:
            segment.withdraw()
            raise
        signer = Signer(storage, state)
        self._current = current = CurrentConfig(name, config)
        self._quotas = quotas = Quotas(config)
        self._definitions = definitions = Definitions(current, queues, storage)

        self.apps = apps = Apps()
        self._transports = transports = Transports()
        handlers = Handlers(loop, current, apps)
        self._arenas = arenas = Arenas(loop, quotas, handlers)
        self._listener = Listener(loop, listening, quotas, apps, handlers)
        self._lifecycle = Lifecycle(
            loop, current, quotas, segment, queues, definitions, apps, arenas, transports, handlers
        )

        replies, tracers = Replies(name, loop, queues, signer, apps), Tracers(name, handlers)
        transmission = TransmissionQueues(current, queues, definitions, state)
        resolver = Resolver(current, queues, replies, transmission)
        messages = SystemMessages(loop, current, queues, resolver)
        topics = Topics(current, queues, definitions, resolver, handlers)
        self._routes = Routes(current, resolver, replies, topics, tracers, transports, handlers)
        self._feeds = feeds = Feeds(resolver, replies, transports, handlers)
        Fetcher(loop, storage.reader, arenas, resolver, handlers)

        self._programs = programs = Programs(loop, home)
        self._triggers = Triggers(loop, current, queues, definitions, feeds, messages, programs)
        self._management = Management(
            loop, current, storage, queues, definitions, resolver, topics, self._triggers, handlers
        )
        Presence(loop, apps, resolver, messages, handlers)
        TemporaryQueues(loop, current, quotas, queues, apps, handlers)

        intake = Intake(current, queues, transmission, arenas, resolver, replies, tracers)
        self._links = Links(
            loop, current, segment, storage, signer, state, queues, transmission,
            apps, arenas, intake, messages, handlers,
        )  # fmt: skip
        transports += self._links, Brokers(loop, current, queues, definitions, handlers)

        handlers.for_admins(control.Reload, self._reload_for)
        handlers.for_admins(control.Stop, lambda *_: loop.stop())
        handlers.for_admins(control.ReadCounters, self._counters_for)
        apps.on_left.append(lambda *_: self._restart_idle_timer())
        self._check(config)
        self._apply(config, rules_changed=False)
        segment.publish()
        self._restart_idle_timer()

    def _restore(self) -> dict[str, bytes]:
        """Bring back the stored queues and messages, and return the rest of the stored state."""
        with checks.open_for_start(self._home) as stored:
            for name, each in tables.read_queues(stored).items():
                self.queues.create(
                    name, stored_kind(name), each.settings, configured=each.configured
                )
            tables.restore_messages(stored)
            return tables.read_state(stored)

    def _check(self, config: Config) -> None:
        self._definitions.check_config(config)
        self._triggers.check_config(config)
        for transport in self._transports:
            transport.check_config(config)

    def _apply(self, config: Config, rules_changed: bool) -> None:
        self._quotas.reconfigure(config)
        for transport in self._transports:
            transport.apply_config(config)
        self._definitions.apply_config(config)
        self._triggers.start()
        self._management.aliases_changed()
        self._lifecycle.review()
        for app in list(self.apps.by_name.values()):
            self._routes.review(app)
            self._feeds.review(app)
        if rules_changed:
            self._arenas.retire_all()
        for transport in self._transports:
            transport.config_applied(rules_changed)

    def _counters_for(self, call: Call, _: control.ReadCounters) -> None:
        lib.ipcrt_drain(ffi.NULL)
        self._links.show()
        call.answer(self.segment.snapshot())

    def _reload_for(self, call: Call, _: control.Reload) -> None:
        self.reload()
        call.answer()

    def reload(self) -> None:
        home, before = self._home, self._current.config
        try:
            config, data = configuration.read_for_reload(home)
            if configuration.system_name(home, config.system) != self._current.system:
                raise ConfigError(f"{home.config_path}: `system` changes only at a restart")
            self._check(config)
            self._current.replace(config)
        except ConfigError as error:
            log.error("the old configuration stays in force: %s", error)
            raise
        configuration.remember(home, data)
        logs.setup("dispatcher", config.log)
        self._apply(config, _access_rules(before) != _access_rules(config))
        configuration.announce()
        lib.ipcrt_drain(ffi.NULL)
        log.info("reloaded %s", home.config_path)

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._on_demand and not self.apps.by_name:
            self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        triggered = (queue for queue in self.queues.by_name.values() if queue.settings.triggers)
        working = self._programs or any(queue.holds_messages for queue in triggered)
        config = self._current.config
        listening = config.bridge.listen or config.stomp.listen or config.metrics.listen
        linked = config.link or config.replicated()
        if self.apps.by_name or linked or listening or lib.ipcrt_volatile_count() or working:
            self._restart_idle_timer()
        else:
            log.info("nothing has used this system for a minute")
            self.loop.stop()

    def run(self) -> None:
        log.info("serving %r in %s", self._current.system, self._home.path)
        while not self.loop.stopping:
            self.loop.run_once()
        self._listener.stop()
        self._triggers.stop()
        self._programs.terminate()
        for app in self.apps.by_name.values():
            app.close_routes_and_feeds()
        self._finish_commits()  # So that every send under way gets its status.
        for app in list(self.apps.by_name.values()):
            app.connection.end(orderly=True)
        self._finish_commits()
        self.loop.stop_workers()
        self._storage.close()
        self.segment.withdraw()
        if lost := lib.ipcrt_volatile_count():
            log.warning("%d non-persistent messages go with the runtime", lost)
        if lost := lib.ipcrt_volatile_letter_count():
            log.warning("%d non-persistent dead letters go with the runtime", lost)
        log.info("stopped")
        self._programs.wait()

    def _finish_commits(self) -> None:
        deadline = time.monotonic() + _LAST_COMMIT_SECONDS
        self.loop.run_once(0)
        while self._storage.has_commits_to_make and time.monotonic() < deadline:
            self.loop.run_once(1_000_000)
