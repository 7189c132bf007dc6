"""An app's hold on the runtime: connecting, reconnecting and closing."""

import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._client.connection import Connection, Lost
from ipcrt._client.exclusion import Exclusion
from ipcrt._client.feeds import Feeds
from ipcrt._client.operation import (
    FOREVER,
    GRACE,
    UNINTERRUPTED,
    Operation,
    T,
    guarded,
    run,
    sleep,
    with_grace,
)
from ipcrt._client.routes import Routes
from ipcrt._core import lib
from ipcrt._glue import Endpoint, Guard
from ipcrt._protocol import admin, control
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Closed, MessagesLost, NoRuntime, OutcomeUnknown, StoreError, Timeout

_RETRY_SECONDS = 0.02
_STEP_SECONDS = 0.002
_ACKS_IN_DOUBT = (
    "the runtime restarted since the last flush, so messages that were acknowledged in between "
    "may be delivered again"
)
_NEWS_MISSED = (
    "the runtime restarted, so %r may have missed publications, or news from its watches, until "
    "it reconnected; a standing queue with `topics` misses nothing"
)
_TOPICS_A_REQUEST = control.MAX_REQUEST // (lib.IPCRT_MAX_NAME + 8)


class Line(Connection):
    """A connection, with what the app has opened on it."""

    outlets: Routes
    inlets: Feeds
    turn: int
    flushed: int  # how many of its `settled` a flush has vouched for

    def shut(self) -> None:
        with self.lock:
            super().shut()
            self.outlets.clear()
            self.tickets.clear()


