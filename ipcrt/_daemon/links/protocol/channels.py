"""A channel is all that goes from this system to one other: its streams, and the path they take.

It sends batches only by a hop that has answered a probe, and only once the disk records that its
stored messages may be in doubt.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import Ack, Refusal, Retire, SpoolKey
from ipcrt._daemon.links.protocol.greetings import Greetings, Probe
from ipcrt._daemon.links.protocol.host import Host, Spool
from ipcrt._daemon.links.protocol.neighbours import Neighbours
from ipcrt._daemon.links.protocol.outbound import OutboundStream
from ipcrt._daemon.links.protocol.paths import Paths, PathState

log = logging.getLogger("ipcrt.links")

_POLL_SECONDS = 0.5
_SILENCE_SECONDS = 5.0
_MAX_BATCH_BYTES = 255 << 10  # With its header, it fits in FIFOIn if the link gets no arena.


class Channel:
    def __init__(
        self,
        system: str,
        host: Host,
        neighbours: Neighbours,
        greetings: Greetings,
        on_ready: Callable[["Channel"], None],
    ) -> None:
        """`on_ready` is called when there may be something for `send_one`."""
        self.system, self._host, self._on_ready = system, host, on_ready
        self._neighbours, self._greetings = neighbours, greetings
        self._paths = Paths(partial(greetings.probe, system))
        self.hop: str | None = None
        self.streams: dict[SpoolKey, OutboundStream] = {}
        self.round_trip: float | None = None
        self.last_error: str | None = None
        self._turns: list[deque[OutboundStream]] = [deque() for _ in range(lib.IPCRT_PRIORITIES)]
        self.ready: set[OutboundStream] = set()  # the streams that are in `_turns`
        self._token = 0, 0
        self._unanswered_since: float | None = None
        self._may_send = False
        self._outages = 0
        self._unsaved: list[Callable[[], None]] = []  # callbacks whose commit failed

    def schedule(self, spool: Spool) -> None:
        """The spool has something new. It is the same object until it is closed."""
        if spool.key not in self.streams:
            if not self.streams:
                self._paths.forget_refusals()
            self.streams[spool.key] = OutboundStream(spool, self._greetings.first_round)
        self._make_ready(self.streams[spool.key])
        if self.hop is None:
            self.review()

    def _make_ready(self, outbound: OutboundStream) -> None:
        if outbound not in self.ready:
            self.ready.add(outbound)
            self._turns[outbound.stream.priority].append(outbound)
            self._on_ready(self)

    def send_one(self) -> bool:
        """Streams of the highest priority take turns, a frame each."""
        if self.hop is None or not self._may_send:
            return False
        budget = min(self._neighbours.router.segment_size(self.hop), _MAX_BATCH_BYTES)
        for turns in filter(None, reversed(self._turns)):
            while turns:
                body = turns[0].next_body(self._token, budget, self._host.now())
                if body and not turns[0].caught_up:
                    turns.rotate(-1)
                else:
                    self.ready.remove(turns.popleft())
                if body:
                    self._neighbours.send(self.hop, self.system, body)
                    return True
        return False

    def review(self, wanted: bool = False) -> None:
        """Choose the hop again. With `wanted`, look for one even if nothing is waiting."""
        neighbours, system = self._neighbours, self.system
        if self.streams and self._paths.take_no_route(neighbours.router.hops(system)):
            self._host.give_up(system, lib.IPCRT_NO_ROUTE, 0)
            self._drop_empty_streams()
        wanted = wanted or bool(self.streams) or system in neighbours.up or self.hop is not None
        hop = self._paths.choose(neighbours.usable_hops(system), self.hop, self._host.now(), wanted)
        if hop != self.hop:
            self._change_hop(hop)

    def report(self, hop: str, state: PathState) -> None:
        self._paths.report(hop, state, in_use=hop == self.hop)
        self.review()

    def on_link_changed(self, neighbour: str) -> None:
        if neighbour in self._neighbours.router.hops(self.system) or neighbour == self.hop:
            self._paths.forget(neighbour)
            self.review()

    def find_hop(self) -> str | None:
        """The proven next hop. If there is none, probes are sent to look for one."""
        if self.hop is None:
            self.review(wanted=True)
        return self.hop

    def reach(self) -> PathState:
        """What is known of the way to the system."""
        if not self.hop and self._paths.take_no_route(self._neighbours.router.hops(self.system)):
            return "no_route"
        return "open" if self.find_hop() else "down"

    def _change_hop(self, hop: str | None) -> None:
        before, self.hop, self._unanswered_since = self.hop, hop, None
        if hop is None:
            self._may_send = False
            self._outages += 1
            self._host.set_reachable(self.system, False)
            return
        self.last_error = None
        if hop != self.system or before:
            log.info("%r is now reached through %r", self.system, hop)
        if before is None:
            self._host.set_reachable(self.system, True)
            self._once_saved(partial(self._start_sending, self._outages))
        elif self._may_send:
            self._start_sending(self._outages)

    def _start_sending(self, outages: int) -> None:
        if outages == self._outages:
            self._may_send = True
            self._on_ready(self)
            self._poll_all()

    def _once_saved(self, then: Callable[[], None]) -> None:
        """Call back when all changes so far are on disk, however many commits that takes."""
        self._host.after_commit(lambda done: then() if done else self._unsaved.append(then))

    def _poll_all(self) -> None:
        for outbound in self.streams.values():
            outbound.end_backoff()
            self._make_ready(outbound)
            if outbound.in_flight:
                self._poll(outbound)

    def _poll(self, outbound: OutboundStream) -> None:
        poll = outbound.poll(self._host.now())
        if self.hop:
            self._neighbours.send(self.hop, self.system, poll)

    def on_traffic(self, hop: str) -> None:
        """A frame has come from the system through this neighbour."""
        if hop == self.hop:
            self._unanswered_since = None

    def on_greeting(self, token: tuple[int, int], answered: Probe | None) -> None:
        changed, self._token = self._token != token, token
        if answered:
            self.report(answered.hop, "open")
            if answered.hop == self.hop:
                self.round_trip = self._host.now() - answered.sent_at
        if changed:
            self._poll_all()

    def on_ack(self, ack: Ack, path: list[str]) -> None:
        if outbound := self.streams.get(ack.stream.spool_key):
            if ack.persistent is not None:
                self._host.learn_default(ack.stream.to, ack.persistent)
            if outbound.on_ack(ack, self._host.now()):
                self._greetings.lineage.advance(self.system)
            self._make_ready(outbound)
        if not ack.refused and not ack.idle:
            return
        # An ack settles nothing while messages of an earlier epoch stand before its own.
        current = outbound if outbound and outbound.stream == ack.stream else None
        finished = ack.idle and (not outbound or outbound.spool.is_empty())

        def saved(done: bool) -> None:
            if done and current:
                current.settle(ack)
            if done and finished:
                self._neighbours.send_back(path, Retire(ack.stream, ack.through))

        self._host.after_commit(saved)

    def on_refusal(self, refusal: Refusal, hop: str) -> None:
        if refusal.stream and (outbound := self.streams.get(refusal.stream.spool_key)):
            if outbound.on_refusal(refusal):
                self._once_saved(partial(self._dead_letters_saved, outbound))
            self._make_ready(outbound)
        if refusal.reason != "forbidden":
            problem = "has no link up" if refusal.reason == "down" else "gives no route"
            self.last_error = f"{refusal.by!r} {problem} to {self.system!r}"
            self.report(hop, refusal.reason)

    def _dead_letters_saved(self, outbound: OutboundStream) -> None:
        outbound.dead_letters_saved()
        self._make_ready(outbound)

    def tick(self) -> None:
        now, slack = self._host.now(), 4 * (self.round_trip or 0)
        while self._unsaved:
            self._once_saved(self._unsaved.pop())
        self._drop_empty_streams()
        for outbound in self.streams.values():
            if outbound.end_backoff():
                self._make_ready(outbound)
            quiet = now - outbound.quiet_since > _POLL_SECONDS + slack
            if outbound.in_flight and quiet and self.hop:
                self._poll(outbound)
                self._unanswered_since = self._unanswered_since or now
        since = self._unanswered_since
        if since and self.hop and now - since > _SILENCE_SECONDS + slack:
            self.last_error = f"{self.system!r} stopped answering through {self.hop!r}"
            self._paths.report(self.hop, "down", in_use=True)
        self.review()
        link = self._neighbours.router.link_for(self.system)
        if self.streams and self.hop is None and link:
            self._host.give_up(self.system, lib.IPCRT_UNREACHABLE, float(link.dead_letter_after))

    @property
    def needs_ticks(self) -> bool:
        """While messages wait, a neighbour is unproven, or the hop in use is not the best."""
        if self.streams:
            return True
        if self.hop is None:
            return self.system in self._neighbours.up
        return self._neighbours.usable_hops(self.system)[:1] != [self.hop]

    def _drop_empty_streams(self) -> None:
        for key, outbound in list(self.streams.items()):
            if outbound.is_finished:
                del self.streams[key]
                outbound.spool.close()
                if outbound in self.ready:
                    self.ready.remove(outbound)
                    self._turns[outbound.stream.priority].remove(outbound)


class Channels:
    """Every channel. They take turns to send, and an exception in one cuts only its link."""

    def __init__(self, host: Host, neighbours: Neighbours, greetings: Greetings) -> None:
        self._host, self._neighbours, self._greetings = host, neighbours, greetings
        self.by_system: dict[str, Channel] = {}
        self._ready: dict[Channel, None] = {}  # an ordered set

    def _new(self, system: str) -> Channel:
        on_ready = self._ready.setdefault
        return Channel(system, self._host, self._neighbours, self._greetings, on_ready)

    def to(self, system: str) -> Channel:
        if system not in self.by_system:
            self.by_system[system] = self._new(system)
        return self.by_system[system]

    def _attempt(self, channel: Channel, step: Callable[[], bool | None]) -> bool | None:
        try:
            return step()
        except Exception as error:
            self._host.cut_link(channel.hop or channel.system, error)
            return None

    def schedule(self, spool: Spool) -> None:
        channel = self.to(spool.system)
        self._attempt(channel, partial(channel.schedule, spool))

    def on_ack(self, ack: Ack, path: list[str]) -> None:
        """Other systems can name any source, so no channel is kept for the sake of an ack."""
        (self.by_system.get(path[0]) or self._new(path[0])).on_ack(ack, path)

    def on_link_changed(self, neighbour: str) -> None:
        self.to(neighbour)
        for channel in list(self.by_system.values()):
            self._attempt(channel, partial(channel.on_link_changed, neighbour))

    def review(self) -> None:
        for channel in list(self.by_system.values()):
            self._attempt(channel, channel.review)

    def tick(self) -> None:
        for channel in list(self.by_system.values()):
            if channel.needs_ticks:
                self._attempt(channel, channel.tick)

    @property
    def need_ticks(self) -> bool:
        return any(channel.needs_ticks for channel in self.by_system.values())

    def send(self) -> None:
        """Send until every channel has nothing more, or a full link."""
        sent = True
        while sent and self._ready:
            sent = False
            for channel in list(self._ready):
                hop = channel.hop
                if hop and hop in self._neighbours.up and not self._host.has_room(hop):
                    continue
                del self._ready[channel]
                if self._attempt(channel, channel.send_one):
                    sent = True
                    if channel.ready:
                        self._ready[channel] = None
