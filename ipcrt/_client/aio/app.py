"""The asyncio app. `ipcrt.App` documents each call."""

import os
import sys
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable, Sequence
from functools import partial
from time import monotonic
from types import CoroutineType
from typing import Any, Literal, Self, overload

from ipcrt._client.aio.driver import BackgroundAcks, TimeSlices, drive
from ipcrt._client.aio.handles import Loan, Receipt, Transaction
from ipcrt._client.aio.nonblocking import NonblockingApp, reply
from ipcrt._client.app import BaseApp, close_when_forgotten, is_failure, new_reconnector
from ipcrt._client.connection import Reconnector
from ipcrt._client.exclusion import Exclusion
from ipcrt._client.messaging import browsing, queues, receiving
from ipcrt._client.messaging.batch import Batch
from ipcrt._glue import Message
from ipcrt._protocol.control import QueueInfo
from ipcrt._protocol.settings import Match
from ipcrt.errors import Closed, MessagesLost, Timeout


def connect(
    name: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    reconnect_timeout: float | None = 30,
    **queue_settings: Any,
) -> "Connecting":
    """As `ipcrt.connect`. Await the result, or use it in `async with`."""
    return Connecting(App(new_reconnector(name, home, reconnect_timeout, queue_settings))._open())


class Connecting(Coroutine[Any, Any, "App"]):
    """A coroutine that is also a context manager, which closes the app."""

    def __init__(self, opening: Coroutine[Any, Any, "App"]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, "App"]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._opening.throw(*exception)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> "App":
        self._app = await self._opening
        return self._app

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        await self._app.__aexit__(kind)


