"""The parts of Message that are not per-message work. csrc/python/message_type.c calls them."""

from typing import Any

from msgspec import Struct

from ipcrt import _glue
from ipcrt._base.names import REPLY_PREFIX, Address
from ipcrt._client import values
from ipcrt._client.connection import Connection, Lost
from ipcrt._client.connection.reconnector import warn
from ipcrt._client.messaging.sending import WORD
from ipcrt._client.operation import FOREVER, Operation
from ipcrt._core import lib
from ipcrt._glue import Message
from ipcrt._protocol.origin import FIELDS, REASONS, Origin
from ipcrt._protocol.settings import parse_seconds
from ipcrt.errors import Closed, Conflict, TooLarge


class Death(Struct, frozen=True):
    """Why a message was dead-lettered, where it was going, and when (in epoch seconds)."""

    reason: str
    destination: Address
    time: float


def check_unacked(message: Message) -> None:
    if message._ack_state == _glue.BROWSED:
        raise Conflict("a browsed message has not been taken; take it with recv(id=msg.id)")
    if message._ack_state in (_glue.ACKED, _glue.ACKING):
        raise Conflict("this message has already been acknowledged or given back")
    if message._ack_state == _glue.FINAL:
        raise Conflict("taking from an app's own queue is final; only a standing queue takes back")


def _death(message: Message) -> Death:
    return Death(REASONS[message._outcome], message.to, message._died_ns / 1e9)


def _nack(message: Message, delay: float | None = None) -> None:
    _glue.deadline(delay, "delay")
    payload = b"" if delay is None else WORD.pack(int(parse_seconds(delay) * 1e9))
    finish_ack(message, lib.IPCRT_NACK, payload)


def _give_back(message: Message) -> None:
    """Closing has given it back already, and an error here would hide the block's exception."""
    if not message._connection.closed_by_app:
        _nack(message)


def finish_ack(message: Message, kind: int, payload: bytes = b"", flags: int = 0) -> None:
    """Publish an ack, a nack or the like, or raise the reason why not."""
    check_unacked(message)
    connection = message._connection
    if connection.inherited:
        raise connection.closed_error()
    if connection.closed_by_app:
        raise Closed(f"the app {connection.name!r} has been closed, which gave the message back")
    if not message._post(_glue.UNACKED, kind, flags, payload):
        message._app._finish_ack(_ack_when_there_is_room(message, kind, payload, flags))


def _ack_when_there_is_room(
    message: Message, kind: int, payload: bytes, flags: int
) -> Operation[None]:
    connection = message._connection
    try:
        if not message._change_ack_state(_glue.UNACKED, _glue.ACKING):
            return  # A signal handler or another thread has just acknowledged it.
        yield from connection.with_room(
            lambda: message._post(message._ack_state, kind, flags, payload), FOREVER
        )
    except Lost:
        connection.acks_in_doubt.set()
        message._change_ack_state(_glue.ACKING, _glue.ACKED)
        warn("the runtime restarted while message %s was held; it may come again", message.id)
    except BaseException:
        message._change_ack_state(_glue.ACKING, _glue.UNACKED)
        raise


async def _aenter(message: Message) -> Message:
    return message


async def _aexit(message: Message, *exception: object) -> None:
    message.__exit__(*exception)


def _refuse_reply(message: Message) -> None:
    if message.is_request:
        raise message._connection.closed_error()
    raise Conflict(
        "this message was not sent with `request`, so nobody waits for a reply; "
        "check `msg.is_request`, or `send` to `msg.sender`"
    )


def _repr(message: Message) -> str:
    kind = f" of type {message.type!r}" if message.type else ""
    return f"<Message{kind} from {message.sender!r} to {message.to!r}, {message.view.nbytes} bytes>"


def _decode_origin(connection: Connection, encoded: bytes) -> tuple[Any, ...]:
    """The fields as a message shows them, indexed by enum ipcrt_origin_field."""
    origin = Origin.decode(encoded)
    is_my_reply = origin.to.startswith(f"{REPLY_PREFIX}{connection.id_prefix:016x}")
    to = f"{connection.name}@{connection.system}" if is_my_reply else origin.to
    shown = {
        "sender": _address(origin.sender, connection.system),
        "to": _address(to, connection.system),
        "path": tuple(origin.path.split("\n")),
    }
    return tuple(shown.get(field, getattr(origin, field) or None) for field in FIELDS)


def _address(full: str, local_system: str) -> Address:
    name, _, system = full.partition("@")
    return Address(name, system, local=system == local_system)


_glue.configure(
    {
        "encode_body": values.encode_body,
        "encode_headers": values.encode_headers,
        "decode_headers": values.decode_headers,
        "decode_origin": _decode_origin,
        "TooLarge": TooLarge,
        "decode": values.decode,
        "nack": _nack,
        "finish_ack": finish_ack,
        "give_back": _give_back,
        "refuse_reply": _refuse_reply,
        "death": _death,
        "describe": _repr,
        "enter_async": _aenter,
        "exit_async": _aexit,
    }
)
