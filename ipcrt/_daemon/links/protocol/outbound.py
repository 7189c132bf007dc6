"""The source's side of one stream: a window of batches in flight, sent again from any gap."""

from collections import deque

from ipcrt._daemon.links.protocol.frames import Ack, Data, Poll, Refusal, Segment, Stream, walk
from ipcrt._daemon.links.protocol.host import Packed, Spool
from ipcrt._protocol.origin import Origin

WINDOW_BYTES = 16 << 20
MESSAGE_COST = 256  # counted on top of its bytes, which bounds the window in messages too
FRAME_COST = 768  # likewise; about what the destination needs to keep one
_ACK_EVERY_BYTES = WINDOW_BYTES // 16


class OutboundStream:
    def __init__(self, spool: Spool, first_round: int) -> None:
        self.spool, self.stream = spool, Stream(*spool.key, 0)
        self.quiet_since = 0.0  # the last ack or poll, or the start of the flight
        self.caught_up = False  # the last frame left nothing to send
        self._settled = 0  # the verdicts up to here are on disk
        self._backing_off = False  # until the next tick, after a refusal that removed nothing
        # If later messages arrived before these were saved, a crash could leave the dead letters
        # seeming to have arrived too.
        self._unsaved_dead_letters = 0
        self._flight: deque[tuple[int, int]] = deque()  # each batch's last number, and its cost
        self._cost = self._unasked = 0  # in flight, and sent since an ack was last asked for
        self._round = self._first_round = first_round
        self._forbidden: tuple[int, list[str]] = 0, []  # up to which number, and the types
        self._large = self._offset = 0  # the size of the last batch's payload while it is going
        self._partial = 0, 0

    @property
    def in_flight(self) -> bool:
        return bool(self._flight)

    @property
    def is_finished(self) -> bool:
        return not self._unsaved_dead_letters and self.spool.is_empty()

    def end_backoff(self) -> bool:
        """Returns whether there was one."""
        backing_off, self._backing_off = self._backing_off, False
        return backing_off

    def next_body(self, token: tuple[int, int], budget: int, now: float) -> Data | Segment | None:
        if self._backing_off or self._unsaved_dead_letters:
            return None
        self.caught_up = False
        if self._large:
            return self._next_segment(budget)
        if self._cost >= WINDOW_BYTES:
            return None
        # A new epoch is a new stream, so it waits until the one before is acknowledged.
        after, epoch = (self._flight[-1][0], self.stream.epoch) if self._flight else (0, 0)
        if not (packed := self.spool.pack(after, epoch, budget)):
            return None
        if packed.first <= self._forbidden[0]:
            self._withdraw_forbidden(packed)
        else:
            self.caught_up = not packed.more and not packed.large
        if packed.epoch != self.stream.epoch:
            self.stream, self._settled = Stream(*self.spool.key, packed.epoch), 0
        if not self._flight:
            self.quiet_since = now
        cost = len(packed.records) + packed.large + packed.count * MESSAGE_COST + FRAME_COST
        self._flight.append((packed.last, cost))
        self._cost += cost
        self._unasked += cost - packed.large  # The last segment is acknowledged anyway.
        if urgent := packed.urgent or self._unasked >= _ACK_EVERY_BYTES:
            self._unasked = 0
        self._large, self._offset = packed.large, 0
        self._skip_received_segments()
        return Data(
            self.stream,
            token,
            self._round,
            after,
            packed.first,
            packed.last,
            self._settled,
            urgent,
            packed.large,
            packed.origins,
            packed.records,
        )

    def _withdraw_forbidden(self, packed: Packed) -> None:
        """Cut the batch down to its first run of permitted messages, or of withdrawn ones.

        A forbidden message that is still here is in doubt, so it needs the destination's verdict.
        """
        through, types = self._forbidden
        indices = [i for i, one in enumerate(packed.origins) if Origin.decode(one).type in types]
        if not indices:
            return
        last, withdrawn, size, used, packed.count = packed.last, None, 0, 0, 0
        for number, origin, end in walk(packed.records):
            forbidden = origin in indices
            if number > through or withdrawn not in (None, forbidden):
                self.spool.bounce(number, last, [])
                break
            withdrawn, size, packed.last, packed.count = forbidden, end, number, packed.count + 1
            used = max(used, origin + 1)
        if withdrawn:
            packed.large, packed.urgent, size, used = 0, True, 0, 0
        packed.records, packed.origins = packed.records[:size], packed.origins[:used]

    def _skip_received_segments(self) -> None:
        if self._large and self._partial[0] == self._flight[-1][0]:
            self._offset = max(self._offset, self._partial[1])
            if self._offset >= self._large:
                self._large = 0

    def _next_segment(self, budget: int) -> Segment | None:
        number, offset = self._flight[-1][0], self._offset
        if offset - (self._partial[1] if self._partial[0] == number else 0) >= WINDOW_BYTES:
            return None
        data = self.spool.read(number, offset, min(budget, self._large - offset))
        if data is None:
            if not self.spool.holds(number):  # The message was found to be damaged.
                self._rewind(number - 1)
                self._backing_off = True
            return None
        self._offset += len(data)
        if self._offset == self._large:
            self._large = 0
        return Segment(self.stream, self._round, number, offset, data)

    def poll(self, now: float) -> Poll:
        self.quiet_since = now
        offset = self._offset if self._large else None
        return Poll(self.stream, self._round, self._flight[-1][0], offset, self._settled)

    def on_ack(self, ack: Ack, now: float) -> bool:
        """Returns whether it removed anything that was on disk."""
        durable = self.spool.ack(ack.stream.epoch, ack.through, ack.refused)
        if ack.stream != self.stream:
            return durable
        self.quiet_since, self._partial = now, ack.partial
        while self._flight and self._flight[0][0] <= ack.through:
            self._cost -= self._flight.popleft()[1]
        if not self._flight:
            self._large = 0
        if ack.gap == self._round:
            self._rewind(ack.received)
        self._skip_received_segments()
        return durable

    def on_refusal(self, refusal: Refusal) -> bool:
        """Returns whether it made any dead letters. If so, call `dead_letters_saved` in time."""
        if not self._first_round <= refusal.round <= self._round:
            return False  # Transmissions before a restart were not counted.
        if refusal.types and refusal.round == self._round:
            self._forbidden = refusal.last, refusal.types
        dead_lettered = self.spool.bounce(refusal.first, refusal.last, refusal.types)
        if refusal.stream == self.stream and (dead_lettered or refusal.round == self._round):
            self._rewind(refusal.first - 1)
            self._backing_off = not dead_lettered
        self._unsaved_dead_letters += dead_lettered
        return dead_lettered

    def dead_letters_saved(self) -> None:
        self._unsaved_dead_letters -= 1

    def _rewind(self, kept: int) -> None:
        self._round += 1
        while self._flight and self._flight[-1][0] > kept:
            self._cost -= self._flight.pop()[1]
            self._large = 0

    def settle(self, ack: Ack) -> None:
        """The effects of `ack` are on disk."""
        if ack.stream == self.stream:
            self._settled = max(self._settled, ack.through)
