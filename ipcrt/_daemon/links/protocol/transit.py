"""Passing on frames between other systems. Nothing is kept: the ends see to what gets lost."""

import functools
import logging
from collections import Counter
from typing import TYPE_CHECKING, Literal

from ipcrt._daemon.links.protocol.bounded import MAX_SYSTEMS, remember
from ipcrt._daemon.links.protocol.frames import (
    HOP_LIMIT,
    Data,
    Frame,
    Greeting,
    Poll,
    Refusal,
    Segment,
    Stream,
    decode_origin,
    encode_parts,
)

if TYPE_CHECKING:
    from ipcrt._daemon.links.protocol.node import Node

log = logging.getLogger("ipcrt.links")

Reason = Literal["down", "no_route", "forbidden"]


class Transit:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self.refused: Counter[str] = Counter()  # by the neighbour that brought the frame
        # By source and target: the next hops that a refusal has come back through, latest last.
        self._bounced: dict[tuple[str, str], dict[str, Reason]] = {}
        self._stopped: dict[tuple[str, Stream], int] = {}  # a forbidden message with segments

    def forget_refusals(self) -> None:
        self._bounced.clear()

    def forward(self, frame: Frame) -> None:
        node, source, target = self._node, frame.path[0], frame.target
        allowed = node.router.connects(source, target)
        if frame.back is not None:
            if allowed and len(frame.back) > 1 and frame.back.pop() == node.name:
                if isinstance(frame.body, Refusal) and frame.body.reason != "forbidden":
                    self._learn(frame.body, target, source, frame.path[-1], frame.back)
                self._pass_on(frame, frame.back[-1])
            return
        hops = [hop for hop in node.router.hops(target) if hop not in frame.path]
        if not allowed:
            self.refuse(frame, "no_route", "no `transit` rule under [bridge] allows it")
        elif not hops or len(frame.path) >= HOP_LIMIT or node.name in frame.path:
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
        node = self._node
        usable = [hop for hop in hops if hop in node.up]
        if len(usable) < 2:
            return usable[0] if usable else None
        bounced = self._bounced.get((frame.path[0], frame.target), {})
        if frame.target in node.channels or len(node.channels) < MAX_SYSTEMS:
            proven = node.keep_path(frame.target)
            if proven in usable and bounced.get(proven) != "no_route":
                return proven
        # The rules further on may let the source's frames through, and not this system's probes.
        untried = [hop for hop in usable if hop not in bounced]
        return (untried or [hop for hop in bounced if hop in usable])[0]

    def _learn(
        self, refusal: Refusal, source: str, target: str, hop: str, passed: list[str]
    ) -> None:
        """A refusal is on its way back to the source. It is final once every hop has given it."""
        bounced = self._bounced.get((source, target), {})
        bounced.pop(hop, None)
        bounced[hop] = refusal.reason
        remember(self._bounced, (source, target), bounced)
        if refusal.reason == "down" and (channel := self._node.channels.get(target)):
            channel.paths.report(hop, "down")
            channel.review()
        onward = (hop for hop in self._node.router.hops(target) if hop not in passed)
        if any(bounced.get(hop) != "no_route" for hop in onward):
            refusal.reason = "down"

    def _is_stopped(self, frame: Frame) -> bool:
        """Segments name no type, so they follow the outcome of the frame that began their message."""
        body, source = frame.body, frame.path[0]
        if isinstance(body, Data) and self._stopped.get((source, body.stream)) == body.last:
            del self._stopped[source, body.stream]
        return isinstance(body, Segment) and self._stopped.get((source, body.stream)) == body.number

    def _pass_on(self, frame: Frame, hop: str) -> None:
        if hop in self._node.up and len(frame.path) <= HOP_LIMIT:
            frame.path.append(self._node.name)
            self._node.host.transmit(hop, *encode_parts(frame))

    def _forbidden_types(self, frame: Frame) -> list[str]:
        if not isinstance(data := frame.body, Data):
            return []
        app, queue = (address.partition("@")[0] for address in (data.stream.sender, data.stream.to))
        forwards = functools.partial(self._node.router.forwards, frame.path[0], frame.target)
        types = {decode_origin(origin).type for origin in data.origins}
        return sorted(type for type in types if not forwards(app, queue, type))

    def refuse(
        self, frame: Frame, reason: Reason, why: str = "", types: list[str] | None = None
    ) -> None:
        node, body = self._node, frame.body
        if why:
            self.refused[frame.path[-1]] += 1
            log.warning("refused traffic from %r to %r: %s", frame.path[0], frame.target, why)
        if isinstance(body, Data):
            batch = body.stream, body.round, body.first, body.last
            refusal = Refusal(node.name, reason, 0, *batch, types or [])
            if types and body.large:
                remember(self._stopped, (frame.path[0], body.stream), body.last)
        elif isinstance(body, Greeting | Poll | Segment):
            refusal = Refusal(node.name, reason, body.probe if isinstance(body, Greeting) else 0)
        else:
            return
        node.answer(frame, refusal, in_the_name_of=frame.target)
