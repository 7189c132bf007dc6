"""The parts of Message that are not per-message work. The type itself is csrc/python/message.c."""

from typing import Any

from msgspec import Struct

from ipcrt import _glue
from ipcrt._base.names import REPLY_PREFIX, Address
from ipcrt._client import values
from ipcrt._client.connection import Connection, Lost
from ipcrt._client.lifeline import closed_error, warn
from ipcrt._client.operation import FOREVER, Operation
from ipcrt._client.sending import WORD
from ipcrt._core import lib
from ipcrt._glue import Message
from ipcrt._protocol.origin import REASONS, Origin, message_id
from ipcrt._protocol.settings import parse_seconds
from ipcrt.errors import Closed, Conflict, TooLarge

__all__ = ["Death", "Message", "check_unsettled"]


class Death(Struct, frozen=True):
    """Why a message was dead-lettered, where it was going, and when (in epoch seconds)."""

    reason: str
    destination: Address
    time: float


def check_unsettled(message: Message) -> None:
    if message._settlement == _glue.BROWSED:
        raise Conflict("a browsed message has not been taken; take it with recv(id=msg.id)")
    if message._settlement in (_glue.SETTLED, _glue.SETTLING):
        raise Conflict("this message has already been acknowledged or given back")
    if message._settlement == _glue.FINAL:
        raise Conflict("taking from an app's own queue is final; only a standing queue takes back")


def _id(self: Message) -> str:
    return message_id(self._id_prefix, self._serial)


def _dead(self: Message) -> Death | None:
    return Death(REASONS[self._outcome], self.to, self._died_ns / 1e9) if self._outcome else None


def _nack(self: Message, delay: float | None = None) -> None:
    """Give the message back, to be delivered again after `delay`, or the queue's retry_delay."""
    _glue.deadline(delay, "delay")
    payload = b"" if delay is None else WORD.pack(int(parse_seconds(delay) * 1e9))
    _settle(self, lib.IPCRT_NACK, payload)


def _give_back(self: Message) -> None:
    if not self._session.closed_by_app:  # Closing gave it back, and must not hide the exception.
        _nack(self)


def _settle(self: Message, kind: int, payload: bytes, flags: int = 0) -> None:
    check_unsettled(self)
    connection = self._session
    if connection.inherited:
        raise closed_error(connection)
    if connection.closed_by_app:
        raise Closed(f"the app {connection.name!r} has been closed, which gave the message back")
    if not self._post(_glue.UNSETTLED, kind, flags, payload):
        connection.see_through(_settle_when_there_is_room(self, kind, payload, flags))


def _settle_when_there_is_room(
    self: Message, kind: int, payload: bytes, flags: int
) -> Operation[None]:
    connection = self._session
    try:
        if not self._change_settlement(_glue.UNSETTLED, _glue.SETTLING):
            return  # A signal handler or another thread has just settled it.
        seen = connection.signal
        while not self._post(self._settlement, kind, flags, payload):
            yield from connection.changed(seen, FOREVER)
            seen = connection.signal
    except Lost:
        connection.acks_in_doubt.set()
        self._change_settlement(_glue.SETTLING, _glue.SETTLED)
        warn("the runtime restarted while message %s was held; it may come again", self.id)
    except BaseException:
        self._change_settlement(_glue.SETTLING, _glue.UNSETTLED)
        raise


async def _aenter(self: Message) -> Message:
    return self


async def _aexit(self: Message, *exception: object) -> None:
    self.__exit__(*exception)


def _refuse_reply(self: Message) -> None:
    if self.is_request:
        raise closed_error(self._session)
    raise Conflict(
        "this message was not sent with `request`, so nobody waits for a reply; "
        "check `msg.is_request`, or `send` to `msg.sender`"
    )


def _repr(self: Message) -> str:
    kind = f" of type {self.type!r}" if self.type else ""
    return f"<Message{kind} from {self.sender!r} to {self.to!r}, {self.view.nbytes} bytes>"


def _decode_origin(connection: Connection, encoded: bytes) -> tuple[Any, ...]:
    """In the order of enum origin_field."""
    origin = Origin.decode(encoded)
    is_my_reply = origin.to.startswith(f"{REPLY_PREFIX}{connection.id_prefix:016x}")
    to = f"{connection.name}@{connection.system}" if is_my_reply else origin.to
    addresses = (_address(text, connection.system) for text in (origin.sender, to))
    path = tuple(origin.path.split("\n"))
    type, topic, reply_to = (text or None for text in (origin.type, origin.topic, origin.reply_to))
    return *addresses, type, path, topic, origin.id_prefix, reply_to


def _address(full: str, local_system: str) -> Address:
    name, _, system = full.partition("@")
    return Address(name, system, local=system == local_system)


for _name, _attribute in {
    "id": property(_id),
    "dead": property(_dead),
    "is_request": property(lambda self: self._reply_to is not None),
    "decode": values.decode,
    "nack": _nack,
    "_refuse_reply": _refuse_reply,
    "_give_back": _give_back,
    "_settle": _settle,
    "__aenter__": _aenter,
    "__aexit__": _aexit,
    "__repr__": _repr,
}.items():
    setattr(Message, _name, _attribute)

_glue.configure(
    values.encode_body, values.encode_headers, values.decode_headers, _decode_origin, TooLarge
)
