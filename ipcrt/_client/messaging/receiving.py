"""Waiting for a message, when the glue has found none in an open feed.

Nothing here takes a message, since an exception would then lose it. A wait opens the feeds, states
its demand, asks, and ends when one of them has an offer.
"""

import time
import warnings
from collections.abc import Sequence
from functools import partial

from ipcrt._base import names
from ipcrt._client.connection import Connection, Reconnector, not_answering, selector
from ipcrt._client.connection.feeds import OpenFeed, feed_key
from ipcrt._client.operation import FOREVER, Operation, with_grace
from ipcrt._core import lib
from ipcrt._glue import Demand, Receiver
from ipcrt._protocol import control
from ipcrt.errors import Full, Timeout, not_on_a_broker

Queues = str | Sequence[str] | None
_ASK_AGAIN_EVERY = 32  # turns, for a queue in a list that has offered nothing


def await_offer(reconnector: Reconnector, receiver: Receiver) -> Operation[None]:
    """Tell `receiver` of a feed that has an offer. The glue takes it, or else asks again."""
    queues = as_list(receiver.queue)
    step = partial(_await_offer_on, queues, receiver)
    if not (yield from reconnector.attempt(step, receiver.deadline)):
        where = ", ".join(repr(name or reconnector.name) for name in queues)
        matching = "matching " if any(receiver.selectors) else ""
        raise Timeout(f"no {matching}message came to {where} in time")


def as_list(queue: Queues) -> list[str | None]:
    if queue is None or isinstance(queue, str):
        return [queue]
    if not isinstance(queue, list | tuple):
        raise TypeError(f"queue must be a name or a list of names, not {type(queue).__name__}")
    if not queue:
        raise ValueError("the list of queues is empty")
    return list(queue)


def _check_unacked(connection: Connection) -> None:
    count = connection.unacked
    text = f"the app {connection.name!r} holds {count:,} messages that it has not acknowledged"
    advice = "call msg.ack(), or use `with msg:`"
    if count >= lib.IPCRT_MAX_UNACKED:
        raise Full(f"{text}, which is the limit; {advice}")
    connection.unacked_threshold = lib.IPCRT_MAX_UNACKED
    warnings.warn(f"{text}; {advice}", RuntimeWarning, stacklevel=8)


def _await_offer_on(
    queues: list[str | None], receiver: Receiver, connection: Connection
) -> Operation[bool]:
    if connection.unacked >= connection.unacked_threshold:
        _check_unacked(connection)
    selectors, deadline = receiver.selectors, receiver.deadline
    while True:
        feeds: list[OpenFeed] = []
        with Demand(connection) as demand:
            for queue in queues:
                feeds.append((yield from use_feed(connection, demand, queue, selectors, deadline)))
            connection.turn += 1
            first = connection.turn % len(feeds)
            in_turn = feeds[first:] + feeds[:first]
            if offering := (yield from _first_to_offer(connection, in_turn, demand, receiver)):
                receiver.found(connection, offering)
                return True
            if not any(feed.retired for feed in feeds):
                return False


def _first_to_offer(
    connection: Connection, feeds: list[OpenFeed], demand: Demand, receiver: Receiver
) -> Operation[OpenFeed | None]:
    """None if time ran out, or a feed was closed."""
    wanted = max(receiver.max, 1)
    while not any(feed.retired for feed in feeds):
        marks = [feed.mark for feed in feeds]
        for feed, mark in zip(feeds, marks, strict=True):
            while not (offered := connection.has_offer(feed)) and feed.missing:
                demand.want(wanted)  # Otherwise a dropping pool may take the offer back meanwhile.
                yield from fetch(connection, feed, receiver.deadline)
            if offered:
                return feed
            if len(feeds) > 1:
                _keep_asking(connection, feed, mark)
        demand.want(wanted)
        if not (yield from _await_change(connection, feeds, marks, receiver.deadline)):
            return None
    return None


def _keep_asking(connection: Connection, feed: OpenFeed, mark: int) -> None:
    """Without this, a busy queue in a list would keep the others from being offered."""
    if feed.asked_at != mark or connection.turn % _ASK_AGAIN_EVERY < feed.users:
        feed.asked_at = mark
        connection.post(lib.IPCRT_WANT, 0, feed.slot)


def _await_change(
    connection: Connection, feeds: list[OpenFeed], marks: list[int], deadline: float
) -> Operation[bool]:
    def changed() -> bool:
        return any(f.mark != mark or f.retired for f, mark in zip(feeds, marks, strict=True))

    if time.monotonic() < deadline:
        for feed in feeds:
            yield from connection.record(lib.IPCRT_WANT, 0, feed.slot, deadline=deadline)
        if (yield from connection.until(changed, deadline, (feeds, marks))):
            return True
    # The dispatcher reads every lane before it answers, so no message that was sent is missed.
    for feed in feeds:
        completion = yield from connection.record(
            lib.IPCRT_WANT, lib.IPCRT_LAST_CALL, feed.slot, completion=True, deadline=deadline
        )
        status = yield from connection.status(completion, with_grace(deadline))
        if status == lib.IPCRT_PENDING:
            raise not_answering()
        if status != lib.IPCRT_EMPTY:
            return True
    return False


def use_feed(
    connection: Connection,
    demand: Demand,
    queue: str | None,
    selectors: selector.Selectors = selector.NONE,
    deadline: float = FOREVER,
) -> Operation[OpenFeed]:
    """Add the feed to `demand`, opening it if need be."""
    if queue is not None:
        names.split_address(queue, "queue")
    encoded = selector.encode(selectors, connection.system)
    cache, key = connection.feed_cache, feed_key(queue, selectors, encoded)
    fresh: OpenFeed | None = None
    while not (feed := demand.use(key)):
        with connection.calls.lock:
            if key in connection.feeds:
                continue
            spare = cache.spare(queue, fresh) if fresh or cache.may_open() else None
            seen = connection.signal
            if spare and spare.replicated and encoded != selector.EVERYTHING:
                raise not_on_a_broker("a selector", queue or connection.name)
            if spare and not cache.set_aside(spare):
                continue
            if spare and cache.select(spare, key, encoded):
                return demand.use(key)  # type: ignore[no-any-return]
            call = None if spare else cache.start_feed(queue, key)
        if spare:
            yield from connection.changed(seen, deadline)
        elif call or cache.may_open():
            fresh = yield from connection.result(call, deadline)
        else:
            yield from connection.expect(cache.may_open, deadline, cache)
    return feed  # type: ignore[no-any-return]


def open_replies(connection: Connection, deadline: float) -> Operation[None]:
    """The feed of replies stays in use for good, and the glue takes from it at each drain."""
    with Demand(connection) as demand:
        feed = yield from use_feed(connection, demand, names.REPLY_PREFIX, deadline=deadline)
        feed.users += 1
    yield from connection.record(lib.IPCRT_WANT, 0, feed.slot, deadline=deadline)
    connection.replies = connection.replies or feed


def fetch(connection: Connection, feed: OpenFeed, deadline: float = FOREVER) -> Operation[None]:
    """Get the payload of the offer that a take found missing."""
    offer, feed.missing = feed.missing, None
    if offer is not None:
        request, install = connection.feed_cache.fetch_request(feed, offer)
        yield from connection.call(request, control.Fetched | None, deadline, install)
