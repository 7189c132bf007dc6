"""Choosing the neighbour through which to reach one system.

A path counts only once a greeting has come back along it, so a message for a system that cannot
be reached is never put in doubt.
"""

from collections.abc import Callable, Sequence
from typing import Literal

_PREFERENCE_SECONDS = 1.0  # how long a better path is given to answer
_FIRST_RETRY, _LAST_RETRY = 0.2, 2.0

PathState = Literal["open", "down", "no_route"]


class Paths:
    def __init__(self, probe: Callable[[str], None]) -> None:
        self._probe = probe
        self._states: dict[str, PathState] = {}  # by neighbour
        self._asked_at: dict[str, float] = {}  # of the oldest probe that has no answer
        self._probe_at, self._retry = 0.0, _FIRST_RETRY

    def report(self, hop: str, state: PathState, in_use: bool) -> None:
        if in_use and state != "open":
            self.forget_refusals()  # Worse paths were not probed while this one was in use.
        self._states[hop] = state
        self._asked_at.pop(hop, None)

    def forget(self, hop: str) -> None:
        """Drop what is known of the path, and probe again at once."""
        self._states.pop(hop, None)
        self._asked_at.pop(hop, None)
        self._probe_at, self._retry = 0.0, _FIRST_RETRY

    def forget_refusals(self) -> None:
        """A route may have been added since, so new messages get a new answer."""
        for hop in [hop for hop, state in self._states.items() if state == "no_route"]:
            self.forget(hop)

    def take_no_route(self, hops: Sequence[str]) -> bool:
        """Whether every hop has refused with `no_route`. If so, the refusals are forgotten."""
        if any(self._states.get(hop) != "no_route" for hop in hops):
            return False
        for hop in hops:
            self.forget(hop)
        return True

    def choose(self, usable: list[str], in_use: str | None, now: float, wanted: bool) -> str | None:
        """The best hop that has answered. With `wanted`, better ones are probed."""
        best = next((hop for hop in usable if self._states.get(hop) == "open"), None)
        better = usable[: usable.index(best)] if best else usable
        if wanted and better and now >= self._probe_at:
            self._probe_at, self._retry = now + self._retry, min(self._retry * 2, _LAST_RETRY)
            for hop in better:
                self._asked_at.setdefault(hop, now)
                self._probe(hop)
        undecided = (hop for hop in better if hop not in self._states and hop in self._asked_at)
        waiting = any(now - self._asked_at[hop] < _PREFERENCE_SECONDS for hop in undecided)
        if best and not better:
            self._retry = _FIRST_RETRY
        return None if waiting and best != in_use else best
