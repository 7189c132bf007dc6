"""Name resolution under the policy: which queue an address means, and whether an app may use it."""

from contextlib import suppress
from typing import Protocol

from msgspec import structs

from ipcrt._base import names
from ipcrt._config.policy import Steps, Who
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, Target
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, NoSuchQueue


class NoRoute(NoSuchQueue):
    """No link leads to the system. Apps see this as NoSuchQueue."""


class OtherSystems(Protocol):
    """How links take part in resolving an address."""

    def queue_for(self, system: str) -> Queue:
        """The system's transmission queue. Raises NoRoute."""

    def target(self, origin: Origin, queue: Queue) -> Target:
        """How messages of this origin go into that transmission queue."""


class Resolver:
    def __init__(
        self, current: CurrentConfig, queues: Queues, replies: Replies, other_systems: OtherSystems
    ) -> None:
        self._current, self._system, self._queues = current, current.system, queues
        self._replies, self._other_systems = replies, other_systems

    def steps_for(self, app: App, address: str | None) -> Steps:
        """No address means the app's own queue, even if an alias has come to hide it."""
        if address is None and app.own_queue:
            return [(app.name, self._system)]
        return self._current.steps(app.name if address is None else address)

    def local_name(self, steps: Steps) -> str:
        name, system = steps[-1]
        if system != self._system:
            raise NoSuchQueue(f"'{name}@{system}' is not on this system, which is {self._system!r}")
        return name

    def destination(self, who: Who | None, steps: Steps, type: str | None) -> Queue:
        """The queue that a send goes into. With no `who`, the runtime itself is sending."""
        name, system = steps[-1]
        if who and name.startswith(names.REPLY_PREFIX):
            return self._reply_destination(who, name, system)
        if who:
            self._current.policy.check_send(who, steps, type)
        if name.startswith(names.RESERVED_PREFIX) and (who or name != names.RECEIPTS_QUEUE):
            raise Denied(f"only the runtime puts messages in {name!r}")
        if system != self._system:
            return self._other_systems.queue_for(system)
        queue = self._queues.find(name)
        prefix = queue.traits.send_prefix
        return self._queues.find(prefix + name) if prefix else queue

    def _reply_destination(self, who: Who, name: str, system: str) -> Queue:
        if who.system is None:
            self._replies.check_invited(name, system)
        if system == self._system:
            return self._replies.destination(name)
        return self._other_systems.queue_for(system)

    def target(self, origin: Origin, steps: Steps, queue: Queue) -> Target:
        """Complete the origin of messages that follow `steps` into `queue`."""
        origin = structs.replace(origin, to="@".join(steps[-1]), epoch="")
        if queue.kind is Kind.TRANSMISSION:
            return self._other_systems.target(origin, queue)
        return Target(origin, queue, bool(queue.settings.persistent))

    def source(self, app: App, address: str | None) -> Queue:
        """The queue that a `recv` or `browse` reads."""
        steps = self.steps_for(app, address)
        if app.own_queue and self._is_own(app, steps):
            return app.own_queue
        self._current.policy.check_recv(app.who, steps)
        return self._queues.find(self.local_name(steps))

    def _is_own(self, app: App, steps: Steps) -> bool:
        return app.own_queue is not None and steps[-1] == (app.name, self._system)

    def check_visible(self, app: App, steps: Steps) -> None:
        """An app may learn about a queue that it has any right to."""
        policy, who = self._current.policy, app.who
        if self._is_own(app, steps) or policy.may_send_some_type(who, steps):
            return
        with suppress(Denied):
            policy.check_admin(who)
            return
        with suppress(Denied):
            policy.check_declare(who, steps[-1][0])
            return
        policy.check_recv(who, steps)

    def is_visible(self, app: App, local_name: str) -> bool:
        try:
            self.check_visible(app, [(local_name, self._system)])
        except Denied:
            return False
        return True
