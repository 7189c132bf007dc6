"""What `ipcrt link ls` and `ipcrt ping` are told about other systems."""

from ipcrt._base import names
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop, Timer
from ipcrt._daemon.dispatcher.links.lanes import LinkLanes
from ipcrt._daemon.dispatcher.links.transmission import TransmissionQueues
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.links.protocol.frames import Refusal
from ipcrt._daemon.links.protocol.node import Node
from ipcrt._protocol import control
from ipcrt.errors import NoSuchQueue, Timeout

_PING_AGAIN_SECONDS = 0.2


class Status:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        queues: TransmissionQueues,
        lanes: LinkLanes,
        node: Node,
    ) -> None:
        self._loop, self._current, self._transmission = loop, current, queues
        self._lanes, self._node = lanes, node

    def of_all(self) -> list[control.LinkStatus]:
        return [self._of(*each) for each in sorted(self._transmission.by_system().items())]

    def _of(self, system: str, queue: Queue) -> control.LinkStatus:
        channel, link = self._node.channels.to(system), self._current.config.link.get(system)
        up = system in self._node.neighbours.up if link else bool(channel.hop)
        awaited = "it has not dialled yet" if link and not link.address and not up else None
        return control.LinkStatus(
            name=system,
            neighbour=link is not None,
            state="up" if up else "down",
            via=channel.hop,
            last_error=self._lanes.errors.get(system) or channel.last_error or awaited,
            backlog=queue.counters.depth + queue.counters.unacked,
            in_doubt=queue.counters.unacked,
            round_trip=channel.round_trip,
            transit_refused=self._node.transit.refused[system],
        )

    def ping(self, call: Call, request: control.Ping) -> None:
        node, current = self._node, self._current
        system = current.steps(f"ping@{names.check_name(request.system, 'system')}")[-1][1]
        if system == current.system:
            call.answer(control.Pong([system], 0.0))
            return
        self._transmission.check_routed(system)
        timers: list[Timer] = []

        def finish(result: control.Pong | Exception) -> None:
            if timers:
                call.answer(result)
            while timers:
                timers.pop().cancel()

        def on_answer(answer: list[str] | Refusal, seconds: float) -> None:
            if isinstance(answer, list):
                finish(control.Pong(answer, seconds))
            elif answer.reason == "no_route" and len(self._transmission.router.hops(system)) == 1:
                finish(NoSuchQueue(f"{answer.by!r} gives no route to {system!r}; see its log"))

        def probe() -> None:
            usable = iter(node.neighbours.usable_hops(system))
            with self._lanes.cut_on_error(system):
                if hop := node.channels.to(system).find_hop() or next(usable, None):
                    node.greetings.probe(system, hop, on_answer)
            timers.append(self._loop.call_later(_PING_AGAIN_SECONDS, probe))

        late = Timeout(
            f"{system!r} did not answer within {request.timeout:g} s; see `ipcrt link ls`"
        )
        timers.append(self._loop.call_later(min(request.timeout, 25), lambda: finish(late)))
        probe()
