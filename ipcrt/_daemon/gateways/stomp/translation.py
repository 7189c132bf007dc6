"""Between frames and messages: destinations, headers and kinds of body."""

import time
from contextlib import suppress
from typing import Any

import msgspec

from ipcrt._base import names
from ipcrt._client.extended import messages
from ipcrt._core import lib
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError, whole_number
from ipcrt._glue import ARRAY_HEADER, Message

QUEUE, TOPIC, REPLY = "/queue/", "/topic/", "/reply/"

Content = tuple[dict[str, str], bytes | memoryview]

_MSGPACK, _JSON = "application/msgpack", "application/json"
_DEFAULT_CONTENT_TYPES = {lib.IPCRT_TEXT: "text/plain;charset=utf-8", lib.IPCRT_VALUE: _MSGPACK}
_FRAMING = {"destination", "content-length", "receipt", "transaction"}
_OPTIONS = {"type", "correlation-id", "priority", "persistent", "expiration", "expires"}
_NOT_PASSED_ON = frozenset(_FRAMING | _OPTIONS)
_RESERVED = _NOT_PASSED_ON | {"ack", "subscription", "message-id", "redelivered"}
_OUR_PREFIX = "ipcrt-"
_DEFAULT_PRIORITY = 4
_MAX_JSON_BYTES = 4 << 20


def split_destination(destination: str) -> tuple[str, str]:
    """The kind, and the rest. With no prefix it is an address."""
    kind = destination[: len(QUEUE)]
    return (
        (kind, destination[len(kind) :]) if kind in (QUEUE, TOPIC, REPLY) else (QUEUE, destination)
    )


def to_send(frame: Frame) -> tuple[bool, str, Any, dict[str, Any]]:
    """Whether it is to be published, then the arguments of `send` or `publish`."""
    kind, to = split_destination(frame.required("destination"))
    headers, options = frame.headers, _options(frame.headers)
    if passed_on := {name: headers[name] for name in headers if name not in _NOT_PASSED_ON}:
        options["headers"] = passed_on
    if kind == REPLY:
        options["correlation_id"], _, to = to.partition("/")
        options["persistent"] = False
        if not to.startswith(names.REPLY_PREFIX):
            raise ProtocolError(f"a {REPLY} destination must be the `reply-to` of a request")
    content_type = headers.get("content-type")
    body = _typed_body(frame.body, content_type) if content_type else frame.body
    return kind == TOPIC, to, body, options


def _options(headers: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if _OPTIONS.isdisjoint(headers):
        return options
    options["type"] = headers.get("type") or None
    options["correlation_id"] = headers.get("correlation-id") or None
    if "priority" in headers:
        options["priority"] = whole_number(headers["priority"], "priority")
    if "persistent" in headers:
        if (persistent := headers["persistent"].lower()) not in ("true", "false"):
            raise ProtocolError("`persistent` must be true or false")
        options["persistent"] = persistent == "true"
    lifetimes = []
    if "expiration" in headers:
        lifetimes.append(whole_number(headers["expiration"], "expiration") / 1000)
    if expires := whole_number(headers.get("expires", "0"), "expires"):
        lifetimes.append(expires / 1000 - time.time())
    if lifetimes:
        options["ttl"] = max(min(lifetimes), 1e-6)  # One that is over makes a dead letter.
    return options


def _typed_body(body: bytes, content_type: str) -> Any:
    """The bytes never change. This only decides what `Message.decode` makes of them."""
    media_type, _, parameters = content_type.lower().replace(" ", "").partition(";")
    if media_type == _MSGPACK:
        return msgspec.Raw(body)
    _, named, charset = parameters.partition("charset=")
    is_textual = media_type.startswith("text/") or media_type == _JSON
    if charset.strip('"').startswith(("utf-8", "utf8")) if named else is_textual:
        with suppress(UnicodeDecodeError):
            return body.decode()
    return body


def from_message(message: Message, as_json: bool) -> Content:
    """The body, and the headers that do not depend on the subscription."""
    body: bytes | memoryview = message.view
    # Defaults are left out, since each header costs a client more than it does the listener.
    headers = {"message-id": message.id, "ipcrt-sender": message.sender}
    if message.priority != _DEFAULT_PRIORITY:
        headers["priority"] = str(message.priority)
    if message.persistent:
        headers["persistent"] = "true"
    if message.deliveries > 1 or messages.flags(message) & lib.IPCRT_REDELIVERED:
        headers["redelivered"] = "true"
    if message.type:
        headers["type"] = message.type
    if message.correlation_id:
        headers["correlation-id"] = _text(message.correlation_id)
    if message.expires:
        headers["expires"] = str(int(message.expires * 1000))
    if message.is_request:
        headers["reply-to"] = f"{REPLY}{message.id}/{messages.reply_address(message)}"
    if messages.content(message) == lib.IPCRT_VALUE:
        headers["content-type"] = _MSGPACK
        if as_json and len(body) <= _MAX_JSON_BYTES:
            with suppress(ValueError, TypeError, RecursionError):
                body = msgspec.json.encode(msgspec.msgpack.decode(body))
                headers["content-type"] = _JSON
    _add_senders_headers(message, headers)
    if default := _DEFAULT_CONTENT_TYPES.get(messages.content(message)):
        headers.setdefault("content-type", default)
    headers["content-length"] = str(len(body))
    return headers, body


def _add_senders_headers(message: Message, headers: dict[str, str]) -> None:
    """A sender's header gets a prefix if it could pass for one that the listener sets."""
    try:
        given = messages.all_headers(message)
    except (ValueError, RecursionError):  # They come from another process.
        headers["ipcrt-error"] = "the sender's headers are malformed"
        return
    for name, value in given.items():
        if name == ARRAY_HEADER:
            headers["ipcrt-array"] = _text(value)
            continue
        if name == "content-type" and value == headers.get(name):
            continue
        name = _text(name)
        while not name or name in _RESERVED or name in headers or name.startswith(_OUR_PREFIX):
            name = f"user-{name}"
        headers[name] = _text(value)


def _text(value: Any) -> str:
    """JSON for all but text, and for text with a NUL, which would end the frame."""
    if isinstance(value, str) and "\0" not in value:
        return value
    try:
        return msgspec.json.encode(value, enc_hook=repr).decode()
    except (TypeError, ValueError, RecursionError):
        return "null"
