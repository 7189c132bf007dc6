"""Transactions. They are gathered in the app, and the dispatcher sees nothing until the commit."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._client.connection import Connection, Lost, Reconnector
from ipcrt._client.connection.routes import OpenRoute
from ipcrt._client.exclusion import Exclusion
from ipcrt._client.messaging import sending
from ipcrt._client.messaging.message import check_unacked
from ipcrt._client.operation import Operation, guarded, run
from ipcrt._core import lib
from ipcrt._glue import Completion, Draft, Message
from ipcrt.errors import Closed, Conflict, OutcomeUnknown, TooLarge, not_on_a_broker

_MAX_STEPS = 10_000
_MAX_ROUTES = lib.IPCRT_ROUTES // 4
_MAX_TRIES = 100


class BaseTransaction:
    def __init__(self, reconnector: Reconnector, staging: Exclusion, timeout: float | None) -> None:
        _glue.deadline(timeout)
        self._reconnector, self._staging, self._timeout = reconnector, staging, timeout
        self._drafts: list[Draft] = []
        self._route_keys: set[object] = set()
        self._acks: dict[int, Message] = {}
        self._open = True

    def send(self, to: str, body: Any, **options: Any) -> None:
        """As `App.send`, at the commit. For a confirmation, use `confirm_to`."""
        self._check_room()
        if not self._drafts or to != self._drafts[-1].to:
            names.split_address(to)
        draft = _glue.draft(to, body, **options)
        if draft.flags and draft.confirm_to is None:
            raise ValueError("a send in a transaction returns no receipt; use confirm_to")
        if len(self._route_keys) >= _MAX_ROUTES and draft.route_key not in self._route_keys:
            raise TooLarge(f"a transaction can use {_MAX_ROUTES:,} pairs of address and type")
        sending.digest_key(draft)
        draft.detach()
        self._route_keys.add(draft.route_key)
        self._drafts.append(draft)

    def ack(self, message: Message) -> None:
        """Acknowledge the message at the commit."""
        self._check_room()
        if not isinstance(message, Message):
            raise TypeError(f"ack takes a Message, not {type(message).__name__}")
        if message._connection.name != self._reconnector.name:
            raise ValueError(f"the message was taken by another app, {message._connection.name!r}")
        if message._flags & lib.IPCRT_REPLICATED:
            raise not_on_a_broker("a transaction", message.to)
        if message._ack_state != _glue.FINAL:
            check_unacked(message)
            self._acks[id(message)] = message

    def _check_room(self) -> None:
        if not self._open:
            raise Closed("this transaction has ended")
        if len(self._drafts) + len(self._acks) >= _MAX_STEPS:
            raise TooLarge(f"a transaction holds at most {_MAX_STEPS:,} sends and acks")

    def _end(self, commit: bool) -> Operation[None]:
        was_open, self._open = self._open, False
        try:
            if commit and was_open and (self._drafts or self._acks):
                yield from self._commit()
        finally:
            self._drafts, self._acks = [], {}

    def _commit(self) -> Operation[None]:
        deadline = _glue.deadline(self._timeout)
        for draft in self._drafts:
            draft.deadline = min(deadline, _glue.deadline(draft.timeout))
        deadline = min([deadline, *(draft.deadline for draft in self._drafts)])
        for _ in range(_MAX_TRIES):
            connection = yield from self._reconnector.current(deadline)
            if (yield from self._try_commit(connection, deadline)):
                return
        raise TooLarge("the transaction needs more routes or arenas than an app can keep open")

    def _try_commit(self, connection: Connection, deadline: float) -> Operation[bool]:
        routes: dict[int, OpenRoute] = {}
        committed: list[Completion] = []
        stage = partial(self._stage, connection, routes, committed, deadline)
        try:
            yield from self._staging.run(self._publish(connection, stage, committed))
            yield from sending.await_status(self._reconnector, connection, committed[0], deadline)
        except Lost:
            return False
        except BaseException as interruption:
            yield from sending.give_up(
                connection, committed[0] if committed else None, interruption
            )
            raise
        completion = committed[0]
        if completion.status == lib.IPCRT_DONE:
            return True
        if completion.status not in sending.SEND_AGAIN:
            raise self._refusal(completion, routes.get(completion.detail >> 16))
        for route in routes.values():
            connection.route_cache.forget(route)
        return False

    def _refusal(self, completion: Completion, route: OpenRoute | None) -> Exception:
        if completion.status == lib.IPCRT_NEVER_FITS and route and route.synchronous:
            return ValueError(
                f"{route.to!r} takes this message synchronously, which a transaction cannot do"
            )
        if completion.status == lib.IPCRT_UNKNOWN:
            return OutcomeUnknown("the store failed during the commit, which may have survived")
        return sending.refusal(completion, route, self._timeout)

    def _publish(
        self, connection: Connection, stage: Callable[[], Operation[None]], committed: list[Any]
    ) -> Operation[None]:
        """The dispatcher stages one transaction at a time, so a signal handler's discards this
        one's records. They are then written again, under a guard so as to get to the end."""
        try:
            yield from stage()
            while not committed:
                yield from guarded(stage())
        except BaseException:
            connection.post(lib.IPCRT_UNSTAGE, 0, 0)
            raise

    def _stage(
        self,
        connection: Connection,
        routes: dict[int, OpenRoute],
        committed: list[Completion],
        deadline: float,
    ) -> Operation[None]:
        self._check_acks(connection)
        staging = connection.stagings + 1
        yield from connection.record(lib.IPCRT_UNSTAGE, deadline=deadline)
        checked: dict[object, OpenRoute] = {}
        for draft in self._drafts:
            kind = draft.route_key, draft.persistent, draft.flags, draft.key is None
            if not (route := checked.get(kind)) or connection.put(route, draft, True):
                route = yield from sending.put(connection, draft, staged=True)
                if route.replicated:
                    raise not_on_a_broker("a transaction", route.to)
                checked[kind] = routes[route.slot] = route
            if draft.completion:
                connection.completions.pop(draft.completion.serial, None)
        while True:
            seen = connection.signal
            connection.commit(staging, tuple(self._acks.values()), committed)
            if committed or connection.stagings != staging:
                return
            self._check_acks(connection)
            yield from connection.expect_room(seen, deadline)

    def _check_acks(self, connection: Connection) -> None:
        for message in self._acks.values():
            check_unacked(message)
            if message._connection is not connection:
                raise Conflict(
                    "nothing was done: the runtime restarted since a message in this transaction "
                    "was taken, so that message will be delivered again"
                )


class Transaction(BaseTransaction):
    """Sends and acks that take effect together when the block ends, or not at all.

    After a rollback the app still holds the messages that it would have acknowledged.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        run(self._end(commit=kind is None))
