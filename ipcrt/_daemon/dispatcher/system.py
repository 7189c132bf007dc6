"""The dispatcher as a whole: its start, its requests, reloading and stopping."""

import logging
import mmap
import operator
import os
import socket
import time
from collections.abc import Callable
from typing import Any

from ipcrt._base import kernel
from ipcrt._base.home import Home
from ipcrt._base.names import LINK_PREFIX
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.common import logs
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.apps.lifecycle import Sessions
from ipcrt._daemon.dispatcher.base import configuration
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.base.quotas import Quotas, refusal_for
from ipcrt._daemon.dispatcher.base.segment import Segment
from ipcrt._daemon.dispatcher.base.signer import Signer
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.brokers import Replicas
from ipcrt._daemon.dispatcher.links.manager import Links
from ipcrt._daemon.dispatcher.queues.definitions import Standing
from ipcrt._daemon.dispatcher.queues.queue import Queues, stored_kind
from ipcrt._daemon.dispatcher.routing.fetch import Payloads
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._daemon.dispatcher.routing.routes import Traffic
from ipcrt._daemon.dispatcher.routing.system_messages import Post
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.services.management import Management
from ipcrt._daemon.dispatcher.services.presence import Presence
from ipcrt._daemon.dispatcher.services.temporary import Temporary
from ipcrt._daemon.dispatcher.services.triggers import Triggers
from ipcrt._daemon.store import database, shortfall, space
from ipcrt._protocol import control
from ipcrt.errors import ConfigError, Denied, Error, Full

log = logging.getLogger("ipcrt.dispatcher")

IDLE_SECONDS = 60.0
_LAST_COMMIT_SECONDS = 20.0
Handler = Callable[[Asked, Any], None]


