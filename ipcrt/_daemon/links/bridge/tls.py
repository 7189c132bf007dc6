"""A TLS 1.3 connection on which each side has proved that it holds a key.

OpenSSL takes a client's certificate only if it already trusts it. So the dialler sends its
certificate ahead of the handshake, and the listener trusts that one, for that connection. This
grants nothing: the peer is identified afterwards, by the key that the handshake proved.

TLS runs over buffers in memory, so that one system call carries many records.
"""

import select
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from ipcrt._client.operation import Operation, T
from ipcrt._daemon.links.bridge.identity import KeyFile, fingerprint_of
from ipcrt._daemon.links.bridge.loop import ready

HANDSHAKE_SECONDS = 10.0
_MAX_HANDSHAKE_BYTES = 32 * 1024  # All that is read from an unauthenticated peer.
MAGIC = b"ipcrt\0"
PREAMBLE = struct.Struct("!6sH")  # the magic, and the size of the certificate that follows
_MAX_CERTIFICATE_BYTES = 2048
_TCP_NOTSENT_LOWAT = 25  # Some builds of Python, such as conda's, lack the name.
_UNSENT_BYTES = 512 * 1024  # More in the kernel would only stand in front of urgent frames.


class TlsConnection:
    tls: ssl.SSLObject
    fingerprint: str

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._deadline = time.monotonic() + HANDSHAKE_SECONDS
        self._bytes_left = _MAX_HANDSHAKE_BYTES
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)

    def secure_as_dialler(self, key: KeyFile) -> Operation[None]:
        certificate = key.certificate()
        self.outgoing.write(PREAMBLE.pack(MAGIC, len(certificate)) + certificate)
        context = _context(ssl.PROTOCOL_TLS_CLIENT, key)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # The key is pinned.
        yield from self._handshake(context, server_side=False)

    def secure_as_listener(self, key: KeyFile) -> Operation[None]:
        magic, size = PREAMBLE.unpack((yield from self._read_clear(PREAMBLE.size)))
        if magic != MAGIC or size > _MAX_CERTIFICATE_BYTES:
            raise ConnectionError("it does not speak ipcrt")
        certificate = yield from self._read_clear(size)
        fingerprint_of(certificate)  # OpenSSL is given only a readable certificate.
        context = _context(ssl.PROTOCOL_TLS_SERVER, key)
        context.verify_mode, context.num_tickets = ssl.CERT_REQUIRED, 0
        context.load_verify_locations(cadata=certificate)
        yield from self._handshake(context, server_side=True)

    def read(self, size: int) -> Operation[bytes]:
        data = b""
        while len(data) < size:
            wanted = size - len(data)
            if not (more := (yield from self._retry(self.tls.read, wanted))):
                raise closed()
            data += more
        return data

    def write(self, data: bytes) -> Operation[None]:
        self.tls.write(data)
        return self._flush()

    def _handshake(self, context: ssl.SSLContext, server_side: bool) -> Operation[None]:
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_side)
        yield from self._retry(self.tls.do_handshake)
        self.fingerprint = fingerprint_of(self.tls.getpeercert(binary_form=True) or b"")

    def _retry(self, step: Callable[..., T], *arguments: int) -> Operation[T]:
        while True:
            with suppress(ssl.SSLWantReadError):
                return step(*arguments)
            yield from self._flush()
            yield from self._fill()

    def _read_clear(self, size: int) -> Operation[bytes]:
        while self.incoming.pending < size:
            yield from self._fill()
        return self.incoming.read(size)

    def _fill(self) -> Operation[None]:
        if self._bytes_left <= 0:
            raise ConnectionError("it sent too much before it was let in")
        yield from ready(self.socket, self._deadline)
        with suppress(BlockingIOError):
            if not (data := self.socket.recv(min(self._bytes_left, 4096))):
                raise closed()
            self._bytes_left -= self.incoming.write(data)

    def _flush(self) -> Operation[None]:
        data = self.outgoing.read()
        while data:
            try:
                data = data[self.socket.send(data) :]
            except BlockingIOError:
                yield from ready(self.socket, self._deadline, select.EPOLLOUT)


def closed() -> ConnectionError:
    return ConnectionError("the other side closed the connection")


def _context(protocol: "ssl._SSLMethod", key: KeyFile) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(key.path)
    return context
