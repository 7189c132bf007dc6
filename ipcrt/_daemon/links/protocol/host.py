"""What the protocol needs from the system that it runs in. Callbacks always come later."""

import enum
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from ipcrt._daemon.links.protocol.frames import Data, Refused, Stream


class Packed(Struct):
    """Consecutive messages of one epoch. A large one is alone, and its payload is left out."""

    epoch: int
    first: int
    last: int
    count: int
    large: int
    urgent: bool
    origins: list[bytes]
    records: memoryview
    more: bool  # messages stand behind these


class Spool(Protocol):
    """The messages of one sender, address and priority in a transmission queue, by number.

    Packing one counts a transmission. While any is unaccounted for, only `settle` can remove it.
    """

    def pack(self, after: int, epoch: int, budget: int) -> Packed | None:
        """The next messages, if they are of `epoch` or that is 0."""

    def read(self, number: int, offset: int, size: int) -> memoryview | None:
        """Part of a large payload. With None, the spool is stirred when it has been read."""

    def holds(self, number: int) -> bool: ...

    def settle(self, epoch: int, through: int, refused: list[Refused]) -> bool:
        """Remove packed messages, the refused ones as dead letters. Were any on disk?"""

    def bounce(self, first: int, last: int, forbidden: list[str]) -> bool:
        """One transmission of these did not get through. Were any dead-lettered?

        Those are the ones whose type is forbidden, and that have no transmission left in doubt.
        """

    def is_empty(self) -> bool: ...

    def close(self) -> None: ...


class Arrival(Struct):
    """A batch at its destination. `segments` holds the `filled` bytes of a large payload."""

    data: Data
    path: list[str]
    time: float
    segments: list[bytes]
    filled: int = 0
    cost: int = 0  # the memory that it holds
    state: Any = None  # the host's own


class Progress(enum.Enum):
    DONE = enum.auto()
    MORE = enum.auto()  # call again at once
    IN_LINE = enum.auto()  # the next message is waiting for a place; a verdict will come
    PAUSED = enum.auto()  # call again when a save has ended, a segment has come, or later


class Admitted(Struct):
    through: int
    refused: list[Refused]
    durable: bool  # they stand or fall with the next commit, so the mark must be in it
    progress: Progress = Progress.DONE
    persistent: bool | None = None  # the default of the queue
    leave_line: Callable[[], None] | None = None


class Mark(Struct, array_like=True, frozen=True):
    """What the destination must remember of a stream, so that nothing arrives twice."""

    source: str
    stream: Stream
    through: int
    refused: list[Refused]


class Host(Protocol):
    def transmit(self, neighbour: str, head: bytes, tail: bytes | memoryview = b"") -> None:
        """A frame, in two parts. It may be lost, but overtakes none to the same neighbour."""

    def has_room(self, neighbour: str) -> bool:
        """After a False, `Node.pump` is called when there is."""

    def admit(
        self, arrival: Arrival, through: int, saving: bool, verdict: Callable[[Admitted], None]
    ) -> Admitted:
        """Put the messages after `through` in their queue, in order. Raises BadFrame.

        While an earlier mark is `saving`, what is admitted is durable, and nothing gets in line.
        """

    def save_mark(self, mark: Mark, then: Callable[[bool], None]) -> None:
        """In the commit that is gathering. If one fails, so do all that are under way."""

    def forget_mark(self, source: str, stream: Stream) -> None: ...

    def save(self, key: str, value: bytes | None, then: Callable[[bool], None]) -> None:
        """Calls back once this and all earlier changes are on disk. None saves only those."""

    def give_up(self, system: str, outcome: int, older_than: float) -> None:
        """Dead-letter what waits for the system, is that old, and is not in doubt."""

    def set_reachable(self, system: str, reachable: bool, then: Callable[[], None]) -> None:
        """Record whether stored messages for the system may be in doubt after a crash."""

    def learn_default(self, to: str, persistent: bool) -> None: ...
