"""The blocking app, and what the asyncio app shares with it."""

import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._client.connection import Connection, Reconnector
from ipcrt._client.exclusion import Exclusion
from ipcrt._client.messaging import browsing, queues, receiving, requesting, sending
from ipcrt._client.messaging.batch import Batch
from ipcrt._client.messaging.receipt import Receipt
from ipcrt._client.messaging.transaction import Transaction
from ipcrt._client.operation import FOREVER, Operation, T, run
from ipcrt._core import lib
from ipcrt._glue import Completion, Draft, Message, Receiver
from ipcrt._protocol import control, settings
from ipcrt._protocol.control import QueueInfo
from ipcrt._protocol.settings import Match
from ipcrt.errors import Closed, Error, MessagesLost, Timeout

_LAST_SECONDS = 0.3  # What closing may take when nobody asked for it.


def connect(
    name: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    reconnect_timeout: float | None = 30,
    **queue_settings: Any,
) -> "App":
    """Connect under `name`, or a generated one. The settings are those of the app's own queue."""
    app = App(new_reconnector(name, home, reconnect_timeout, queue_settings))
    try:
        run(app._reconnector.open(app))
        close_when_forgotten(app, app._reconnector)
        return app
    except BaseException:
        app._reconnector.abandon()  # The caller gets no app to close, and may want the name again.
        raise


def new_reconnector(
    name: str | None,
    home: str | os.PathLike[str] | None,
    reconnect_timeout: float | None,
    queue_settings: dict[str, Any],
    *,
    login: str | None = None,
    acks: bool = False,
    waits_for_status: bool = False,
) -> Reconnector:
    _glue.deadline(reconnect_timeout, "reconnect_timeout")
    located, name = Home.locate(home), None if name is None else str(names.check_own_name(name))
    hello = control.Hello(
        lib.IPCRT_PROTOCOL, name, settings.from_keywords(queue_settings), login, acks
    )
    timeout = FOREVER if reconnect_timeout is None else reconnect_timeout
    return Reconnector(located, hello, timeout, waits_for_status=waits_for_status)


def close_when_forgotten(app: _glue.App, reconnector: Reconnector) -> None:
    """Also at exit, so that ending without `close` does not count as a death.

    A message that needs an ack or a reply refers to `app`, and so keeps it open.
    """
    finalizer = weakref.finalize(app, _close_forgotten, weakref.ref(app), reconnector)
    reconnector.detach_finalizer = finalizer.detach


def _close_forgotten(app: "weakref.ref[_glue.App]", reconnector: Reconnector) -> None:
    if reconnector.ended:
        return
    if app() is None:
        warnings.warn(f"the app {reconnector.name!r} was not closed", ResourceWarning, stacklevel=1)
    if app() is not None and _is_dying_of_an_exception():
        reconnector.abandon()
        return
    with suppress(Error):
        # It may have been dropped by an exception that ended a thread or a child process.
        run(reconnector.close(time.monotonic() + _LAST_SECONDS, failed=app() is None))


def _is_dying_of_an_exception() -> bool:
    error = getattr(sys, "last_value", None)
    return isinstance(error, Exception) and not hasattr(sys, "ps1")


def is_failure(error: BaseException | None) -> bool:
    """Ctrl-C, a cancellation and a successful exit say nothing against the messages in hand."""
    return bool(error.code) if isinstance(error, SystemExit) else isinstance(error, Exception)


def finish_send(
    reconnector: Reconnector,
    draft: Draft,
    connection: Connection,
    interruption: BaseException | None,
    receipt: Callable[[Connection, Completion, str], T],
) -> Operation[Message | T | None]:
    """Whatever the glue has left of a send, a publication, a request or a reply."""
    if draft.purpose == _glue.REQUEST:
        return (yield from requesting.request(reconnector, draft, connection, interruption))
    completion = draft.completion
    if interruption or not completion or completion.status != sending.DONE:
        sending.digest_key(draft)
        connection, completion = yield from sending.send(
            reconnector, draft, connection, interruption
        )
    return receipt(connection, completion, draft.to) if completion and draft.flags else None


class BaseApp:
    """What the blocking and asyncio apps do alike."""

    _reconnector: Reconnector

    @property
    def name(self) -> str:
        return self._reconnector.connection.name

    @property
    def system(self) -> str:
        return self._reconnector.connection.system

    @property
    def late_replies(self) -> int:
        """How many replies came after their requests had been given up."""
        self._reconnector.connection.poll()
        return self._reconnector.connection.late_replies

    def __repr__(self) -> str:
        return f"<App {self.name!r} on {self.system!r}{', closed' * self._reconnector.ended}>"


