"""Drives the link protocol's node: each event is one step, after which it sends what is due."""

import time
from collections.abc import Callable

from ipcrt._base.names import LINK_PREFIX
from ipcrt._config import Config
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.apps.app import App, Apps
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transport
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.counters_writer import Segment
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.base.signer import Signer
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.links.host import LinkHost, saved_marks
from ipcrt._daemon.dispatcher.links.inquiries import Inquiries
from ipcrt._daemon.dispatcher.links.intake import Intake
from ipcrt._daemon.dispatcher.links.lanes import LinkLanes
from ipcrt._daemon.dispatcher.links.receipts import Receipts, take
from ipcrt._daemon.dispatcher.links.spools import CoreSpool, Spools
from ipcrt._daemon.dispatcher.links.status import Status
from ipcrt._daemon.dispatcher.links.transmission import TransmissionQueues
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, Target
from ipcrt._daemon.dispatcher.routing.system_messages import SystemMessages
from ipcrt._daemon.links.protocol import lineage
from ipcrt._daemon.links.protocol.node import Node
from ipcrt._daemon.links.protocol.paths import PathState
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied

_SHOW_AFTER_SECONDS = 0.25


class Links(Transport):
    prefix = LINK_PREFIX

    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        segment: Segment,
        storage: Storage,
        signer: Signer,
        state: dict[str, bytes],
        queues: Queues,
        transmission: TransmissionQueues,
        apps: Apps,
        arenas: Arenas,
        intake: Intake,
        messages: SystemMessages,
        handlers: Handlers,
    ) -> None:
        self._loop, self._current, self._segment, self._intake = loop, current, segment, intake
        self._queues, self._transmission = queues, transmission
        self._lanes = lanes = LinkLanes(loop, current.system, arenas, queues.inbound)
        host = LinkHost(loop, transmission, storage, lanes, intake, self._run)
        router, epoch, marks = transmission.router, transmission.epoch, saved_marks(state)
        self._node = Node(current.system, host, router, epoch, marks, state.get(lineage.KEY))
        self._status = Status(loop, current, transmission, lanes, self._node)
        self._receipts = Receipts(current.system, messages, signer, apps)
        self._inquiries = Inquiries(loop, current, queues, messages, signer, self._reach)
        self._spools = Spools(loop, storage.reader, self._receipts.for_the_wire, self._on_loaded)
        self._timer: tuple[float, Timer] | None = None
        self._show_is_due = False
        loop.on_notice[lib.IPCRT_SPOOLED] = lambda _: self._on_spooled()
        loop.on_notice[lib.IPCRT_ROOM] = lambda _: self._pump()
        loop.on_notice[lib.IPCRT_INTAKE_STATUS] = lambda notice: self._run(
            lambda: intake.on_status(notice.subject, notice.code)
        )
        for queue, read in (
            (queues.inbound, self._read_frames),
            (queues.receipts, self._read_receipts),
        ):
            loop.on_queue_changed[queue.number] = read
            loop.call_later(0, read)
        handlers.for_admins(control.LinkReport, self._on_report)
        handlers.for_admins(control.Ping, self._status.ping)
        self._on_spooled()

    def serves(self, name: str) -> bool:
        return name in self._current.config.link

    def target(self, app: App, request: control.OpenRoute) -> Target:
        """The bridge manager sends only frames."""
        sender = f"{app.name}@{self._current.system}"
        return Target(Origin(app.id_prefix, sender, "", ""), self._queues.inbound, False)

    def source(self, app: App) -> Queue:
        return self._queues.by_name[app.name]

    def check_source(self, queue: Queue) -> None:
        if queue.kind is Kind.TRANSMISSION:
            raise Denied(f"only its link takes from {queue.name!r}; `browse` it instead")

    def apply_config(self, config: Config) -> None:
        self._transmission.reroute(config)
        for neighbour, app in list(self._lanes.apps.items()):
            if neighbour not in config.link:
                app.connection.end(orderly=True)  # The bridge manager logs the link's removal.

    def config_applied(self, rules_changed: bool) -> None:
        self._intake.forget_decisions()
        if rules_changed:
            with self._lanes.cut_on_error():
                self._node.receiver.review_waiters()
        self._run(lambda: self._node.reconfigure(self._transmission.router))
        self._transmission.apply_config(self._current.config)
        self.show()

    def connected(self, app: App) -> None:
        neighbour = app.name.removeprefix(LINK_PREFIX)
        self._lanes.add(neighbour, app, self.source(app))
        with self._lanes.cut_on_error(neighbour):
            self._node.set_link(neighbour, True)
            # An exception may have kept a spool from being scheduled.
            for spool in list(self._spools.open.values()):
                if spool.key not in self._node.channels.to(spool.system).streams:
                    self._node.channels.schedule(spool)
        self._pump()
        self.show()

    def disconnected(self, app: App) -> None:
        neighbour = app.name.removeprefix(LINK_PREFIX)
        with self._lanes.cut_on_error(neighbour):
            self._node.set_link(neighbour, False)
        self._lanes.remove(neighbour)
        self._pump()
        self.show()

    def show(self) -> None:
        """Put the state of the links in the counters segment."""
        with self._lanes.cut_on_error():
            self._segment.show_links(self._status.of_all())

    def _show_late(self) -> None:
        self._show_is_due = False
        self.show()
        self._inquiries.start()

    def _reach(self, system: str) -> PathState:
        with self._lanes.cut_on_error(system):
            return self._node.channels.to(system).reach()
        return "down"

    def _run(self, step: Callable[[], None]) -> None:
        with self._lanes.cut_on_error():
            step()
        self._pump()

    def _pump(self) -> None:
        try:
            self._node.pump()
        except Exception as error:
            self._lanes.cut_link(None, error)
        if not self._show_is_due:
            self._show_is_due = True
            self._loop.call_later(_SHOW_AFTER_SECONDS, self._show_late)
        now = time.monotonic()
        if self._timer and self._timer[0] <= now + self._node.min_sleep:
            return
        wake_at = self._node.wake_at
        if wake_at is not None and not (self._timer and self._timer[0] <= wake_at):
            if self._timer:
                self._timer[1].cancel()
            self._timer = wake_at, self._loop.call_later(wake_at - now, self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._pump()

    def _on_spooled(self) -> None:
        while spool := self._spools.next_dirty():
            self._node.channels.schedule(spool)
        self._pump()

    def _on_loaded(self, spool: CoreSpool) -> None:
        self._node.channels.schedule(spool)
        self._pump()

    def _read_frames(self) -> None:
        if self._lanes.read(self._node.receive):
            self._loop.call_later(0, self._read_frames)
        self._pump()

    def _read_receipts(self) -> None:
        while taken := take(self._queues.receipts):
            origin, payload, persistent = taken
            with self._lanes.cut_on_error():
                if not self._inquiries.receive(origin, payload):
                    self._receipts.receive(payload, persistent)

    def _on_report(self, call: Call, request: control.LinkReport) -> None:
        if request.link in self._current.config.link:
            self._lanes.set_error(request.link, request.error[:1000])
            self.show()
        call.answer()
