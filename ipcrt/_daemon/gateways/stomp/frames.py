"""STOMP 1.2 frames, from bytes and to bytes. Nothing here does I/O."""

import re
from collections.abc import Mapping

from msgspec import Struct

from ipcrt.errors import Error

MAX_HEADERS = 128
MAX_HEAD_BYTES = 64 << 10  # the command and all the headers
MAX_ID_CHARACTERS = 255

_NEVER_ESCAPED = "CONNECT", "STOMP", "CONNECTED"
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c"}
_ESCAPING = str.maketrans(_ESCAPES)
_UNESCAPED = {escape: character for character, escape in _ESCAPES.items()}
_ESCAPE = re.compile(r"\\.?", re.DOTALL)
_HEARTBEATS = re.compile(rb"[\r\n]*")
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class ProtocolError(Error):
    """The client has broken a rule of STOMP, or passed a limit."""


class Frame(Struct):
    command: str
    headers: dict[str, str]
    body: bytes = b""

    def required(self, name: str) -> str:
        if name not in self.headers:
            raise ProtocolError(f"{self.command} needs the header `{name}`")
        return self.headers[name]

    def identifier(self, name: str) -> str:
        """A header that will be remembered, and so must be short."""
        if len(value := self.required(name)) > MAX_ID_CHARACTERS:
            raise ProtocolError(f"`{name}` is longer than {MAX_ID_CHARACTERS} characters")
        return value


class Parser:
    """`feed` it, then call `next_frame` until that gives None. An error is final.

    However the bytes are divided, it gives the same frames, and looks at each byte only once or
    twice. Errors quote no header, since one may be a password.
    """

    def __init__(self, max_frame: int) -> None:
        self.max_frame = max_frame
        self._buffer = bytearray()
        self._searched = 0
        self._frame: Frame | None = None  # whose body is awaited
        self._head_bytes = 0
        self._length: int | None = None

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> Frame | None:
        frame = self._frame = self._frame or self._read_head()
        if frame is None or (end := self._find_end_of_body()) is None:
            return None
        frame.body = bytes(self._buffer[:end])
        self._consume(end + 1)
        self._frame = None
        return frame

    def _consume(self, count: int) -> None:
        del self._buffer[:count]
        self._searched = 0

    def _read_head(self) -> Frame | None:
        buffer = self._buffer
        if not buffer:
            return None
        if buffer[0] in b"\r\n" and (beats := _HEARTBEATS.match(buffer)):
            self._consume(beats.end())
        limit = min(MAX_HEAD_BYTES, self.max_frame)
        found = _END_OF_HEAD.search(buffer, max(self._searched - 2, 0), limit)
        if buffer.find(0, self._searched, found.end() if found else limit) >= 0:
            raise ProtocolError("a NUL came before the blank line that ends the headers")
        if not found:
            if len(buffer) >= limit:
                raise ProtocolError(f"the headers are longer than the limit of {limit:,} bytes")
            self._searched = len(buffer)
            return None
        frame = _parse_head(buffer[: found.start() + 1])
        self._head_bytes, self._length = found.end(), None
        if (length := frame.headers.get("content-length")) is not None:
            self._length = whole_number(length, "content-length")
        self._consume(self._head_bytes)
        return frame

    def _find_end_of_body(self) -> int | None:
        buffer = self._buffer
        end = buffer.find(0, self._searched) if self._length is None else self._length
        if end < 0:
            end = self._searched = len(buffer)  # a lower bound
        if self._head_bytes + end >= self.max_frame:
            raise ProtocolError(f"the frame is larger than the limit of {self.max_frame:,} bytes")
        if end >= len(buffer):
            return None
        if buffer[end]:
            raise ProtocolError(f"no NUL follows the {end:,} bytes that `content-length` gives")
        return end


def whole_number(text: str, header: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise ProtocolError(f"`{header}` must be a whole number of up to 18 digits")
    return int(text)


def _parse_head(head: bytearray) -> Frame:
    try:
        text = head.decode()
    except UnicodeDecodeError:
        raise ProtocolError("the command or a header is not UTF-8") from None
    command, *lines, _ = text.replace("\r\n", "\n").split("\n")
    if len(lines) > MAX_HEADERS:
        raise ProtocolError(f"the frame has more than {MAX_HEADERS} headers")
    escaped = "\\" in text and command not in _NEVER_ESCAPED
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not (name and colon):
            raise ProtocolError("a header is not of the form name:value")
        if escaped:
            name, value = _ESCAPE.sub(_unescape, name), _ESCAPE.sub(_unescape, value)
        headers.setdefault(name, value)  # Of repeated ones, the first counts.
    return Frame(command, headers)


def _unescape(found: re.Match[str]) -> str:
    if found[0] not in _UNESCAPED:
        raise ProtocolError(r"a header has a backslash that is not part of \\, \n, \r or \c")
    return _UNESCAPED[found[0]]


def encode_head(command: str, headers: Mapping[str, str]) -> bytes:
    """All that comes before the body. No header may hold a NUL, for which there is no escape."""
    lines = "\n".join(map(":".join, headers.items()))
    plain = lines.count(":") == len(headers) == lines.count("\n") + 1
    if command not in _NEVER_ESCAPED and (not plain or "\\" in lines or "\r" in lines):
        lines = "\n".join(
            f"{name.translate(_ESCAPING)}:{value.translate(_ESCAPING)}"
            for name, value in headers.items()
        )
    return (f"{command}\n{lines}\n\n" if headers else f"{command}\n\n").encode()
