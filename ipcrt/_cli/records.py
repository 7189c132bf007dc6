"""Messages as commands show them: as JSON, as text, or as a short preview."""

import base64
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from ipcrt import Message
from ipcrt._cli import output
from ipcrt._client.extended import messages
from ipcrt._core import lib
from ipcrt._glue import ARRAY_HEADER

_PREVIEW_BYTES = 40
_FIELDS = (
    *("id", "sender", "to", "path", "topic", "type", "priority", "persistent"),
    *("created", "expires", "deliveries", "correlation_id", "headers"),
)


def record(message: Message) -> dict[str, Any]:
    """The fields of a message. A body that is not UTF-8 comes as `body_base64`."""
    fields = {name: getattr(message, name) for name in _FIELDS}
    if dead := message.dead:
        fields["dead"] = {"reason": dead.reason, "destination": dead.destination, "time": dead.time}
    return fields | {"size": len(message.body)} | body_field(message.body) | _meaning(message)


def body_field(body: bytes) -> dict[str, str]:
    try:
        return {"body": body.decode()}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(body).decode()}


def _meaning(message: Message) -> dict[str, Any]:
    """`value` or `array`, for a body that was sent as one and that JSON can express."""
    with suppress(ValueError, TypeError, RecursionError):
        if messages.content(message) == lib.IPCRT_VALUE:
            return {"value": _plain(msgspec.msgpack.decode(message.view))}
        if messages.content(message) == lib.IPCRT_ARRAY:
            dtype, shape = messages.all_headers(message).get(ARRAY_HEADER, ())
            return {"array": _plain({"dtype": dtype, "shape": shape})}
    return {}


def _plain(value: object) -> object:
    return msgspec.json.decode(msgspec.json.encode(value))


def _readable(message: Message) -> bytes:
    """The body for a person: a value as JSON, an array as its dtype and shape."""
    meaning = _meaning(message)
    return msgspec.json.encode(meaning.get("value", meaning)) if meaning else message.body


def _body_text(body: bytes) -> str:
    return body.decode(errors="backslashreplace")


def preview(message: Message, limit: int = _PREVIEW_BYTES) -> str:
    if len(body := _readable(message)) <= limit:
        return _body_text(body)
    return f"{_body_text(body[:limit])}... ({output.size(len(body))})"


def say_records(found: Iterable[Message]) -> None:
    output.say_json_list(record(message) for message in found)


def renderer(lines: bool, json: bool) -> Callable[[Message], bytes]:
    """How `recv` and `send --request` write each message."""
    if json:
        return lambda message: output.encode_lines(output.as_json(record(message)))
    if output.is_terminal():
        return _for_terminal
    end = b"\n" if lines else b""
    return lambda message: message.body + end


def _for_terminal(message: Message) -> bytes:
    text = _body_text(_readable(message))
    return output.encode_lines(*text.removesuffix("\n").split("\n"))
