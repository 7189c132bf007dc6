"""Requests that cannot be finished at once."""

from ipcrt._client.connection import Connection, Lost, Reconnector
from ipcrt._client.messaging import sending
from ipcrt._client.messaging.receipt import untraceable
from ipcrt._client.operation import Operation
from ipcrt._core import lib
from ipcrt._glue import Draft, Message
from ipcrt._protocol.origin import REASONS
from ipcrt.errors import Closed, OutcomeUnknown, Timeout, Undeliverable


def request(
    reconnector: Reconnector,
    draft: Draft,
    connection: Connection,
    interruption: BaseException | None,
) -> Operation[Message]:
    """Go on from wherever the draft has got to, as `sending.send` does."""
    try:
        if interruption or not draft.completion or draft.completion.status != sending.DONE:
            try:
                connection, _ = yield from sending.send(
                    reconnector, draft, connection, interruption
                )
            except Timeout as unsent:
                unsent.sent = False
                raise
        return (yield from _await_reply(connection, draft))
    finally:
        if completion := draft.completion:  # From here on, its reply is late.
            completion.wants_receipt = False
            if completion.status and connection.completions.get(completion.serial) is completion:
                # Another thread may just have removed it.
                connection.completions.pop(completion.serial, None)


def _await_reply(connection: Connection, draft: Draft) -> Operation[Message]:
    completion = draft.completion
    assert completion
    try:
        yield from connection.until(
            lambda: completion.reply or completion.outcome, draft.deadline, completion
        )
    except Lost:
        if connection.closed_by_app:
            raise Closed("the app was closed before the reply came") from None
        raise OutcomeUnknown(f"the runtime stopped before {draft.to!r} had replied") from None
    if completion.reply:
        return completion.reply
    if completion.outcome == lib.IPCRT_UNTRACEABLE:
        raise untraceable(f"the request to {draft.to!r}")
    if completion.outcome and not (
        completion.outcome == lib.IPCRT_EXPIRED and draft.ttl_from_timeout
    ):
        reason = REASONS[completion.outcome]
        raise Undeliverable(f"the request to {draft.to!r} will get no reply: {reason}", reason)
    late = Timeout(f"the request was sent, but {draft.to!r} did not reply within {draft.timeout} s")
    late.sent = True
    raise late
