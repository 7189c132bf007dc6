"""Name resolution under the policy: which queue an address means, and whether an app may use it."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from ipcrt._base import names
from ipcrt._config import Config
from ipcrt._config.policy import Policy, Steps, Who
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.tracers import Tracers
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, NoSuchQueue

_MAX_DEFAULTS = 100_000
_TRUST_SECONDS = 2.0  # in an answer that a remote queue is not persistent


class NoRoute(NoSuchQueue):
    """Apps see it as NoSuchQueue."""


class Directory:
    def __init__(self, system: str, config: Config, queues: Queues, replies: Replies) -> None:
        self.system, self._queues, self.replies = system, queues, replies
        self.inbound, self.receipts = queues.inbound, queues.receipts
        self.tracers = Tracers(system)
        self.epoch = secrets.randbits(62) + 1
        self.make_transmission_queue: Callable[[str], Queue]
        self._defaults: dict[str, bool] = {}  # whether remote queues are persistent, by address
        self._trusted_until: dict[str, float] = {}  # for those that are not
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self.policy = Policy(config, os.geteuid(), self.system)
        self.config, self.router = config, Router(config)

    def check_connect(self, who: Who, generated: bool) -> None:
        """The runtime's own processes connect once for each link and each replicated queue."""
        if who.login is not None:
            self._check_login(who)
        prefix = next(filter(who.app.startswith, (names.LINK_PREFIX, names.CARRIER_PREFIX)), "")
        served = self.config.replicated() if prefix == names.CARRIER_PREFIX else self.config.link
        is_ours = who.is_local_user and who.uid == os.geteuid()
        if not (prefix and is_ours and who.app.removeprefix(prefix) in served):
            names.check_own_name(who.app)
            self.policy.check_connect(who, generated)

    def _check_login(self, who: Who) -> None:
        if who.uid != os.geteuid():
            raise Denied("only the user who runs the system may connect on behalf of a login")
        if who.login not in self.config.stomp.login:
            raise Denied(f"there is no login {who.login!r} under [stomp.login] in ipcrt.toml")

    def steps(self, address: str) -> Steps:
        names.split_address(address)
        return self.config.resolve(address, self.system)

    def steps_for(self, app: App, address: str | None) -> Steps:
        """No address means the app's own queue, even if an alias has come to hide it."""
        if address is None and app.own_queue:
            return [(app.name, self.system)]
        return self.steps(app.name if address is None else address)

    def local_name(self, steps: Steps) -> str:
        name, system = steps[-1]
        if system != self.system:
            raise NoSuchQueue(f"'{name}@{system}' is not on this system, which is {self.system!r}")
        return name

    def destination(self, who: Who | None, steps: Steps, type: str | None) -> Queue:
        """The queue that a send goes into. With no `who`, the runtime itself is sending."""
        name, system = steps[-1]
        if who and who.app.startswith(names.LINK_PREFIX) and who.system is None:
            return self.inbound
        if who and name.startswith(names.REPLY_PREFIX):
            return self._reply_destination(who, name, system)
        if who:
            self.policy.check_send(who, steps, type)
        if name.startswith(names.RESERVED_PREFIX) and (who or name != names.RECEIPTS_QUEUE):
            raise Denied(f"only the runtime puts messages in {name!r}")
        if system != self.system:
            return self.transmission_queue(system)
        queue = self._queues.find(name)
        return (
            self._queues.find(names.OUTGOING_PREFIX + name) if queue.kind == "replicated" else queue
        )

    def _reply_destination(self, who: Who, name: str, system: str) -> Queue:
        if who.system is None:
            self.replies.check_invited(name, system)
        if system == self.system:
            return self.replies.destination(name)
        return self.transmission_queue(system)

    def check_routed(self, system: str) -> None:
        if not self.router.hops(system):
            raise NoRoute(
                f"there is no route to the system {system!r}; link it with `ipcrt link add`, "
                "or add it under [route] in ipcrt.toml"
            )

    def transmission_queue(self, system: str) -> Queue:
        self.check_routed(system)
        existing = self._queues.by_name.get(names.TRANSMISSION_PREFIX + system)
        return existing or self.make_transmission_queue(system)

    def addressed(self, origin: Origin, steps: Steps, queue: Queue) -> Origin:
        """The origin of a message that is being put in `queue`."""
        epoch = f"{self.epoch:x}" if queue.kind == "transmission" else ""
        return structs.replace(origin, to="@".join(steps[-1]), epoch=epoch)

    def persists_by_default(self, queue: Queue, to: str) -> bool:
        """While a remote queue's default is not known, its transmission queue's holds."""
        own = bool(queue.settings.persistent)
        return self._defaults.get(to, own) if queue.kind == "transmission" else own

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
        """Only answers tell of a queue that became persistent. Returns whether any remain."""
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
        queue = self._queues.by_name.get(names.TRANSMISSION_PREFIX + system)
        for route in list(queue.routes if queue else ()):
            if any(
                leg.persistent != self.persists_by_default(leg.queue, leg.origin.to)
                for leg in route.legs
            ):
                route.close()

    def source(self, app: App, address: str | None) -> Queue:
        """The queue that a `recv` or `browse` reads."""
        steps = self.steps_for(app, address)
        if app.own_queue and self.is_own(app, steps):
            return app.own_queue
        self.policy.check_recv(app.who, steps)
        return self._queues.find(self.local_name(steps))

    def is_own(self, app: App, steps: Steps) -> bool:
        return app.own_queue is not None and steps[-1] == (app.name, self.system)

    def check_visible(self, app: App, steps: Steps) -> None:
        """An app may learn about a queue that it has any right to."""
        policy, who = self.policy, app.who
        if self.is_own(app, steps) or policy.may_send_some_type(who, steps):
            return
        with suppress(Denied):
            policy.check_admin(who)
            return
        with suppress(Denied):
            policy.check_declare(who, steps[-1][0])
            return
        policy.check_recv(who, steps)
