"""What each command does, once the client has logged in."""

import asyncio

from ipcrt._client.extended.aio import GatewayApp
from ipcrt._daemon.gateways.stomp import translation
from ipcrt._daemon.gateways.stomp.acks import ack_all, nack_all
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError
from ipcrt._daemon.gateways.stomp.queue_reader import Spawn
from ipcrt._daemon.gateways.stomp.stream import Stream
from ipcrt._daemon.gateways.stomp.subscriptions import Subscriptions
from ipcrt._daemon.gateways.stomp.transactions import Transactions
from ipcrt._glue import Completion
from ipcrt.errors import Full

_DEADLOCK_CHECK_SECONDS = 2.0


class Commands:
    def __init__(self, app: GatewayApp, stream: Stream, spawn: Spawn) -> None:
        self._app = app
        self._subscriptions = Subscriptions(app, stream, spawn)
        self._transactions = Transactions(app, self._subscriptions)

    async def act_on(self, frame: Frame) -> Completion | None:
        """The completion, if there is one, must be confirmed before the frame's receipt."""
        in_transaction = "transaction" in frame.headers
        match frame.command:
            case "SEND" if in_transaction:
                self._transactions.send(frame)
            case "SEND":
                return await self._app.place(*translation.to_send(frame))
            case "ACK" | "NACK" if in_transaction:
                self._transactions.settle(frame)
            case "ACK" | "NACK":
                self._settle(frame)
                self._subscriptions.isolation.end_if_settled()
                if "receipt" in frame.headers:
                    return await self._app.start_flush()
            case "SUBSCRIBE":
                await self._subscriptions.subscribe(frame)
            case "UNSUBSCRIBE":
                await self._subscriptions.unsubscribe(frame)
                self._subscriptions.isolation.end_if_settled()
            case "BEGIN":
                self._transactions.begin(frame)
            case "COMMIT":
                await self._transactions.commit(frame)
                self._subscriptions.isolation.end_if_settled()
            case "ABORT":
                self._transactions.abort(frame)
            case "CONNECT" | "STOMP":
                raise ProtocolError("this connection has already logged in")
            case unknown:
                raise ProtocolError(f"{unknown[:40]!r} is not a command that a client can send")
        return None

    async def await_deadlock(self) -> Full:
        """ACKs may not overtake a send, which can be the result of the job that they end."""
        while True:
            await self._app.send_waits.wait()
            await asyncio.sleep(_DEADLOCK_CHECK_SECONDS)
            if not self._app.send_waits.is_set():
                continue
            if destination := await self._subscriptions.find_deadlock():
                return Full(
                    f"a send waits for room in {destination!r}, which only a later ACK of this "
                    "connection could make; send and receive on separate connections"
                )

    def close(self, client_died: bool) -> None:
        self._subscriptions.close()
        if client_died:
            self._transactions.abort_all()
            self._subscriptions.nack_oldest()

    def _settle(self, frame: Frame) -> None:
        if released := self._subscriptions.release(frame):
            (nack_all if frame.command == "NACK" else ack_all)(released[1].values())
