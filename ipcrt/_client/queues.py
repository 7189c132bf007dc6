"""Operations that manage queues."""

import time
from typing import Any

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._client.connection import Call, Lost
from ipcrt._client.lifeline import Lifeline, Line
from ipcrt._client.message import check_unsettled
from ipcrt._client.operation import Operation
from ipcrt._glue import Message
from ipcrt._protocol import control, settings
from ipcrt.errors import Conflict, OutcomeUnknown, Timeout


def _name(queue: str) -> str:
    names.split_address(queue, "queue")
    return str(queue)


def wait_for(lifeline: Lifeline, queue: str, timeout: float | None) -> Operation[None]:
    name, deadline = _name(queue), _glue.deadline(timeout)

    def ask(line: Line) -> Operation[Any]:
        # In spells, so that a call that was interrupted leaves nothing waiting for long.
        spell = min(max(deadline - time.monotonic(), 0), 60)
        return line.call(control.WaitFor(name, spell), bool, time.monotonic() + spell + 5)

    while not (yield from lifeline.attempt(ask, deadline)):
        if time.monotonic() >= deadline:
            raise Timeout(f"no app or standing queue named {name!r} appeared within {timeout} s")


def declare(lifeline: Lifeline, name: str, keywords: dict[str, Any]) -> Operation[None]:
    request = control.Declare(str(names.check_name(name)), settings.from_keywords(keywords))
    return lifeline.call(request)


def alter(lifeline: Lifeline, name: str, keywords: dict[str, Any]) -> Operation[None]:
    changes = settings.from_keywords(keywords)
    reset = [key for key, value in keywords.items() if value is None]
    request = control.Alter(_name(name), changes, reset)

    def remember(*_: object) -> None:
        if name == lifeline.name:  # Its own queue is made anew on a reconnection.
            lifeline.settings = lifeline.settings.altered(changes, reset)

    return lifeline.call(request, apply=remember)


def delete(lifeline: Lifeline, name: str) -> Operation[None]:
    return lifeline.call_once(control.Delete(_name(name)))


def purge(lifeline: Lifeline, name: str) -> Operation[int]:
    return lifeline.call_once(control.Purge(_name(name)), int)


def info(lifeline: Lifeline, name: str | None) -> Operation[control.QueueInfo]:
    return lifeline.call(control.Info(None if name is None else _name(name)), control.QueueInfo)


def list_all(lifeline: Lifeline) -> Operation[list[str]]:
    return lifeline.call(control.ListQueues(), list[str])


def retry(lifeline: Lifeline, message: Message, to: str | None) -> Operation[None]:
    if not isinstance(message, Message):
        raise TypeError(f"retry takes a Message, not {type(message).__name__}")
    if message.dead is None:
        raise ValueError(f"only a message from {names.DEAD_QUEUE!r} can be retried")
    address = None if to is None else _name(to)
    request = control.Retry(message._handle, message._serial, message._id_prefix, address)
    line = yield from lifeline.current()
    if message._session is not line:
        raise Conflict("another connection read that dead letter; browse or receive it again")
    try:
        while not (call := _start_retry(line, request, message)):
            yield from line.result(None)
        yield from line.result(call)
    except Lost:
        raise lifeline.in_doubt("retry") from None


def _start_retry(line: Line, request: control.Retry, message: Message) -> Call | None:
    """A held letter counts as settled from the request until a refusal, whoever reads that."""

    def unsettle_if_refused() -> None:
        if call and call.error and not isinstance(call.error, OutcomeUnknown):
            message._change_settlement(_glue.SETTLED, _glue.UNSETTLED)

    with line.lock:
        if message._settlement != _glue.BROWSED:
            check_unsettled(message)
        if call := line.start_call(request, clean_up=unsettle_if_refused):
            message._change_settlement(_glue.UNSETTLED, _glue.SETTLED)
        return call
