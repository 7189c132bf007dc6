"""Messages that the runtime itself sends: answers for `confirm_to`, and notifications."""

import itertools
import logging
import secrets
from typing import Annotated

from msgspec import Meta, Struct

from ipcrt import _core
from ipcrt._base import names
from ipcrt._config.policy import Steps
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.origins import intern, origin_bytes
from ipcrt._daemon.dispatcher.queues.queue import Queues
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._protocol import packets
from ipcrt._protocol.origin import REASONS, Origin, message_id
from ipcrt.errors import Error

log = logging.getLogger("ipcrt.dispatcher")

PRIORITY = 4  # as ipcrt_inject gives it


MessageId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]


class RemoteAnswer(Struct, array_like=True):
    """What became of a message from another system, on its way back there."""

    id: MessageId
    outcome: Annotated[int, Meta(ge=lib.IPCRT_CONFIRMED, le=lib.IPCRT_CORRUPT)]
    relay: str


class SystemMessages:
    def __init__(
        self, loop: Loop, current: CurrentConfig, queues: Queues, resolver: Resolver
    ) -> None:
        self._current, self._queues, self._resolver = current, queues, resolver
        self._id_prefix, self._serials = secrets.randbits(64), itertools.count()
        loop.on_notice[lib.IPCRT_ANSWER] = self._answer
        loop.on_notice[lib.IPCRT_DAMAGED] = self._damaged

    def send(
        self,
        to: str | Steps,
        type: str,
        body: bytes = b"",
        headers: dict[str, str] | None = None,
        correlation_id: str = "",
        persistent: bool | None = None,
        sender: str = names.RUNTIME_APP,
    ) -> None:
        """Never waits. With no queue, or one far past its size, the message is dead-lettered."""
        system = self._current.system
        steps = self._current.steps(to) if isinstance(to, str) else to
        try:
            queue, outcome = self._resolver.destination(None, steps, type), 0
        except Error:
            queue, outcome = self._queues.dead, lib.IPCRT_NO_SUCH_QUEUE
        if lib.ipcrt_queue_overrun(queue.core):
            queue, outcome = self._queues.dead, lib.IPCRT_EVICTED
        unaddressed = Origin(self._id_prefix, f"{sender}@{system}", type, "", path=system)
        origin = intern(self._resolver.target(unaddressed, steps, queue).origin)
        encoded, correlation = packets.encode(headers) if headers else b"", correlation_id.encode()
        durable = bool(
            queue.settings.persistent and not outcome if persistent is None else persistent
        )
        kept = lib.IPCRT_PROVISIONAL if type == "ipcrt.arrived" else lib.IPCRT_DURABLE
        durability = kept if durable else lib.IPCRT_VOLATILE
        serial, payload = next(self._serials), body + encoded + correlation
        sizes = len(body), len(encoded), len(correlation)
        lib.ipcrt_inject(queue.core, origin, serial, payload, *sizes, durability, outcome)
        lib.ipcrt_origin_release(origin)

    def answer(self, to: str, id: str, outcome: int, arrived: bool, persistent: bool) -> None:
        """Tell a `confirm_to` queue what became of a message."""
        if outcome != lib.IPCRT_CONFIRMED:
            self.send(to, "ipcrt.failed", b"", {"reason": REASONS[outcome]}, id, persistent)
        else:
            self.send(
                to, "ipcrt.arrived" if arrived else "ipcrt.consumed", b"", None, id, persistent
            )

    def _answer(self, notice: "_core.CNotice") -> None:
        origin, outcome = _take_origin(notice), notice.code
        id = message_id(origin.id_prefix, notice.subject)
        persistent = bool(notice.flags & lib.IPCRT_PERSISTENT)
        if origin.confirm_to.startswith(f"{names.RECEIPTS_QUEUE}@"):
            body = packets.encode(RemoteAnswer(id, outcome, origin.relay))
            self.send(origin.confirm_to, "ipcrt.answer", body, persistent=persistent)
        elif origin.confirm_to:  # The flag that asks for an answer comes from the sender's lane.
            arrived = bool(notice.flags & lib.IPCRT_CONFIRM_ARRIVED)
            self.answer(origin.confirm_to, id, outcome, arrived, persistent)

    def _damaged(self, notice: "_core.CNotice") -> None:
        origin = _take_origin(notice)
        log.error(
            "the stored message %s from %r to %r is damaged, and has been set aside as corrupt; "
            "see `ipcrt dead ls`",
            message_id(origin.id_prefix, notice.subject),
            origin.sender,
            origin.to,
        )


def _take_origin(notice: "_core.CNotice") -> Origin:
    origin = Origin.decode(origin_bytes(notice.origin))
    lib.ipcrt_origin_release(notice.origin)
    return origin
