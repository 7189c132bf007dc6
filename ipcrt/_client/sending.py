"""Sends that cannot be finished at once, and batches."""

import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ipcrt import _glue
from ipcrt._client.connection import Lost, not_answering
from ipcrt._client.lifeline import Lifeline, Line, closed_error
from ipcrt._client.operation import UNINTERRUPTED, Operation, with_grace
from ipcrt._client.routes import OpenRoute
from ipcrt._core import lib
from ipcrt._glue import Draft, Ticket
from ipcrt.errors import (
    Error,
    Full,
    OutcomeUnknown,
    StoreError,
    Timeout,
    TooLarge,
    not_on_a_broker,
)

Sent = tuple[Line, Ticket | None]
WORD = struct.Struct("=Q")
DONE: int = lib.IPCRT_DONE
SEND_AGAIN = (lib.IPCRT_AGAIN, lib.IPCRT_ROUTE_CLOSED)
_MAX_ASKING = lib.IPCRT_MAX_PENDING_SENDS // 2  # as in csrc/python/put.c
_INTERRUPTED_GRACE = 0.08
_SINGLE_BODIES = str, bytes, bytearray, memoryview, dict


def digest_key(draft: Draft, suffix: bytes = b"") -> None:
    if draft.key is None:
        return
    if not isinstance(draft.key, str | bytes):
        raise TypeError(f"key must be a str or bytes, not {type(draft.key).__name__}")
    from hashlib import blake2b

    key = draft.key.encode() if isinstance(draft.key, str) else draft.key
    draft.key = blake2b(key, digest_size=lib.IPCRT_KEY_BYTES, salt=suffix).digest()


def _is_left_to_subscribers(draft: Draft) -> bool:
    """A publisher cannot know whether any of them keeps messages."""
    return draft.purpose == _glue.PUBLISH and draft.persistent < 0


def route_for(line: Line, draft: Draft) -> Operation[OpenRoute]:
    if draft.purpose == _glue.REQUEST and not line.replies:
        yield from line.inlets.open_replies(draft.deadline)
    for fresh in (False, True):
        route = yield from line.outlets.open(draft)
        persistent = route.persistent if draft.persistent < 0 else draft.persistent
        if route.replicated and draft.flags & lib.IPCRT_CONFIRM_CONSUMED:
            what = "a request" if draft.purpose == _glue.REQUEST else 'confirm="consumed"'
            raise not_on_a_broker(what, route.to)
        if persistent and not route.may_persist:
            problem = f"{route.to!r} is not a standing queue, or takes this message synchronously"
        elif draft.key is not None and not persistent and not _is_left_to_subscribers(draft):
            problem = f"a key needs a persistent message, and this one to {route.to!r} is not"
        else:
            return route
        if not fresh:
            line.outlets.forget(route)  # The queue may have changed since.
    raise ValueError(f"{problem}; persistent messages need a queue made with `declare`")


def publish(line: Line, draft: Draft, staged: bool = False) -> Operation[OpenRoute]:
    """Write the record, getting a route, an arena and room as need be."""
    while True:
        route = yield from route_for(line, draft)
        seen = line.signal
        obstacle = line.put(route, draft, staged)
        if not obstacle:
            line.outlets.drop_outsize_arena(route)
            return route
        if obstacle == _glue.NO_ARENA:
            yield from line.outlets.provide_arena(route, draft.size, draft.deadline)
        elif obstacle == _glue.NO_ROOM and line.asking >= _MAX_ASKING:
            if time.monotonic() >= draft.deadline:
                raise Timeout(
                    f"nothing was sent to {route.to!r} within {draft.timeout} s: {line.asking:,} "
                    "other sends of this app are waiting for places; send fewer at once"
                )
            yield from line.changed(seen, draft.deadline, route)
        elif obstacle == _glue.NO_ROOM and not (
            yield from line.changed(seen, with_grace(draft.deadline), route)
        ):
            raise not_answering()


def lend(lifeline: Lifeline, loan: _glue.Loan) -> Operation[memoryview]:
    """Get the route and the arena that a loan needs, and open it."""
    draft = loan._draft

    def open_on(line: Line) -> Operation[memoryview]:
        while True:
            route = yield from route_for(line, draft)
            if (view := loan._open_on(line, route)) is not None:
                return view
            yield from line.outlets.provide_arena(route, draft.size, draft.deadline)

    return lifeline.attempt(open_on, draft.deadline)


