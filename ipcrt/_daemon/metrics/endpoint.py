"""GET /metrics. prometheus-client's own server would give each slow client a thread for ever."""

import asyncio
import hmac
import os
import re
import secrets
from contextlib import suppress
from http import HTTPStatus

from prometheus_client.exposition import choose_encoder

from ipcrt._base.home import Home
from ipcrt._daemon import metrics
from ipcrt._protocol import counters
from ipcrt.errors import Error

MAX_CLIENTS = 32
MAX_REQUEST_BYTES = 8192
PATIENCE_SECONDS = 10.0
_BEARER = re.compile(rb"\r\nauthorization:[ \t]*bearer +(\S+)", re.IGNORECASE)
_ACCEPT = re.compile(rb"\r\naccept:([\t -~]*)", re.IGNORECASE)


def read_token(home: Home) -> bytes:
    """It is made on first use."""
    path = os.path.join(home.data_path, "metrics-token")
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        if not (token := file.read().strip()):
            file.write(token := secrets.token_urlsafe().encode())
        return token


class Endpoint:
    def __init__(self, home: Home) -> None:
        self.token: bytes | None = secrets.token_bytes()  # None lets everyone in.
        self._reader = counters.Reader(home)
        self._clients: list[asyncio.StreamWriter] = []  # oldest first
        self._rendering = asyncio.Lock()

    async def serve(self, source: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.append(client)
        if len(self._clients) > MAX_CLIENTS:
            self._clients.pop(0).transport.abort()
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    client.write(await self._answer(await source.readuntil(b"\r\n\r\n")))
                    client.close()
                    await client.wait_closed()
        finally:
            if client in self._clients:
                self._clients.remove(client)
            with suppress(AttributeError):  # asyncio cannot abort what has finished closing.
                client.transport.abort()

    async def _answer(self, request: bytes) -> bytes:
        if not re.match(rb"GET /metrics[ ?]", request):
            return _response(HTTPStatus.NOT_FOUND, b"There is only GET /metrics.\n")
        given = _BEARER.search(request)
        if self.token is not None and not (given and hmac.compare_digest(given[1], self.token)):
            return _response(HTTPStatus.UNAUTHORIZED, b"Give data/metrics-token as a bearer.\n")
        encode, content_type = choose_encoder(b",".join(_ACCEPT.findall(request)).decode())
        try:
            async with self._rendering:
                text = await asyncio.to_thread(lambda: metrics.render(self._reader.read(), encode))
        except Error:
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, b"The counters cannot be read.\n")
        return _response(HTTPStatus.OK, text, content_type)


def _response(status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> bytes:
    challenge = "WWW-Authenticate: Bearer\r\n" if status == HTTPStatus.UNAUTHORIZED else ""
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {len(body)}\r\n{challenge}Connection: close\r\n\r\n"
    ).encode() + body
