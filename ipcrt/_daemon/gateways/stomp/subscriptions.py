"""Subscriptions, and the messages that a client holds.

A feeder takes from one queue while its subscriptions have room. A subscription to a queue has a
feeder to itself. Those to topics, and those to the app's own name, share the own queue's.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

from ipcrt import _glue
from ipcrt._base import names
from ipcrt._client.sending import WORD
from ipcrt._core import lib
from ipcrt._daemon.gateways.stomp import translation
from ipcrt._daemon.gateways.stomp.client import Client
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError, whole_number
from ipcrt._daemon.gateways.stomp.isolation import Isolation
from ipcrt._daemon.gateways.stomp.wire import Wire
from ipcrt._glue import Message
from ipcrt.errors import Error, Full

DEFAULT_WINDOW = 256
MAX_WINDOW = 4096
MAX_SUBSCRIPTIONS = 256
MAX_UNCLAIMED = 256
_BATCH = 128
_MAX_BACKLOG_BYTES = 256 << 10
_ACK_MODES = "auto", "client", "client-individual"

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


def acknowledge(messages: Iterable[Message]) -> None:
    """A publication may have gone to several subscriptions, and be settled already."""
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message.ack()


def give_back(messages: Iterable[Message]) -> None:
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message.nack()


def _return_unused(messages: Iterable[Message]) -> None:
    """It does not count against `max_deliveries`."""
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message._settle(lib.IPCRT_NACK, b"", lib.IPCRT_UNUSED)


class Subscription:
    def __init__(self, frame: Frame) -> None:
        headers = frame.headers
        self.id, self.destination = frame.identifier("id"), frame.required("destination")
        kind, self.name = translation.split_destination(self.destination)
        self.is_topic = kind == translation.TOPIC
        self.mode = headers.get("ack", "auto")
        self.as_json = headers.get("accept") == "application/json"
        window = headers.get("prefetch-count", str(DEFAULT_WINDOW))
        self.window = min(whole_number(window, "prefetch-count") or MAX_WINDOW, MAX_WINDOW)
        self.held: dict[int, Message] = {}  # by the number in `ack`, oldest first
        self.feeder: Feeder
        if self.mode not in _ACK_MODES:
            raise ProtocolError(f"`ack` must be one of {', '.join(_ACK_MODES)}")
        if headers.get("selector"):
            raise ProtocolError("`selector` is not supported")

    def wants(self, message: Message) -> bool:
        """For a message in the own queue."""
        if message.topic is None:
            return not self.is_topic
        return self.is_topic and names.matches(self.name, message.topic)


class Feeder:
    def __init__(self, owner: "Subscriptions", queue: str | None, is_standing: bool) -> None:
        self._owner, self._queue, self._is_standing = owner, queue, is_standing
        self.subscriptions: list[Subscription] = []
        self.changed = asyncio.Event()
        self._taken: deque[Message] = deque()
        self._unclaimed: list[Message] = []  # sent to the app's name before it subscribed to that
        self._task = owner.spawn(self._run())

    def add(self, subscription: Subscription) -> None:
        subscription.feeder = self
        self.subscriptions.append(subscription)
        while self._unclaimed and not subscription.is_topic:
            self._hand_out(self._unclaimed.pop(0))
        self.changed.set()

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        _return_unused(self._taken)

    async def is_deadlocked(self) -> bool:
        """Whether the client's send waits for a place here that only its own ACK could make."""
        client = self._owner.client
        if not any(each.held for each in self.subscriptions):
            return False
        with suppress(Error):  # A replicated queue has no `info`, and nobody waits in it.
            info = await client.info(self._queue)
            if any(waiter.sender == client.name for waiter in info.waiting):
                return info.consumers == 1 and (
                    self._is_standing or self._room() <= 0 or not info.depth
                )
        return False

    def _room(self) -> int:
        # The own queue goes on, since a suspect's job may need an answer.
        if self._owner.isolation.pause and self._is_standing:
            return 0
        return min((each.window - len(each.held) for each in self.subscriptions), default=0)

    async def _run(self) -> None:
        client, wire, isolation = self._owner.client, self._owner.wire, self._owner.isolation
        while await wire.drain():
            while (room := min(self._room(), _BATCH)) <= 0:
                self.changed.clear()
                await self.changed.wait()
            if not self._taken:
                self._taken += await client.recv_many(self._queue, max=room)
                room = self._room()
            while self._taken and room > 0 and wire.backlog < _MAX_BACKLOG_BYTES:
                self._hand_out(self._taken.popleft())
                room = self._room() if isolation.pause else room - 1

    def _hand_out(self, message: Message) -> None:
        takers = self.subscriptions
        if self._queue is None:
            takers = [each for each in takers if each.wants(message)]
            if message.topic is None:
                takers = takers[:1]
            elif not self._is_standing:  # If it came again, every taker would get it again.
                message.ack()
                message._settlement = _glue.FINAL
            if not takers:
                self._set_aside(message)
        forms: dict[bool, translation.Content] = {}
        for subscription in takers:
            if (as_json := subscription.as_json) not in forms:
                forms[as_json] = translation.from_message(message, as_json)
            self._owner.deliver(subscription, message, forms[as_json])

    def _set_aside(self, message: Message) -> None:
        if message.topic is None:  # Otherwise its subscription has ended.
            self._unclaimed.append(message)
        if len(self._unclaimed) > MAX_UNCLAIMED:
            raise Full(f"messages keep coming to {message.to!r}; subscribe to that name too")