def withdraw(line: Line, ticket: Ticket, patience: float) -> Operation[None]:
    """The status then says whether it was in time."""
    if not ticket.status:
        deadline = time.monotonic() + patience
        with suppress(Timeout):  # It would say that nothing was sent.
            yield from line.record(
                lib.IPCRT_CANCEL, 0, 0, WORD.pack(ticket.serial), deadline=deadline
            )
            yield from line.status(ticket, deadline)


def give_up(line: Line, ticket: Ticket | None, interruption: BaseException) -> Operation[None]:
    """Withdraw what an interrupted call has published, if it is still waiting for a place."""
    if not ticket or ticket.status:
        return
    if isinstance(interruption, GeneratorExit):
        line.post(lib.IPCRT_CANCEL, 0, 0, WORD.pack(ticket.serial))
        return
    with suppress(Lost):
        yield from withdraw(line, ticket, _INTERRUPTED_GRACE)


def await_status(
    lifeline: Lifeline, line: Line, ticket: Ticket, deadline: float, placed_will_do: bool = False
) -> Operation[None]:
    """Wait for a place until the deadline, and for the disk for as long as it takes."""
    try:
        if not (yield from line.until(lambda: ticket.status or ticket.placed, deadline, ticket)):
            yield from withdraw(line, ticket, lifeline.status_grace)
        if ticket.placed and not placed_will_do:
            yield from line.status(ticket)
    except Lost:
        pass
    if not ticket.status and not (ticket.placed and placed_will_do and line.usable):
        if line.usable:
            raise OutcomeUnknown(f"{not_answering()}. The message may or may not have been sent")
        raise lifeline.in_doubt("send")


def refusal(ticket: Ticket, route: OpenRoute | None, timeout: float | None) -> Error:
    """The one place where the dispatcher's statuses become exceptions."""
    number = ticket.detail & 0xFFFF
    to = route.description if route else "the queue"
    limit = route.limits[number] if route and number < len(route.limits) else "a queue's limit"
    match ticket.status:
        case lib.IPCRT_WITHDRAWN:
            return Timeout(
                f"{to} had no place within {timeout} s, because of {limit}, and nothing was sent; "
                "receive from it, or raise the limit"
            )
        case lib.IPCRT_REJECTED:
            return Full(f"{to} rejected the message, because of {limit}; receive from it first")
        case lib.IPCRT_NEVER_FITS:
            return TooLarge(f"it can never fit {to}, because of {limit}; send less at once")
        case lib.IPCRT_OVER_QUOTA:
            return Full(
                f"nothing was sent to {to}: this user's messages fill its quota of memory; "
                "raise `memory` under [quota] in ipcrt.toml"
            )
        case lib.IPCRT_NOT_STORED:
            return StoreError(
                f"nothing was sent to {to}: the store's disk is full or failing, or its files have "
                "gone; `ipcrt doctor` says which"
            )
    return OutcomeUnknown(f"the store failed while writing to {to}; the message may have survived")


def send(
    lifeline: Lifeline,
    draft: Draft,
    line: Line | None = None,
    interruption: BaseException | None = None,
    placed_will_do: bool = False,
) -> Operation[Sent]:
    """Go on from wherever the draft has got to: it has a ticket if it was published on `line`."""
    try:
        if interruption:
            raise interruption
        while True:
            if not (draft.ticket and line):
                line = yield from lifeline.current(draft.deadline)
                try:
                    yield from publish(line, draft)
                except Lost:
                    continue
            if not (ticket := draft.ticket):
                return line, None
            yield from await_status(lifeline, line, ticket, draft.deadline, placed_will_do)
            if ticket.status in (lib.IPCRT_DONE, lib.IPCRT_PENDING):
                return line, ticket
            if ticket.status not in SEND_AGAIN:
                raise refusal(ticket, ticket.route, draft.timeout)
            if ticket.status == lib.IPCRT_ROUTE_CLOSED:
                if lifeline.ended:
                    raise closed_error(line)
                line.outlets.forget(ticket.route)
            draft.ticket, draft.published = None, False
    except BaseException as error:
        if line:
            yield from give_up(line, draft.ticket, error)
        raise


