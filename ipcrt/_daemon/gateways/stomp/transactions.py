"""A connection's open transactions. Each becomes one of ipcrt's at its COMMIT."""

from collections import defaultdict

from ipcrt._client.extended.aio import GatewayApp
from ipcrt._daemon.gateways.stomp import translation
from ipcrt._daemon.gateways.stomp.acks import nack_all
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError
from ipcrt._daemon.gateways.stomp.queue_reader import Subscription
from ipcrt._daemon.gateways.stomp.subscriptions import Subscriptions
from ipcrt._glue import Message
from ipcrt.errors import Full, TooLarge

MAX_OPEN = 16
MAX_STEPS, MAX_BYTES = 10_000, 64 << 20  # in all of a connection's open transactions


class _Open:
    def __init__(self, app: GatewayApp) -> None:
        self.work = app.transaction()
        self.released: dict[Subscription, dict[int, Message]] = defaultdict(dict)
        self.nacked: list[Message] = []
        self.steps = self.bytes = 0


class Transactions:
    def __init__(self, app: GatewayApp, subscriptions: Subscriptions) -> None:
        self._app, self._subscriptions = app, subscriptions
        self._open: dict[str, _Open] = {}

    def begin(self, frame: Frame) -> None:
        if (name := frame.identifier("transaction")) in self._open:
            raise ProtocolError(f"the transaction {name!r} has already begun")
        if len(self._open) >= MAX_OPEN:
            raise Full(f"a connection has at most {MAX_OPEN} open transactions")
        self._open[name] = _Open(self._app)

    def send(self, frame: Frame) -> None:
        transaction = self._named_in(frame)
        publish, to, body, options = translation.to_send(frame)
        if publish:
            raise ProtocolError("a transaction cannot publish to a topic")
        size = len(frame.body) + sum(len(text.encode()) for text in frame.headers.values())
        self._charge(transaction, 1, size + sum(len(name.encode()) for name in frame.headers))
        transaction.work.send(to, body, **options)

    def settle(self, frame: Frame) -> None:
        """An ACK or NACK frees its window at once, so that a transaction can exceed the window."""
        transaction = self._named_in(frame)
        if not (released := self._subscriptions.release(frame)):
            return
        subscription, messages = released
        transaction.released[subscription] |= messages
        self._charge(transaction, len(messages), 0)
        if frame.command == "NACK":
            transaction.nacked += messages.values()
        else:
            for message in messages.values():
                transaction.work.ack(message)

    async def commit(self, frame: Frame) -> None:
        self._app.send_waits.set()
        async with (transaction := self._named_in(frame)).work:
            pass
        self._app.send_waits.clear()
        del self._open[frame.headers["transaction"]]  # After a failure, `abort_all` must find it.
        nack_all(transaction.nacked)

    def abort(self, frame: Frame) -> None:
        self._roll_back(self._named_in(frame))
        del self._open[frame.headers["transaction"]]

    def abort_all(self) -> None:
        while self._open:
            self._roll_back(self._open.popitem()[1])

    def _roll_back(self, transaction: _Open) -> None:
        for subscription, messages in transaction.released.items():
            self._subscriptions.restore(subscription, messages)

    def _named_in(self, frame: Frame) -> _Open:
        if not (transaction := self._open.get(name := frame.identifier("transaction"))):
            raise ProtocolError(f"there is no open transaction {name!r}")
        return transaction

    def _charge(self, transaction: _Open, steps: int, size: int) -> None:
        transaction.steps += steps
        transaction.bytes += size
        if sum(each.steps for each in self._open.values()) > MAX_STEPS:
            raise TooLarge(f"open transactions hold at most {MAX_STEPS:,} sends and acks")
        if sum(each.bytes for each in self._open.values()) > MAX_BYTES:
            raise TooLarge(f"open transactions hold at most {MAX_BYTES >> 20} MiB")
