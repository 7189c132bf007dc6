"""What the protocol needs from the system that it runs in. Callbacks always come later."""

import enum
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import Data, Refused, SpoolKey, Stream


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

    Packing a message counts a transmission. While one is unaccounted for, only `ack` removes it.
    """

    system: str
    key: SpoolKey

    def pack(self, after: int, epoch: int, budget: int) -> Packed | None:
        """The next messages, if they are of `epoch` or that is 0."""

    def read(self, number: int, offset: int, size: int) -> memoryview | None:
        """Part of a large payload. With None, the spool is scheduled once it has been read."""

    def holds(self, number: int) -> bool: ...

    def ack(self, epoch: int, through: int, refused: list[Refused]) -> bool:
        """Remove packed messages, the refused ones as dead letters. Were any on disk?"""

    def bounce(self, first: int, last: int, forbidden: list[str]) -> bool:
        """One transmission of these did not get through. Were any dead-lettered?

        A message is dead-lettered if its type is forbidden and no transmission is left in doubt.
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
    DONE = lib.IPCRT_INTAKE_DONE
    MORE = lib.IPCRT_INTAKE_MORE  # call again at once
    WAITING = lib.IPCRT_INTAKE_WAITING  # a message waits for a place; a verdict will come
    PAUSED = lib.IPCRT_INTAKE_PAUSED  # call again after a save, after a segment, or later


class Admitted(Struct):
    """The verdicts on a stream's next messages, up to `through`."""

    through: int
    refused: list[Refused]
    durable: bool  # they depend on the next commit, so the mark must be in that commit
    progress: Progress = Progress.DONE
    persistent: bool | None = None  # the default of the queue
    cancel_wait: Callable[[], None] | None = None


OnVerdict = Callable[[Admitted], None]  # for a message that was WAITING


class Mark(Struct, array_like=True, frozen=True):
    """What the destination must remember of a stream, so that nothing arrives twice."""

    source: str
    stream: Stream
    through: int
    refused: list[Refused]


class Host(Protocol):
    def now(self) -> float:
        """Seconds on a monotonic clock."""

    def cut_link(self, neighbour: str, error: Exception) -> None:
        """Work for this neighbour has raised. Cut the link later, so that it is all sent again."""

    def transmit(self, neighbour: str, head: bytes, tail: bytes | memoryview = b"") -> None:
        """A frame, in two parts. It may be lost, but overtakes none to the same neighbour."""

    def has_room(self, neighbour: str) -> bool:
        """After a False, `Node.pump` is called when there is."""

    def admit(
        self, arrival: Arrival, admitted: Admitted, saving: bool, on_verdict: OnVerdict
    ) -> None:
        """Put the messages after `admitted.through` in their queue, in order. Raises BadFrame.

        It fills in `admitted`, so that a later exception does not lose what has been done.
        While an earlier mark is `saving`, what is admitted is durable, and nothing is WAITING.
        """

    def save_mark(self, mark: Mark, then: Callable[[bool], None]) -> None:
        """In the commit that is gathering. If one fails, so do all that are under way."""

    def forget_mark(self, source: str, stream: Stream) -> None: ...

    def save(self, key: str, value: bytes, then: Callable[[bool], None]) -> None:
        """Calls back with whether the value is on disk."""

    def after_commit(self, then: Callable[[bool], None]) -> None:
        """Calls back with whether all changes so far are on disk."""

    def give_up(self, system: str, outcome: int, older_than: float) -> None:
        """Dead-letter what waits for the system, is that old, and is not in doubt."""

    def set_reachable(self, system: str, reachable: bool) -> None:
        """Record whether stored messages for the system may be in doubt after a crash."""

    def learn_default(self, to: str, persistent: bool) -> None: ...
