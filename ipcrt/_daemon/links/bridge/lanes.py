"""A link's lane pair to the dispatcher. To the dispatcher, the link is up while it is open."""

import time

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._base.names import INBOUND_QUEUE, LINK_PREFIX
from ipcrt._client.connection import Connection, Lost, Reconnector
from ipcrt._client.connection.feeds import OpenFeed
from ipcrt._client.messaging import receiving, sending
from ipcrt._client.operation import GRACE, Operation, sleep
from ipcrt._core import lib
from ipcrt._glue import Demand, Message
from ipcrt._protocol import control
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Error, NameTaken

_OFFERS = 16  # Frames that the dispatcher keeps on offer. They count as queued until taken.
_AT_ONCE = 4  # Each take, and each release, may wake the dispatcher.


class Lanes:
    """No method waits, and none connects again. Call them once more when the bell rings."""

    connection: Connection
    _feed: OpenFeed

    def __init__(self, home: Home, link: str) -> None:
        hello = control.Hello(lib.IPCRT_PROTOCOL, LINK_PREFIX + link, QueueSettings())
        self._reconnector = Reconnector(home, hello, 0, reconnects=False)
        self._wants_offers = False  # After each take, the dispatcher must be asked again.
        self._fetching: Operation[None] | None = None
        self._sending: Operation[object] | None = None

    def open(self) -> Operation[None]:
        yield from self._connect()
        self.connection = self._reconnector.connection
        self._demand = Demand(self.connection, _OFFERS)  # It lasts for as long as the link.
        self._feed = yield from receiving.use_feed(self.connection, self._demand, None)
        self._demand.declare()

    def _connect(self) -> Operation[None]:
        deadline = time.monotonic() + GRACE
        while True:
            try:
                return (yield from self._reconnector.open())
            except NameTaken:  # The dispatcher has yet to see that the last connection has gone.
                if time.monotonic() >= deadline:
                    raise
                yield from sleep(0.005)

    def close(self) -> None:
        self._reconnector.abandon()
        self._fetching = self._sending = None

    def take(self) -> list[Message] | None:
        """The next outgoing frames."""
        while not (self._fetching and next(self._fetching, None)):
            self._fetching = None
            frames: list[Message] | None = self.connection.take(self._feed, _AT_ONCE)
            if frames:
                self._wants_offers = False
                return frames
            if not self._feed.missing:
                break
            self._fetching = receiving.fetch(self.connection, self._feed)
        return None

    def put(self, frame: memoryview) -> bool:
        """Pass on an incoming frame. If False, it must stay as it is until `has_room`."""
        draft, connection = _glue.draft(INBOUND_QUEUE, frame), self.connection
        route = connection.routes.get(INBOUND_QUEUE)
        if route and not connection.put(route, draft) and not draft.completion:
            return True
        self._sending = sending.send(self._reconnector, draft, connection)
        return self.has_room()

    def has_room(self) -> bool:
        try:
            if self._sending and next(self._sending, None):
                return False
        except Error:
            if not self.connection.usable:
                raise Lost from None
            raise
        self._sending = None
        return True

    def end_turn(self) -> None:
        """Ask for more frames, and raise Lost if the dispatcher has ended the connection."""
        if not self._wants_offers:
            self._wants_offers = self._demand.ask()
        self.connection.poll()
        if not self.connection.usable or self._feed.retired:
            raise Lost
