"""One connection, from CONNECT to its last frame."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ipcrt._base.home import Home
from ipcrt._client.connection import Lost
from ipcrt._daemon.gateways.stomp.client import Client, cut_off
from ipcrt._daemon.gateways.stomp.frames import Frame, Parser, ProtocolError, whole_number
from ipcrt._daemon.gateways.stomp.receipts import Receipts
from ipcrt._daemon.gateways.stomp.session import Session
from ipcrt._daemon.gateways.stomp.wire import LINGER_SECONDS, Wire
from ipcrt.errors import Denied, Error, NoRuntime

log = logging.getLogger("ipcrt.stomp")

VERSION = "1.2"
MAX_CONNECT_BYTES = 8 << 10
SHORTEST_HEARTBEAT_MS = 100
_AFTER_LOSS_SECONDS = 1.0  # for each of the frames that a vanished client left behind
_FRAMES_A_TURN = 256
_MAX_ERROR_CHARACTERS = 2000


class Conversation:
    def __init__(self, host: str, max_frame: int) -> None:
        self.wire = Wire()
        self.login: str | None = None  # once it has been checked
        self._host, self._max_frame = host, max_frame
        self._parser = Parser(MAX_CONNECT_BYTES)
        self._name: str | None = None
        self._heartbeats = [0, 0]  # what the client can send, and would like to get
        self._receipt: str | None = None  # of the frame that is being acted on
        self._tasks: set[asyncio.Task[None]] = set()
        self._ending: asyncio.Future[BaseException | None] = asyncio.Future()
        self._frames_done = 0
        self._said_goodbye = False
        self._client_died = True  # unless it or the listener chooses to end the conversation

    def __str__(self) -> str:
        return f"the login {self.login!r} at {self._host}" if self.login else self._host

    async def read_credentials(self) -> tuple[str, str]:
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
        return headers["login"], headers["passcode"]

    async def _read(self) -> None:
        if not (data := await self.wire.read()):
            raise EOFError
        self._parser.feed(data)

    async def run(self, home: Home) -> None:
        """Return after a DISCONNECT, and otherwise raise an Error or EOFError."""
        assert self.login
        try:
            client = Client(home, self.login, self._name)
        except ValueError as error:
            raise ProtocolError(f"bad `client-id`: {error}") from None
        await client.open()
        session, receipts = Session(client, self.wire, self._spawn), Receipts(client, self.wire)
        try:
            self._welcome(client)
            self._spawn(client.watch_runtime())
            self._spawn(self._watch_wire())
            self._spawn(self._watch_for_deadlock(session))
            self._spawn(receipts.run())
            reading = self._spawn(self._read_frames(session, receipts))
            failure = await self._ending
            if not reading.done():
                self._receipt = receipts.failed
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._close(client, session)
        if failure:
            raise _explained(failure)
        receipts.add(None, self._receipt)

    async def _close(self, client: Client, session: Session) -> None:
        try:
            async with client:
                if self._said_goodbye:  # What it still reads under `ack:auto` must not come again.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LINGER_SECONDS):
                            await self.wire.drain()
                session.close(self._client_died)
                if self._said_goodbye:  # Its receipt vouches for the acks, which closing does not.
                    await client.flush()
        except Error:
            if self._said_goodbye:  # Otherwise there is a first cause to report.
                raise

    def _welcome(self, client: Client) -> None:
        self._parser.max_frame = self._max_frame
        beats = f"{SHORTEST_HEARTBEAT_MS},{SHORTEST_HEARTBEAT_MS}"
        self.wire.write(
            "CONNECTED",
            {"version": VERSION, "server": "ipcrt", "session": client.name, "heart-beat": beats},
        )
        for asked, keep in zip(
            self._heartbeats, (self.wire.expect_beats, self.wire.beat), strict=True
        ):
            if asked:
                self._spawn(keep(max(asked, SHORTEST_HEARTBEAT_MS) / 1000))
        log.debug("%s connected as %r", self, client.name)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """The first task to fail ends the conversation."""

        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (failure := task.exception()):
                self._end(failure)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def dismiss(self, reason: Error) -> None:
        """End it for a reason that none of its messages can have caused."""
        if not self._ending.done():
            self._client_died = False
            self._end(reason)

    def _end(self, failure: BaseException | None) -> None:
        if not self._ending.done():
            self._ending.set_result(failure)

    async def _watch_wire(self) -> None:
        await self.wire.lost.wait()
        done = -1
        while done != self._frames_done:
            done = self._frames_done
            await asyncio.sleep(_AFTER_LOSS_SECONDS)
        raise EOFError

    async def _watch_for_deadlock(self, session: Session) -> None:
        self.dismiss(await session.await_deadlock())

    async def _read_frames(self, session: Session, receipts: Receipts) -> None:
        """However it ends, the frames before the last get their receipts first."""
        try:
            await self._act_until_goodbye(session, receipts)
        except Exception:
            await receipts.catch_up()
            raise
        await receipts.catch_up()
        self._said_goodbye = True
        self._end(None)

    async def _act_until_goodbye(self, session: Session, receipts: Receipts) -> None:
        while True:
            for _ in range(_FRAMES_A_TURN):
                self._receipt = None
                while not (frame := self._parser.next_frame()):
                    await self._read()
                self._receipt = _receipt_of(frame)
                if frame.command == "DISCONNECT":
                    self._client_died = False
                    return
                receipts.add(await session.act_on(frame), self._receipt)
                self._frames_done += 1
            await asyncio.sleep(0)
            if receipts.congested:
                await receipts.catch_up()
                await self.wire.drain()

    def report(self, error: Error) -> None:
        text = str(error)[:_MAX_ERROR_CHARACTERS].replace("\0", "")
        log.warning("refused %s: %s", self, text)
        headers = {"message": text, "ipcrt-error": type(error).__name__}
        if self._receipt is not None:
            headers["receipt-id"] = self._receipt
        if not self.login:
            headers["version"] = VERSION
        body = f"{text}\n".encode()
        headers |= {"content-type": "text/plain;charset=utf-8", "content-length": str(len(body))}
        self.wire.write("ERROR", headers, body)


def _receipt_of(frame: Frame) -> str | None:
    return frame.identifier("receipt") if "receipt" in frame.headers else None


def _explained(failure: BaseException) -> BaseException:
    if isinstance(failure, Lost | NoRuntime):
        return cut_off()
    if isinstance(failure, ValueError):  # what the app's calls raise for a bad argument
        return ProtocolError(str(failure))
    return failure
