"""Frames on a connection. Each follows its size, a big-endian word. Control words stand alone."""

import mmap
import ssl
import struct
from collections.abc import Callable

from ipcrt._daemon.links.bridge.tls import TlsConnection, closed

MAX_FRAME_BYTES = 1 << 20
HEADER = struct.Struct("!I")
HEARTBEAT, PROBE, ANSWER = 0xFFFF_FFFF, 0xFFFF_FFFE, 0xFFFF_FFFD
BATCH_BYTES = 768 * 1024  # What one link moves each way before the others have their turn.

_RECORD_BYTES = 16 * 1024  # The most that TLS puts in one.
_ciphertext = memoryview(bytearray(BATCH_BYTES + _RECORD_BYTES))


class Writer:
    def __init__(self, connection: TlsConnection) -> None:
        self._encrypt, self._outgoing = connection.tls.write, connection.outgoing
        self._socket = connection.socket
        self.unsent: bytes | memoryview = b""

    def add(self, frame: memoryview) -> None:
        header = HEADER.pack(len(frame))
        if len(frame) < _RECORD_BYTES:
            self._encrypt(header + frame)
        else:
            self._encrypt(header)
            self._encrypt(frame)

    def add_control(self, word: int) -> None:
        self._encrypt(HEADER.pack(word))

    def flush(self) -> None:
        """Send what is `unsent`, or else what has been added, as far as the socket takes it."""
        data = self.unsent or self._outgoing.read()
        try:
            sent = self._socket.send(data)
        except BlockingIOError:
            sent = 0
        self.unsent = memoryview(data)[sent:] if sent < len(data) else b""


class Reader:
    def __init__(self, connection: TlsConnection, on_control: Callable[[int], None]) -> None:
        self._decrypt: Callable[..., int] = connection.tls.read  # type: ignore[assignment]
        self._incoming, self._socket = connection.incoming, connection.socket
        self._decrypted, self._on_control = connection.tls.pending, on_control
        # Mapped, so that only the pages that frames have reached cost memory.
        size = HEADER.size + MAX_FRAME_BYTES + _RECORD_BYTES
        self._plain = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        self._start = self._end = 0

    def receive(self) -> bool:
        """Read from the socket, and return whether anything came."""
        try:
            count = self._socket.recv_into(_ciphertext)
        except BlockingIOError:
            return False
        if not count:
            raise closed()
        self._incoming.write(_ciphertext[:count])
        return True

    def next_frame(self) -> memoryview | None:
        """The view is valid until the next call."""
        while self._gather(HEADER.size):
            (size,) = HEADER.unpack_from(self._plain, self._start)
            if size >= ANSWER:
                self._start += HEADER.size
                self._on_control(size)
            elif size > MAX_FRAME_BYTES:
                raise ConnectionError(f"it sent a frame of {size:,} bytes, which is past the limit")
            elif self._gather(HEADER.size + size):
                self._start += HEADER.size + size
                return self._plain[self._start - size : self._start]
            else:
                break
        return None

    def _gather(self, wanted: int) -> bool:
        """Decrypt until so many bytes are at hand, and return whether they are."""
        start, end = self._start, self._end
        if end - start >= wanted:
            return True
        plain, incoming, decrypt = self._plain, self._incoming, self._decrypt
        if start:
            if start < end:
                plain[: end - start] = plain[start:end]
            self._start, end = 0, end - start
        try:
            while end < wanted and (incoming.pending or self._decrypted()):
                if not (count := decrypt(_RECORD_BYTES, plain[end:])):
                    raise closed()
                end += count
        except ssl.SSLWantReadError:
            pass
        self._end = end
        return end >= wanted
