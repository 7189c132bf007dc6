"""An app's hold on the runtime: connecting, reconnecting and closing."""

import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipcrt import admin, control
from ipcrt._core import lib
from ipcrt._glue import Endpoint
from ipcrt.client.connection import Connection, Lost
from ipcrt.client.feeds import Feeds
from ipcrt.client.operation import FOREVER, Operation, T, run, sleep, with_grace
from ipcrt.client.routes import Routes
from ipcrt.errors import Closed, MessagesLost, NoRuntime, OutcomeUnknown, StoreError, Timeout
from ipcrt.home import Home
from ipcrt.settings import QueueSettings

_RETRY_SECONDS = 0.02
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
    staging: threading.Lock  # held while a transaction's records are written
    turn: int
    flushed: int  # how many of its `settled` a flush has vouched for

    def shut(self, inherited: bool = False) -> None:
        super().shut(inherited)
        with self.lock:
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
        self.topics: set[str] = set()
        self.watches: set[str] = set()
        self.see_through: Callable[[Operation[None]], None] = run
        self.reply_later: Callable[..., Any] | None = None
        self._reconnect_timeout = reconnect_timeout
        self._reconnecting = threading.Lock()
        self._messages_lost = self._news_missed = False
        self._acks_in_doubt = threading.Event()
        self._mourned: Line | None = None
        self._ended: str | None = None
        self._show: Callable[[], Endpoint | None] = lambda: None

    @property
    def ended(self) -> bool:
        return self._ended is not None

    def open(self, endpoint: Endpoint) -> Operation[None]:
        """Connect for the first time. `endpoint` is kept on the current connection."""
        self._show = weakref.ref(endpoint)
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
        from ipcrt.runtime import start_on_demand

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
        line.staging, line.turn = threading.Lock(), 0
        line.flushed, line.acks_in_doubt = 0, self._acks_in_doubt
        line.endpoint = self._show
        line.see_through, line.reply_later = self.see_through, self.reply_later
        try:
            yield from self._subscribe_again(line)
        except BaseException:
            line.shut()
            raise
        if self.topics or self.watches:
            self._news_missed = True
            warn(_NEWS_MISSED, self.name)
        line.late_replies = self.line.late_replies if hasattr(self, "line") else 0
        self.line, self.name = line, line.name
        _open.add(self)
        if endpoint := self._show():
            endpoint._connection = line
        if self._ended:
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
            if self._ended:
                raise Closed(self._ended)
            if not self.reconnects:
                raise admin.no_runtime(self.home)
            if self._reconnecting.acquire(blocking=False):
                try:
                    yield from self._reconnect(min(give_up, deadline))
                finally:
                    self._reconnecting.release()
            if self.line.usable or self._ended:
                continue
            if time.monotonic() >= give_up:
                raise admin.no_runtime(self.home)
            if time.monotonic() >= deadline:
                raise Timeout(f"timed out while waiting for the runtime in {self.home.path}")
            yield from sleep(_RETRY_SECONDS)
        return self.line

    def _reconnect(self, deadline: float) -> Operation[None]:
        if not self.line.usable:
            self._mourn()
            with suppress(Lost, NoRuntime):
                channel = yield from self._dial()
                yield from self._connect(channel, max(deadline, time.monotonic() + 0.5))

    def _mourn(self) -> None:
        line = self.line
        if line is self._mourned:
            return
        self._mourned = line
        line.shut()
        if line.settled > line.flushed:
            self._acks_in_doubt.set()
        if line.at_risk:
            self._messages_lost = True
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

    def call(self, request: control.Request, kind: Any = None) -> Operation[Any]:
        return self.attempt(lambda line: line.call(request, kind))

    def call_once(self, request: control.Request, kind: Any = None) -> Operation[Any]:
        """For a request that would mean something else the second time."""
        try:
            return (yield from (yield from self.current()).call(request, kind))
        except Lost:
            raise self.in_doubt(type(request).__name__.lower()) from None

    def in_doubt(self, what: str) -> OutcomeUnknown:
        cause = "the app was closed" if self._ended else "the runtime stopped"
        return OutcomeUnknown(f"{cause} during this {what}, which may or may not have taken effect")

    def flush(self, deadline: float = FOREVER) -> Operation[None]:
        line = yield from self.current()
        try:
            yield from self._flush(line, deadline)
        except Lost:
            if self._ended:
                raise Closed(self._ended) from None
            if line is self.line:
                self._mourn()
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
        verdict = yield from line.verdict(ticket, deadline)
        if verdict == lib.IPCRT_PENDING:
            raise Timeout("the dispatcher did not answer in time; see `ipcrt status`")
        if verdict != lib.IPCRT_DONE:
            raise StoreError("the acks could not be written to the store; see the runtime's log")
        line.flushed = max(line.flushed, settled)

    def _report_loss(self) -> None:
        if self._messages_lost:
            self._messages_lost = False
            raise self._loss()

    def close(self, deadline: float = FOREVER, failed: bool = False) -> Operation[None]:
        """If the app has `failed`, the messages that it holds count as delivered."""
        if self._ended:
            return
        self._ended = f"the app {self.name!r} has been closed"
        line = self.line
        line.closing = True
        try:
            yield from self._flush(line, deadline)
            line.closed_by_app = True
            with suppress(Lost):
                goodbye = control.Goodbye(orderly=not (failed and line.unacked))
                yield from line.call(goodbye, deadline=deadline)
        except Lost:
            self._mourn()
        finally:
            line.closed_by_app = True
            line.shut()
            _open.discard(self)
        if self._acks_in_doubt.is_set():  # Not raised: a worker that never flushes expects this.
            warn("%r: %s", self.name, _ACKS_IN_DOUBT)
        self._report_loss()

    def abandon(self) -> None:
        """Leave as a crash would, so that what the app holds counts as delivered."""
        self._ended = f"the app {self.name!r} has been closed"
        self.line.closed_by_app = True
        self.line.shut()

    def check_not_inherited(self) -> None:
        if self.line.inherited:
            raise Closed(self._ended)

    def disown(self) -> None:
        self._ended = f"the app {self.name!r} belongs to the parent of this process; connect again"
        self.line.closed_by_app = True
        self.line.shut(inherited=True)


_open: "weakref.WeakSet[Lifeline]" = weakref.WeakSet()


def _disown_all() -> None:
    for lifeline in list(_open):
        lifeline.disown()
    _open.clear()


os.register_at_fork(after_in_child=_disown_all)


def warn(message: str, *values: object) -> None:
    import logging

    logging.getLogger("ipcrt").warning(message, *values)
