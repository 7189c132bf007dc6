"""Sends that cannot be finished at once.

`put` writes a draft's record, after opening any route or arena that it needs. `send` sees the
record through to its status, and starts again if the dispatcher or a restart asks for that.
"""

import struct
import time
from contextlib import suppress

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._client.connection import Connection, Lost, Reconnector, not_answering
from ipcrt._client.connection.routes import OpenRoute
from ipcrt._client.messaging import receiving
from ipcrt._client.operation import Operation
from ipcrt._core import lib
from ipcrt._glue import Completion, Draft
from ipcrt.errors import Error, Full, OutcomeUnknown, StoreError, Timeout, TooLarge, not_on_a_broker

Sent = tuple[Connection, Completion | None]
WORD = struct.Struct("=Q")
DONE: int = lib.IPCRT_DONE
SEND_AGAIN = (lib.IPCRT_AGAIN, lib.IPCRT_ROUTE_CLOSED)
_INTERRUPTED_GRACE = 0.08
_INLINE_SENDS = 1 << 16  # that stay inline after an arena was refused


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


def _open_route(connection: Connection, draft: Draft) -> Operation[OpenRoute]:
    if draft.purpose == _glue.PUBLISH:
        names.check_own_name(draft.to, "topic")
    else:
        names.split_address(draft.to)
    if draft.type is not None:
        names.check_type(draft.type)
    if draft.confirm_to is not None:
        names.split_address(draft.confirm_to, "address in confirm_to")
    while (route := connection.routes.get(key := draft.route_key)) is None:
        with connection.calls.lock:
            if key in connection.routes:
                continue
            call = connection.route_cache.start_route(draft)
        yield from connection.result(call, draft.deadline)
    return route  # type: ignore[no-any-return]


def _provide_arena(connection: Connection, route: OpenRoute, draft: Draft) -> Operation[None]:
    """Give the route an arena, or a larger one. It may need asking again."""

    def replace(roomy: bool) -> Operation[None]:
        with connection.calls.lock:
            call = connection.route_cache.start_arena(route, draft.size, roomy)
        if call is not True:
            yield from connection.result(call, draft.deadline)
        connection.route_cache.attach(route)

    if connection.control_count != connection.control_seen:
        connection.poll()  # The route's arena may do, once the notices are read.
        return
    try:
        yield from replace(roomy=True)
    except Full:
        if draft.size <= lib.IPCRT_MAX_INLINE:
            route.medium_sends = -_INLINE_SENDS
        else:
            yield from replace(roomy=False)


def _route_for(connection: Connection, draft: Draft) -> Operation[OpenRoute]:
    if draft.purpose == _glue.REQUEST and not connection.replies:
        yield from receiving.open_replies(connection, draft.deadline)
    for fresh in (False, True):
        route = yield from _open_route(connection, draft)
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
            connection.route_cache.forget(route)  # The queue may have changed since.
    raise ValueError(f"{problem}; persistent messages need a queue made with `declare`")


def put(connection: Connection, draft: Draft, staged: bool = False) -> Operation[OpenRoute]:
    """Write the record, getting a route, an arena and room as need be."""
    while True:
        route = yield from _route_for(connection, draft)
        seen = connection.signal
        obstacle = connection.put(route, draft, staged)
        if not obstacle:
            connection.route_cache.drop_outsize_arena(route)
            return route
        if obstacle == _glue.NO_ARENA:
            yield from _provide_arena(connection, route, draft)
        elif obstacle == _glue.NO_ROOM and connection.pending_sends >= _glue.MAX_PENDING_SENDS:
            if time.monotonic() >= draft.deadline:
                raise Timeout(
                    f"nothing was sent to {route.to!r} within {draft.timeout} s: "
                    f"{connection.pending_sends:,} other sends of this app are waiting for places; "
                    "send fewer at once"
                )
            yield from connection.changed(seen, draft.deadline, route)
        elif obstacle == _glue.NO_ROOM:
            yield from connection.expect_room(seen, draft.deadline, route)


