"""Connecting, reconnecting, flushing and closing.

A reconnector holds an app's current connection, and what must outlast one: its name, settings and
subscriptions, and the losses that are yet to be reported. Whichever call finds the connection ended
makes the next.
"""

import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import structs

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._client.connection.calls import Lost
from ipcrt._client.connection.connection import Connection
from ipcrt._client.operation import (
    FOREVER,
    GRACE,
    UNINTERRUPTED,
    Operation,
    T,
    guarded,
    sleep,
    with_grace,
)
from ipcrt._core import lib
from ipcrt._glue import Guard
from ipcrt._protocol import admin, control, packets
from ipcrt.errors import MessagesLost, NoRuntime, OutcomeUnknown, StoreError, Timeout

_RETRY_SECONDS = 0.02
_STEP_SECONDS = 0.002
_ACKS_IN_DOUBT = (
    "the runtime restarted since the last flush, so messages that were acknowledged in between "
    "may be delivered again"
)
_PUBLICATIONS_MISSED = (
    "the runtime restarted, so %r may have missed publications, or news from its watches, until "
    "it reconnected; a standing queue with `topics` misses nothing"
)
_TOPICS_A_REQUEST = packets.MAX_REQUEST // (lib.IPCRT_MAX_NAME + 8)


class Reconnector:
    def __init__(
        self,
        home: Home,
        hello: control.Hello,
        reconnect_timeout: float,
        *,
        reconnects: bool = True,
        waits_for_status: bool = False,
    ) -> None:
        self.home, self.name, self.settings = home, hello.name, hello.settings
        self.connection: Connection
        # How long to wait to learn whether a send was withdrawn in time.
        self.status_grace = FOREVER if waits_for_status else GRACE
        self.topics: set[str] = set()
        self.watches: set[str] = set()
        self._hello, self._reconnects = hello, reconnects
        self._reconnect_timeout = reconnect_timeout
        self._lock = Guard(threading.RLock)
        self._reconnection: Operation[None] | None = None
        self._messages_lost = self._publications_missed = False
        self._acks_in_doubt = threading.Event()
        self._disconnected: Connection | None = None
        self._closed = False
        self._app: Callable[[], _glue.App | None] = lambda: None
        self.detach_finalizer: Callable[[], object] = lambda: None
        self._reply_later: Callable[..., Any] | None = None

    @property
    def ended(self) -> bool:
        return self._closed or (hasattr(self, "connection") and self.connection.inherited)

    def open(
        self, app: _glue.App | None = None, reply_later: Callable[..., Any] | None = None
    ) -> Operation[None]:
        """Connect for the first time. `app` is kept on the current connection."""
        if app is not None:
            self._app, self._reply_later = weakref.ref(app), reply_later
        return guarded(self._connect_with_retries())

    def _connect_with_retries(self) -> Operation[None]:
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
        from ipcrt._client.launch import start_on_demand  # late, to keep `import ipcrt` quick

        yield from start_on_demand(self.home)
        return admin.connect(self.home)

    def _connect(self, channel: socket.socket, deadline: float) -> Operation[None]:
        hello = structs.replace(self._hello, name=self.name, settings=self.settings)
        try:
            connection = yield from Connection.open(channel, hello, deadline)
        except BaseException:
            channel.close()
            raise
        connection.app, connection.reply_later = self._app, self._reply_later
        connection.acks_in_doubt = self._acks_in_doubt
        try:
            yield from self._subscribe_again(connection)
        except BaseException:
            connection.shut()
            raise
        self._publications_missed |= bool(self.topics or self.watches)
        connection.late_replies = self.connection.late_replies if hasattr(self, "connection") else 0
        self.connection, self.name = connection, connection.name
        _open.add(self)
        if app := self._app():
            app._connection = connection
        if self._closed:
            connection.shut()

    def _subscribe_again(self, connection: Connection) -> Operation[None]:
        topics = list(self.topics)
        for start in range(0, len(topics), _TOPICS_A_REQUEST):
            yield from connection.call(control.Subscribe(topics[start:][:_TOPICS_A_REQUEST], True))
        for pattern in list(self.watches):
            yield from connection.call(control.Watch(pattern))

    def current(self, deadline: float = FOREVER) -> Operation[Connection]:
        """The connection, made again if the runtime has restarted."""
        give_up = time.monotonic() + self._reconnect_timeout
        while not self.connection.usable:
            if self.ended:
                raise self.connection.closed_error()
            if not self._reconnects:
                raise admin.no_runtime(self.home)
            self._on_disconnect(self.connection)
            yield from self._reconnect(min(give_up, deadline))
            if self.connection.usable or self.ended:
                continue
            if time.monotonic() >= give_up:
                raise admin.no_runtime(self.home)
            if time.monotonic() >= deadline:
                raise Timeout(f"timed out while waiting for the runtime in {self.home.path}")
            yield from sleep(_RETRY_SECONDS)
        return self.connection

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
            if self.connection.usable or self.ended:
                return False
            if not getattr(self._reconnection, "gi_frame", None):
                self._reconnection = own
            if self._reconnection and next(self._reconnection, None):
                return True
            may_have_missed = self.connection.usable and (self.topics or self.watches)
        if may_have_missed:
            warn(_PUBLICATIONS_MISSED, self.name)
        return False

    def _try_reconnecting(self, deadline: float) -> Operation[None]:
        with suppress(Lost, NoRuntime):
            yield from self._connect((yield from self._dial()), deadline)

    def _on_disconnect(self, connection: Connection) -> None:
        with self._lock:
            if connection is self._disconnected or connection is not self.connection:
                return
            self._disconnected = connection
            connection.shut()
            if connection.acks > connection.flushed_acks:
                self._acks_in_doubt.set()
            self._messages_lost |= connection.at_risk
        if connection.at_risk:
            warn("%s", self._loss())

    def _loss(self) -> MessagesLost:
        return MessagesLost(
            f"the runtime stopped while it may have held non-persistent messages from "
            f"{self.name!r}; send them again, or use a persistent queue"
        )

    def attempt(
        self, step: Callable[[Connection], Operation[T]], deadline: float = FOREVER
    ) -> Operation[T]:
        """Do something that is safe to start over on a new connection."""
        while True:
            connection = (
                self.connection if self.connection.usable else (yield from self.current(deadline))
            )
            with suppress(Lost):
                return (yield from step(connection))

    def call(
        self, request: control.Request, kind: Any = None, apply: Callable[..., Any] | None = None
    ) -> Operation[Any]:
        """`apply` runs as the answer is read, so an interrupted call leaves both sides agreeing."""
        return self.attempt(lambda connection: connection.call(request, kind, apply=apply))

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
        connection = yield from self.current()
        try:
            yield from self._flush(connection, deadline)
        except Lost:
            if self.ended:
                raise self.connection.closed_error() from None
            self._on_disconnect(connection)
            self._report_loss()
            self._acks_in_doubt.clear()
            raise self.in_doubt("flush") from None
        self._report_loss()
        if self._acks_in_doubt.is_set():
            self._acks_in_doubt.clear()
            raise OutcomeUnknown(_ACKS_IN_DOUBT)
        if self._publications_missed:
            self._publications_missed = False
            raise MessagesLost(_PUBLICATIONS_MISSED % self.name)

    def _flush(self, connection: Connection, deadline: float) -> Operation[None]:
        acks = connection.acks
        completion = yield from connection.record(
            lib.IPCRT_FLUSH, completion=True, deadline=deadline
        )
        status = yield from connection.status(completion, deadline)
        if status == lib.IPCRT_PENDING:
            raise Timeout("the dispatcher did not answer in time; see `ipcrt status`")
        if status != lib.IPCRT_DONE:
            raise StoreError("the acks could not be written to the store; see the runtime's log")
        connection.flushed_acks = max(connection.flushed_acks, acks)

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
        connection = self.connection
        connection.closing = True
        try:
            yield from self._flush(connection, deadline)
            connection.given_up = True
            with suppress(Lost):
                goodbye = control.Goodbye(orderly=not (failed and connection.unacked))
                yield from connection.call(goodbye, deadline=deadline)
        except Lost:
            self._on_disconnect(connection)
        finally:
            self.abandon()
        if self._acks_in_doubt.is_set():  # Not raised: a worker that never flushes expects this.
            warn("%r: %s", self.name, _ACKS_IN_DOUBT)
        self._report_loss()

    def abandon(self) -> None:
        """Leave as a crash would, so that what the app holds counts as delivered."""
        with UNINTERRUPTED:
            self._closed = True
            if hasattr(self, "connection"):
                self.connection.given_up = True
                self.connection.shut()
            _open.discard(self)
            self.detach_finalizer()  # Python ignores a Ctrl-C that comes while a finalizer runs.

    def check_not_inherited(self) -> None:
        if self.connection.inherited:
            raise self.connection.closed_error()


_open: "weakref.WeakSet[Reconnector]" = weakref.WeakSet()


def _tidy_after_fork() -> None:
    """Frees descriptors. A fork made in C skips this hook, so nothing may rely on it."""
    _glue.after_fork()
    for reconnector in list(_open):
        reconnector.abandon()


os.register_at_fork(after_in_child=_tidy_after_fork)


def warn(message: str, *values: object) -> None:
    import logging

    logging.getLogger("ipcrt").warning(message, *values)
