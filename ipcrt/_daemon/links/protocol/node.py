"""One system's end of the protocol: it hands each frame to the part that it is for."""

import itertools
from collections.abc import Callable, Iterable

from ipcrt._daemon.links.protocol import frames
from ipcrt._daemon.links.protocol.bounded import remember
from ipcrt._daemon.links.protocol.channel import Channel
from ipcrt._daemon.links.protocol.frames import (
    Ack,
    BadFrame,
    Data,
    Frame,
    Greeting,
    Poll,
    Refusal,
    Retire,
    Segment,
    Stream,
)
from ipcrt._daemon.links.protocol.host import Host, Mark, Spool
from ipcrt._daemon.links.protocol.inflow import Inflow
from ipcrt._daemon.links.protocol.lineage import Lineage
from ipcrt._daemon.links.protocol.outflow import Key
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._daemon.links.protocol.transit import Transit

TICK_SECONDS = 0.1
ACK_DELAY = 0.002  # when nobody is waiting for it
RETIRE_AFTER = 30.0  # seconds of silence on a stream; also the least life of a generation
MAX_INFLOWS = 200_000
_PROBE_LIFE = 60.0
_BUFFER_LIFE = 3600.0
_ASKING = Data, Segment, Poll

Pinged = Callable[[list[str] | Refusal, float], None]


def _reraise(neighbour: str, error: Exception) -> None:
    raise error


