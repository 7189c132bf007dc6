"""`send_many`: runs on credit, single sends between them, and one wait for the disk."""

from collections.abc import Callable, Iterable
from typing import Any

from ipcrt import _glue
from ipcrt._client.connection import Connection, Reconnector
from ipcrt._client.messaging.sending import (
    DONE,
    SEND_AGAIN,
    WORD,
    await_status,
    digest_key,
    refusal,
    send,
)
from ipcrt._client.operation import UNINTERRUPTED, Operation
from ipcrt._core import lib
from ipcrt._glue import Completion, Draft
from ipcrt.errors import Error, OutcomeUnknown

_SINGLE_BODIES = str, bytes, bytearray, memoryview, dict


class Batch:
    def __init__(self, to: str, bodies: Iterable[Any], options: dict[str, Any]) -> None:
        if isinstance(bodies, _SINGLE_BODIES):
            raise TypeError(f"bodies must be a list of bodies, not {type(bodies).__name__}")
        self._bodies, self._options = bodies if type(bodies) is list else list(bodies), options
        self._draft = _glue.draft(to, b"", **options)
        self._single: Draft | None = None  # of the body at the draft's `position`, while it is sent
        self._completions: list[Completion] = []  # of the last messages published
        self._connection: Connection | None = None
        self._confirmed: list[tuple[Connection, Completion]] = []

    def start(self, connection: Connection) -> bool:
        """Send what needs no waiting, and return whether that was all."""
        route = (
            connection.routes.get(self._draft.route_key)
            if isinstance(self._draft.to, str)
            else None
        )
        refused = route and route.replicated and self._draft.flags & lib.IPCRT_CONFIRM_CONSUMED
        if route and not refused and (route.may_persist or self._draft.persistent <= 0):
            self._connection = connection
            connection.put_run(route, self._draft, self._bodies, self._completions)
        return self._is_published() and not self._completions and not self._draft.flags

    def _is_published(self) -> bool:
        return self._draft.position >= len(self._bodies)

    def finish(self, reconnector: Reconnector, receipt: Callable[..., Any]) -> Operation[Any]:
        self._bodies = list(self._bodies)  # Others may change the caller's list while this waits.
        try:
            while not self._is_published() or self._completions:
                yield from self._step(reconnector)
        except Exception as error:
            try:
                yield from self._collect(reconnector)
            except Error as earlier:  # It may be OutcomeUnknown, which nothing must hide.
                earlier.sent = self._draft.position
                raise earlier from None
            error.sent = self._draft.position + self._single_went()  # type: ignore[attr-defined]
            raise
        if not self._draft.flags:
            return None
        return [
            receipt(connection, completion, self._draft.to)
            for connection, completion in self._confirmed
        ]

    def _single_went(self) -> bool:
        """A signal handler's exception may come between sending a body and counting it."""
        if not (self._single and self._single.published):
            return False
        return not self._single.completion or self._single.completion.status == DONE

    def _step(self, reconnector: Reconnector) -> Operation[None]:
        last = self._completions[-1] if self._completions else None
        going_well = not last or (last.placed and last.status <= lib.IPCRT_DONE)
        if self._is_published() or not going_well or not reconnector.connection.usable:
            yield from self._collect(reconnector)
            yield from reconnector.current(self._draft.deadline)
        before = self._draft.position
        self.start(reconnector.connection)
        if self._draft.position == before and not self._is_published():
            yield from self._send_one(reconnector)

    def _send_one(self, reconnector: Reconnector) -> Operation[None]:
        batch = self._draft
        self._single = draft = _glue.draft(batch.to, self._bodies[batch.position], **self._options)
        draft.deadline = batch.deadline
        digest_key(draft, WORD.pack(batch.position + 1))
        connection, completion = yield from send(reconnector, draft, placed_will_do=True)
        if not completion or connection is not self._connection:
            yield from self._collect(reconnector)
        self._connection, end, added = (
            connection,
            len(self._completions),
            [completion] if completion else [],
        )
        # One statement without a call, which no signal handler can come into.
        batch.position, self._single, self._completions[end:] = batch.position + 1, None, added

    def _collect(self, reconnector: Reconnector) -> Operation[None]:
        """Wait for the open statuses, and go back to the first message that did not go."""
        completions, connection = self._completions, self._connection
        if not completions or not connection:
            return
        failure: Error | None = None
        try:
            yield from await_status(reconnector, connection, completions[-1], self._draft.deadline)
            # The last may have been turned back at once, while earlier ones wait for the disk.
            for completion in completions:
                if not completion.status and not completion.at_risk:
                    yield from await_status(
                        reconnector, connection, completion, self._draft.deadline
                    )
        except OutcomeUnknown as error:
            failure = error
        with UNINTERRUPTED:
            unsent = self._count(connection)
        if unsent and unsent.status not in SEND_AGAIN:
            raise failure or refusal(unsent, unsent.route, self._draft.timeout)

    def _count(self, connection: Connection) -> Completion | None:
        """Use up the completions, and return the first whose message is not known to have gone."""
        completions, self._completions = self._completions, []
        for index, completion in enumerate(completions):
            # A recall confirms only the last non-persistent record that it honoured. Those that it
            # turned back are each answered, in order.
            implied = completion.at_risk and not completion.status and completions[-1].status
            if completion.status != DONE and not implied:
                self._draft.position -= len(completions) - index
                self._single = None
                return completion
            if self._draft.flags:
                self._confirmed.append((connection, completion))
            elif implied:
                connection.completions.pop(completion.serial, None)
        return None
