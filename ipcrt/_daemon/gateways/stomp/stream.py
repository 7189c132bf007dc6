"""One client's socket: bounded reading, batched writing, and heartbeats."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import cast

from ipcrt._daemon.gateways.stomp.frames import ProtocolError, encode_head

_CHUNK_BYTES = 64 << 10
LINGER_SECONDS = 2.0
_TOLERANCE = 2  # heartbeat intervals
_LATENESS_SECONDS = 0.5


class Stream(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.lost = asyncio.Event()
        self.backlog = 0  # bytes that the transport has not been given
        self.on_sent: Callable[[], None] = lambda: None  # once all that was written has left
        self._incoming = bytearray()
        self._outgoing: deque[bytes | memoryview] = deque()
        self._readable, self._flushed = asyncio.Event(), asyncio.Event()
        self._at_eof = self._reading_paused = self._writing_paused = self._closing = False
        self._last_read = self._last_write = monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(1)  # so that `on_sent` waits for its buffer too

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self._last_read = monotonic()
        self._incoming += data
        self._readable.set()
        if len(self._incoming) > _CHUNK_BYTES:
            self._reading_paused = True
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._at_eof = True
        self._readable.set()
        # Without TLS, a client that has finished writing can still read its receipts.
        return self._transport.can_write_eof() and not self._closing

    def connection_lost(self, error: Exception | None) -> None:
        self._at_eof = True
        self._readable.set()
        self.lost.set()
        self.flush()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        asyncio.get_running_loop().call_soon(self.flush)

    async def read(self) -> bytes:
        """The bytes that have arrived; empty once the client has closed and all are read."""
        while not self._incoming and not self._at_eof:
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._incoming)
        self._incoming.clear()
        self._resume_reading()
        return data

    def _resume_reading(self) -> None:
        if self._reading_paused and not self.lost.is_set():
            self._reading_paused, self._last_read = False, monotonic()
            self._transport.resume_reading()

    def write(
        self, command: str, headers: Mapping[str, str], body: bytes | memoryview = b""
    ) -> None:
        """Frames written in one turn of the loop leave together. A large body is not copied."""
        head = encode_head(command, headers)
        if len(body) < _CHUNK_BYTES:
            self._queue(b"".join((head, body, b"\0")))
        else:
            for part in (head, memoryview(body), b"\0"):
                self._queue(part)

    def _queue(self, part: bytes | memoryview) -> None:
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outgoing.append(part)
        self.backlog += len(part)

    @property
    def frames_waiting(self) -> int:
        return len(self._outgoing)

    @property
    def _is_gone(self) -> bool:
        return self.lost.is_set() or self._transport.is_closing()

    def flush(self) -> None:
        outgoing = self._outgoing
        while outgoing and not self._writing_paused and not self._is_gone:
            chunk = bytearray()
            while outgoing and len(chunk) < _CHUNK_BYTES:
                if len(part := outgoing.popleft()) > _CHUNK_BYTES:
                    outgoing.appendleft(part[_CHUNK_BYTES:])
                chunk += part[:_CHUNK_BYTES]
            self.backlog -= len(chunk)
            self._last_write = monotonic()
            self._transport.write(chunk)
        if self._is_gone:
            self._flushed.set()
        elif not self._writing_paused:
            self.on_sent()
            self._flushed.set()

    async def drain(self) -> bool:
        """Wait until all that was written has left; False if it never will."""
        if (self._outgoing or self._writing_paused) and not self._is_gone:
            self._flushed.clear()
            await self._flushed.wait()
        return not self._is_gone

    async def send_heartbeats(self, interval: float) -> None:
        while True:
            await asyncio.sleep(interval / 4)
            if monotonic() - self._last_write >= interval / 2 and not self._outgoing:
                self._queue(b"\n")

    async def expect_heartbeats(self, interval: float) -> None:
        """Raise after too long a silence. Time in which reading is paused does not count."""
        timeout = interval * _TOLERANCE + _LATENESS_SECONDS
        while self._reading_paused or monotonic() - self._last_read < timeout:
            await asyncio.sleep(interval / 2)
        raise ProtocolError(f"no heartbeat or frame came for {timeout:g} s")

    async def close(self) -> None:
        """Closing with input unread would reset the connection, and lose the last frame."""
        self._closing = True
        self._incoming.clear()
        self._resume_reading()
        try:
            with suppress(OSError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self.drain()
                    if self._transport.can_write_eof() and not self._at_eof:
                        self._transport.write_eof()
                    else:
                        self._transport.close()
                    await self.lost.wait()
        finally:
            self.abort()

    def abort(self) -> None:
        if hasattr(self, "_transport") and not self.lost.is_set():
            self._transport.abort()
