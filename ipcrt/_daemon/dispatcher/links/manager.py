"""Runs the link protocol in the dispatcher, and answers questions about links."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from ipcrt._base import names
from ipcrt._base.names import LINK_PREFIX, TRANSMISSION_PREFIX
from ipcrt._config import Config
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App, Apps
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transport
from ipcrt._daemon.dispatcher.base.configuration import Rules
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.base.segment import Segment
from ipcrt._daemon.dispatcher.base.signer import Signer
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.links.host import MARK_KEY, LinkHost
from ipcrt._daemon.dispatcher.links.inquiries import Inquiries
from ipcrt._daemon.dispatcher.links.intake import Intake
from ipcrt._daemon.dispatcher.links.receipts import Receipts, pop
from ipcrt._daemon.dispatcher.links.spools import CoreSpool, Spools
from ipcrt._daemon.dispatcher.links.transmission import TransmissionQueues
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, Target
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.dispatcher.routing.system_messages import SystemMessages
from ipcrt._daemon.dispatcher.routing.tracers import Tracers
from ipcrt._daemon.links.protocol import lineage
from ipcrt._daemon.links.protocol.frames import BadFrame, Refusal
from ipcrt._daemon.links.protocol.host import Mark
from ipcrt._daemon.links.protocol.node import Node
from ipcrt._daemon.links.protocol.paths import PathState
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, NoSuchQueue, Timeout

log = logging.getLogger("ipcrt.links")

_NOT_DIALLED = "it has not dialled yet"
_FRAMES_A_TURN = 64
_PING_AGAIN_SECONDS = 0.2
_SHOW_AFTER_SECONDS = 0.25


class Links(Transport):
    prefix = LINK_PREFIX

    def __init__(
        self,
        loop: Loop,
        rules: Rules,
        segment: Segment,
        storage: Storage,
        signer: Signer,
        state: dict[str, bytes],
        queues: Queues,
        transmission: TransmissionQueues,
        apps: Apps,
        arenas: Arenas,
        resolver: Resolver,
        replies: Replies,
        tracers: Tracers,
        messages: SystemMessages,
        handlers: Handlers,
    ) -> None:
        self._loop, self._rules, self._segment, self._apps = loop, rules, segment, apps
        self._queues, self._transmission = queues, transmission
        intake = Intake(rules, queues, transmission, arenas, resolver, replies, tracers)
        self._host = host = LinkHost(
            loop,
            rules.system,
            transmission,
            queues,
            storage,
            arenas,
            intake,
            self._run,
            self._failed,
        )
        marks = (state[key] for key in state if key.startswith(MARK_KEY))
        self._node = Node(
            rules.system,
            host,
            transmission.router,
            transmission.epoch,
            [msgspec.msgpack.decode(mark, type=Mark) for mark in marks],
            state.get(lineage.KEY),
        )
        self._receipts = Receipts(rules.system, messages, signer, apps.by_id_prefix.get)
        self._inquiries = Inquiries(loop, rules, queues, messages, signer, self._reach)
        self._spools = Spools(loop, storage.reader, self._receipts.for_the_wire, self._loaded)
        self._errors: dict[str, str] = {}
        self._by_origin: dict[int, tuple[str, App] | None] = {}  # by id prefix
        self._frame = ffi.new("struct ipcrt_frame *")
        self._timer: tuple[float, Timer] | None = None
        self._show_is_due = False
        self._loop.on_event[lib.IPCRT_SPOOLED] = self._spooled
        self._loop.on_event[lib.IPCRT_INTAKE_STATUS] = self._courier
        self._loop.on_event[lib.IPCRT_ROOM] = lambda _: self._pump()
        for queue, read in (
            (queues.inbound, self._read_frames),
            (queues.receipts, self._read_receipts),
        ):
            self._loop.on_queue_changed[queue.number] = read
            self._loop.call_later(0, read)
        handlers.for_admins(control.LinkReport, self._report)
        handlers.for_admins(control.Ping, self._ping)
        self._spooled(None)

    def _failed(self, neighbour: str | None, error: Exception) -> None:
        """Cut the link whose code has raised, or all of them if it was working for none.

        A restart of the dispatcher would cost every app its non-persistent messages.
        """
        whose = "the links" if neighbour is None else f"the link to {neighbour!r}"
        log.error("closed %s after an internal error", whose, exc_info=error)
        for name, app in self._host.lanes.items():
            if neighbour in (None, name):
                self._errors[name] = f"an internal error ({type(error).__name__}); see the log"
                self._loop.call_soon(partial(app.connection.end, orderly=True))

    @contextmanager
    def _contained(self, neighbour: str | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed(neighbour, error)

    def _run(self, step: Callable[[], None]) -> None:
        """A step of the protocol, and then whatever it has made due."""
        with self._contained():
            step()
        self._pump()

    def serves(self, name: str) -> bool:
        return name in self._rules.config.link

    def target(self, app: App, request: control.OpenRoute) -> Target:
        """The bridge manager sends only frames."""
        sender = f"{app.name}@{self._rules.system}"
        return Target(Origin(app.id_prefix, sender, "", ""), self._queues.inbound, False)

    def source(self, app: App) -> Queue:
        return self._queues.by_name[app.name]

    def check_source(self, queue: Queue) -> None:
        if queue.kind is Kind.TRANSMISSION:
            raise Denied(f"only its link takes from {queue.name!r}; `browse` it instead")

    def apply_config(self, config: Config) -> None:
        self._transmission.reroute(config)
        for neighbour, app in list(self._host.lanes.items()):
            if neighbour not in config.link:
                app.connection.end(orderly=True)  # The bridge manager logs the link's removal.

    def config_applied(self, rules_changed: bool) -> None:
        self._host.intake.forget_decisions()
        if rules_changed:
            with self._contained():
                self._node.receiver.review_waiters()
        self._run(lambda: self._node.reconfigure(self._transmission.router))
        self._transmission.apply_config(self._rules.config)
        self.show()

    def connected(self, app: App) -> None:
        neighbour = app.name.removeprefix(LINK_PREFIX)
        self._host.lanes[neighbour], self._host.outlets[neighbour] = app, self.source(app)
        self._errors.pop(neighbour, None)
        self._by_origin.clear()
        with self._contained(neighbour):
            self._node.set_link(neighbour, True)
            for spool in list(self._spools.open.values()):  # A failure may have cut a stir short.
                if spool.key not in self._node.channels.to(spool.system).streams:
                    self._node.channels.schedule(spool)
        self._pump()
        self.show()

    def disconnected(self, app: App) -> None:
        neighbour = app.name.removeprefix(LINK_PREFIX)
        with self._contained(neighbour):
            self._node.set_link(neighbour, False)
        del self._host.lanes[neighbour], self._host.outlets[neighbour]
        self._by_origin.clear()
        self._pump()
        self.show()

    def show(self) -> None:
        """Put the state of the links in the counters segment."""
        with self._contained():
            self._segment.show_links(self._statuses())

    def _show_late(self) -> None:
        self._show_is_due = False
        self.show()
        self._inquiries.start()

    def _reach(self, system: str) -> PathState:
        with self._contained(system):
            return self._node.channels.to(system).reach()
        return "down"

    def _pump(self) -> None:
        try:
            self._node.pump()
        except Exception as error:
            self._failed(None, error)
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

    def _spooled(self, _: Any) -> None:
        while spool := self._spools.next_stirred():
            self._node.channels.schedule(spool)
        self._pump()

    def _loaded(self, spool: CoreSpool) -> None:
        self._node.channels.schedule(spool)
        self._pump()

    def _courier(self, notice: Any) -> None:
        self._run(lambda: self._host.intake.hear_status(notice.subject, notice.code))

    def _read_frames(self) -> None:
        queue = self._queues.inbound.core
        frame = self._frame
        for _ in range(_FRAMES_A_TURN):
            if not lib.ipcrt_frame_next(queue, frame):
                break
            if lane := self._lane_of(frame.id_prefix):
                self._receive(*lane, ffi.buffer(frame.bytes, frame.size))
        else:
            lib.ipcrt_frame_release(frame)
            self._loop.call_later(0, self._read_frames)
        self._pump()

    def _lane_of(self, origin: int) -> tuple[str, App] | None:
        """None for a frame that was left by a connection that has ended."""
        if origin not in self._by_origin:
            app = self._apps.by_id_prefix.get(origin)
            neighbour = app.name.removeprefix(LINK_PREFIX) if app else ""
            self._by_origin[origin] = (
                (neighbour, app) if app and neighbour in self._host.lanes else None
            )
        return self._by_origin[origin]

    def _receive(self, neighbour: str, app: App, frame: memoryview) -> None:
        try:
            self._node.receive(neighbour, frame)
        except BadFrame as error:
            self._errors[neighbour] = f"{neighbour!r} sent a bad frame: {error}"
            log.warning("closed the link: %s", self._errors[neighbour])
            app.connection.end(orderly=True)
        except Exception as error:
            self._failed(neighbour, error)

    def _read_receipts(self) -> None:
        queue = self._queues.receipts.core
        while taken := pop(queue):
            with self._contained():
                if not self._inquiries.hear(taken[0], taken[1]):
                    self._receipts.hear(taken[1], taken[2])
        lib.ipcrt_queue_watch(queue)

    def _report(self, call: Call, request: control.LinkReport) -> None:
        if request.link in self._rules.config.link:
            self._errors[request.link] = request.error[:1000]
            self.show()
        call.answer()

    def _statuses(self) -> list[control.LinkStatus]:
        return [self._status(system) for system in sorted(self._transmission.by_system())]

    def _status(self, system: str) -> control.LinkStatus:
        node, counters = (
            self._node,
            self._queues.by_name[TRANSMISSION_PREFIX + system].counters,
        )
        channel = node.channels.to(system)
        link, via = self._rules.config.link.get(system), channel.hop
        neighbour = link is not None
        awaited = link is not None and not link.address and system not in node.neighbours.up
        return control.LinkStatus(
            name=system,
            neighbour=neighbour,
            state="up" if (system in node.neighbours.up if neighbour else via) else "down",
            via=via,
            last_error=self._errors.get(system)
            or channel.last_error
            or (_NOT_DIALLED if awaited else None),
            backlog=counters.depth + counters.unacked,
            in_doubt=counters.unacked,
            round_trip=channel.round_trip,
            transit_refused=node.transit.refused[system],
        )

    def _ping(self, call: Call, request: control.Ping) -> None:
        node, rules = self._node, self._rules
        system = rules.steps(f"ping@{names.check_name(request.system, 'system')}")[-1][1]
        if system == rules.system:
            call.answer(control.Pong([system], 0.0))
            return
        self._transmission.check_routed(system)
        timers: list[Timer] = []

        def finish(result: control.Pong | Exception) -> None:
            if timers:
                call.answer(result)
            while timers:
                timers.pop().cancel()

        def pinged(outcome: list[str] | Refusal, seconds: float) -> None:
            if isinstance(outcome, list):
                finish(control.Pong(outcome, seconds))
            elif outcome.reason == "no_route" and len(self._transmission.router.hops(system)) == 1:
                finish(NoSuchQueue(f"{outcome.by!r} gives no route to {system!r}; see its log"))

        def probe() -> None:
            usable = iter(node.neighbours.usable_hops(system))
            with self._contained(system):
                if hop := node.channels.to(system).find_hop() or next(usable, None):
                    node.greetings.probe(system, hop, pinged)
            timers.append(self._loop.call_later(_PING_AGAIN_SECONDS, probe))

        late = Timeout(
            f"{system!r} did not answer within {request.timeout:g} s; see `ipcrt link ls`"
        )
        timers.append(self._loop.call_later(min(request.timeout, 25), lambda: finish(late)))
        probe()
