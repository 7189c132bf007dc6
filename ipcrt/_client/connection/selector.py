"""Checks the selectors of a `recv` or `browse`, and encodes them as a struct ipcrt_selector."""

import struct
from collections.abc import Iterable
from typing import Any

from ipcrt._base import names
from ipcrt._core import lib
from ipcrt._protocol.settings import Match
from ipcrt.errors import TooLarge

# sender, type, id, correlation_id, any_of
Selectors = tuple[str | None, str | None, str | None, str | None, Any]
NONE: Selectors = None, None, None, None, None

_HEADER = struct.Struct("=QQHHI")
EVERYTHING = bytes(_HEADER.size)


def encode(selectors: Selectors, system: str) -> bytes:
    sender, type, id, correlation_id, any_of = selectors
    flags, prefix, serial, correlation, patterns = 0, 0, 0, b"", b""
    if id is not None:
        flags, (prefix, serial) = lib.IPCRT_BY_ID, _split_id(id)
    if correlation_id is not None:
        flags, correlation = flags | lib.IPCRT_BY_CORRELATION, _encode_correlation(correlation_id)
    if sender is not None or type is not None or any_of is not None:
        terms = [Match(sender=sender, type=type), *_alternatives(any_of)]
        patterns = b"".join(_encode_term(term, system) for term in terms)
    header = _HEADER.pack(prefix, serial, flags, len(correlation), len(patterns))
    encoded = header + correlation + patterns
    if len(encoded) > lib.IPCRT_MAX_SELECTOR:
        raise TooLarge(f"any_of takes more than {lib.IPCRT_MAX_SELECTOR:,} bytes; use patterns")
    return encoded


def _split_id(id: str) -> tuple[int, int]:
    if not isinstance(id, str):
        raise TypeError(f"id must be a str, not {type(id).__name__}")
    if len(id) != 32 or id.strip("0123456789abcdefABCDEF"):
        raise ValueError(f"{id[:40]!r} is not a message id, which has 32 hexadecimal digits")
    return int(id[:16], 16), int(id[16:], 16)


def _encode_correlation(correlation_id: str) -> bytes:
    if not isinstance(correlation_id, str):
        raise TypeError(f"correlation_id must be a str, not {type(correlation_id).__name__}")
    encoded = correlation_id.encode()
    if not 0 < len(encoded) <= lib.IPCRT_MAX_CORRELATION:
        raise ValueError(f"correlation_id must have 1 to 255 bytes, not {len(encoded)}")
    return encoded


def _alternatives(any_of: Iterable[Match] | None) -> list[Match]:
    if any_of is None:
        return []
    if not isinstance(any_of, list | tuple) or not all(isinstance(m, Match) for m in any_of):
        raise TypeError("any_of must be a list of ipcrt.Match")
    if not any_of:
        raise ValueError("an empty any_of matches nothing; use None to match everything")
    return list(any_of)


def _encode_term(term: Match, system: str) -> bytes:
    sender = "" if term.sender is None else names.full_pattern(term.sender, system)
    return f"{sender}\0{term.type or ''}\0".encode()
