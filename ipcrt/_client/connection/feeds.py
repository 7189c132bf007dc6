"""A connection's feeds: one for each queue and selector that it is reading.

A feed that no `Demand` uses is idle, and may be given another selector. The cache changes only
under the lock of the connection's calls.
"""

from collections.abc import Callable
from contextlib import suppress

from ipcrt import _glue
from ipcrt._client.connection import selector
from ipcrt._client.connection.calls import Apply, Call, Calls, Lost
from ipcrt._client.connection.slots import Slots
from ipcrt._core import lib
from ipcrt._glue import Feed, Mapping
from ipcrt._protocol import control, packets
from ipcrt.errors import Full

_MAX_IDLE = 6  # for one queue; past that, a new selector takes over an idle feed
_MAX_OPENING = 64


class OpenFeed(Feed):
    queue: str | None
    number: int
    replicated: bool
    asked_at: int  # its mark when it was last asked for by a call that did not wait


class FeedCache:
    def __init__(self, connection: _glue.Connection, calls: Calls) -> None:
        self._connection, self._calls = connection, calls
        self._slots = Slots(lib.IPCRT_FEEDS)
        self._by_queue: dict[str | None, dict[int, OpenFeed]] = {}  # by number, stalest first
        self._opening: dict[object, Call] = {}  # by the key that it is for
        self._fetching_reply = False

    def may_open(self) -> bool:
        return len(self._opening) < _MAX_OPENING

    def spare(self, queue: str | None, fresh: OpenFeed | None) -> OpenFeed | None:
        """An idle feed that can take a new selector. `fresh` is one that the caller has opened."""
        if fresh and not fresh.retired and fresh.key is _UNUSED:
            return fresh
        idle = [feed for feed in self._by_queue.get(queue, {}).values() if not feed.users]
        for position, feed in enumerate(idle):
            is_stale = len(idle) - position >= _MAX_IDLE
            if is_stale or feed.key is _UNUSED or isinstance(feed.key, _OneOff):
                return feed
        return None

    def set_aside(self, feed: OpenFeed) -> bool:
        """False if another thread, which needs no lock for that, has just begun to use it."""
        key, feed.key = feed.key, _UNUSED
        self._connection.feeds.pop(key, None)
        if in_use := feed.users and key is not _UNUSED:
            feed.key, self._connection.feeds[key] = key, feed
        return not in_use

    def select(self, feed: OpenFeed, key: object, encoded: bytes) -> bool:
        connection, generation = self._connection, (feed.generation + 1) & 0xFFFF
        if not connection.post(lib.IPCRT_SELECT, 0, feed.slot | generation << 16, encoded):
            return False
        feed.key, feed.generation, feed.asked_at = key, generation, -1
        connection.feeds[key] = feed
        on_queue = self._by_queue[feed.queue]
        on_queue[feed.number] = on_queue.pop(feed.number)
        return True

    def start_feed(self, queue: str | None, key: object) -> Call | None:
        if (call := self._opening.get(key)) or not self.may_open():
            return call
        if (slot := self._take_slot()) is None:
            raise Full(f"an app can wait with {lib.IPCRT_FEEDS:,} different selectors at once")
        opened: list[OpenFeed] = []

        def install(answer: control.FeedOpened, _: list[int]) -> OpenFeed:
            feed, number = OpenFeed(self._connection, slot), answer.number
            feed.replicated = answer.replicated
            feed.key, feed.queue, feed.number = _UNUSED, queue, number
            self._by_queue.setdefault(queue, {})[number] = feed
            opened.append(feed)
            return feed

        def clean_up() -> None:
            self._opening.pop(key, None)
            if not opened:
                self._slots.free(slot)

        request = control.OpenFeed(slot, None if queue is None else str(queue))
        if call := self._calls.start(request, control.FeedOpened, install, (), clean_up):
            self._opening[key] = call
        else:
            clean_up()
        return call

    def _take_slot(self) -> int | None:
        if (slot := self._slots.take()) is None:
            self._retire_first(lambda feed: not feed.users)
            return self._slots.take()
        return slot

    def on_feed_closed(self, notice: control.FeedClosed) -> None:
        self._retire_first(lambda feed: feed.number == notice.number)

    def _retire_first(self, fits: Callable[[OpenFeed], bool]) -> None:
        every = (feed for feeds in self._by_queue.values() for feed in feeds.values())
        if feed := next(filter(fits, every), None):
            feed.retired = True
            self._connection.feeds.pop(feed.key, None)
            del self._by_queue[feed.queue][feed.number]
            if not self._by_queue[feed.queue]:
                del self._by_queue[feed.queue]
            self._slots.free(feed.slot)

    def fetch_reply(self, feed: Feed) -> None:
        offer, feed.missing = feed.missing, None
        if offer is None or self._fetching_reply:
            return

        def clean_up() -> None:
            self._fetching_reply = False

        request, install = self.fetch_request(feed, offer)
        with suppress(Lost):
            kind = control.Fetched | None
            call = self._calls.start(request, kind, install, (), clean_up)
            self._fetching_reply = call is not None

    def fetch_request(self, feed: Feed, offer: tuple[int, int, int]) -> tuple[control.Fetch, Apply]:
        def install(fetched: control.Fetched | None, fds: list[int]) -> None:
            if fetched and not fds:
                raise Full(packets.OUT_OF_DESCRIPTORS)
            if fetched and fetched.arena:
                self._connection.mappings[fetched.arena] = Mapping(fds[0], fetched.size)
            elif fetched:
                feed.fetched = offer, Mapping(fds[0], fetched.size)

        return control.Fetch(feed.slot, offer[0], offer[1]), install


_UNUSED = object()


class _OneOff(tuple[str | None, bytes]):
    """The key of a selector that names an id, and so is unlikely to be used again."""


def feed_key(queue: str | None, selectors: selector.Selectors, encoded: bytes) -> object:
    """The first two forms are those that csrc/python/recv.c looks up."""
    sender, type, id, correlation_id, any_of = selectors
    if encoded == selector.EVERYTHING:
        return queue
    if id is not None or correlation_id is not None:
        return _OneOff((queue, encoded))
    return (queue, sender, type) if any_of is None else (queue, encoded)