class App(_glue.App, BaseApp):
    """A named connection to a system. Threads may share one."""

    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector, self._may_wait, self._receipt_type = reconnector, True, Receipt
        self._staging = Exclusion(threading.get_ident)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            self.close()
        except MessagesLost:
            if kind is None:  # Otherwise it has been logged, and would hide the first exception.
                raise

    def close(self) -> None:
        """Flush, give back what is unacknowledged, and disconnect.

        While an error is being raised or handled, what is given back counts as delivered.
        """
        run(self._reconnector.close(failed=is_failure(sys.exception())))

    def flush(self) -> None:
        """Return once every earlier send and ack has taken effect."""
        run(self._reconnector.flush())

    def wait_for(self, queue: str, timeout: float | None = None) -> None:
        """Return once an app or a standing queue has that name."""
        run(queues.wait_for(self._reconnector, queue, timeout))

    def send_many(self, to: str, bodies: Iterable[Any], **options: Any) -> list[Receipt] | None:
        """As `send`, for each body. If it raises, `.sent` on the error says how many went."""
        batch = Batch(to, bodies, options)
        if batch.start(self._reconnector.connection):
            return None
        return run(batch.finish(self._reconnector, Receipt))  # type: ignore[no-any-return]

    def messages(
        self, queue: receiving.Queues = None, *, timeout: float | None = None, **selectors: Any
    ) -> Iterator[Message]:
        """Iterate until the app closes, or `timeout` passes with no message."""
        options = selectors if timeout is None else {**selectors, "timeout": timeout}
        with suppress(Closed, Timeout):
            # No signal handler can run between `recv` and `yield` here, as it could in a loop.
            yield from iter(partial(self.recv, queue, **options), None)
        self._reconnector.check_not_inherited()

    def browse(
        self,
        queue: receiving.Queues = None,
        *,
        sender: str | None = None,
        type: str | None = None,
        id: str | None = None,
        correlation_id: str | None = None,
        any_of: Sequence[Match] | None = None,
    ) -> Iterator[Message]:
        """Iterate over the waiting messages, in the order of delivery, without taking them."""
        selectors = sender, type, id, correlation_id, any_of
        browser = browsing.Browser(self._reconnector, queue, selectors)
        pages = iter(lambda: run(browser.next_page()), None)
        return (message for page in pages for message in page or ())

    def subscribe(self, pattern: str) -> None:
        """From now on, put what is published to the topics that fit in this app's queue."""
        run(queues.subscribe(self._reconnector, pattern))

    def unsubscribe(self, pattern: str) -> None:
        """End the subscription with that very pattern, if there is one."""
        run(queues.unsubscribe(self._reconnector, pattern))

    def watch(self, pattern: str) -> None:
        """From now on, put a message in this app's queue when an app that fits joins or leaves."""
        run(queues.watch(self._reconnector, pattern))

    def transaction(self, timeout: float | None = None) -> Transaction:
        """Gather sends and acks; `timeout` bounds the commit's wait for places."""
        return Transaction(self._reconnector, self._staging, timeout)

    def declare(self, name: str, **queue_settings: Any) -> None:
        """Make a standing queue, unless it exists with the settings given."""
        run(queues.declare(self._reconnector, name, queue_settings))

    def alter(self, name: str, **queue_settings: Any) -> None:
        """Change the settings given; `None` puts one back to its default."""
        run(queues.alter(self._reconnector, name, queue_settings))

    def delete(self, name: str) -> None:
        """Remove a standing queue, dead-lettering what it holds."""
        run(queues.delete(self._reconnector, name))

    def purge(self, name: str) -> int:
        """Discard the messages that are waiting, and return how many."""
        return run(queues.purge(self._reconnector, name))

    def info(self, name: str | None = None) -> QueueInfo:
        return run(queues.info(self._reconnector, name))

    def queues(self) -> list[str]:
        """The names of the queues that this app may ask about."""
        return run(queues.list_all(self._reconnector))

    def retry(self, message: Message, to: str | None = None) -> None:
        """Send a dead letter again, as from its first sender, and remove it, in one step."""
        run(queues.retry(self._reconnector, message, to))

    # The glue calls these when a call cannot take its usual course.

    def _finish_send(
        self, draft: Draft, connection: Connection, interruption: BaseException | None
    ) -> Message | Receipt | None:
        return run(finish_send(self._reconnector, draft, connection, interruption, Receipt))

    def _finish_loan(self, loan: _glue.Loan) -> memoryview:
        return run(sending.open_loan(self._reconnector, loan))

    def _finish_ack(self, operation: Operation[None]) -> None:
        run(operation)

    def _await_offer(self, receiver: Receiver) -> None:
        run(receiving.await_offer(self._reconnector, receiver))
