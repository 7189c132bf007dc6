"""One system's end of the protocol: it hands each frame to the part that it is for.

Call `pump` after a run of calls to the node or its parts, after any of the host's callbacks, and
when `wake_at` comes. Batches and acks are sent only from there.
"""

from collections.abc import Iterable

from ipcrt._daemon.links.protocol import frames
from ipcrt._daemon.links.protocol.channels import Channels
from ipcrt._daemon.links.protocol.frames import Ack, BadFrame, Frame, Greeting, Refusal, Retire
from ipcrt._daemon.links.protocol.greetings import Greetings
from ipcrt._daemon.links.protocol.host import Host, Mark
from ipcrt._daemon.links.protocol.neighbours import Neighbours
from ipcrt._daemon.links.protocol.receiver import ACK_DELAY, RETIRE_AFTER, Receiver
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._daemon.links.protocol.transit import Transit

_TICK_SECONDS = 0.1
_FOR_RECEIVER = frames.Data, frames.Segment, frames.Poll


class Node:
    def __init__(
        self,
        name: str,
        host: Host,
        router: Router,
        epoch: int,
        marks: Iterable[Mark],
        lineage: bytes | None,
    ) -> None:
        """`epoch` is random, not 0, and new at each start. `marks` and `lineage` are as saved."""
        self._host = host
        self.neighbours = Neighbours(name, host, router)
        self.greetings = Greetings(host, self.neighbours, epoch, lineage)
        self.channels = Channels(host, self.neighbours, self.greetings)
        self.receiver = Receiver(host, self.neighbours, self.greetings, marks)
        self.transit = Transit(host, self.neighbours, self.channels)
        self._tick_at = self._swept_at = host.now()

    def set_link(self, neighbour: str, up: bool) -> None:
        self.neighbours.set_link(neighbour, up)
        self.channels.on_link_changed(neighbour)

    def reconfigure(self, router: Router) -> None:
        self.neighbours.reconfigure(router)
        self.transit.forget_refusals()
        self.channels.review()

    def receive(self, neighbour: str, data: bytes | memoryview) -> None:
        """Keeps no part of `data`. Raises BadFrame."""
        frame = frames.decode(data)
        source, here = frame.path[0], self.neighbours.here
        if frame.path[-1] != neighbour:
            raise BadFrame("a frame that does not name the neighbour that brought it")
        if len(frame.path) > 1 or frame.target != here:
            frames.check_systems(frame.target, *frame.path, *frame.back or ())
        if frame.back is not None and isinstance(frame.body, _FOR_RECEIVER):
            raise BadFrame("messages that pass for an answer")
        if source == here or neighbour not in self.neighbours.router.hops(source):
            if frame.back is None:
                why = f"no [route] says that {source!r} lies behind {neighbour!r}"
                self.transit.refuse(frame, "no_route", why)
        elif frame.target != here:
            self.transit.forward(frame)
        else:
            self._dispatch(frame, source, neighbour)

    def _dispatch(self, frame: Frame, source: str, neighbour: str) -> None:
        body, channel = frame.body, self.channels.by_system.get(source)
        if isinstance(body, Refusal):  # It is in the source's name, but not from there.
            probe = self.greetings.take_probe(body.probe)
            if channel:
                channel.on_refusal(body, neighbour)
            if probe and probe.on_answer:
                probe.on_answer(body, self._host.now() - probe.sent_at)
            return
        self.neighbours.note_return_path(frame.path)
        if channel:
            channel.on_traffic(neighbour)
        if isinstance(body, _FOR_RECEIVER):
            self.receiver.receive(body, frame.path)
        elif isinstance(body, Ack):
            self.channels.on_ack(body, frame.path)
        elif isinstance(body, Retire):
            self.receiver.on_retire(body, source)
        else:
            self._on_greeting(frame, body)

    def _on_greeting(self, frame: Frame, greeting: Greeting) -> None:
        probe = self.greetings.on_greeting(frame, greeting)
        if channel := self.channels.by_system.get(frame.path[0]):
            channel.on_greeting(greeting.token, probe)
        if probe and probe.on_answer:
            path = [self.neighbours.here, *reversed(frame.path)]
            probe.on_answer(path, self._host.now() - probe.sent_at)

    def pump(self) -> None:
        now = self._host.now()
        if now >= self._tick_at:
            self._tick(now)
        self.receiver.send_acks(now)
        self.channels.send()

    def _tick(self, now: float) -> None:
        self._tick_at = now + _TICK_SECONDS
        self.greetings.lineage.tick()
        self.channels.tick()
        if now - self._swept_at >= RETIRE_AFTER:
            self._swept_at = now
            self.greetings.expire_probes()
            self.transit.forget_refusals()
            self.receiver.sweep()

    @property
    def min_sleep(self) -> float:
        """A wake-up this near is soon enough, which saves the cost of working out `wake_at`."""
        return _TICK_SECONDS if self.receiver.acks_due_at is None else ACK_DELAY

    @property
    def wake_at(self) -> float | None:
        if self.receiver.acks_due_at is not None:
            return self.receiver.acks_due_at
        if self.greetings.lineage.unsaved or self.channels.need_ticks:
            return self._tick_at
        return max(self._swept_at + RETIRE_AFTER, self._tick_at) if self.receiver.streams else None
