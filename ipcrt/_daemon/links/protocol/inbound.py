"""The destination's side of one stream: batches in order, each message admitted once.

`mark` says how far messages have been admitted. Acks report only the committed mark, which follows
it as commits end. The source keeps whatever is not acknowledged, so any batch here may be dropped.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec import structs

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import Ack, BadFrame, Data, Poll, Segment
from ipcrt._daemon.links.protocol.host import Admitted, Arrival, Host, Mark, Progress
from ipcrt._daemon.links.protocol.lineage import Lineage
from ipcrt._daemon.links.protocol.outbound import FRAME_COST, WINDOW_BYTES

log = logging.getLogger("ipcrt.links")

MAX_BUFFERED = 256 << 20  # over all streams; past it, each keeps only its first batch
MAX_IN_FIRST_BATCHES = 4 << 30
_MAX_REFUSALS = 2048  # that the source has not settled; past it, the stream waits


class BufferUsage:
    """The bytes that all streams hold in batches."""

    total = 0

    def add(self, size: int) -> None:
        self.total += size


class InboundStream:
    def __init__(
        self,
        host: Host,
        lineage: Lineage,
        usage: BufferUsage,
        owe_ack: Callable[["InboundStream", bool], None],
        mark: Mark,
        on_disk: bool,
    ) -> None:
        self._host, self._lineage, self._usage, self._owe_ack = host, lineage, usage, owe_ack
        self.mark = self._committed = mark
        self.on_disk = on_disk
        self.path: list[str] = []  # of the latest frame
        self.received_at = host.now()
        self.retired_in = 0  # the generation, if any
        self._batches: deque[Arrival] = deque()
        self._buffered = 0
        self._saving: list[Mark] = []  # the marks whose commits are under way
        self._cancel_wait: Callable[[], None] | None = None
        self._gap: int | None = None
        self._persistent: bool | None = None
        self._urgent = False
        self._lacked = 0  # the size of a frame that there was no room for

    @property
    def is_idle(self) -> bool:
        return not self._batches and not self._saving

    def _incomplete(self) -> Arrival | None:
        last = self._batches[-1] if self._batches else None
        return last if last and last.filled < last.data.large else None

    def _received(self) -> int:
        """The last message that is here whole, with all before it."""
        whole = len(self._batches) - bool(self._incomplete())
        return max(self.mark.through, self._batches[whole - 1].data.last if whole else 0)

    def _may_buffer(self, size: int) -> bool:
        incomplete = self._incomplete()
        if len(self._batches) == bool(incomplete):  # It is for the first batch.
            return self._usage.total + size <= MAX_IN_FIRST_BATCHES
        own = self._buffered - (incomplete.cost if incomplete else 0)
        return self._usage.total + size <= MAX_BUFFERED and own <= 2 * WINDOW_BYTES

    def _keep(self, arrival: Arrival, size: int) -> bool:
        size += FRAME_COST
        if not self._may_buffer(size):
            self._lacked = size
            return False
        arrival.cost += size
        self._lacked = 0
        self._count(size)
        return True

    def _count(self, size: int) -> None:
        self._buffered += size
        self._usage.add(size)

    def receive(self, body: Data | Segment | Poll, path: list[str]) -> None:
        self.path, self.received_at = path, self._host.now()
        if isinstance(body, Data):
            self._on_data(body, path)
        elif isinstance(body, Segment):
            self._on_segment(body)
        else:
            self._on_poll(body)

    def _on_data(self, data: Data, path: list[str]) -> None:
        if not 0 < data.first <= data.last or (data.large and not data.origins):
            raise BadFrame("a batch that contradicts itself")
        self._prune(data.settled)
        self._urgent |= data.urgent
        received, incomplete = self._received(), self._incomplete()
        begun = incomplete and data.large and incomplete.data.last == data.last
        if data.last <= received or begun:  # A repeat.
            self._urgent = True
        elif data.after > received:
            self._report_gap(data.round)
        else:
            if incomplete:  # The source has given it up, or is sending it in another form.
                self._count(-self._batches.pop().cost)
            arrival = Arrival(data, path, self.received_at, [])
            size = len(data.records) + sum(map(len, data.origins)) + sum(map(len, path))
            if self._keep(arrival, size):
                self._batches.append(arrival)
        self._advance()
        if self._batches and self._batches[-1].data is data:  # The batch outlasts its frame.
            data.records = memoryview(bytes(data.records))

    def _on_segment(self, segment: Segment) -> None:
        arrival, end = self._incomplete(), segment.offset + len(segment.data)
        if segment.number <= self._received():
            return
        if not arrival or arrival.data.last != segment.number or segment.offset > arrival.filled:
            self._report_gap(segment.round)
        elif end > arrival.data.large:
            raise BadFrame("a segment past the end of its message")
        elif end > arrival.filled and self._keep(arrival, end - arrival.filled):
            arrival.segments.append(bytes(segment.data[arrival.filled - segment.offset :]))
            arrival.filled = end
            if end == arrival.data.large:
                self._urgent = True
                self._advance()
        self._owe_ack(self, self._urgent)

    def _on_poll(self, poll: Poll) -> None:
        self._prune(poll.settled)
        arrival = self._incomplete()
        filled = arrival.filled if arrival and arrival.data.last == poll.last else -1
        if poll.last > self._received() and (poll.offset is None or filled < poll.offset):
            self._report_gap(poll.round)
        self._urgent = True
        self._advance()

    def _report_gap(self, round: int) -> None:
        if self._lacked and not self._may_buffer(self._lacked):
            return  # What came again would be dropped again. A later poll will find the gap.
        self._gap, self._urgent = max(round, self._gap or 0), True

    def _prune(self, settled: int) -> None:
        if self.mark.refused and self.mark.refused[0][1] <= settled:
            self.mark = _pruned(self.mark, settled)
            self._committed = _pruned(self._committed, settled)

    def _advance(self) -> None:
        try:
            while self._batches and not self._cancel_wait and self._admit_first():
                pass
        except Exception:  # The batches' frames are about to be freed.
            self._drop_all()
            raise
        self._owe_ack(self, self._urgent and not self._saving)

    def _resume(self) -> None:
        """Outside `Node.receive`, there is no link to blame for a malformed batch."""
        try:
            self._advance()
        except BadFrame as error:
            log.warning("dropped a bad frame from %r: %s", self.mark.source, error)
        except Exception as error:
            self._host.cut_link(self.path[-1], error)

    def _admit_first(self) -> bool:
        arrival = self._batches[0]
        if arrival.data.last > self.mark.through:
            if len(self.mark.refused) > _MAX_REFUSALS:
                return False
            if not arrival.data.origins:
                first, last = max(arrival.data.first, self.mark.through + 1), arrival.data.last
                self._record(Admitted(last, [(first, last, lib.IPCRT_NO_ROUTE)], durable=True))
                return True
            admitted = Admitted(self.mark.through, [], durable=False)
            try:
                self._host.admit(arrival, admitted, bool(self._saving), self._on_verdict)
            finally:  # What reached its queue before an exception must not be admitted again.
                self._persistent, self._cancel_wait = admitted.persistent, admitted.cancel_wait
                self._record(admitted)
            if admitted.progress is not Progress.DONE:
                return admitted.progress is Progress.MORE
        self._count(-self._batches.popleft().cost)
        return True

    def _on_verdict(self, admitted: Admitted) -> None:
        self._cancel_wait, self._urgent = None, True
        self._record(admitted)
        if admitted.progress is not Progress.PAUSED:
            self._resume()

    def _record(self, admitted: Admitted) -> None:
        if admitted.through <= self.mark.through:
            return
        self._urgent |= bool(admitted.refused)
        self.retired_in = 0
        refused = self.mark.refused + admitted.refused
        mark = self.mark = Mark(self.mark.source, self.mark.stream, admitted.through, refused)
        if not admitted.durable and not self._saving:
            self._committed = mark
            return
        self._saving.append(mark)
        self.on_disk, saved = True, partial(self._saved, mark)
        try:
            self._host.save_mark(mark, saved)
        except Exception:  # It cannot be left for later: only this commit holds its messages.
            self._host.save_mark(mark, saved)
            raise

    def _saved(self, mark: Mark, done: bool) -> None:
        if not any(each is mark for each in self._saving):
            return  # It failed with an earlier mark, or was saved twice.
        if done:
            self._saving.remove(mark)
            self._committed = mark
            self._lineage.advance(mark.source)
            self._owe_ack(self, True)
            self._resume()
        else:  # Those messages are gone again, and the source still has them.
            self._saving, self.mark = [], self._committed
            self._drop_all()

    def _drop_all(self, keep: int = 0) -> None:
        while len(self._batches) > keep:
            self._count(-self._batches.pop().cost)

    def cancel_wait(self) -> None:
        if self._cancel_wait:
            self._cancel_wait()

    def retire(self, through: int, generation: int) -> None:
        if self.is_idle and self.mark.through == through and not self.retired_in:
            self.retired_in = generation

    def abandon(self) -> None:
        """The source is long silent. If it comes back, it sends again what it still has."""
        self._drop_all(keep=bool(self._cancel_wait))

    def ack(self, idle: bool = False) -> Ack:
        arrival, committed = self._incomplete(), self._committed
        in_part = (arrival.data.last, arrival.filled) if arrival else (0, 0)
        gap, self._gap, self._urgent = self._gap, None, False
        return Ack(
            committed.stream,
            committed.through,
            committed.refused,
            self._received(),
            in_part,
            gap,
            idle,
            self._persistent,
        )


def _pruned(mark: Mark, settled: int) -> Mark:
    """Without the refusals that the source has on its disk."""
    return structs.replace(mark, refused=[run for run in mark.refused if run[1] > settled])