def open_loan(reconnector: Reconnector, loan: _glue.Loan) -> Operation[memoryview]:
    """Get the route and the arena that a loan needs, and open it."""
    draft = loan._draft

    def open_on(connection: Connection) -> Operation[memoryview]:
        while True:
            route = yield from _route_for(connection, draft)
            if (view := loan._open_on(connection, route)) is not None:
                return view
            yield from _provide_arena(connection, route, draft)

    return reconnector.attempt(open_on, draft.deadline)


def _withdraw(connection: Connection, completion: Completion, timeout: float) -> Operation[None]:
    """The completion's status then says whether the withdrawal was in time."""
    if not completion.status:
        deadline = time.monotonic() + timeout
        with suppress(Timeout):  # It would say that nothing was sent.
            yield from connection.record(
                lib.IPCRT_CANCEL, 0, 0, WORD.pack(completion.serial), deadline=deadline
            )
            yield from connection.status(completion, deadline)


def give_up(
    connection: Connection, completion: Completion | None, interruption: BaseException
) -> Operation[None]:
    """Withdraw what an interrupted call has published, if it is still waiting for a place."""
    if not completion or completion.status:
        return
    if isinstance(interruption, GeneratorExit):
        connection.post(lib.IPCRT_CANCEL, 0, 0, WORD.pack(completion.serial))
        return
    with suppress(Lost):
        yield from _withdraw(connection, completion, _INTERRUPTED_GRACE)


def await_status(
    reconnector: Reconnector,
    connection: Connection,
    completion: Completion,
    deadline: float,
    placed_will_do: bool = False,
) -> Operation[None]:
    """Wait for a place until the deadline, and for the disk for as long as it takes."""

    def is_answered() -> object:
        return completion.status or completion.placed

    with suppress(Lost):
        if not (yield from connection.until(is_answered, deadline, completion)):
            yield from _withdraw(connection, completion, reconnector.status_grace)
        if completion.placed and not placed_will_do:
            yield from connection.status(completion)
    if not completion.status and not (completion.placed and placed_will_do and connection.usable):
        if connection.usable:
            raise OutcomeUnknown(f"{not_answering()}. The message may or may not have been sent")
        raise reconnector.in_doubt("send")


def refusal(completion: Completion, route: OpenRoute | None, timeout: float | None) -> Error:
    """The one place where the dispatcher's statuses become exceptions."""
    number = completion.detail & 0xFFFF
    to = route.description if route else "the queue"
    limit = route.limits[number] if route and number < len(route.limits) else "a queue's limit"
    match completion.status:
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
    reconnector: Reconnector,
    draft: Draft,
    connection: Connection | None = None,
    interruption: BaseException | None = None,
    placed_will_do: bool = False,
) -> Operation[Sent]:
    """Resume the draft's send. It has a completion if it was published on `connection`."""
    try:
        if interruption:
            raise interruption
        while True:
            if not (draft.completion and connection):
                connection = yield from reconnector.current(draft.deadline)
                try:
                    yield from put(connection, draft)
                except Lost:
                    continue
            if not (completion := draft.completion):
                return connection, None
            yield from await_status(
                reconnector, connection, completion, draft.deadline, placed_will_do
            )
            if completion.status in (lib.IPCRT_DONE, lib.IPCRT_PENDING):
                return connection, completion
            if completion.status not in SEND_AGAIN:
                raise refusal(completion, completion.route, draft.timeout)
            if completion.status == lib.IPCRT_ROUTE_CLOSED:
                if reconnector.ended:
                    raise connection.closed_error()
                connection.route_cache.forget(completion.route)
            draft.completion, draft.published = None, False
    except BaseException as error:
        if connection:
            yield from give_up(connection, draft.completion, error)
        raise
