"""A connection's subscriptions, and the messages that its client holds.

Each MESSAGE that needs an ACK gets the next number, which is held until an ACK or NACK covers it.
"""

import itertools

from ipcrt._client.extended import messages
from ipcrt._client.extended.aio import GatewayApp
from ipcrt._core import lib
from ipcrt._daemon.gateways.stomp import translation
from ipcrt._daemon.gateways.stomp.acks import ack_all, return_unused
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError
from ipcrt._daemon.gateways.stomp.isolation import Isolation
from ipcrt._daemon.gateways.stomp.queue_reader import QueueReader, Spawn, Subscription
from ipcrt._daemon.gateways.stomp.stream import Stream
from ipcrt._glue import Message
from ipcrt.errors import Full

MAX_SUBSCRIPTIONS = 256


class Subscriptions:
    def __init__(self, app: GatewayApp, stream: Stream, spawn: Spawn) -> None:
        self._app, self._stream, self._spawn = app, stream, spawn
        self._by_id: dict[str, Subscription] = {}
        self._readers: dict[Subscription, QueueReader] = {}
        self._holders: dict[int, Subscription] = {}
        self._last_number = 0
        self._own: QueueReader | None = None
        self._unsent: list[Message] = []  # under `ack:auto`, and still in the stream's buffers
        self.isolation = Isolation(self._wake_readers)
        stream.on_sent = self._ack_sent

    def _wake_readers(self) -> None:
        for reader in self._readers.values():
            reader.changed.set()

    def _ack_sent(self) -> None:
        ack_all(self._unsent)
        self._unsent.clear()

    async def subscribe(self, frame: Frame) -> None:
        subscription = Subscription(frame)
        if subscription.id in self._by_id:
            raise ProtocolError(f"there is already a subscription with the id {subscription.id!r}")
        if len(self._by_id) >= MAX_SUBSCRIPTIONS:
            raise Full(f"a connection has at most {MAX_SUBSCRIPTIONS} subscriptions")
        if not subscription.is_topic:
            await self._app.check_readable(subscription.name)
        if subscription.is_topic or await self._is_own_queue(subscription.name):
            reader = self._own = self._own or self._read(None, not await self._has_own_queue())
        else:
            reader = self._read(subscription.name, is_standing=True)
        self._by_id[subscription.id], self._readers[subscription] = subscription, reader
        reader.add(subscription)
        if subscription.is_topic:
            await self._app.subscribe(subscription.name)

    def _read(self, queue: str | None, is_standing: bool) -> QueueReader:
        reader = QueueReader(self._app, self.isolation, self._deliver, queue, is_standing)
        reader.start(self._stream, self._spawn)
        return reader

    async def _is_own_queue(self, address: str) -> bool:
        own = self._app.name, f"{self._app.name}@{self._app.system}"
        return address in own and await self._has_own_queue()

    async def _has_own_queue(self) -> bool:
        """Otherwise the app's name is that of a standing queue."""
        return (await self._app.info()).kind == "own"

    async def unsubscribe(self, frame: Frame) -> None:
        if not (ended := self._by_id.pop(id := frame.identifier("id"), None)):
            raise ProtocolError(f"there is no subscription with the id {id!r}")
        (reader := self._readers.pop(ended)).remove(ended)
        for number in ended.held:
            del self._holders[number]
        if reader is not self._own:
            await reader.stop()
        return_unused(ended.held.values())
        patterns = (each.name for each in self._by_id.values() if each.is_topic)
        if ended.is_topic and ended.name not in patterns:
            await self._app.unsubscribe(ended.name)

    def _deliver(
        self, subscription: Subscription, message: Message, content: translation.Content
    ) -> None:
        headers, body = content[0].copy(), content[1]
        headers["subscription"] = subscription.id
        headers["destination"] = (
            f"{translation.TOPIC}{message.topic}"
            if subscription.is_topic
            else subscription.destination
        )
        if subscription.mode == "auto":
            self._unsent.append(message)
        else:
            number = self._last_number = self._last_number + 1
            subscription.held[number], self._holders[number] = message, subscription
            headers["ack"] = str(number)
            if messages.flags(message) & lib.IPCRT_SUSPECT:
                self.isolation.begin(message)
        self._stream.write("MESSAGE", headers, body)

    def release(self, frame: Frame) -> tuple[Subscription, dict[int, Message]] | None:
        """Take out of the window what an ACK or NACK covers. It may have gone already."""
        id = frame.identifier("id")
        number = int(id) if id.isascii() and id.isdigit() else 0
        if not 0 < number <= self._last_number:
            raise ProtocolError(f"{id!r} is not the `ack` header of a MESSAGE on this connection")
        if not (subscription := self._holders.get(number)):
            return None
        numbers = [number]
        if subscription.mode == "client":
            numbers = list(itertools.takewhile(number.__ge__, subscription.held))
        for each in numbers:
            del self._holders[each]
        self._readers[subscription].changed.set()
        return subscription, {each: subscription.held.pop(each) for each in numbers}

    def restore(self, subscription: Subscription, released: dict[int, Message]) -> None:
        """Undo `release`."""
        if self._by_id.get(subscription.id) is not subscription:
            return_unused(released.values())
            return
        subscription.held = dict(sorted((subscription.held | released).items()))
        self._holders |= dict.fromkeys(released, subscription)

    async def find_deadlock(self) -> str | None:
        """The destination that is full, if the client's unread ACKs are what it waits for."""
        for reader, to in {r: each.destination for each, r in self._readers.items()}.items():
            if await reader.is_deadlocked():
                return to
        return None

    def nack_oldest(self) -> None:
        """For a client that has died. What it had only been sent ahead is not counted."""
        for subscription in self._by_id.values():
            oldest = next(iter(subscription.held.values()), None)
            if oldest is not None and messages.is_unacked(oldest):
                messages.nack_suspect(oldest)

    def close(self) -> None:
        """What is unsent by now goes back with the app's other messages."""
        self._unsent.clear()
        self.isolation.end()
