"""Messages that local consumers hold, which may outlast the channel that brought them.

When a channel closes, its jobs are *detached*: the broker queues them again, and takes no ack for
them on another channel. If each new delivery became a new job, one that outlasts `consumer_timeout`
would never be acknowledged. So the new delivery is attached to the job that is already here.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ipcrt._daemon.gateways.broker_port import BrokerMessage

MAX_REMEMBERED = 100_000  # Another system may have got the new delivery, and then none comes here.


class Key(NamedTuple):
    """A plain client may give different messages one `message_id`, or none."""

    message_id: str | None
    content_hash: int

    @classmethod
    def of(cls, message_id: str | None, message: BrokerMessage) -> "Key":
        parts = message.body, message.type, message.correlation_id, repr(message.headers)
        return cls(message_id, hash((*parts, message.sender, message.created)))


class Job:
    """A message that the dispatcher has been given, through any number of deliveries."""

    __slots__ = ("_on_settled", "is_finished", "key")

    def __init__(self, key: Key) -> None:
        self.key = key
        self.is_finished: bool | None = None  # False once it has been recalled
        self._on_settled: Callable[[bool], None] | None = None

    def attach(self, on_settled: Callable[[bool], None] | None) -> None:
        """Tell `on_settled` the outcome, at once if there is one. None detaches the job."""
        self._on_settled = on_settled
        if self.is_finished is not None:
            self.settle(self.is_finished)

    def settle(self, is_finished: bool) -> None:
        self.is_finished = is_finished
        if self._on_settled:
            self._on_settled(is_finished)


class DetachedJobs:
    def __init__(self) -> None:
        self._by_key = OrderedDict[Key, list[Job]]()
        self._skipped = OrderedDict[Key, int]()
        self.sought: set[Job] = set()  # those that no channel has looked for yet

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._by_key.setdefault(job.key, []).append(job)
            self.sought.add(job)
        _trim(self._by_key)

    def reattach(self, key: Key) -> Job | None:
        while jobs := self._by_key.get(key):
            self.sought.discard(job := jobs.pop())
            if not jobs:
                del self._by_key[key]
            if job.is_finished is not False:
                return job
        return None

    def end_search(self) -> None:
        """Without an id, a later message with the same content could pass for the job."""
        for job in self.sought:
            if not job.key.message_id:
                self._by_key.pop(job.key, None)
        self.sought.clear()

    def skip(self, key: Key) -> None:
        """The broker counts a fetch that only looked for a detached job as a delivery."""
        self._skipped[key] = self._skipped.get(key, 0) + 1
        _trim(self._skipped)

    def times_skipped(self, key: Key) -> int:
        return self._skipped.get(key, 0)


def _trim(remembered: OrderedDict[Key, Any]) -> None:
    while len(remembered) > MAX_REMEMBERED:
        remembered.popitem(last=False)
