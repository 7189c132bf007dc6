"""All the streams that end at this system: when their acks go, and when they are forgotten."""

from collections.abc import Iterable

from ipcrt._daemon.links.protocol.frames import Data, Poll, Retire, Segment, Stream
from ipcrt._daemon.links.protocol.greetings import Greetings
from ipcrt._daemon.links.protocol.host import Host, Mark
from ipcrt._daemon.links.protocol.inbound import BufferUsage, InboundStream
from ipcrt._daemon.links.protocol.neighbours import Neighbours

ACK_DELAY = 0.002  # for an ack that nobody is waiting for
RETIRE_AFTER = 30.0  # seconds of silence on a stream; also the shortest generation
_MAX_STREAMS = 200_000
_ABANDON_AFTER = 3600.0


class Receiver:
    def __init__(
        self, host: Host, neighbours: Neighbours, greetings: Greetings, marks: Iterable[Mark]
    ) -> None:
        self._host, self._neighbours, self._greetings = host, neighbours, greetings
        self.buffered = BufferUsage()
        self.streams: dict[tuple[str, Stream], InboundStream] = {}
        self.acks_due_at: float | None = None
        self._acks: dict[InboundStream, None] = {}  # owed
        self._urgent_acks: dict[InboundStream, None] = {}  # the owed acks to send at once
        for mark in marks:
            self._add(mark, on_disk=True)

    def _add(self, mark: Mark, on_disk: bool) -> InboundStream:
        lineage = self._greetings.lineage
        inbound = InboundStream(self._host, lineage, self.buffered, self._owe_ack, mark, on_disk)
        self.streams[mark.source, mark.stream] = inbound
        return inbound

    def receive(self, body: Data | Segment | Poll, path: list[str]) -> None:
        if isinstance(body, Data) and not self._greetings.is_current(body.token):
            self._neighbours.send_back(path, self._greetings.greeting())
        elif inbound := self.streams.get((path[0], body.stream)):
            inbound.receive(body, path)
        elif len(self.streams) < _MAX_STREAMS:
            self._add(Mark(path[0], body.stream, 0, []), on_disk=False).receive(body, path)

    def on_retire(self, retire: Retire, source: str) -> None:
        if inbound := self.streams.get((source, retire.stream)):
            inbound.retire(retire.through, self._greetings.generation)

    def review_waiters(self) -> None:
        """After a change of rules, have each message that waits for a place admitted afresh."""
        for inbound in self.streams.values():
            inbound.cancel_wait()

    def _owe_ack(self, inbound: InboundStream, urgent: bool) -> None:
        self._acks[inbound] = None
        if urgent:
            self._urgent_acks[inbound] = None
        elif self.acks_due_at is None:
            self.acks_due_at = self._host.now() + ACK_DELAY

    def send_acks(self, now: float) -> None:
        if not self._acks:
            return
        all_due = self.acks_due_at is not None and now >= self.acks_due_at
        for inbound in list(self._acks if all_due else self._urgent_acks):
            del self._acks[inbound]
            try:
                self._neighbours.send_back(inbound.path, inbound.ack())
            except Exception as error:
                self._host.cut_link(inbound.path[-1], error)
        self._urgent_acks.clear()
        if not self._acks:
            self.acks_due_at = None

    def sweep(self) -> None:
        """Ask sources to retire their silent streams, and forget those retired long enough."""
        neighbours, greetings, now = self._neighbours, self._greetings, self._host.now()
        if any(inbound.retired_in for inbound in self.streams.values()):
            greetings.advance_generation()
        asked = set()
        for (source, stream), inbound in list(self.streams.items()):
            if now - inbound.received_at > _ABANDON_AFTER:
                inbound.abandon()
            if not inbound.is_idle or now - inbound.received_at < RETIRE_AFTER:
                continue
            if not inbound.mark.through or 0 < inbound.retired_in < greetings.generation - 1:
                del self.streams[source, stream]
                if inbound.on_disk:
                    self._host.forget_mark(source, stream)
            elif not inbound.retired_in:
                asked.add(source)
                neighbours.send_back(neighbours.return_paths.get(source), inbound.ack(idle=True))
        for source in sorted(asked):  # The answers give a return path for the next sweep.
            for hop in neighbours.usable_hops(source):
                greetings.probe(source, hop)
