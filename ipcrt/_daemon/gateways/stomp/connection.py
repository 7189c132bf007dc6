"""One client's connection, from CONNECT to its last frame.

It runs a task that reads frames, and others for receipts, heartbeats and subscriptions. The first
to fail ends them all, and its error becomes the ERROR frame.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._client.connection import Lost
from ipcrt._client.extended.aio import GatewayApp
from ipcrt._daemon.gateways.stomp.commands import Commands
from ipcrt._daemon.gateways.stomp.credentials import Logins
from ipcrt._daemon.gateways.stomp.frames import Frame, Parser, ProtocolError, whole_number
from ipcrt._daemon.gateways.stomp.receipts import Receipts
from ipcrt._daemon.gateways.stomp.stream import LINGER_SECONDS, Stream
from ipcrt.errors import Denied, Error, NoRuntime

log = logging.getLogger("ipcrt.stomp")

VERSION = "1.2"
MAX_CONNECT_BYTES = 8 << 10
MIN_HEARTBEAT_MS = 100
_AFTER_LOSS_SECONDS = 1.0  # for each of the frames that a vanished client left behind
_FRAMES_PER_TURN = 256
_MAX_ERROR_CHARACTERS = 2000


class Connection:
    def __init__(self, host: str, max_frame: int) -> None:
        self.stream = Stream()
        self.login: str | None = None  # once it has been checked
        self._host, self._max_frame = host, max_frame
        self._parser = Parser(MAX_CONNECT_BYTES)
        self._name: str | None = None
        self._heartbeats = [0, 0]  # what the client can send, and would like to get
        self._receipt: str | None = None  # of the frame that is being acted on
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[BaseException | None] = asyncio.Future()
        self._frames_done = 0
        self._sent_disconnect = False
        self._client_died = True  # unless the client or the listener ends it on purpose

    def __str__(self) -> str:
        return f"the login {self.login!r} at {self._host}" if self.login else self._host

    async def log_in(self, logins: Logins, source: str) -> None:
        """Read the CONNECT frame, and raise unless its login and passcode are right."""
        while not (frame := self._parser.next_frame()):
            await self._read()
        headers = frame.headers
        if frame.command not in ("CONNECT", "STOMP"):
            raise ProtocolError("the first frame must be CONNECT")
        if VERSION not in headers.get("accept-version", "").replace(" ", "").split(","):
            raise ProtocolError(f"only STOMP {VERSION} is spoken here; put it in `accept-version`")
        if "login" not in headers or "passcode" not in headers:
            raise Denied("there is no anonymous access; give `login` and `passcode`")
        sends, _, wants = headers.get("heart-beat", "0,0").partition(",")
        self._heartbeats = [whole_number(each.strip(), "heart-beat") for each in (sends, wants)]
        self._name = headers.get("client-id") or None
        await logins.check(source, headers["login"], headers["passcode"])
        self.login = headers["login"]

    async def _read(self) -> None:
        if not (data := await self.stream.read()):
            raise EOFError
        self._parser.feed(data)

    async def run(self, home: Home) -> None:
        """Return after a DISCONNECT, and otherwise raise an Error or EOFError."""
        assert self.login
        try:
            name = self._name and names.check_own_name(self._name)
        except ValueError as error:
            raise ProtocolError(f"bad `client-id`: {error}") from None
        # With acks, what never reaches the client becomes a dead letter.
        app = GatewayApp(home, name, login=self.login, acks=True)
        await app.open()
        commands, receipts = Commands(app, self.stream, self._spawn), Receipts(app, self.stream)
        try:
            self._send_connected(app)
            self._spawn(self._watch_dispatcher(app))
            self._spawn(self._watch_stream())
            self._spawn(self._watch_for_deadlock(commands))
            self._spawn(receipts.run())
            reading = self._spawn(self._read_frames(commands, receipts))
            failure = await self._ended
            if not reading.done():
                self._receipt = receipts.failed
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._close(app, commands)
        if failure:
            raise _explained(failure)
        receipts.add(None, self._receipt)

    async def _close(self, app: GatewayApp, commands: Commands) -> None:
        try:
            async with app:
                if self._sent_disconnect:  # What it reads under `ack:auto` must not come again.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LINGER_SECONDS):
                            await self.stream.drain()
                commands.close(self._client_died)
                if self._sent_disconnect:  # Its receipt covers the acks, so they must be stored.
                    await app.flush()
        except Error:
            if self._sent_disconnect:  # Otherwise there is a first cause to report.
                raise

    def _send_connected(self, app: GatewayApp) -> None:
        self._parser.max_frame = self._max_frame
        beats = f"{MIN_HEARTBEAT_MS},{MIN_HEARTBEAT_MS}"
        self.stream.write(
            "CONNECTED",
            {"version": VERSION, "server": "ipcrt", "session": app.name, "heart-beat": beats},
        )
        incoming, outgoing = (ms and max(ms, MIN_HEARTBEAT_MS) / 1000 for ms in self._heartbeats)
        if incoming:
            self._spawn(self.stream.expect_heartbeats(incoming))
        if outgoing:
            self._spawn(self.stream.send_heartbeats(outgoing))
        log.debug("%s connected as %r", self, app.name)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The first task to fail ends the connection."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (failure := task.exception()):
                self._end(failure)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def close_with(self, reason: Error) -> None:
        """End the connection for a reason that none of its messages can have caused."""
        if not self._ended.done():
            self._client_died = False
            self._end(reason)

    def _end(self, failure: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_result(failure)

    async def _watch_dispatcher(self, app: GatewayApp) -> None:
        await app.disconnected()
        raise Lost

    async def _watch_stream(self) -> None:
        """Once the socket is lost, frames that were read still count, while they make progress."""
        await self.stream.lost.wait()
        done = -1
        while done != self._frames_done:
            done = self._frames_done
            await asyncio.sleep(_AFTER_LOSS_SECONDS)
        raise EOFError

    async def _watch_for_deadlock(self, commands: Commands) -> None:
        self.close_with(await commands.await_deadlock())

    async def _read_frames(self, commands: Commands, receipts: Receipts) -> None:
        """However reading ends, the frames before the last get their receipts first."""
        try:
            await self._act_until_disconnect(commands, receipts)
        except Exception:
            await receipts.catch_up()
            raise
        await receipts.catch_up()
        self._sent_disconnect = True
        self._end(None)

    async def _act_until_disconnect(self, commands: Commands, receipts: Receipts) -> None:
        while True:
            for _ in range(_FRAMES_PER_TURN):
                self._receipt = None
                while not (frame := self._parser.next_frame()):
                    await self._read()
                self._receipt = _receipt_of(frame)
                if frame.command == "DISCONNECT":
                    self._client_died = False
                    return
                receipts.add(await commands.act_on(frame), self._receipt)
                self._frames_done += 1
            await asyncio.sleep(0)
            if receipts.congested:
                await receipts.catch_up()
                await self.stream.drain()

    def send_error(self, error: Error) -> None:
        text = str(error)[:_MAX_ERROR_CHARACTERS].replace("\0", "")
        log.warning("refused %s: %s", self, text)
        headers = {"message": text, "ipcrt-error": type(error).__name__}
        if self._receipt is not None:
            headers["receipt-id"] = self._receipt
        if not self.login:
            headers["version"] = VERSION
        body = f"{text}\n".encode()
        headers |= {"content-type": "text/plain;charset=utf-8", "content-length": str(len(body))}
        self.stream.write("ERROR", headers, body)


def _receipt_of(frame: Frame) -> str | None:
    return frame.identifier("receipt") if "receipt" in frame.headers else None


def _explained(failure: BaseException) -> BaseException:
    if isinstance(failure, Lost | NoRuntime):
        return NoRuntime("the runtime has stopped or restarted, or the login has lost its rights")
    if isinstance(failure, ValueError):  # what the app's calls raise for a bad argument
        return ProtocolError(str(failure))
    return failure
