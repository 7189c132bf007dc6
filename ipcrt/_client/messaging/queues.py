"""Managing queues, and the subscriptions and watches that fill an app's own.

The reconnector repeats those two after a reconnection.
"""

import time
from typing import Any

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._client.connection import Call, Connection, Lost, Reconnector
from ipcrt._client.messaging.message import check_unacked
from ipcrt._client.operation import Operation
from ipcrt._glue import Message
from ipcrt._protocol import control, settings
from ipcrt.errors import Conflict, OutcomeUnknown, Timeout


def _name(queue: str) -> str:
    names.split_address(queue, "queue")
    return str(queue)


def wait_for(reconnector: Reconnector, queue: str, timeout: float | None) -> Operation[None]:
    name, deadline = _name(queue), _glue.deadline(timeout)

    def ask(connection: Connection) -> Operation[Any]:
        # In rounds, so that a call that was interrupted leaves nothing waiting for long.
        seconds = min(max(deadline - time.monotonic(), 0), 60)
        return connection.call(control.WaitFor(name, seconds), bool, time.monotonic() + seconds + 5)

    while not (yield from reconnector.attempt(ask, deadline)):
        if time.monotonic() >= deadline:
            raise Timeout(f"no app or standing queue named {name!r} appeared within {timeout} s")


def declare(reconnector: Reconnector, name: str, keywords: dict[str, Any]) -> Operation[None]:
    request = control.Declare(str(names.check_name(name)), settings.from_keywords(keywords))
    return reconnector.call(request)


def alter(reconnector: Reconnector, name: str, keywords: dict[str, Any]) -> Operation[None]:
    changes = settings.from_keywords(keywords)
    reset = [key for key, value in keywords.items() if value is None]
    request = control.Alter(_name(name), changes, reset)

    def remember(*_: object) -> None:
        if name == reconnector.name:  # Its own queue is made anew on a reconnection.
            reconnector.settings = reconnector.settings.altered(changes, reset)

    return reconnector.call(request, apply=remember)


def delete(reconnector: Reconnector, name: str) -> Operation[None]:
    return reconnector.call_once(control.Delete(_name(name)))


def purge(reconnector: Reconnector, name: str) -> Operation[int]:
    return reconnector.call_once(control.Purge(_name(name)), int)


def info(reconnector: Reconnector, name: str | None) -> Operation[control.QueueInfo]:
    return reconnector.call(control.Info(None if name is None else _name(name)), control.QueueInfo)


def list_all(reconnector: Reconnector) -> Operation[list[str]]:
    return reconnector.call(control.ListQueues(), list[str])


def subscribe(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    return reconnector.call(
        control.Subscribe([pattern]), apply=lambda *_: reconnector.topics.add(pattern)
    )


def unsubscribe(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    request = control.Unsubscribe(pattern)
    return reconnector.call(request, apply=lambda *_: reconnector.topics.discard(pattern))


def watch(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_watch_pattern(pattern))
    return reconnector.call(
        control.Watch(pattern), apply=lambda *_: reconnector.watches.add(pattern)
    )


def retry(reconnector: Reconnector, message: Message, to: str | None) -> Operation[None]:
    if not isinstance(message, Message):
        raise TypeError(f"retry takes a Message, not {type(message).__name__}")
    if message.dead is None:
        raise ValueError(f"only a message from {names.DEAD_QUEUE!r} can be retried")
    address = None if to is None else _name(to)
    request = control.Retry(message._handle, message._serial, int(message.id[:16], 16), address)
    connection = yield from reconnector.current()
    if message._connection is not connection:
        raise Conflict("another connection read that dead letter; browse or receive it again")
    try:
        while not (call := _start_retry(connection, request, message)):
            yield from connection.result(None)
        yield from connection.result(call)
    except Lost:
        raise reconnector.in_doubt("retry") from None


def _start_retry(connection: Connection, request: control.Retry, message: Message) -> Call | None:
    """A held letter counts as acknowledged from the request until a refusal, whoever reads that."""

    def undo_ack_if_refused() -> None:
        if call and call.error and not isinstance(call.error, OutcomeUnknown):
            message._change_ack_state(_glue.ACKED, _glue.UNACKED)

    with connection.calls.lock:
        if message._ack_state != _glue.BROWSED:
            check_unacked(message)
        if call := connection.calls.start(request, clean_up=undo_ack_if_refused):
            message._change_ack_state(_glue.UNACKED, _glue.ACKED)
        return call