class System:
    def __init__(
        self, home: Home, config: Config, listener: socket.socket, on_demand: bool
    ) -> None:
        self.home, self._on_demand = home, on_demand
        home.check_store_in_reach()  # The system's name would have gone with it.
        self.name = configuration.system_name(home, config.system)
        self.stopping = False
        self._idle_timer: Timer | None = None
        self.loop = loop = Loop()
        self._start_core()
        self.segment = Segment(home, self.name)
        self.queues = Queues(self.name, self.segment)
        try:
            self.storage, link_state = self._open_store()
        except Error:
            self.segment.withdraw()
            raise
        self.signer = Signer(self.storage, link_state)
        replies = Replies(self.name, loop, self.queues, self.signer)
        self.directory = directory = Directory(self.name, config, self.queues, replies)
        self.post = Post(loop, directory, self.queues)
        self.triggers = Triggers(loop, home, self.post)
        self.topics = topics = Topics(directory, self.queues)
        self.presence = Presence(directory, self.post)
        self.standing = Standing(directory, self.queues, self.storage, self.triggers, topics)
        self.management = Management(loop, directory, self.queues, self.storage, self.standing)
        self.replicas = Replicas(self.name, loop, self.queues, self.storage, self.standing)
        self.traffic = Traffic(directory, topics, self.triggers, self.replicas)
        self.quotas = Quotas(config)
        self.temporary = Temporary(loop, directory, self.queues, self.quotas)
        self.arenas = Arenas(loop, self.quotas)
        self.payloads = Payloads(loop, directory, self.arenas, self.storage.reader, self.serve)
        self.sessions = Sessions(self, listener, self._request)
        self.links = Links(self, link_state)
        self._open_handlers, self._app_handlers = self._handlers()
        self._check_queues(config)
        self._apply_queues(config)
        self.standing.apply_links(config)
        self.links.show()
        self.segment.publish()
        self.app_left()

    def _check_queues(self, config: Config) -> None:
        self.standing.check_config(config)
        self.replicas.check_config(config)

    def _apply_queues(self, config: Config) -> None:
        self.replicas.remove_unwanted(config)
        self.replicas.apply_config(config)
        self.standing.apply_config(config)
        self.management.aliases_changed()

    def _start_core(self) -> None:
        lib.ipcrt_keep_heap()
        self.alive_fd = kernel.memfd("alive")
        os.ftruncate(self.alive_fd, 4)
        self._alive = ffi.from_buffer(mmap.mmap(self.alive_fd, 4))
        kernel.seal(self.alive_fd, kernel.ONE_WRITER)
        if not lib.ipcrt_start(self.loop.epoll.fileno(), self._alive):
            raise kernel.last_error()

    def _open_store(self) -> tuple[Storage, dict[str, bytes]]:
        database.create_if_new(self.home)
        space.empty_ballast(self.home.store_path)  # Even reading the store needs a little room.
        with shortfall.open_whole(self.home, starting=True) as stored:
            for name, definition in database.read_queues(stored).items():
                queue = self.queues.create(name, stored_kind(name), definition.settings)
                queue.configured = definition.configured
            database.restore_messages(stored)
            link_state = database.read_state(stored)
        Links.restore_doubt(list(self.queues.by_name.values()), link_state)
        return Storage(self.loop, self.home), link_state

    def _handlers(self) -> tuple[dict[type, Handler], dict[type, Handler]]:
        """Those for any connection, and those for an app."""
        management, directory = self.management, self.directory
        return {
            control.Hello: self.sessions.hello,
            control.Reload: self._for_admins(self._reload_for),
            control.Stop: self._for_admins(lambda asked, _: self.stop()),
            control.LinkReport: self._for_admins(self.links.report),
            control.Trace: self._for_admins(directory.tracers.collect),
            control.Ping: self._for_admins(self.links.ping),
            control.ReadCounters: self._for_admins(self._counters_for),
        }, {
            control.Goodbye: lambda asked, goodbye: asked.peer.end(goodbye.orderly),
            control.OpenRoute: self.traffic.open_route,
            control.OpenFeed: self.traffic.open_feed,
            control.OpenArena: self.arenas.open,
            control.Fetch: self.payloads.fetch,
            control.Browse: self.payloads.browse,
            control.WaitFor: management.wait_for,
            control.Declare: management.declare,
            control.DeclareTemporary: self.temporary.declare,
            control.FinishTask: self.temporary.finish_task,
            control.JoinTasks: self.temporary.join,
            control.Alter: management.alter,
            control.Delete: management.delete,
            control.Purge: management.purge,
            control.Info: management.info,
            control.ListQueues: management.list_all,
            control.Retry: management.retry,
            control.Subscribe: self.topics.subscribe,
            control.Unsubscribe: self.topics.unsubscribe,
            control.AwaitReader: self.replicas.await_reader,
            control.Untaken: self.replicas.untaken,
            control.Watch: self.presence.watch,
        }

    def _for_admins(self, action: Handler) -> Handler:
        def handle(asked: Asked, request: Any) -> None:
            self.directory.policy.check_admin(asked.peer.who)
            action(asked, request)

        return handle

    def _request(self, asked: Asked, request: Any) -> None:
        app, kind = asked.peer.app, type(request)
        if self.stopping and kind is not control.Goodbye:
            return  # The app asks again when it has reconnected.
        handler = self._open_handlers.get(kind) or (self._app_handlers.get(kind) if app else None)
        if handler is None:
            asked.peer.expel("a request before its hello")
            return
        if app:
            lib.ipcrt_drain(app.core)  # What it published before asking comes first.
        self.serve(asked, lambda: handler(asked, request))

    def serve(self, asked: Asked, action: Callable[[], None]) -> None:
        """Do the action, and answer with any error that is the asker's to know."""
        try:
            action()
        except (Error, ValueError) as error:
            if isinstance(error, Denied | Full):
                log.warning("refused pid %d: %s", asked.peer.pid, error)
            asked.answer(error if isinstance(error, Error) else ValueError(str(error)))
        except OSError as error:
            log.error("cannot serve %s: %s", asked.peer, error)
            asked.answer(refusal_for(error))
        except Exception as error:  # A restart would cost every app its non-persistent messages.
            log.exception("failed to serve %s", asked.peer)
            asked.answer(Error(f"the dispatcher failed at this request ({error!r}); see its log"))

    def _counters_for(self, asked: Asked, _: Any) -> None:
        lib.ipcrt_drain(ffi.NULL)
        self.links.show()
        asked.answer(self.segment.snapshot())

    def _reload_for(self, asked: Asked, _: Any) -> None:
        self.reload()
        asked.answer()

    def reload(self) -> None:
        try:
            config, data = configuration.read_for_reload(self.home)
            if configuration.system_name(self.home, config.system) != self.name:
                raise ConfigError(f"{self.home.config_path}: `system` changes only at a restart")
            self._check_queues(config)
            before = self.directory.config
            self.directory.reconfigure(config)
        except ConfigError as error:
            log.error("the old configuration stays in force: %s", error)
            raise
        configuration.remember(self.home, data)
        logs.setup("dispatcher", config.log)
        self.quotas.reconfigure(config)
        self._apply_queues(config)
        for app in list(self.sessions.apps.values()):
            self._review(app)
        rules = operator.attrgetter("allow", "deny", "alias", "system_alias", "route")
        if rules_changed := rules(before) != rules(config):
            self.arenas.retire_all()
        self.links.reconfigure(rules_changed)
        self.standing.apply_links(config)
        self.links.show()
        configuration.announce()
        lib.ipcrt_drain(ffi.NULL)
        log.info("reloaded %s", self.home.config_path)

    def _review(self, app: Any) -> None:
        try:
            self.directory.check_connect(app.who, app.generated)
        except (Denied, ValueError) as denial:
            if not app.name.startswith(LINK_PREFIX):  # The bridge manager logs a link's removal.
                log.warning("disconnected pid %d: %s", app.peer.pid, denial)
            app.peer.end(orderly=True)
        else:
            self.traffic.review(app)

    def app_left(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._on_demand and not self.sessions.apps:
            self._idle_timer = self.loop.call_later(IDLE_SECONDS, self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        triggered = (queue for queue in self.queues.by_name.values() if queue.settings.triggers)
        stranded = self.triggers.programs or any(queue.holds_messages for queue in triggered)
        config = self.directory.config
        listening = config.bridge.listen or config.stomp.listen or config.metrics.listen
        linked = config.link or config.replicated()
        if self.sessions.apps or linked or listening or lib.ipcrt_volatile_count() or stranded:
            self.app_left()
        else:
            log.info("nothing has used this system for a minute")
            self.stop()

    def stop(self) -> None:
        self.stopping = True

    def run(self) -> None:
        log.info("serving %r in %s", self.name, self.home.path)
        while not self.stopping:
            self.loop.run_once()
        self.sessions.stop_accepting()
        self.triggers.stop()
        for app in self.sessions.apps.values():
            app.close_routes_and_feeds()
        self._finish_commits()  # So that every send under way gets its status.
        for app in list(self.sessions.apps.values()):
            app.peer.end(orderly=True)
        self._finish_commits()
        self.loop.stop_workers()
        self.storage.close()
        self.segment.withdraw()
        if lost := lib.ipcrt_volatile_count():
            log.warning("%d non-persistent messages go with the runtime", lost)
        if lost := lib.ipcrt_volatile_letter_count():
            log.warning("%d non-persistent dead letters go with the runtime", lost)
        log.info("stopped")

    def _finish_commits(self) -> None:
        deadline = time.monotonic() + _LAST_COMMIT_SECONDS
        self.loop.run_once(0)
        while self.storage.has_commits_to_make and time.monotonic() < deadline:
            self.loop.run_once(1_000_000)