class Subscriptions:
    def __init__(self, client: Client, wire: Wire, spawn: Spawn) -> None:
        self.client, self.wire, self.spawn = client, wire, spawn
        self._by_id: dict[str, Subscription] = {}
        self._holders: dict[int, Subscription] = {}
        self._last_number = 0
        self._own: Feeder | None = None
        self._unsent: list[Message] = []  # under `ack:auto`, and still in the wire's buffers
        self.isolation = Isolation(self._wake_feeders)
        wire.on_sent = self._ack_sent

    def _wake_feeders(self) -> None:
        for subscription in self._by_id.values():
            subscription.feeder.changed.set()

    def _ack_sent(self) -> None:
        acknowledge(self._unsent)
        self._unsent.clear()

    async def subscribe(self, frame: Frame) -> None:
        subscription = Subscription(frame)
        if subscription.id in self._by_id:
            raise ProtocolError(f"there is already a subscription with the id {subscription.id!r}")
        if len(self._by_id) >= MAX_SUBSCRIPTIONS:
            raise Full(f"a connection has at most {MAX_SUBSCRIPTIONS} subscriptions")
        if not subscription.is_topic:
            await self.client.check_readable(subscription.name)
        if subscription.is_topic or await self._is_own_queue(subscription.name):
            self._own = self._own or Feeder(self, None, not await self._has_own_queue())
            self._own.add(subscription)
        else:
            Feeder(self, subscription.name, True).add(subscription)
        self._by_id[subscription.id] = subscription
        if subscription.is_topic:
            await self.client.subscribe(subscription.name)

    async def _is_own_queue(self, address: str) -> bool:
        own = self.client.name, f"{self.client.name}@{self.client.system}"
        return address in own and await self._has_own_queue()

    async def _has_own_queue(self) -> bool:
        """Otherwise its name is that of a standing queue."""
        return (await self.client.info()).kind == "own"

    async def unsubscribe(self, frame: Frame) -> None:
        if not (ended := self._by_id.pop(id := frame.identifier("id"), None)):
            raise ProtocolError(f"there is no subscription with the id {id!r}")
        ended.feeder.subscriptions.remove(ended)
        ended.feeder.changed.set()
        for number in ended.held:
            del self._holders[number]
        if ended.feeder is not self._own:
            await ended.feeder.stop()
        _return_unused(ended.held.values())
        patterns = (each.name for each in self._by_id.values() if each.is_topic)
        if ended.is_topic and ended.name not in patterns:
            await self.client.unsubscribe(ended.name)

    def deliver(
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
            if message._flags & lib.IPCRT_SUSPECT:
                self.isolation.begin(message)
        self.wire.write("MESSAGE", headers, body)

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
        subscription.feeder.changed.set()
        return subscription, {each: subscription.held.pop(each) for each in numbers}

    def restore(self, subscription: Subscription, messages: dict[int, Message]) -> None:
        """Undo `release`."""
        if self._by_id.get(subscription.id) is not subscription:
            _return_unused(messages.values())
            return
        subscription.held = dict(sorted((subscription.held | messages).items()))
        self._holders |= dict.fromkeys(messages, subscription)

    async def find_deadlock(self) -> str | None:
        """The destination that is full, if the client's unread ACKs are what it waits for."""
        for feeder, to in {each.feeder: each.destination for each in self._by_id.values()}.items():
            if await feeder.is_deadlocked():
                return to
        return None

    def blame_oldest(self) -> None:
        """For a client that has died. What it had only been sent ahead is not counted."""
        for subscription in self._by_id.values():
            oldest = next(iter(subscription.held.values()), None)
            if oldest is not None and oldest._settlement == _glue.UNSETTLED:
                oldest._settle(lib.IPCRT_NACK, WORD.pack(0), lib.IPCRT_SUSPECT)

    def close(self) -> None:
        """What is unsent by now goes back with the app's other messages."""
        self._unsent.clear()
        self.isolation.end()