class App(BaseApp):
    """A named connection to a system. The tasks of one event loop may share it."""

    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector
        self._slices, self._background_acks = TimeSlices(reconnector), BackgroundAcks()
        self._nonblocking: Any = NonblockingApp(reconnector, self._background_acks)
        self._staging = Exclusion(object)  # Each commit is a caller of its own.

    async def _open(self, closes_when_forgotten: bool = True) -> Self:
        try:
            await drive(self._reconnector.open(self._nonblocking, partial(reply, self._slices)))
            if closes_when_forgotten:
                close_when_forgotten(self._nonblocking, self._reconnector)
            return self
        except BaseException:
            self._reconnector.abandon()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        try:
            await self.close()
        except MessagesLost:
            if kind is None:  # Otherwise it has been logged, and would hide the first exception.
                raise

    async def close(self) -> None:
        """Flush, give back what is unacknowledged, and disconnect."""
        try:
            await self._background_acks.finish()
            await drive(self._reconnector.close(failed=is_failure(sys.exception())))
        finally:
            if not self._reconnector.ended:
                self._reconnector.abandon()
            if (connection := self._reconnector.connection).watcher and not connection.usable:
                connection.watcher.stop()

    async def flush(self) -> None:
        """Return once every earlier send and ack has taken effect."""
        await self._background_acks.finish()
        await self._slices.run(self._reconnector.flush())

    async def wait_for(self, queue: str, timeout: float | None = None) -> None:
        """Return once an app or a standing queue has that name."""
        await self._slices.run(queues.wait_for(self._reconnector, queue, timeout))

    @overload
    async def send(
        self, to: str, body: Any, *, confirm: Literal["arrived", "consumed"], **options: Any
    ) -> Receipt: ...
    @overload
    async def send(self, to: str, body: Any, **options: Any) -> Receipt | None: ...
    async def send(self, to: str, body: Any, **options: Any) -> Receipt | None:
        """Send a message, and return once it has a place. Cancelling withdraws it, if in time."""
        if monotonic() > self._slices.due:
            await self._slices.give_way()
        rest = self._nonblocking.send(to, body, **options)
        return await rest if type(rest) is CoroutineType else rest  # type: ignore[no-any-return]

    async def send_many(
        self, to: str, bodies: Iterable[Any], **options: Any
    ) -> list[Receipt] | None:
        """As `send`, for each body. If it raises, `.sent` on the error says how many went."""
        await self._slices.give_way_if_due()
        batch = Batch(to, bodies, options)
        if batch.start(self._reconnector.connection):
            return None
        return await drive(batch.finish(self._reconnector, Receipt))  # type: ignore[no-any-return]

    async def publish(self, topic: str, body: Any, **options: Any) -> None:
        """Send a message to each subscriber, and return once it has a place with all of them."""
        if monotonic() > self._slices.due:
            await self._slices.give_way()
        if rest := self._nonblocking.publish(topic, body, **options):
            await rest

    async def request(self, to: str, body: Any, **options: Any) -> Message:
        """Send a request, and return its reply."""
        await self._slices.give_way_if_due()
        pending: Coroutine[Any, Any, Message] = self._nonblocking.request(to, body, **options)
        return await pending

    def loan(self, to: str, nbytes: int, **options: Any) -> Loan:
        """For `async with`: a buffer in shared memory, which is sent when the block ends."""
        return Loan(self._nonblocking.loan(to, nbytes, **options), self._slices)

    async def recv(self, queue: receiving.Queues = None, **options: Any) -> Message:
        """Take the next matching message. If it is cancelled, it has taken nothing."""
        if monotonic() > self._slices.due:
            await self._slices.give_way()
        receiver = self._nonblocking._receiver(queue, **options)
        return receiver.result or await self._nonblocking.finish_recv(receiver)  # type: ignore[no-any-return]

    async def recv_many(self, queue: receiving.Queues = None, **options: Any) -> list[Message]:
        """Wait for one matching message, and take those that are there."""
        await self._slices.give_way_if_due()
        receiver = self._nonblocking._batch_receiver(queue, **options)
        return receiver.result or await self._nonblocking.finish_recv(receiver)  # type: ignore[no-any-return]

    def messages(self, queue: receiving.Queues = None, **options: Any) -> AsyncIterator[Message]:
        """Iterate until the app closes, or `timeout` passes with no message."""
        return _Messages(self, queue, options)

    def browse(
        self,
        queue: receiving.Queues = None,
        *,
        sender: str | None = None,
        type: str | None = None,
        id: str | None = None,
        correlation_id: str | None = None,
        any_of: Sequence[Match] | None = None,
    ) -> AsyncIterator[Message]:
        """Iterate over the waiting messages, in the order of delivery, without taking them."""
        selectors = sender, type, id, correlation_id, any_of
        return _browse(browsing.Browser(self._reconnector, queue, selectors), self._slices)

    async def subscribe(self, pattern: str) -> None:
        """From now on, put what is published to the topics that fit in this app's queue."""
        await self._slices.run(queues.subscribe(self._reconnector, pattern))

    async def unsubscribe(self, pattern: str) -> None:
        """End the subscription with that very pattern, if there is one."""
        await self._slices.run(queues.unsubscribe(self._reconnector, pattern))

    async def watch(self, pattern: str) -> None:
        """From now on, put a message in this app's queue when an app that fits joins or leaves."""
        await self._slices.run(queues.watch(self._reconnector, pattern))

    def transaction(self, timeout: float | None = None) -> Transaction:
        """For `async with`: gather sends and acks; `timeout` bounds the commit's wait."""
        return Transaction(self._reconnector, self._staging, timeout, self._slices)

    async def declare(self, name: str, **queue_settings: Any) -> None:
        """Make a standing queue, unless it exists with the settings given."""
        await self._slices.run(queues.declare(self._reconnector, name, queue_settings))

    async def alter(self, name: str, **queue_settings: Any) -> None:
        """Change the settings given; `None` puts one back to its default."""
        await self._slices.run(queues.alter(self._reconnector, name, queue_settings))

    async def delete(self, name: str) -> None:
        """Remove a standing queue, dead-lettering what it holds."""
        await self._slices.run(queues.delete(self._reconnector, name))

    async def purge(self, name: str) -> int:
        """Discard the messages that are waiting, and return how many."""
        return await self._slices.run(queues.purge(self._reconnector, name))

    async def info(self, name: str | None = None) -> QueueInfo:
        return await self._slices.run(queues.info(self._reconnector, name))

    async def queues(self) -> list[str]:
        """The names of the queues that this app may ask about."""
        return await self._slices.run(queues.list_all(self._reconnector))

    async def retry(self, message: Message, to: str | None = None) -> None:
        """Send a dead letter again, as from its first sender, and remove it, in one step."""
        await self._slices.run(queues.retry(self._reconnector, message, to))


class _Messages(AsyncIterator[Message]):
    """Not a generator, which a cancelled `anext` would end."""

    def __init__(self, app: App, queue: receiving.Queues, options: dict[str, Any]) -> None:
        self._app, self._queue, self._options = app, queue, options

    async def __anext__(self) -> Message:
        try:
            return await self._app.recv(self._queue, **self._options)
        except (Closed, Timeout):
            self._app._reconnector.check_not_inherited()
            raise StopAsyncIteration from None


async def _browse(browser: browsing.Browser, slices: TimeSlices) -> AsyncIterator[Message]:
    while (page := await slices.run(browser.next_page())) is not None:
        for message in page:
            yield message
