"""Decoders with which pamqp reads any properties that RabbitMQ passes on.

Its own drop the connection over text that is not UTF-8 or a timestamp in nanoseconds. The broker
would then deliver the same message first, for ever.
"""

from typing import Any

from pamqp import decode

UNREADABLE_HEADERS = "amqp-unreadable-headers"

Decoded = tuple[int, Any]  # the bytes used, and the value


def _short_string(data: bytes) -> Decoded:
    return 1 + data[0], data[1 : 1 + data[0]].decode(errors="replace")


def _timestamp(data: bytes) -> Decoded:
    try:
        return decode.timestamp(data)
    except (ValueError, OverflowError, OSError):
        return 8, int.from_bytes(data[:8])


def _table(data: bytes) -> Decoded:
    try:
        return decode.field_table(data)
    except (ValueError, RecursionError):
        end = 4 + int.from_bytes(data[:4])
        return end, {UNREADABLE_HEADERS: data[4:end]}


def install() -> None:
    decode.METHODS.update({"shortstr": _short_string, "timestamp": _timestamp, "table": _table})
    decode.TABLE_MAPPING[b"T"] = _timestamp
