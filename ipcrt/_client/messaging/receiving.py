"""Waiting for a message, when the glue has found none in an open feed.

Nothing here takes a message, since an exception would then lose it. A wait takes the steps of a
`Demand` (csrc/python/demand.c), and ends when a feed has an offer. This file adds what only Python
does for any reader: opening feeds, fetching payloads, turns among queues, and the last call.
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
        with Demand(connection, receiver.max) as demand:
            for queue in queues:
                feeds.append((yield from use_feed(connection, demand, queue, selectors, deadline)))
            if offering := (yield from _first_to_offer(connection, feeds, demand, deadline)):
                receiver.found(connection, offering)
                return True
            if not any(feed.retired for feed in feeds):
                return False


def _first_to_offer(
    connection: Connection, feeds: list[OpenFeed], demand: Demand, deadline: float
) -> Operation[OpenFeed | None]:
    """None if time ran out, or a feed was closed."""
    connection.turn += 1
    in_turn = [(connection.turn + step) % len(feeds) for step in range(len(feeds))]
    while not any(feed.retired for feed in feeds):
        for index in in_turn:
            feed = feeds[index]
            while not (offered := demand.look(index)) and feed.missing:
                demand.declare()  # Otherwise a dropping pool may take the offer back meanwhile.
                yield from fetch(connection, feed, deadline)
            if offered:
                return feed
            if len(feeds) > 1:
                _keep_asking(connection, feed)
        if not (yield from _await_answer(connection, feeds, demand, deadline)):
            return None
    return None


def _keep_asking(connection: Connection, feed: OpenFeed) -> None:
    """Without this, a busy queue in a list would keep the others from being offered."""
    if feed.asked_at != feed.mark or connection.turn % _ASK_AGAIN_EVERY < feed.users:
        feed.asked_at = feed.mark
        connection.post(lib.IPCRT_WANT, 0, feed.slot)


def _await_answer(
    connection: Connection, feeds: list[OpenFeed], demand: Demand, deadline: float
) -> Operation[bool]:
    demand.declare()  # for the last call too
    if time.monotonic() < deadline:
        yield from connection.with_room(demand.ask, deadline)
        if (yield from connection.until(demand.answered, deadline, (feeds, demand.marks()))):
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
