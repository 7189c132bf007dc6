"""Passing on frames between other systems. Nothing is kept: the source resends what is lost."""

import functools
import logging
from collections import Counter

from ipcrt._daemon.links.protocol import frames
from ipcrt._daemon.links.protocol.channels import Channels
from ipcrt._daemon.links.protocol.frames import HOP_LIMIT, Data, Frame, Reason, Refusal, Segment
from ipcrt._daemon.links.protocol.host import Host
from ipcrt._daemon.links.protocol.neighbours import MAX_SYSTEMS, Neighbours, remember

log = logging.getLogger("ipcrt.links")


class Transit:
    def __init__(self, host: Host, neighbours: Neighbours, channels: Channels) -> None:
        self._host, self._neighbours, self._channels = host, neighbours, channels
        self.refused: Counter[str] = Counter()  # by the neighbour that brought the frame
        # By source and target: the next hops that a refusal has come back through, latest last.
        self._refusals: dict[tuple[str, str], dict[str, Reason]] = {}
        self._stopped: dict[tuple[str, frames.Stream], int] = {}  # forbidden large messages

    def forget_refusals(self) -> None:
        self._refusals.clear()

    def forward(self, frame: Frame) -> None:
        neighbours, source, target = self._neighbours, frame.path[0], frame.target
        allowed = neighbours.router.connects(source, target)
        if frame.back is not None:
            if allowed and len(frame.back) > 1 and frame.back.pop() == neighbours.here:
                if isinstance(frame.body, Refusal) and frame.body.reason != "forbidden":
                    self._learn(frame.body, target, source, frame.path[-1], frame.back)
                self._pass_on(frame, frame.back[-1])
            return
        hops = [hop for hop in neighbours.router.hops(target) if hop not in frame.path]
        if not allowed:
            self.refuse(frame, "no_route", "no `transit` rule under [bridge] allows it")
        elif not hops or len(frame.path) >= HOP_LIMIT or neighbours.here in frame.path:
            self.refuse(frame, "no_route", "no [route] leads on from here")
        elif forbidden := self._forbidden_types(frame):
            self.refuse(frame, "forbidden", "no `transit` rule allows those messages", forbidden)
        elif self._stopped and self._is_stopped(frame):
            pass
        elif hop := self._next_hop(frame, hops):
            self._pass_on(frame, hop)
        else:
            self.refuse(frame, "down")

    def _next_hop(self, frame: Frame, hops: list[str]) -> str | None:
        """With a choice, this system tests the paths for itself, and so takes its own detours."""
        usable = [hop for hop in hops if hop in self._neighbours.up]
        if len(usable) < 2:
            return usable[0] if usable else None
        refusals = self._refusals.get((frame.path[0], frame.target), {})
        channels = self._channels.by_system
        if frame.target in channels or len(channels) < MAX_SYSTEMS:
            proven = self._channels.to(frame.target).find_hop()
            if proven in usable and refusals.get(proven) != "no_route":
                return proven
        # The rules further on may let the source's frames through, and not this system's probes.
        untried = [hop for hop in usable if hop not in refusals]
        return (untried or [hop for hop in refusals if hop in usable])[0]

    def _learn(
        self, refusal: Refusal, source: str, target: str, hop: str, passed: list[str]
    ) -> None:
        """A refusal is on its way back to the source. It is final once every hop has given it."""
        refusals = self._refusals.get((source, target), {})
        refusals.pop(hop, None)
        refusals[hop] = refusal.reason
        remember(self._refusals, (source, target), refusals)
        if refusal.reason == "down" and (channel := self._channels.by_system.get(target)):
            channel.report(hop, "down")
        onward = (hop for hop in self._neighbours.router.hops(target) if hop not in passed)
        if any(refusals.get(hop) != "no_route" for hop in onward):
            refusal.reason = "down"

    def _is_stopped(self, frame: Frame) -> bool:
        """Segments name no type, so they are stopped if the batch that began their message was."""
        body, source = frame.body, frame.path[0]
        if isinstance(body, Data) and self._stopped.get((source, body.stream)) == body.last:
            del self._stopped[source, body.stream]
        return isinstance(body, Segment) and self._stopped.get((source, body.stream)) == body.number

    def _pass_on(self, frame: Frame, hop: str) -> None:
        if hop in self._neighbours.up and len(frame.path) <= HOP_LIMIT:
            frame.path.append(self._neighbours.here)
            self._host.transmit(hop, *frames.encode_parts(frame))

    def _forbidden_types(self, frame: Frame) -> list[str]:
        if not isinstance(data := frame.body, Data):
            return []
        app, queue = (address.partition("@")[0] for address in (data.stream.sender, data.stream.to))
        forwards = functools.partial(self._neighbours.router.forwards, frame.path[0], frame.target)
        types = {frames.decode_origin(origin).type for origin in data.origins}
        return sorted(type for type in types if not forwards(app, queue, type))

    def refuse(
        self, frame: Frame, reason: Reason, why: str = "", types: list[str] | None = None
    ) -> None:
        here, body = self._neighbours.here, frame.body
        if why:
            self.refused[frame.path[-1]] += 1
            log.warning("refused traffic from %r to %r: %s", frame.path[0], frame.target, why)
        if isinstance(body, Data):
            batch = body.stream, body.round, body.first, body.last
            refusal = Refusal(here, reason, 0, *batch, types or [])
            if types and body.large:
                remember(self._stopped, (frame.path[0], body.stream), body.last)
        elif isinstance(body, frames.Greeting):
            refusal = Refusal(here, reason, body.probe)
        elif isinstance(body, frames.Poll | Segment):
            refusal = Refusal(here, reason)
        else:
            return
        self._neighbours.send_back(frame.path, refusal, in_the_name_of=frame.target)
