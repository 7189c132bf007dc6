"""Choosing the neighbour through which to reach one system.

A path counts only once a greeting has come back along it, so a message for a system that cannot
be reached is never put in doubt.
"""

from collections.abc import Callable, Collection, Sequence

_PREFERENCE_SECONDS = 1.0  # how long a lesser path waits for a better one to answer
_FIRST_RETRY, _LAST_RETRY = 0.2, 2.0


class Paths:
    def __init__(self, probe: Callable[[str], None]) -> None:
        self._probe = probe
        self.hop: str | None = None
        self._states: dict[str, str] = {}  # by neighbour: "open", "down" or "no_route"
        self._asked_at: dict[str, float] = {}  # of the oldest probe that has no answer
        self._probe_at, self._retry = 0.0, _FIRST_RETRY

    def report(self, hop: str, state: str) -> None:
        if hop == self.hop and state != "open":
            self.forget_refusals()  # The lesser paths have not been asked while this one served.
        self._states[hop] = state
        self._asked_at.pop(hop, None)

    def forget(self, hop: str) -> None:
        """Its link has come or gone."""
        self._states.pop(hop, None)
        self._asked_at.pop(hop, None)
        self._probe_at, self._retry = 0.0, _FIRST_RETRY

    def forget_refusals(self) -> None:
        """A route may have been added since, so new messages get a new answer."""
        for hop in [hop for hop, state in self._states.items() if state == "no_route"]:
            self.forget(hop)

    def take_no_route(self, hops: Sequence[str]) -> bool:
        """Whether every path has just said that it does not lead there."""
        if any(self._states.get(hop) != "no_route" for hop in hops):
            return False
        for hop in hops:
            self.forget(hop)
        return True

    def choose(self, hops: Sequence[str], up: Collection[str], now: float, wanted: bool) -> None:
        """With `wanted`, probe those that would be better than the one in use."""
        usable = [hop for hop in hops if hop in up]
        best = next((hop for hop in usable if self._states.get(hop) == "open"), None)
        better = usable[: usable.index(best)] if best else usable
        if wanted and better and now >= self._probe_at:
            self._probe_at, self._retry = now + self._retry, min(self._retry * 2, _LAST_RETRY)
            for hop in better:
                self._asked_at.setdefault(hop, now)
                self._probe(hop)
        undecided = (hop for hop in better if hop not in self._states and hop in self._asked_at)
        waiting = any(now - self._asked_at[hop] < _PREFERENCE_SECONDS for hop in undecided)
        self.hop = None if waiting and best != self.hop else best
        if best and not better:
            self._retry = _FIRST_RETRY

    def is_best(self, hops: Sequence[str], up: Collection[str]) -> bool:
        return self.hop is None or self.hop == next((hop for hop in hops if hop in up), None)
