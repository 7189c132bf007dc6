"""Taking messages from one queue, while the windows of its subscriptions have room.

A subscription to a queue has a reader to itself. Those to topics, and those to the app's own name,
share the reader of the own queue.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ipcrt._base import names
from ipcrt._client.extended import messages
from ipcrt._client.extended.aio import GatewayApp
from ipcrt._daemon.gateways.stomp import translation
from ipcrt._daemon.gateways.stomp.acks import return_unused
from ipcrt._daemon.gateways.stomp.frames import Frame, ProtocolError, whole_number
from ipcrt._daemon.gateways.stomp.isolation import Isolation
from ipcrt._daemon.gateways.stomp.stream import Stream
from ipcrt._glue import Message
from ipcrt.errors import Error, Full

DEFAULT_WINDOW = 256
MAX_WINDOW = 4096
MAX_UNCLAIMED = 256
_BATCH = 128
_MAX_BACKLOG_BYTES = 256 << 10
_ACK_MODES = "auto", "client", "client-individual"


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
        if self.mode not in _ACK_MODES:
            raise ProtocolError(f"`ack` must be one of {', '.join(_ACK_MODES)}")
        if headers.get("selector"):
            raise ProtocolError("`selector` is not supported")

    def wants(self, message: Message) -> bool:
        """Whether a message in the own queue is for this subscription."""
        if message.topic is None:
            return not self.is_topic
        return self.is_topic and names.matches(self.name, message.topic)


Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
Deliver = Callable[[Subscription, Message, translation.Content], None]


class QueueReader:
    """A `queue` of None is the one with the app's name, which too may be a `standing` one."""

    def __init__(
        self,
        app: GatewayApp,
        isolation: Isolation,
        deliver: Deliver,
        queue: str | None,
        standing: bool,
    ) -> None:
        self._app, self._isolation, self._deliver = app, isolation, deliver
        self._queue, self._is_standing = queue, standing
        self._subscriptions: list[Subscription] = []
        self.changed = asyncio.Event()  # set when there may be more room
        self._taken: deque[Message] = deque()
        self._unclaimed: list[Message] = []  # sent to the app's name before it subscribed to that

    def start(self, stream: Stream, spawn: Spawn) -> None:
        self._task = spawn(self._run(stream))

    def add(self, subscription: Subscription) -> None:
        self._subscriptions.append(subscription)
        while self._unclaimed and not subscription.is_topic:
            self._distribute(self._unclaimed.pop(0))
        self.changed.set()

    def remove(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        self.changed.set()

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        return_unused(self._taken)

    async def is_deadlocked(self) -> bool:
        """Whether the client's send waits for a place here that only its own ACK could make."""
        if not any(each.held for each in self._subscriptions):
            return False
        with suppress(Error):  # A replicated queue has no `info`, and nobody waits in it.
            info = await self._app.info(self._queue)
            if any(waiter.sender == self._app.name for waiter in info.waiting):
                return info.consumers == 1 and (
                    self._is_standing or self._room() <= 0 or not info.depth
                )
        return False

    def _room(self) -> int:
        # The own queue goes on, since a suspect's job may need an answer.
        if self._isolation.pause and self._is_standing:
            return 0
        return min((each.window - len(each.held) for each in self._subscriptions), default=0)

    async def _run(self, stream: Stream) -> None:
        while await stream.drain():
            while (room := min(self._room(), _BATCH)) <= 0:
                self.changed.clear()
                await self.changed.wait()
            if not self._taken:
                self._taken += await self._app.recv_many(self._queue, max=room)
                room = self._room()
            while self._taken and room > 0 and stream.backlog < _MAX_BACKLOG_BYTES:
                self._distribute(self._taken.popleft())
                room = self._room() if self._isolation.pause else room - 1

    def _distribute(self, message: Message) -> None:
        receivers = self._subscriptions
        if self._queue is None:
            receivers = [each for each in receivers if each.wants(message)]
            if message.topic is None:
                receivers = receivers[:1]
            elif not self._is_standing:  # If it came again, they all would get it again.
                messages.ack_as_final(message)
            if not receivers:
                self._set_aside(message)
        forms: dict[bool, translation.Content] = {}
        for subscription in receivers:
            if (as_json := subscription.as_json) not in forms:
                forms[as_json] = translation.from_message(message, as_json)
            self._deliver(subscription, message, forms[as_json])

    def _set_aside(self, message: Message) -> None:
        if message.topic is None:  # Otherwise its subscription has ended.
            self._unclaimed.append(message)
        if len(self._unclaimed) > MAX_UNCLAIMED:
            raise Full(f"messages keep coming to {message.to!r}; subscribe to that name too")
