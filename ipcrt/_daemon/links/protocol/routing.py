"""Which neighbours lead to a system, and what may pass through this one."""

import functools

from ipcrt._base import names
from ipcrt._config import Config
from ipcrt._config.links import Link, Transit


class Router:
    def __init__(self, config: Config) -> None:
        self._config = config
        # The longest pattern is the most particular.
        self._patterns = sorted(config.route, key=lambda pattern: -len(pattern.replace("*", "")))
        self.hops = functools.lru_cache(4096)(self._hops)
        self.transit_rules = functools.lru_cache(4096)(self._transit_rules)

    def _hops(self, system: str) -> tuple[str, ...]:
        """In order of preference. A direct link comes first unless a route places it."""
        routes = self._config.route
        fitting = (pattern for pattern in self._patterns if names.matches(pattern, system))
        hops = routes.get(system) or routes.get(next(fitting, ""), [])
        direct = system in self._config.link and system not in hops
        return (system, *hops) if direct else tuple(hops)

    def link_for(self, system: str) -> Link | None:
        """The link whose settings govern the system's transmission queue."""
        links = self._config.link
        return links.get(system) or next((links[hop] for hop in self.hops(system)), None)

    def segment_size(self, hop: str) -> int:
        return int(self._config.link[hop].segment_size)

    def _transit_rules(self, source: str, target: str) -> list[Transit]:
        return [
            rule
            for rule in self._config.bridge.transit
            if names.matches(rule.source, source) and names.matches(rule.to, target)
        ]

    def connects(self, one: str, other: str) -> bool:
        """Whether anything may pass between them, which lets answers and receipts through."""
        return bool(self.transit_rules(one, other) or self.transit_rules(other, one))

    def forwards(self, source: str, target: str, app: str, queue: str, type: str) -> bool:
        if queue == names.RECEIPTS_QUEUE or queue.startswith(names.REPLY_PREFIX):
            return self.connects(source, target)
        return any(
            names.matches(rule.app or "*", app)
            and names.matches(rule.queue or "*", queue)
            and any(names.matches(pattern, type) for pattern in rule.types or ["*"])
            for rule in self.transit_rules(source, target)
        )
