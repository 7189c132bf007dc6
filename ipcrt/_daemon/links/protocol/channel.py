"""Everything that goes from this system to one other: its streams, and the path that they take."""

import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import (
    Ack,
    Body,
    Frame,
    Greeting,
    Refusal,
    Retire,
    encode_parts,
)
from ipcrt._daemon.links.protocol.host import Spool
from ipcrt._daemon.links.protocol.outflow import Key, Outflow
from ipcrt._daemon.links.protocol.paths import Paths

if TYPE_CHECKING:
    from ipcrt._daemon.links.protocol.node import Node

log = logging.getLogger("ipcrt.links")

_POLL_SECONDS = 0.5
_SILENCE_SECONDS = 5.0
_LARGEST_FRAME = 255 << 10  # With its header, it rides in FIFOIn if the link gets no arena.

Reach = Literal["open", "down", "no_route"]


class Channel:
    def __init__(self, node: "Node", system: str) -> None:
        self._node, self._host, self.system = node, node.host, system
        self.paths = Paths(lambda hop: node.probe(system, hop))
        self.outflows: dict[Key, Outflow] = {}
        self.round_trip: float | None = None
        self.last_error: str | None = None
        self._ready: list[deque[Outflow]] = [deque() for _ in range(lib.IPCRT_PRIORITIES)]
        self._is_ready: set[Outflow] = set()
        self._token = 0, 0
        self._unanswered_since: float | None = None
        self._recorded_hop: str | None = None
        self._may_send = False
        self._outages = 0
        self._unsaved: list[Callable[[], None]] = []  # what waits for a commit that failed

    def stir(self, key: Key, spool: Spool) -> None:
        """The spool, which is the same one for as long as it is not closed, has something new."""
        if key not in self.outflows:
            if not self.outflows:
                self.paths.forget_refusals()
            self.outflows[key] = Outflow(key, spool, self._node.first_round)
        self._make_ready(self.outflows[key])
        if self.paths.hop is None:
            self.review()

    def _make_ready(self, outflow: Outflow) -> None:
        if outflow not in self._is_ready:
            self._is_ready.add(outflow)
            self._ready[outflow.key[2]].append(outflow)
            self._node.busy[self] = None

    def send_one(self) -> bool:
        """Streams of the highest priority take turns, a frame each."""
        hop = self.paths.hop
        if hop is None or not self._may_send:
            return False
        budget = min(self._node.router.segment_size(hop), _LARGEST_FRAME)
        for line in filter(None, reversed(self._ready)):
            while line:
                body = line[0].next_body(self._token, budget, self._node.now)
                if body and not line[0].caught_up:
                    line.rotate(-1)
                else:
                    self._is_ready.remove(line.popleft())
                if body:
                    self._send(body)
                    return True
        return False

    @property
    def has_more(self) -> bool:
        return bool(self._is_ready)

    def _send(self, body: Body) -> None:
        if hop := self.paths.hop:
            frame = Frame(self.system, [self._node.name], None, body)  # type: ignore[arg-type]
            self._host.transmit(hop, *encode_parts(frame))

    def review(self, wanted: bool = False) -> None:
        node, paths = self._node, self.paths
        hops = node.router.hops(self.system)
        if self.outflows and paths.take_no_route(hops):
            self._host.give_up(self.system, lib.IPCRT_NO_ROUTE, 0)
            self._drop_empty_outflows()
        wanted = wanted or bool(self.outflows) or self.system in node.up or paths.hop is not None
        paths.choose(hops, node.up, node.now, wanted)
        if paths.hop != self._recorded_hop:
            self._path_changed(self._recorded_hop, paths.hop)

    def reach(self) -> Reach:
        """What is known of the way there. If there is none, one is looked for."""
        if self.paths.hop is None:
            if self.paths.take_no_route(self._node.router.hops(self.system)):
                return "no_route"
            self.review(wanted=True)
        return "open" if self.paths.hop else "down"

    def _path_changed(self, before: str | None, hop: str | None) -> None:
        self._recorded_hop, self._unanswered_since = hop, None
        if hop is None:
            self._may_send = False
            self._outages += 1
            self._host.set_reachable(self.system, False, lambda: None)
            return
        self.last_error = None
        if hop != self.system or before:
            log.info("%r is now reached through %r", self.system, hop)
        if before is None:
            outages = self._outages
            self._host.set_reachable(self.system, True, lambda: None)
            self._once_saved(lambda: self._start_sending(outages))
        elif self._may_send:
            self._start_sending(self._outages)

    def _start_sending(self, outages: int) -> None:
        if outages == self._outages:
            self._may_send = True
            self._node.busy[self] = None
            self._poll_all()

    def _once_saved(self, then: Callable[[], None]) -> None:
        """When all changes so far are on disk, however many commits that takes."""
        self._host.save("", None, lambda done: then() if done else self._unsaved.append(then))

    def _poll_all(self) -> None:
        for outflow in self.outflows.values():
            outflow.held_back = False
            self._make_ready(outflow)
            if outflow.in_flight:
                self._send(outflow.poll(self._node.now))

    def heard_through(self, hop: str) -> None:
        if hop == self.paths.hop:
            self._unanswered_since = None

    def greeted(self, greeting: Greeting, hop: str | None, round_trip: float) -> None:
        """`hop` is set if it answers a probe."""
        changed, self._token = self._token != greeting.token, greeting.token
        if hop:
            self.paths.report(hop, "open")
            self.review()
            if hop == self.paths.hop:
                self.round_trip = round_trip
        if changed:
            self._poll_all()

    def acknowledged(self, ack: Ack, frame: Frame) -> None:
        node, stream = self._node, ack.stream
        outflow = self.outflows.get((stream.sender, stream.to, stream.priority))
        if outflow and ack.persistent is not None:
            self._host.learn_default(stream.to, ack.persistent)
        if outflow and outflow.hear(ack, node.now):
            node.lineage.advance(self.system, node.now)
        if outflow:
            self._make_ready(outflow)
        if not ack.refused and not ack.idle:
            return
        # An ack settles nothing while messages of an earlier epoch stand before its own.
        current = outflow if outflow and outflow.stream == stream else None
        finished = ack.idle and (not outflow or outflow.spool.is_empty())

        def saved(done: bool) -> None:
            if done and current:
                current.saved(ack)
            if done and finished:
                node.answer(frame, Retire(stream, ack.through))

        self._host.save("", None, saved)

    def refused(self, refusal: Refusal, hop: str) -> None:
        stream = refusal.stream
        outflow = stream and self.outflows.get((stream.sender, stream.to, stream.priority))
        if outflow:
            if outflow.refused(refusal):
                self._await_burial(outflow)
            self._make_ready(outflow)
        if refusal.reason != "forbidden":
            problem = "has no link up" if refusal.reason == "down" else "gives no route"
            self.last_error = f"{refusal.by!r} {problem} to {self.system!r}"
            self.paths.report(hop, refusal.reason)
            self.review()

    def _await_burial(self, outflow: Outflow) -> None:
        """If later messages arrived first, a crash could leave the buried ones seeming to have."""

        def resume() -> None:
            outflow.burials -= 1
            if self.outflows.get(outflow.key) is outflow:
                self._make_ready(outflow)

        outflow.burials += 1
        self._once_saved(resume)

    def tick(self) -> None:
        now, slack = self._node.now, 4 * (self.round_trip or 0)
        while self._unsaved:
            self._once_saved(self._unsaved.pop())
        self._drop_empty_outflows()
        for outflow in self.outflows.values():
            if outflow.held_back:
                outflow.held_back = False
                self._make_ready(outflow)
            quiet = now - max(outflow.heard_at, outflow.polled_at) > _POLL_SECONDS + slack
            if outflow.in_flight and quiet and self.paths.hop:
                self._send(outflow.poll(now))
                self._unanswered_since = self._unanswered_since or now
        since = self._unanswered_since
        if since and self.paths.hop and now - since > _SILENCE_SECONDS + slack:
            self.last_error = f"{self.system!r} stopped answering through {self.paths.hop!r}"
            self.paths.report(self.paths.hop, "down")
        self.review()
        link = self._node.router.link_for(self.system)
        if self.outflows and self.paths.hop is None and link:
            self._host.give_up(self.system, lib.IPCRT_UNREACHABLE, float(link.dead_letter_after))

    @property
    def needs_ticks(self) -> bool:
        node = self._node
        unproven = self.paths.hop is None and self.system in node.up
        return (
            bool(self.outflows)
            or unproven
            or not self.paths.is_best(node.router.hops(self.system), node.up)
        )

    def _drop_empty_outflows(self) -> None:
        for key, outflow in list(self.outflows.items()):
            if not outflow.burials and outflow.spool.is_empty():
                del self.outflows[key]
                outflow.spool.close()
                if outflow in self._is_ready:
                    self._is_ready.remove(outflow)
                    self._ready[key[2]].remove(outflow)
