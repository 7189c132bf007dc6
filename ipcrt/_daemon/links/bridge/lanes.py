"""A link's lane pair to the dispatcher. To the dispatcher, the link is up while it is open."""

import time

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._base.names import INBOUND_QUEUE, LINK_PREFIX
from ipcrt._client import sending
from ipcrt._client.connection import Lost
from ipcrt._client.feeds import OpenFeed
from ipcrt._client.lifeline import Lifeline, Line
from ipcrt._client.operation import FOREVER, GRACE, Operation, sleep
from ipcrt._core import lib
from ipcrt._glue import Draft, Endpoint, Message
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import NameTaken

_OFFERS = 16  # Frames that the dispatcher keeps on offer. They count as queued until taken.
_AT_ONCE = 4  # Each take, and each release, may wake the dispatcher.


class Lanes(Endpoint):
    """No method waits, and none connects again. Call them once more when the bell rings."""

    line: Line
    _feed: OpenFeed

    def __init__(self, home: Home, link: str) -> None:
        self._lifeline = Lifeline(home, LINK_PREFIX + link, QueueSettings(), 0)
        self._asking = False  # Each take ends the dispatcher's offers until it is asked again.
        self._fetching: Operation[None] | None = None
        self._delivering: Operation[None] | None = None

    def open(self) -> Operation[None]:
        yield from self._connect()
        self.line = self.connection = line = self._lifeline.line
        self._feed = yield from line.inlets.acquire(None, (None,) * 5, FOREVER)
        self._feed.add_demand(_OFFERS)

    def _connect(self) -> Operation[None]:
        deadline = time.monotonic() + GRACE
        while True:
            try:
                return (yield from self._lifeline.open(self))
            except NameTaken:  # The dispatcher has yet to see that the last session has gone.
                if time.monotonic() >= deadline:
                    raise
                yield from sleep(0.005)

    def close(self) -> None:
        self._fetching = self._delivering = None
        if hasattr(self, "line"):
            self._lifeline.abandon()

    def take(self) -> list[Message] | None:
        """The next outgoing frames."""
        while not (self._fetching and next(self._fetching, None)):
            self._fetching = None
            frames: list[Message] | None = self.line.take(self._feed, _AT_ONCE)
            if frames:
                self._asking = False
                return frames
            if not self._feed.missing:
                break
            self._fetching = self.line.inlets.fetch(self._feed, FOREVER)
        return None

    def put(self, frame: memoryview) -> bool:
        """Pass on an incoming frame. If False, it must stay as it is until `has_room`."""
        draft, line = _glue.draft(INBOUND_QUEUE, frame), self.line
        route = line.routes.get(INBOUND_QUEUE)
        if route and not line.put(route, draft) and not draft.ticket:
            return True
        self._delivering = self._deliver(draft)
        return self.has_room()

    def has_room(self) -> bool:
        if self._delivering and next(self._delivering, None):
            return False
        self._delivering = None
        return True

    def _deliver(self, draft: Draft) -> Operation[None]:
        while True:
            if not draft.ticket:
                yield from sending.publish(self.line, draft)
            if not (ticket := draft.ticket):
                return
            status = yield from self.line.status(ticket)
            if status == sending.DONE:
                return
            if status == lib.IPCRT_ROUTE_CLOSED:
                self.line.outlets.forget(ticket.route)
            elif status != lib.IPCRT_AGAIN:
                raise sending.refusal(ticket, ticket.route, None)
            draft.ticket = None

    def attend(self) -> None:
        """Ends each turn."""
        if not self._asking:
            self._asking = self.line.post(lib.IPCRT_WANT, 0, self._feed.slot)
        self.line.attend()
        if not self.line.usable or self._feed.retired:
            raise Lost