class Node:
    def __init__(
        self,
        name: str,
        host: Host,
        router: Router,
        epoch: int,
        now: float,
        marks: Iterable[Mark] = (),
        lineage: bytes | None = None,
        on_failure: Callable[[str, Exception], None] = _reraise,
    ) -> None:
        """`epoch` is random, not 0, and new at each start.

        `on_failure` is given an exception that arose in the work for one neighbour, and is to cut
        that link later. What was under way is then sent again, as after any cut.
        """
        self.on_failure = on_failure
        self.name, self.host, self.router, self.now = name, host, router, now
        self.up: set[str] = set()
        self.channels: dict[str, Channel] = {}
        self.busy: dict[Channel, None] = {}  # those that may have something to send
        self.buffered = 0
        self.lineage = Lineage(host, epoch, lineage, self._announce)
        self.transit = Transit(self)
        self._inflows = {(mark.source, mark.stream): Inflow(self, mark, True) for mark in marks}
        self._active: set[Inflow] = set()
        self._acks: dict[Inflow, None] = {}  # owed
        self._urgent_acks: dict[Inflow, None] = {}  # of those, the ones to send at once
        self._heard_by: dict[str, list[str]] = {}
        # Data must carry this generation or the last, so a frame from before a mark was forgotten
        # cannot pass for new.
        self._epoch, self._generation = epoch, 1
        self._probes: dict[int, tuple[str, str, float, Pinged | None]] = {}
        self.first_round = epoch // 2  # so that an answer to an earlier start is told apart
        self._probe_numbers = itertools.count(self.first_round + 1)
        self._tick_at = self._swept_at = now
        self._acks_at: float | None = None

    def channel(self, system: str) -> Channel:
        if system not in self.channels:
            self.channels[system] = Channel(self, system)
        return self.channels[system]

    def set_link(self, neighbour: str, up: bool, now: float) -> None:
        self.now = now
        (self.up.add if up else self.up.discard)(neighbour)
        self.channel(neighbour)
        for channel in list(self.channels.values()):
            if neighbour in self.router.hops(channel.system) or channel.paths.hop == neighbour:
                channel.paths.forget(neighbour)
                self._attempt(channel, channel.review)
        self.pump(now)

    def reconfigure(self, router: Router, now: float) -> None:
        self.router, self.now = router, now
        self.transit.forget_refusals()
        for channel in list(self.channels.values()):
            self._attempt(channel, channel.review)
        self.pump(now)

    def _attempt(self, channel: Channel, step: Callable[[], bool | None]) -> bool | None:
        try:
            return step()
        except Exception as error:
            self.on_failure(channel.paths.hop or channel.system, error)
            return None

    def review_waiters(self) -> None:
        """After a change of rules."""
        for inflow in self._active:
            inflow.leave_line()

    def stir(self, system: str, key: Key, spool: Spool, now: float) -> None:
        """A spool has new messages. Call `pump` after the last of these."""
        self.now = now
        self.channel(system).stir(key, spool)

    def keep_path(self, system: str) -> str | None:
        """The proven next hop, which is looked for if there is none."""
        channel = self.channel(system)
        if channel.paths.hop is None:
            channel.review(wanted=True)
        return channel.paths.hop

    def probe(self, system: str, hop: str, pinged: Pinged | None = None) -> None:
        number = next(self._probe_numbers)
        self._probes[number] = system, hop, self.now, pinged
        frame = Frame(system, [self.name], None, self._greeting(number))
        self.host.transmit(hop, frames.encode(frame))

    def _greeting(self, probe: int = 0, change: frames.StoreChange = "") -> Greeting:
        token = self._epoch, self._generation
        return Greeting(probe, token, self.lineage.store, self.lineage.history, change)

    def _announce(self, system: str, change: frames.StoreChange = "") -> None:
        if path := self._heard_by.get(system):
            self._send_back(path, self._greeting(change=change))

    def answer(
        self, frame: Frame, body: Greeting | Retire | Refusal, in_the_name_of: str | None = None
    ) -> None:
        self._send_back(frame.path, body, in_the_name_of)

    def _send_back(
        self,
        path: list[str],
        body: Greeting | Ack | Retire | Refusal,
        in_the_name_of: str | None = None,
    ) -> None:
        if path[-1] in self.up:
            passed = (
                [self.name] if in_the_name_of in (None, self.name) else [in_the_name_of, self.name]
            )
            self.host.transmit(path[-1], frames.encode(Frame(path[0], passed, path, body)))

    def receive(self, neighbour: str, data: bytes | memoryview, now: float) -> None:
        """Keeps no part of `data`. Raises BadFrame. Call `pump` after the last of these."""
        self.now = now
        frame = frames.decode(data)
        source = frame.path[0]
        if frame.path[-1] != neighbour:
            raise BadFrame("a frame that does not name the neighbour that brought it")
        if len(frame.path) > 1 or frame.target != self.name:
            frames.check_systems(frame.target, *frame.path, *frame.back or ())
        if frame.back is not None and isinstance(frame.body, _ASKING):
            raise BadFrame("messages that pass for an answer")
        if source == self.name or neighbour not in self.router.hops(source):
            if frame.back is None:
                why = f"no [route] says that {source!r} lies behind {neighbour!r}"
                self.transit.refuse(frame, "no_route", why)
        elif frame.target != self.name:
            self.transit.forward(frame)
        else:
            self._hear(frame, source, neighbour)

    def _hear(self, frame: Frame, source: str, neighbour: str) -> None:
        body, channel = frame.body, self.channels.get(source)
        if isinstance(body, Refusal):
            self._hear_refusal(body, source, neighbour)
            return
        remember(self._heard_by, source, frame.path)
        if channel:
            channel.heard_through(neighbour)
        if isinstance(body, _ASKING):
            self._hear_for_inflow(frame, body, source)
        elif isinstance(body, Ack):
            (channel or Channel(self, source)).acknowledged(body, frame)
        elif isinstance(body, Greeting):
            self._hear_greeting(frame, body, source)
        elif inflow := self._inflows.get((source, body.stream)):
            inflow.retire(body.through, self._generation)

    def _hear_refusal(self, refusal: Refusal, source: str, neighbour: str) -> None:
        _, _, asked_at, pinged = self._probes.pop(refusal.probe, ("", "", 0.0, None))
        if channel := self.channels.get(source):
            channel.refused(refusal, neighbour)
        if pinged:
            pinged(refusal, self.now - asked_at)

    def _hear_greeting(self, frame: Frame, greeting: Greeting, source: str) -> None:
        if change := self.lineage.hear(source, greeting, self.now):
            self._announce(source, change)
        probe = None if frame.back is None else self._probes.pop(greeting.probe, None)
        if frame.back is None:
            self.answer(frame, self._greeting(greeting.probe))
        if probe and probe[0] == source:
            _, hop, asked_at, pinged = probe
            if channel := self.channels.get(source):
                channel.greeted(greeting, hop, self.now - asked_at)
            if pinged:
                pinged([self.name, *reversed(frame.path)], self.now - asked_at)
        elif channel := self.channels.get(source):
            channel.greeted(greeting, None, 0)

    def _hear_for_inflow(self, frame: Frame, body: Data | Segment | Poll, source: str) -> None:
        if isinstance(body, Data) and not self._is_current(body.token):
            self.answer(frame, self._greeting())
            return
        if not (inflow := self._inflow(source, body.stream)):
            return
        inflow.path, inflow.heard_at = frame.path, self.now
        self._active.add(inflow)
        if isinstance(body, Data):
            inflow.hear_data(body, frame.path)
        elif isinstance(body, Segment):
            inflow.hear_segment(body)
        else:
            inflow.hear_poll(body)

    def _is_current(self, token: tuple[int, int]) -> bool:
        return token[0] == self._epoch and self._generation - 1 <= token[1] <= self._generation

    def _inflow(self, source: str, stream: Stream) -> Inflow | None:
        inflow = self._inflows.get((source, stream))
        if not inflow and len(self._inflows) < MAX_INFLOWS:
            inflow = self._inflows[source, stream] = Inflow(
                self, Mark(source, stream, 0, []), False
            )
        return inflow

    def owe_ack(self, inflow: Inflow, urgent: bool) -> None:
        self._acks[inflow] = None
        if urgent:
            self._urgent_acks[inflow] = None
        elif self._acks_at is None:
            self._acks_at = self.now + ACK_DELAY

    def pump(self, now: float) -> None:
        """Also call it after any of the host's callbacks, and when `wake_at` comes."""
        self.now = now
        if now >= self._tick_at:
            self._tick()
        if self._acks_at is not None and now >= self._acks_at:
            self._send_acks(self._acks)
        elif self._urgent_acks:
            self._send_acks(self._urgent_acks)
        while self.busy and self._send_round():
            pass

    def _send_round(self) -> bool:
        sent = False
        for channel in list(self.busy):
            hop = channel.paths.hop
            if hop and hop in self.up and not self.host.has_room(hop):
                continue
            del self.busy[channel]
            if self._attempt(channel, channel.send_one):
                sent = True
                if channel.has_more:
                    self.busy[channel] = None
        return sent

    def _send_acks(self, inflows: Iterable[Inflow]) -> None:
        for inflow in list(inflows):
            del self._acks[inflow]
            try:
                if inflow.path:
                    self._send_back(inflow.path, inflow.ack())
            except Exception as error:
                self.on_failure(inflow.path[-1], error)
        self._urgent_acks.clear()
        if not self._acks:
            self._acks_at = None

    def _tick(self) -> None:
        self._tick_at = self.now + TICK_SECONDS
        self.lineage.tick(self.now)
        for channel in list(self.channels.values()):
            if channel.needs_ticks:
                self._attempt(channel, channel.tick)
        self._active = {inflow for inflow in self._active if not inflow.is_idle}
        if self.now - self._swept_at >= RETIRE_AFTER:
            self._sweep()

    def _sweep(self) -> None:
        self._swept_at = self.now
        self._probes = {n: p for n, p in self._probes.items() if self.now - p[2] < _PROBE_LIFE}
        self.transit.forget_refusals()
        if any(inflow.retired_in for inflow in self._inflows.values()):
            self._generation += 1
            for system in self._heard_by:
                self._announce(system)
        asked = set()
        for (source, stream), inflow in list(self._inflows.items()):
            if self.now - inflow.heard_at > _BUFFER_LIFE:
                inflow.abandon()
            if not inflow.is_idle or self.now - inflow.heard_at < RETIRE_AFTER:
                continue
            if (
                not inflow.mark.through
                or (inflow.retired_in or self._generation) < self._generation - 1
            ):
                del self._inflows[source, stream]
                if inflow.on_disk:
                    self.host.forget_mark(source, stream)
            elif not inflow.retired_in:
                asked.add(source)
                if path := self._heard_by.get(source):
                    self._send_back(path, inflow.ack(idle=True))
        for source in sorted(asked):  # The answers give a path for next time, if that one is gone.
            for hop in self.router.hops(source):
                if hop in self.up:
                    self.probe(source, hop)

    @property
    def least_sleep(self) -> float:
        """A wake-up this near will do, whatever `wake_at` says; that costs more to work out."""
        return ACK_DELAY if self._acks else TICK_SECONDS

    @property
    def wake_at(self) -> float | None:
        if self._acks_at is not None:
            return self._acks_at
        if self.lineage.unsaved or any(channel.needs_ticks for channel in self.channels.values()):
            return self._tick_at
        return max(self._swept_at + RETIRE_AFTER, self._tick_at) if self._inflows else None
