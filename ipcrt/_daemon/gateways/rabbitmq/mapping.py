"""Messages as AMQP properties, and back. Whatever a plain client publishes becomes a message."""

import hashlib
import itertools
import math
import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from pamqp.commands import Basic

from ipcrt._base import names
from ipcrt._client.extended import messages
from ipcrt._client.values import decode_headers, encode_headers
from ipcrt._core import lib
from ipcrt._daemon.gateways.broker_port import BrokerMessage
from ipcrt._glue import Message
from ipcrt._protocol.origin import message_id
from ipcrt._protocol.settings import MAX_SECONDS

SYSTEM, CREATED, EXPIRES, PACKED = (
    f"ipcrt-{name}" for name in ("system", "created-ms", "expires-ms", "headers")
)
UNKNOWN_SENDER = "amqp"
# AMQP can take five times the room of MessagePack, and the properties must fit one 128 KiB frame.
MAX_PLAIN_HEADER_BYTES = 16_384
MAX_DEPTH = 16

_CONTENT_TYPES = {
    lib.IPCRT_BYTES: "application/octet-stream",
    lib.IPCRT_TEXT: "text/plain; charset=utf-8",
    lib.IPCRT_VALUE: "application/msgpack",
    lib.IPCRT_ARRAY: "application/x-ipcrt-array",
}
_CONTENTS = {text: number for number, text in _CONTENT_TYPES.items()} | {
    "text/plain": lib.IPCRT_TEXT
}
# RabbitMQ acts on these: CC and BCC would send copies to other queues.
_NOT_OURS_TO_SET = re.compile(
    r"B?CC$|ipcrt-|x-(death$|first-death-|last-death-|delivery-count$|acquired-count$)"
)
_ID = re.compile(r"[0-9a-f]{32}")
_id_prefix, _serials = secrets.randbits(64), itertools.count(1)


def to_amqp(message: Message) -> Basic.Properties:
    """The expiry is a header: with AMQP's own, the broker would drop the message unseen."""
    headers = _table_of(given) if (given := messages.all_headers(message)) else {}
    headers[SYSTEM], headers[CREATED] = message.sender.system, int(message.created * 1000)
    if message.expires is not None:
        headers[EXPIRES] = int(message.expires * 1000)
    return Basic.Properties(
        content_type=_CONTENT_TYPES[messages.content(message)],
        headers=headers,
        delivery_mode=2,
        priority=message.priority,
        correlation_id=message.correlation_id,
        message_id=message.id,
        timestamp=datetime.fromtimestamp(message.created, UTC),
        message_type=message.type,
        app_id=message.sender.name,
    )


def _table_of(headers: dict[str, Any]) -> dict[str, Any]:
    """What AMQP would change or act on travels as MessagePack, in one header."""
    table: dict[str, Any] = {}
    packed = {}
    fits = len(encode_headers(headers)) <= MAX_PLAIN_HEADER_BYTES
    for key, value in headers.items():
        is_free = fits and _is_key(key) and not _NOT_OURS_TO_SET.match(key)
        if is_free and isinstance(value, bytes):
            table[key] = bytearray(value)
        elif is_free and _is_exact(value, MAX_DEPTH):
            table[key] = value
        else:
            packed[key] = value
    return table | {PACKED: bytearray(encode_headers(packed))} if packed else table


def _is_key(key: object) -> bool:
    return isinstance(key, str) and 0 < len(key.encode()) <= 128


