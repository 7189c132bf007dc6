"""Requests that cannot be finished at once."""

from ipcrt._client import sending
from ipcrt._client.connection import Lost
from ipcrt._client.lifeline import Lifeline, Line
from ipcrt._client.operation import Operation
from ipcrt._client.receipt import untraceable
from ipcrt._core import lib
from ipcrt._glue import Draft, Message
from ipcrt._protocol.origin import REASONS
from ipcrt.errors import Closed, OutcomeUnknown, Timeout, Undeliverable


def request(
    lifeline: Lifeline, draft: Draft, line: Line, interruption: BaseException | None
) -> Operation[Message]:
    """Go on from wherever the draft has got to, as `sending.send` does."""
    try:
        if interruption or not draft.ticket or draft.ticket.status != sending.DONE:
            try:
                line, _ = yield from sending.send(lifeline, draft, line, interruption)
            except Timeout as unsent:
                unsent.sent = False
                raise
        return (yield from _await_reply(line, draft))
    finally:
        if ticket := draft.ticket:  # From here on, its reply is late.
            ticket.wants_receipt = False
            if ticket.status and line.tickets.get(ticket.serial) is ticket:
                line.tickets.pop(ticket.serial, None)  # Another thread may just have done so.


def _await_reply(line: Line, draft: Draft) -> Operation[Message]:
    ticket = draft.ticket
    assert ticket
    try:
        yield from line.until(lambda: ticket.reply or ticket.outcome, draft.deadline, ticket)
    except Lost:
        if line.closed_by_app:
            raise Closed("the app was closed before the reply came") from None
        raise OutcomeUnknown(f"the runtime stopped before {draft.to!r} had replied") from None
    if ticket.reply:
        return ticket.reply
    if ticket.outcome == lib.IPCRT_UNTRACEABLE:
        raise untraceable(f"the request to {draft.to!r}")
    if ticket.outcome and not (ticket.outcome == lib.IPCRT_EXPIRED and draft.lives_until_deadline):
        reason = REASONS[ticket.outcome]
        raise Undeliverable(f"the request to {draft.to!r} will get no reply: {reason}", reason)
    late = Timeout(f"the request was sent, but {draft.to!r} did not reply within {draft.timeout} s")
    late.sent = True
    raise late
