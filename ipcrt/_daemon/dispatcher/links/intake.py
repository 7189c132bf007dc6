"""Admitting batches from other systems, under this one's policy.

Python decides once for each origin where its messages go, and C admits the records. A message that
finds its queue full becomes a pending send of the link client, whose status gives the verdict.
"""

import itertools
import logging

from msgspec import structs

from ipcrt import _core
from ipcrt._base import names
from ipcrt._config.policy import Who
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.origins import intern
from ipcrt._daemon.dispatcher.links.transmission import TransmissionQueues
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.resolver import NoRoute, Resolver
from ipcrt._daemon.dispatcher.routing.tracers import Tracers
from ipcrt._daemon.links.protocol.frames import HOP_LIMIT, BadFrame, Stream, decode_origin
from ipcrt._daemon.links.protocol.host import Admitted, Arrival, OnVerdict, Progress
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, Error, NoSuchQueue, not_on_a_broker

log = logging.getLogger("ipcrt.links")

_MAX_DECISIONS = 8192
_REFUSED = {lib.IPCRT_REJECTED: lib.IPCRT_EVICTED, lib.IPCRT_NEVER_FITS: lib.IPCRT_TOO_LARGE}

_Decision = tuple[Queue, "_core.COrigin"]


class _Refuse(Exception):
    def __init__(self, outcome: int) -> None:
        self.outcome = outcome