def _is_exact(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        return all(map(_is_key, value)) and _is_exact(list(value.values()), depth)
    if isinstance(value, list):
        return depth > 0 and all(_is_exact(each, depth - 1) for each in value)
    if isinstance(value, float):
        return math.isfinite(value)  # Erlang has no other floats.
    return value is None or isinstance(value, str) or (isinstance(value, int) and value < 2**63)


def from_amqp(properties: Basic.Properties, body: bytes, broker: str) -> BrokerMessage:
    """A property that a message cannot have as it is becomes a header, `amqp-NAME`."""
    headers: dict[str, Any] = dict(properties.headers or ())
    system, created, expires, packed = (
        headers.pop(key, None) for key in (SYSTEM, CREATED, EXPIRES, PACKED)
    )
    # From RabbitMQ 4.3 only the first includes returns, such as one after a failure here.
    deliveries = headers.pop("x-acquired-count", headers.pop("x-delivery-count", 0))
    if headers:
        headers = _storable(headers, MAX_DEPTH * 2)
    if packed is not None:
        headers |= _unpack(packed)

    def usable(name: str, text: str | None, check: Callable[[str], str]) -> str | None:
        if text and not _passes(check, text):
            headers[f"amqp-{name}"] = text
            return None
        return text or None

    sender = usable("app-id", properties.app_id, names.check_name) or UNKNOWN_SENDER
    is_named = isinstance(system, str) and _passes(names.check_name, system)
    stamp = properties.timestamp
    message = BrokerMessage(
        id=_identify(properties.message_id, headers),
        sender=f"{sender}@{system if is_named else broker}",
        body=body,
        type=usable("type", properties.message_type, _check_type),
        content=_CONTENTS.get((properties.content_type or "").lower(), lib.IPCRT_BYTES),
        correlation_id=usable("correlation-id", properties.correlation_id, _check_correlation),
        priority=4 if properties.priority is None else min(properties.priority, 9),
        created=_seconds(created) or (stamp.timestamp() if isinstance(stamp, datetime) else None),
        expires=_seconds(expires),
        deliveries=deliveries if isinstance(deliveries, int) else 0,
    )
    if properties.content_type and properties.content_type.lower() not in _CONTENTS:
        headers["amqp-content-type"] = properties.content_type
    if properties.content_encoding:
        headers["amqp-content-encoding"] = properties.content_encoding
    if properties.reply_to:
        headers["amqp-reply-to"] = properties.reply_to
    message.headers = _within_limit(headers) if headers else None
    return message


def _identify(given: str | None, headers: dict[str, Any]) -> str:
    if not given:
        return message_id(_id_prefix, next(_serials))
    if _ID.fullmatch(given):
        return given
    headers["amqp-message-id"] = given
    return hashlib.blake2b(given.encode(), digest_size=16).hexdigest()


@lru_cache(4096)
def _passes(check: Callable[[str], str], text: str) -> bool:
    try:
        check(text)
    except ValueError:
        return False
    return True


def _check_type(text: str) -> str:
    if text.startswith(names.RESERVED_PREFIX):
        raise ValueError
    return names.check_type(text)


def _check_correlation(text: str) -> str:
    if len(text.encode()) > lib.IPCRT_MAX_CORRELATION:  # Replacing bad bytes can lengthen it.
        raise ValueError
    return text


def _seconds(milliseconds: object) -> float | None:
    if isinstance(milliseconds, int) and 0 < milliseconds < (time.time() + MAX_SECONDS) * 1000:
        return milliseconds / 1000
    return None


def _storable(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return None
    if isinstance(value, dict):
        return {key: _storable(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_storable(each, depth - 1) for each in value]
    return str(value) if isinstance(value, Decimal) else value


def _unpack(packed: Any) -> dict[str, Any]:
    try:
        headers: dict[str, Any] = decode_headers(packed)
        encode_headers(headers)
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError):
        return {PACKED: _storable(packed, MAX_DEPTH)}
    return headers


def _within_limit(headers: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the largest until the rest fit, and says how many."""
    if len(encode_headers(headers)) <= lib.IPCRT_MAX_HEADERS:
        return headers
    sizes = {key: len(encode_headers({key: value})) for key, value in headers.items()}
    room, kept = lib.IPCRT_MAX_HEADERS - 64, {}
    for key in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[key]) >= 0:
            kept[key] = headers[key]
    return kept | {"amqp-headers-left-out": len(headers) - len(kept)}
