"""Runs the link protocol in the dispatcher, and answers questions about links."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from ipcrt._base import names
from ipcrt._base.names import LINK_PREFIX, TRANSMISSION_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.base.loop import Timer
from ipcrt._daemon.dispatcher.links.host import DOUBT_KEY, MARK_KEY, LinkHost
from ipcrt._daemon.dispatcher.links.inquiries import Inquiries
from ipcrt._daemon.dispatcher.links.receipts import Receipts, pop
from ipcrt._daemon.dispatcher.links.spools import CoreSpool, Spools
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.links.protocol import lineage
from ipcrt._daemon.links.protocol.frames import BadFrame, Refusal
from ipcrt._daemon.links.protocol.host import Mark
from ipcrt._daemon.links.protocol.node import Node
from ipcrt._daemon.links.protocol.paths import PathState
from ipcrt._protocol import control
from ipcrt.errors import NoSuchQueue, Timeout

if TYPE_CHECKING:
    from ipcrt._daemon.dispatcher.system import System

log = logging.getLogger("ipcrt.links")

_NOT_DIALLED = "it has not dialled yet"
_FRAMES_A_TURN = 64
_PING_AGAIN_SECONDS = 0.2
_SHOW_AFTER_SECONDS = 0.25


class Links:
    def __init__(self, system: "System", state: dict[str, bytes]) -> None:
        self._system, self._loop, directory = system, system.loop, system.directory
        self._host = host = LinkHost(
            self._loop,
            directory,
            system.queues,
            system.storage,
            system.arenas,
            self._run,
            self._failed,
        )
        marks = (state[key] for key in state if key.startswith(MARK_KEY))
        self._node = Node(
            system.name,
            host,
            directory.router,
            directory.epoch,
            [msgspec.msgpack.decode(mark, type=Mark) for mark in marks],
            state.get(lineage.KEY),
        )
        self._receipts = Receipts(
            directory, system.post, system.signer, system.sessions.by_id_prefix.get
        )
        self._inquiries = Inquiries(
            self._loop, directory, system.queues, system.post, system.signer, self._reach
        )
        self._spools = Spools(
            self._loop, system.storage.reader, self._receipts.for_the_wire, self._loaded
        )
        self._errors: dict[str, str] = {}
        self._by_origin: dict[int, tuple[str, App] | None] = {}  # by id prefix
        self._frame = ffi.new("struct ipcrt_frame *")
        self._timer: tuple[float, Timer] | None = None
        self._show_is_due = False
        self._loop.on_notice[lib.IPCRT_SPOOLED] = self._spooled
        self._loop.on_notice[lib.IPCRT_INTAKE_STATUS] = self._courier
        self._loop.on_notice[lib.IPCRT_ROOM] = lambda _: self._pump()
        for queue, read in (
            (directory.inbound, self._read_frames),
            (directory.receipts, self._read_receipts),
        ):
            self._loop.on_stirred[queue.number] = read
            self._loop.call_later(0, read)
        self._spooled(None)

    @staticmethod
    def restore_doubt(queues: list[Queue], state: dict[str, bytes]) -> None:
        """Before anything can expire: stored messages that may have been sent must wait."""
        for queue in queues:
            if queue.kind == "transmission":
                key = DOUBT_KEY + queue.name.removeprefix(TRANSMISSION_PREFIX)
                lib.ipcrt_queue_doubt(queue.core, int(state.get(key, b"0")))

    def _failed(self, neighbour: str | None, error: Exception) -> None:
        """Cut the link whose code has raised, or all of them if it was working for none.

        A restart of the dispatcher would cost every app its non-persistent messages.
        """
        whose = "the links" if neighbour is None else f"the link to {neighbour!r}"
        log.error("closed %s after an internal error", whose, exc_info=error)
        for name, app in self._host.lanes.items():
            if neighbour in (None, name):
                self._errors[name] = f"an internal error ({type(error).__name__}); see the log"
                self._loop.call_soon(partial(app.peer.end, orderly=True))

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

    def reconfigure(self, rules_changed: bool) -> None:
        directory = self._system.directory
        self._host.intake.forget_decisions()
        for neighbour, app in list(self._host.lanes.items()):
            if neighbour not in directory.config.link:
                app.peer.end(orderly=True)
        if rules_changed:
            with self._contained():
                self._node.receiver.review_waiters()
        self._run(lambda: self._node.reconfigure(directory.router))

    def link_up(self, app: App, outlet: Queue) -> None:
        neighbour = app.name.removeprefix(LINK_PREFIX)
        self._host.lanes[neighbour], self._host.outlets[neighbour] = app, outlet
        self._errors.pop(neighbour, None)
        self._by_origin.clear()
        with self._contained(neighbour):
            self._node.set_link(neighbour, True)
            for spool in list(self._spools.open.values()):  # A failure may have cut a stir short.
                if spool.key not in self._node.channels.to(spool.system).streams:
                    self._node.channels.schedule(spool)
        self._pump()
        self.show()

    def link_down(self, app: App) -> None:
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
            self._system.segment.show_links(self._statuses())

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
        queue = self._system.directory.inbound.core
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
            app = self._system.sessions.by_id_prefix.get(origin)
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
            app.peer.end(orderly=True)
        except Exception as error:
            self._failed(neighbour, error)

    def _read_receipts(self) -> None:
        queue = self._system.directory.receipts.core
        while taken := pop(queue):
            with self._contained():
                if not self._inquiries.hear(taken[0], taken[1]):
                    self._receipts.hear(taken[1], taken[2])
        lib.ipcrt_queue_watch(queue)

    def report(self, asked: Asked, request: control.LinkReport) -> None:
        if request.link in self._system.directory.config.link:
            self._errors[request.link] = request.error[:1000]
            self.show()
        asked.answer()

    def _statuses(self) -> list[control.LinkStatus]:
        queues = (
            name for name in self._system.queues.by_name if name.startswith(TRANSMISSION_PREFIX)
        )
        return [self._status(name.removeprefix(TRANSMISSION_PREFIX)) for name in sorted(queues)]

    def _status(self, system: str) -> control.LinkStatus:
        node, counters = (
            self._node,
            self._system.queues.by_name[TRANSMISSION_PREFIX + system].counters,
        )
        channel = node.channels.to(system)
        link, via = self._system.directory.config.link.get(system), channel.hop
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

    def ping(self, asked: Asked, request: control.Ping) -> None:
        node, directory = self._node, self._system.directory
        system = directory.steps(f"ping@{names.check_name(request.system, 'system')}")[-1][1]
        if system == directory.system:
            asked.answer(control.Pong([system], 0.0))
            return
        directory.check_routed(system)
        timers: list[Timer] = []

        def finish(result: control.Pong | Exception) -> None:
            if timers:
                asked.answer(result)
            while timers:
                timers.pop().cancel()

        def pinged(outcome: list[str] | Refusal, seconds: float) -> None:
            if isinstance(outcome, list):
                finish(control.Pong(outcome, seconds))
            elif outcome.reason == "no_route" and len(directory.router.hops(system)) == 1:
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