class Batch:
    """`send_many`: runs on credit, single sends between them, and one wait for the disk."""

    def __init__(self, to: str, bodies: Iterable[Any], options: dict[str, Any]) -> None:
        if isinstance(bodies, _SINGLE_BODIES):
            raise TypeError(f"bodies must be a list of bodies, not {type(bodies).__name__}")
        self._bodies, self._options = bodies if type(bodies) is list else list(bodies), options
        self._draft = _glue.draft(to, b"", **options)
        self._single: Draft | None = None  # of the body at the draft's `position`, while it is sent
        self._tickets: list[Ticket] = []  # of the last messages published
        self._line: Line | None = None
        self._confirmed: list[tuple[Line, Ticket]] = []

    def start(self, line: Line) -> bool:
        """Send what needs no waiting, and return whether that was all."""
        route = line.routes.get(self._draft.route_key) if isinstance(self._draft.to, str) else None
        refused = route and route.replicated and self._draft.flags & lib.IPCRT_CONFIRM_CONSUMED
        if route and not refused and (route.may_persist or self._draft.persistent <= 0):
            self._line = line
            line.put_run(route, self._draft, self._bodies, self._tickets)
        return self._is_published() and not self._tickets and not self._draft.flags

    def _is_published(self) -> bool:
        return self._draft.position >= len(self._bodies)

    def finish(self, lifeline: Lifeline, receipt: Callable[..., Any]) -> Operation[Any]:
        self._bodies = list(self._bodies)  # Others may change the caller's list while this waits.
        try:
            while not self._is_published() or self._tickets:
                yield from self._step(lifeline)
        except Exception as error:
            try:
                yield from self._collect(lifeline)
            except Error as earlier:  # It may be OutcomeUnknown, which nothing must hide.
                earlier.sent = self._draft.position
                raise earlier from None
            error.sent = self._draft.position + self._single_went()  # type: ignore[attr-defined]
            raise
        if not self._draft.flags:
            return None
        return [receipt(line, ticket, self._draft.to) for line, ticket in self._confirmed]

    def _single_went(self) -> bool:
        """A signal handler's exception may come between sending a body and counting it."""
        if not (self._single and self._single.published):
            return False
        return not self._single.ticket or self._single.ticket.status == DONE

    def _step(self, lifeline: Lifeline) -> Operation[None]:
        last = self._tickets[-1] if self._tickets else None
        going_well = not last or (last.placed and last.status <= lib.IPCRT_DONE)
        if self._is_published() or not going_well or not lifeline.line.usable:
            yield from self._collect(lifeline)
            yield from lifeline.current(self._draft.deadline)
        before = self._draft.position
        self.start(lifeline.line)
        if self._draft.position == before and not self._is_published():
            yield from self._send_one(lifeline)

    def _send_one(self, lifeline: Lifeline) -> Operation[None]:
        batch = self._draft
        self._single = draft = _glue.draft(batch.to, self._bodies[batch.position], **self._options)
        draft.deadline = batch.deadline
        digest_key(draft, WORD.pack(batch.position + 1))
        line, ticket = yield from send(lifeline, draft, placed_will_do=True)
        if not ticket or line is not self._line:
            yield from self._collect(lifeline)
        self._line, end, added = line, len(self._tickets), [ticket] if ticket else []
        # One statement without a call, which no signal handler can come into.
        batch.position, self._single, self._tickets[end:] = batch.position + 1, None, added

    def _collect(self, lifeline: Lifeline) -> Operation[None]:
        """Wait for the open statuses, and go back to the first message that did not go."""
        tickets, line = self._tickets, self._line
        if not tickets or not line:
            return
        failure: Error | None = None
        try:
            yield from await_status(lifeline, line, tickets[-1], self._draft.deadline)
            # The last may have been turned back at once, while earlier ones wait for the disk.
            for ticket in tickets:
                if not ticket.status and not ticket.at_risk:
                    yield from await_status(lifeline, line, ticket, self._draft.deadline)
        except OutcomeUnknown as error:
            failure = error
        with UNINTERRUPTED:
            unsent = self._count(line)
        if unsent and unsent.status not in SEND_AGAIN:
            raise failure or refusal(unsent, unsent.route, self._draft.timeout)

    def _count(self, line: Line) -> Ticket | None:
        """Use up the tickets, and return the first whose message is not known to have gone."""
        tickets, self._tickets = self._tickets, []
        for index, ticket in enumerate(tickets):
            # A recall confirms only the last non-persistent record that it honoured. Those that it
            # turned back are each answered, in order.
            implied = ticket.at_risk and not ticket.status and tickets[-1].status
            if ticket.status != DONE and not implied:
                self._draft.position -= len(tickets) - index
                self._single = None
                return ticket
            if self._draft.flags:
                self._confirmed.append((line, ticket))
            elif implied:
                line.tickets.pop(ticket.serial, None)
        return None