class Lifeline:
    def __init__(
        self, home: Home, name: str | None, settings: QueueSettings, reconnect_timeout: float
    ) -> None:
        self.home, self.name, self.settings = home, name, settings
        self.login: str | None = None
        self.acks = False  # see control.Hello
        self.line: Line
        self.reconnects = True
        self.status_grace = GRACE  # for learning whether a send was withdrawn in time
        self.staging = Exclusion(threading.get_ident)  # for writing a transaction's records
        self.topics: set[str] = set()
        self.watches: set[str] = set()
        self.see_through: Callable[[Operation[None]], None] = run
        self.reply_later: Callable[..., Any] | None = None
        self._reconnect_timeout = reconnect_timeout
        self._lock = Guard(threading.RLock)
        self._reconnection: Operation[None] | None = None
        self._messages_lost = self._news_missed = False
        self._acks_in_doubt = threading.Event()
        self._mourned: Line | None = None
        self._closed = False
        self._show: Callable[[], Endpoint | None] = lambda: None

    @property
    def ended(self) -> bool:
        return self._closed or (hasattr(self, "line") and self.line.inherited)

    def open(self, endpoint: Endpoint) -> Operation[None]:
        """Connect for the first time. `endpoint` is kept on the current connection."""
        self._show = weakref.ref(endpoint)
        return guarded(self._connect_patiently())

    def _connect_patiently(self) -> Operation[None]:
        deadline = with_grace(time.monotonic() + self._reconnect_timeout)
        while True:
            try:
                return (yield from self._connect((yield from self._dial()), deadline))
            except Lost:  # The dispatcher is restarting, or was just leaving.
                if time.monotonic() >= deadline:
                    raise NoRuntime(f"the runtime in {self.home.path} does not answer") from None
                yield from sleep(_RETRY_SECONDS)

    def _dial(self) -> Operation[socket.socket]:
        try:
            return self.home.connect(wait=False)
        except TimeoutError:  # Callers try again, without holding up an event loop.
            raise Lost from None
        except OSError as error:
            if not self.home.is_default:
                raise admin.no_runtime(self.home, error) from None
        from ipcrt._client.runtime import start_on_demand

        yield from start_on_demand(self.home)
        return admin.connect(self.home)

    def _connect(self, channel: socket.socket, deadline: float) -> Operation[None]:
        hello = control.Hello(lib.IPCRT_PROTOCOL, self.name, self.settings, self.login, self.acks)
        try:
            line = yield from Line.open(channel, hello, deadline)
        except BaseException:
            channel.close()
            raise
        line.outlets, line.inlets = Routes(line), Feeds(line)
        line.turn = 0
        line.flushed, line.acks_in_doubt = 0, self._acks_in_doubt
        line.endpoint = self._show
        line.see_through, line.reply_later = self.see_through, self.reply_later
        try:
            yield from self._subscribe_again(line)
        except BaseException:
            line.shut()
            raise
        self._news_missed |= bool(self.topics or self.watches)
        line.late_replies = self.line.late_replies if hasattr(self, "line") else 0
        self.line, self.name = line, line.name
        _open.add(self)
        if endpoint := self._show():
            endpoint._connection = line
        if self._closed:
            line.shut()

    def _subscribe_again(self, line: Line) -> Operation[None]:
        topics = list(self.topics)
        for start in range(0, len(topics), _TOPICS_A_REQUEST):
            yield from line.call(control.Subscribe(topics[start:][:_TOPICS_A_REQUEST], True))
        for pattern in list(self.watches):
            yield from line.call(control.Watch(pattern))

    def current(self, deadline: float = FOREVER) -> Operation[Line]:
        """The connection, made again if the runtime has restarted."""
        give_up = time.monotonic() + self._reconnect_timeout
        while not self.line.usable:
            if self.ended:
                raise closed_error(self.line)
            if not self.reconnects:
                raise admin.no_runtime(self.home)
            self._mourn(self.line)
            yield from self._reconnect(min(give_up, deadline))
            if self.line.usable or self.ended:
                continue
            if time.monotonic() >= give_up:
                raise admin.no_runtime(self.home)
            if time.monotonic() >= deadline:
                raise Timeout(f"timed out while waiting for the runtime in {self.home.path}")
            yield from sleep(_RETRY_SECONDS)
        return self.line

    def _reconnect(self, deadline: float) -> Operation[None]:
        """Make one attempt, or take a step of the one that is under way. Any caller can, since a
        signal handler could not wait for the code that it has interrupted."""
        own = self._try_reconnecting(max(deadline, time.monotonic() + 0.5))
        try:
            while self._step_reconnection(own) and self._reconnection is own:
                yield from sleep(_STEP_SECONDS)
        finally:
            with self._lock:
                own.close()

    def _step_reconnection(self, own: Operation[None]) -> bool:
        """Return whether there is more to do."""
        with self._lock:
            if self.line.usable or self.ended:
                return False
            if not getattr(self._reconnection, "gi_frame", None):
                self._reconnection = own
            if self._reconnection and next(self._reconnection, None):
                return True
            missed_news = self.line.usable and (self.topics or self.watches)
        if missed_news:
            warn(_NEWS_MISSED, self.name)
        return False

    def _try_reconnecting(self, deadline: float) -> Operation[None]:
        with suppress(Lost, NoRuntime):
            yield from self._connect((yield from self._dial()), deadline)

    def _mourn(self, line: Line) -> None:
        with self._lock:
            if line is self._mourned or line is not self.line:
                return
            self._mourned = line
            line.shut()
            if line.settled > line.flushed:
                self._acks_in_doubt.set()
            self._messages_lost |= line.at_risk
        if line.at_risk:
            warn("%s", self._loss())

    def _loss(self) -> MessagesLost:
        return MessagesLost(
            f"the runtime stopped while it may have held non-persistent messages from "
            f"{self.name!r}; send them again, or use a persistent queue"
        )

    def attempt(
        self, step: Callable[[Line], Operation[T]], deadline: float = FOREVER
    ) -> Operation[T]:
        """Do something that is safe to start over on a new connection."""
        while True:
            line = self.line if self.line.usable else (yield from self.current(deadline))
            with suppress(Lost):
                return (yield from step(line))

    def call(
        self, request: control.Request, kind: Any = None, apply: Callable[..., Any] | None = None
    ) -> Operation[Any]:
        """`apply` runs as the answer is read, so an interrupted call leaves both sides agreeing."""
        return self.attempt(lambda line: line.call(request, kind, apply=apply))

    def call_once(self, request: control.Request, kind: Any = None) -> Operation[Any]:
        """For a request that would mean something else the second time."""
        try:
            return (yield from (yield from self.current()).call(request, kind))
        except Lost:
            raise self.in_doubt(type(request).__name__.lower()) from None

    def in_doubt(self, what: str) -> OutcomeUnknown:
        cause = "the app was closed" if self.ended else "the runtime stopped"
        return OutcomeUnknown(f"{cause} during this {what}, which may or may not have taken effect")

    def flush(self, deadline: float = FOREVER) -> Operation[None]:
        line = yield from self.current()
        try:
            yield from self._flush(line, deadline)
        except Lost:
            if self.ended:
                raise closed_error(self.line) from None
            self._mourn(line)
            self._report_loss()
            self._acks_in_doubt.clear()
            raise self.in_doubt("flush") from None
        self._report_loss()
        if self._acks_in_doubt.is_set():
            self._acks_in_doubt.clear()
            raise OutcomeUnknown(_ACKS_IN_DOUBT)
        if self._news_missed:
            self._news_missed = False
            raise MessagesLost(_NEWS_MISSED % self.name)

    def _flush(self, line: Line, deadline: float) -> Operation[None]:
        settled = line.settled
        ticket = yield from line.record(lib.IPCRT_FLUSH, ticket=True, deadline=deadline)
        status = yield from line.status(ticket, deadline)
        if status == lib.IPCRT_PENDING:
            raise Timeout("the dispatcher did not answer in time; see `ipcrt status`")
        if status != lib.IPCRT_DONE:
            raise StoreError("the acks could not be written to the store; see the runtime's log")
        line.flushed = max(line.flushed, settled)

    def _report_loss(self) -> None:
        if self._messages_lost:
            self._messages_lost = False
            raise self._loss()

    def close(self, deadline: float = FOREVER, failed: bool = False) -> Operation[None]:
        """If the app has `failed`, the messages that it holds count as delivered."""
        return guarded(self._close(deadline, failed))

    def _close(self, deadline: float, failed: bool) -> Operation[None]:
        if self.ended:
            return
        self._closed = True
        line = self.line
        line.closing = True
        try:
            yield from self._flush(line, deadline)
            line.given_up = True
            with suppress(Lost):
                goodbye = control.Goodbye(orderly=not (failed and line.unacked))
                yield from line.call(goodbye, deadline=deadline)
        except Lost:
            self._mourn(line)
        finally:
            self.abandon()
        if self._acks_in_doubt.is_set():  # Not raised: a worker that never flushes expects this.
            warn("%r: %s", self.name, _ACKS_IN_DOUBT)
        self._report_loss()

    def abandon(self) -> None:
        """Leave as a crash would, so that what the app holds counts as delivered."""
        with UNINTERRUPTED:
            self._closed = True
            if hasattr(self, "line"):
                self.line.given_up = True
                self.line.shut()
            _open.discard(self)

    def check_not_inherited(self) -> None:
        if self.line.inherited:
            raise closed_error(self.line)


def closed_error(line: Connection) -> Closed:
    if line.inherited:
        return Closed(f"the app {line.name!r} belongs to the parent of this process; connect again")
    return Closed(f"the app {line.name!r} has been closed")


_open: "weakref.WeakSet[Lifeline]" = weakref.WeakSet()


def _tidy_after_fork() -> None:
    """Frees descriptors. An app knows that it is inherited without this, which C does not run."""
    _glue.after_fork()
    for lifeline in list(_open):
        lifeline.abandon()


os.register_at_fork(after_in_child=_tidy_after_fork)


def warn(message: str, *values: object) -> None:
    import logging

    logging.getLogger("ipcrt").warning(message, *values)