class Intake:
    def __init__(
        self,
        current: CurrentConfig,
        queues: Queues,
        transmission: TransmissionQueues,
        arenas: Arenas,
        resolver: Resolver,
        replies: Replies,
        tracers: Tracers,
    ) -> None:
        self._current, self._queues, self._transmission = current, queues, transmission
        self._arenas, self._resolver = arenas, resolver
        self._replies, self._tracers = replies, tracers
        self._decisions: dict[tuple[object, ...], _Decision] = {}
        self._send_ids = itertools.count(1)
        self._waiting: dict[int, tuple[int, OnVerdict]] = {}

    def forget_decisions(self) -> None:
        while self._decisions:
            lib.ipcrt_origin_release(self._decisions.popitem()[1][1])

    def _decide(self, encoded: bytes, stream: Stream, path: list[str]) -> _Decision:
        """The queue and the origin that such messages get here."""
        key = encoded, stream.sender, stream.to, *path
        decision = self._decisions.get(key)
        if decision and not decision[0].deleted:
            return decision
        origin = decode_origin(encoded)
        if (origin.sender, origin.to) != (stream.sender, stream.to):
            raise BadFrame("a message that does not belong to its stream")
        try:
            queue, origin = self._resolve(origin, path)
        except Error as error:
            if isinstance(error, Denied):
                log.warning("refused a message from %r: %s", origin.sender, error)
            self._tracers.refused(origin, error)
            raise _Refuse(_outcome_of(error)) from None
        if decision:
            lib.ipcrt_origin_release(decision[1])
        self._decisions[key] = queue, intern(origin)
        return self._decisions[key]

    def _resolve(self, origin: Origin, path: list[str]) -> tuple[Queue, Origin]:
        resolver, router, here = self._resolver, self._transmission.router, self._current.system
        app, _, system = origin.sender.partition("@")
        passed = [*origin.path.split("\n")[:-1], *path, here]
        if system == here:
            raise _Refuse(lib.IPCRT_NO_ROUTE)  # Aliases have sent it in a circle.
        if system != path[0] and path[-1] not in router.hops(system):
            raise Denied(f"no [route] says that {system!r} lies behind {path[-1]!r}")
        name, _, target = origin.to.partition("@")
        if target != here or len(passed) > HOP_LIMIT + 1:
            raise _Refuse(lib.IPCRT_NO_ROUTE)
        if origin.type.startswith(names.RESERVED_PREFIX) and app != names.RUNTIME_APP:
            raise Denied(f"types that start with {names.RESERVED_PREFIX!r} are the runtime's")
        if name == names.RECEIPTS_QUEUE and app == names.RUNTIME_APP:
            queue, steps = self._queues.receipts, [(name, here)]
        else:
            steps = list(self._current.steps(origin.to))
            queue = resolver.destination(Who(app, system=system), steps, origin.type or None)
        # Its answer can go only to where it came from.
        confirm_to = f"{names.RECEIPTS_QUEUE}@{system}"
        arrived = structs.replace(origin, confirm_to=confirm_to, path="\n".join(passed))
        if origin.reply_to:
            if queue.kind is Kind.OUTGOING:
                raise Denied(str(not_on_a_broker("a request", name)))
            reply_to = self._replies.countersigned(origin.reply_to, system)
            arrived = structs.replace(arrived, reply_to=reply_to)
        arrived = resolver.target(arrived, steps, queue).origin
        if len(arrived.encode()) > lib.IPCRT_MAX_ORIGIN:
            raise _Refuse(lib.IPCRT_NO_ROUTE)
        return queue, arrived

    def admit(
        self, arrival: Arrival, admitted: Admitted, saving: bool, on_verdict: OnVerdict
    ) -> None:
        data, intake, queue = arrival.data, arrival.state, None
        if len(self._decisions) > _MAX_DECISIONS:
            self.forget_decisions()
        if intake is None:
            intake = arrival.state = ffi.new("struct ipcrt_intake *")
            intake.size, intake.last, intake.large = len(data.records), data.last, data.large
            intake.priority, intake.origin_count = data.stream.priority, len(data.origins)
            intake.received_ns = int(arrival.time * 1e9)
        for index, encoded in enumerate(data.origins):
            try:
                queue, intake.origins[index] = self._decide(encoded, data.stream, arrival.path)
                intake.outcomes[index] = 0
            except _Refuse as refusal:
                intake.outcomes[index] = refusal.outcome
        persistent = (
            self._transmission.persists_by_default(queue, data.stream.to) if queue else None
        )
        if intake.persistent != bool(persistent):
            intake.at, intake.persistent = 0, bool(persistent)
        intake.queue = queue.core if queue else ffi.NULL
        intake.for_broker = bool(queue and queue.kind is Kind.OUTGOING)
        bulk = len(data.records) + data.large >= lib.IPCRT_BULK_BYTES
        intake.arena = arena = self._arenas.own(queue) if queue and bulk else ffi.NULL
        intake.through, intake.saving = admitted.through, saving
        intake.send_id = send_id = next(self._send_ids)
        intake.records = records = ffi.from_buffer(data.records)
        whole = data.large and arrival.filled == data.large
        intake.body = _assemble(arrival, arena) if whole else ffi.NULL
        result = lib.ipcrt_intake(intake)
        del records
        if intake.body:
            lib.ipcrt_body_unpin(intake.body)
        if result == lib.IPCRT_INTAKE_MALFORMED:
            raise BadFrame("malformed messages")
        if count := intake.refused_count:
            admitted.refused = [(r.first, r.last, r.outcome) for r in intake.refused[0:count]]
        admitted.through, admitted.durable = intake.through, intake.durable
        admitted.progress, admitted.persistent = Progress(result), persistent
        if admitted.progress is Progress.WAITING:
            self._waiting[send_id] = intake.waiting, on_verdict
            admitted.cancel_wait = lambda: lib.ipcrt_intake_cancel_wait(send_id)

    def on_status(self, send_id: int, code: int) -> None:
        """A second status, for the commit, is ignored: the save of the mark reports that."""
        if send_id not in self._waiting:
            return
        number, on_verdict = self._waiting.pop(send_id)
        if code in (lib.IPCRT_DONE, lib.IPCRT_PLACED):
            on_verdict(Admitted(number, [], durable=code == lib.IPCRT_PLACED))
        elif code in _REFUSED:
            on_verdict(Admitted(number, [(number, number, _REFUSED[code])], durable=True))
        else:
            paused = code == lib.IPCRT_NOT_STORED
            on_verdict(Admitted(0, [], False, Progress.PAUSED if paused else Progress.MORE))


def _outcome_of(error: Error) -> int:
    if isinstance(error, Denied):
        return int(lib.IPCRT_DENIED)
    routed = isinstance(error, NoSuchQueue) and not isinstance(error, NoRoute)
    return int(lib.IPCRT_NO_SUCH_QUEUE if routed else lib.IPCRT_NO_ROUTE)


def _assemble(arrival: Arrival, arena: "_core.CArena") -> "_core.CBody":
    start = ffi.new("char **")
    body, at = lib.ipcrt_body_new(arena, arrival.filled, start), start[0]
    for segment in arrival.segments:
        ffi.memmove(at, segment, len(segment))
        at += len(segment)
    return body
