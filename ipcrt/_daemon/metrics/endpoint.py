"""GET /metrics. prometheus-client's own server would give each slow client a thread for ever."""

import asyncio
import hmac
import logging
import re
import secrets
from contextlib import suppress
from http import HTTPStatus

from prometheus_client.exposition import choose_encoder

from ipcrt._base.home import Home
from ipcrt._config.links import split_host_port
from ipcrt._config.model import MetricsSettings
from ipcrt._daemon.common.unauthenticated import Unauthenticated
from ipcrt._daemon.metrics.exposition import render
from ipcrt._protocol import counters
from ipcrt.errors import Error

log = logging.getLogger("ipcrt.metrics")

MAX_CLIENTS = 32
_MAX_REQUEST = 8192  # bytes
_TIMEOUT_SECONDS = 10.0
_BEARER = re.compile(rb"\r\nauthorization:[ \t]*bearer +(\S+)", re.IGNORECASE)
_ACCEPT = re.compile(rb"\r\naccept:([\t -~]*)", re.IGNORECASE)


def _read_token(home: Home) -> bytes:
    """The token is made on first use."""
    with open(home.open_private("metrics-token"), "r+b") as file:
        if not (token := file.read().strip()):
            file.write(token := secrets.token_urlsafe().encode())
        return token


class Endpoint:
    def __init__(self, home: Home) -> None:
        self._home, self._reader = home, counters.Reader(home)
        self._token: bytes | None = None  # None lets everyone in.
        self._address: str | None = None
        self._server: asyncio.Server | None = None
        self._clients = Unauthenticated[asyncio.StreamWriter](MAX_CLIENTS)
        self._rendering = asyncio.Lock()

    async def configure(self, settings: MetricsSettings) -> None:
        self._token = None if settings.public else _read_token(self._home)
        if self._address == settings.listen:
            return
        if self._server:
            self._server.close()
        self._address = settings.listen
        if self._address:
            host, port = split_host_port(self._address)
            self._server = await asyncio.start_server(self._serve, host, port, limit=_MAX_REQUEST)
            log.info("listening on %s", self._address)

    async def _serve(self, source: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.add(client)
        if excess := self._clients.pop_excess():
            excess[0].transport.abort()
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    client.write(await self._answer(await source.readuntil(b"\r\n\r\n")))
                    client.close()
                    await client.wait_closed()
        finally:
            self._clients.discard(client)
            with suppress(AttributeError):  # asyncio cannot abort what has finished closing.
                client.transport.abort()

    async def _answer(self, request: bytes) -> bytes:
        if not re.match(rb"GET /metrics[ ?]", request):
            return _response(HTTPStatus.NOT_FOUND, b"There is only GET /metrics.\n")
        given = _BEARER.search(request)
        if self._token is not None and not (given and hmac.compare_digest(given[1], self._token)):
            return _response(HTTPStatus.UNAUTHORIZED, b"Give data/metrics-token as a bearer.\n")
        encode, content_type = choose_encoder(b",".join(_ACCEPT.findall(request)).decode())
        try:
            async with self._rendering:
                text = await asyncio.to_thread(lambda: render(self._reader.read(), encode))
        except Error:
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, b"The counters cannot be read.\n")
        return _response(HTTPStatus.OK, text, content_type)


def _response(status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> bytes:
    challenge = "WWW-Authenticate: Bearer\r\n" if status == HTTPStatus.UNAUTHORIZED else ""
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {len(body)}\r\n{challenge}Connection: close\r\n\r\n"
    ).encode() + body
