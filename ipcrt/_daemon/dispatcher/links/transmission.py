"""The transmission queues, one for each other system, and what is known of the queues there.

A remote queue's default for persistence is learned from its system's acks. While it is not
known, the transmission queue's default holds.
"""

import secrets
import time

from msgspec import structs

from ipcrt._base import names
from ipcrt._base.names import TRANSMISSION_PREFIX
from ipcrt._config import Config
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import MAX_QUEUES, Queue, Queues, Target
from ipcrt._daemon.dispatcher.routing.resolver import NoRoute
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Full

DOUBT_KEY = "doubt "
_MAX_DEFAULTS = 100_000
_TRUST_SECONDS = 2.0  # in an ack that a remote queue is not persistent


class TransmissionQueues:
    """The resolver's `OtherSystems`."""

    def __init__(
        self,
        current: CurrentConfig,
        queues: Queues,
        definitions: Definitions,
        state: dict[str, bytes],
    ) -> None:
        self._queues, self._definitions = queues, definitions
        self.router, self.epoch = Router(current.config), secrets.randbits(62) + 1
        self._defaults: dict[str, bool] = {}  # whether remote queues are persistent, by address
        self._trusted_until: dict[str, float] = {}  # for those that are not
        # Before anything can expire: stored messages that may have been sent must wait.
        for system, queue in self.by_system().items():
            lib.ipcrt_queue_doubt(queue.core, int(state.get(DOUBT_KEY + system, b"0")))

    def by_system(self) -> dict[str, Queue]:
        return {
            name.removeprefix(TRANSMISSION_PREFIX): queue
            for name, queue in self._queues.by_name.items()
            if queue.kind is Kind.TRANSMISSION
        }

    def check_routed(self, system: str) -> None:
        if not self.router.hops(system):
            raise NoRoute(
                f"there is no route to the system {system!r}; link it with `ipcrt link add`, "
                "or add it under [route] in ipcrt.toml"
            )

    def queue_for(self, system: str) -> Queue:
        self.check_routed(system)
        if queue := self._queues.by_name.get(name := TRANSMISSION_PREFIX + system):
            return queue
        if len(self._queues.by_name) - self._queues.standing_count >= 2 * MAX_QUEUES:
            raise Full(f"there are too many queues for one more, to {system!r}")
        queue = self._queues.create(name, Kind.TRANSMISSION, self._settings(system))
        self._definitions.save(queue)
        return queue

    def _settings(self, system: str) -> QueueSettings:
        link = self.router.link_for(system)
        return link.queue if link else QueueSettings()

    def reroute(self, config: Config) -> None:
        self.router = Router(config)

    def apply_config(self, config: Config) -> None:
        """A queue with nowhere to go stays until its messages have their outcomes."""
        for system in config.link:
            self.queue_for(system)
        for system, queue in self.by_system().items():
            if not self.router.hops(system) and not queue.holds_messages:
                self._definitions.delete(queue)
            elif queue.asked != (asked := self._settings(system)):
                self._definitions.change(queue, asked)

    def give_up(self, system: str, outcome: int, older_than: float) -> None:
        queue = self._queues.by_name.get(TRANSMISSION_PREFIX + system)
        if queue and older_than < 1e9:
            lib.ipcrt_queue_give_up(queue.core, outcome, int(older_than * 1e9))

    def target(self, origin: Origin, queue: Queue) -> Target:
        persistent = self.persists_by_default(queue, origin.to)
        return Target(structs.replace(origin, epoch=f"{self.epoch:x}"), queue, persistent)

    def persists_by_default(self, queue: Queue, to: str) -> bool:
        own = bool(queue.settings.persistent)
        return self._defaults.get(to, own) if queue.kind is Kind.TRANSMISSION else own

    def learn_default(self, to: str, persistent: bool) -> None:
        if to.startswith(names.REPLY_PREFIX):
            return
        if not persistent:
            self._trusted_until[to] = time.monotonic() + _TRUST_SECONDS
        if self._defaults.get(to) == persistent:
            return
        if len(self._defaults) >= _MAX_DEFAULTS:
            self._defaults.clear()
        self._defaults[to] = persistent
        self._close_outdated_routes(to.partition("@")[2])

    def forget_defaults(self, system: str) -> None:
        """While a system is out of reach, nothing would tell of a queue that became persistent."""
        suffix = f"@{system}"
        self._defaults = {to: was for to, was in self._defaults.items() if not to.endswith(suffix)}
        self._close_outdated_routes(system)

    def forget_old_defaults(self) -> bool:
        """Only acks tell of a queue that became persistent. Returns whether any remain."""
        now = time.monotonic()
        old = [to for to, until in self._trusted_until.items() if until <= now]
        for to in old:
            del self._trusted_until[to]
            if self._defaults.get(to) is False:
                del self._defaults[to]
        for system in {to.partition("@")[2] for to in old}:
            self._close_outdated_routes(system)
        return bool(self._trusted_until)

    def _close_outdated_routes(self, system: str) -> None:
        queue = self._queues.by_name.get(TRANSMISSION_PREFIX + system)
        for route in list(queue.routes if queue else ()):
            if any(
                target.persistent != self.persists_by_default(target.queue, target.origin.to)
                for target in route.targets
            ):
                route.close()
