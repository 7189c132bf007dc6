"""Receives that cannot be finished at once, and browsing."""

import time
import warnings
from collections.abc import Sequence

from ipcrt import _glue
from ipcrt._base import kernel, names
from ipcrt._client import selector
from ipcrt._client.connection import not_answering
from ipcrt._client.feeds import OpenFeed
from ipcrt._client.lifeline import Lifeline, Line
from ipcrt._client.operation import Operation, with_grace
from ipcrt._core import lib
from ipcrt._glue import Demand, Receiver
from ipcrt._protocol import control
from ipcrt.errors import Full, Timeout

Queues = str | Sequence[str] | None
_ASK_AGAIN_EVERY = 32  # turns, for a queue in a list that has offered nothing


def await_offer(lifeline: Lifeline, receiver: Receiver) -> Operation[None]:
    """Tell `receiver` of a feed that has an offer. The glue takes it, or else asks again."""
    queues = _as_list(receiver.queue)
    if not (
        yield from lifeline.attempt(
            lambda line: _await_offer_on(line, queues, receiver), receiver.deadline
        )
    ):
        where = ", ".join(repr(name or lifeline.name) for name in queues)
        matching = "matching " if any(receiver.selectors) else ""
        raise Timeout(f"no {matching}message came to {where} in time")


def _as_list(queue: Queues) -> list[str | None]:
    if queue is None or isinstance(queue, str):
        return [queue]
    if not isinstance(queue, list | tuple):
        raise TypeError(f"queue must be a name or a list of names, not {type(queue).__name__}")
    if not queue:
        raise ValueError("the list of queues is empty")
    return list(queue)


def _check_unacked(line: Line) -> None:
    text = f"the app {line.name!r} holds {line.unacked:,} messages that it has not acknowledged"
    advice = "call msg.ack(), or use `with msg:`"
    if line.unacked >= lib.IPCRT_MAX_UNACKED:
        raise Full(f"{text}, which is the limit; {advice}")
    line.unacked_mark = lib.IPCRT_MAX_UNACKED
    warnings.warn(f"{text}; {advice}", RuntimeWarning, stacklevel=8)


def _await_offer_on(line: Line, queues: list[str | None], receiver: Receiver) -> Operation[bool]:
    if line.unacked >= line.unacked_mark:
        _check_unacked(line)
    selectors, deadline = receiver.selectors, receiver.deadline
    while True:
        feeds: list[OpenFeed] = []
        with Demand(line) as demand:
            for queue in queues:
                feeds.append((yield from line.inlets.use(demand, queue, selectors, deadline)))
            line.turn += 1
            first = line.turn % len(feeds)
            in_turn = feeds[first:] + feeds[:first]
            if offering := (yield from _first_to_offer(line, in_turn, demand, receiver)):
                receiver.found(line, offering)
                return True
            if not any(feed.retired for feed in feeds):
                return False


def _first_to_offer(
    line: Line, feeds: list[OpenFeed], demand: Demand, receiver: Receiver
) -> Operation[OpenFeed | None]:
    """None if time ran out, or a feed was closed."""
    wanted = max(receiver.most, 1)
    while not any(feed.retired for feed in feeds):
        marks = [feed.mark for feed in feeds]
        for feed, mark in zip(feeds, marks, strict=True):
            while not (offered := line.has_offer(feed)) and feed.missing:
                demand.want(wanted)  # Otherwise a dropping pool may take the offer back meanwhile.
                yield from line.inlets.fetch(feed, receiver.deadline)
            if offered:
                return feed
            if len(feeds) > 1:
                _keep_asking(line, feed, mark)
        demand.want(wanted)
        if not (yield from _await_change(line, feeds, marks, receiver.deadline)):
            return None
    return None


def _keep_asking(line: Line, feed: OpenFeed, mark: int) -> None:
    """Without this, a busy queue in a list would keep the others from being offered."""
    if feed.asked_at != mark or line.turn % _ASK_AGAIN_EVERY < feed.users:
        feed.asked_at = mark
        line.post(lib.IPCRT_WANT, 0, feed.slot)


def _await_change(
    line: Line, feeds: list[OpenFeed], marks: list[int], deadline: float
) -> Operation[bool]:
    def changed() -> bool:
        return any(f.mark != mark or f.retired for f, mark in zip(feeds, marks, strict=True))

    if time.monotonic() < deadline:
        for feed in feeds:
            yield from line.record(lib.IPCRT_WANT, 0, feed.slot, deadline=deadline)
        if (yield from line.until(changed, deadline, (feeds, marks))):
            return True
    # The dispatcher reads every lane before it answers, so no message that was sent is missed.
    for feed in feeds:
        ticket = yield from line.record(
            lib.IPCRT_WANT, lib.IPCRT_LAST_CALL, feed.slot, ticket=True, deadline=deadline
        )
        status = yield from line.status(ticket, with_grace(deadline))
        if status == lib.IPCRT_PENDING:
            raise not_answering()
        if status != lib.IPCRT_EMPTY:
            return True
    return False


class Browser:
    """Reads a queue a page at a time, in the order of delivery."""

    def __init__(self, lifeline: Lifeline, queue: Queues, selectors: selector.Selectors) -> None:
        self._lifeline = lifeline
        self._queues = _as_list(queue)
        for name in filter(None, self._queues):
            names.split_address(name, "queue")
        self._selector = selector.encode(selectors, lifeline.line.system)
        self._after = control.Place()

    def next_page(self) -> Operation[list[_glue.Message] | None]:
        if not self._queues:
            return None
        queue = self._queues[0]
        request = control.Browse(queue and str(queue), self._selector, self._after)
        page: control.Page = yield from self._lifeline.attempt(
            lambda line: line.call(request, control.Page, apply=_with_payload)
        )
        self._after = page.last or control.Place()
        if page.last is None:
            del self._queues[0]
        return [_glue.browsed(self._lifeline.line, *message) for message in page.messages]


def _with_payload(page: control.Page, fds: list[int]) -> control.Page:
    if page.apart and page.messages:
        if not fds:
            raise Full(control.OUT_OF_DESCRIPTORS)
        offer, origin, _ = page.messages[0]
        page.messages[0] = offer, origin, kernel.read_and_close(fds.pop())
    return page
