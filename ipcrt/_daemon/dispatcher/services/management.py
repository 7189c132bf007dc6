"""Answering the requests by which apps manage queues, under the policy."""

from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop, Waiters
from ipcrt._daemon.dispatcher.base.origins import intern, origin_bytes
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.queues.definitions import Definitions
from ipcrt._daemon.dispatcher.queues.kinds import Kind, filled_in
from ipcrt._daemon.dispatcher.queues.queue import MAX_QUEUES, Queue, Queues
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.dispatcher.routing.topics import Topics
from ipcrt._daemon.dispatcher.services.triggers import Triggers
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Conflict, Denied, Full


class Management:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        storage: Storage,
        queues: Queues,
        definitions: Definitions,
        resolver: Resolver,
        topics: Topics,
        triggers: Triggers,
        handlers: Handlers,
    ) -> None:
        self._current, self._storage, self._queues = current, storage, queues
        self._definitions, self._resolver = definitions, resolver
        self._topics, self._triggers = topics, triggers
        self._awaiting_queue = Waiters(loop)
        queues.on_created.append(lambda queue: self._awaiting_queue.release(queue.name))
        handlers.for_apps(control.Declare, self._declare)
        handlers.for_apps(control.Alter, self._alter)
        handlers.for_apps(control.Delete, self._delete)
        handlers.for_apps(control.Purge, self._purge)
        handlers.for_apps(control.Info, self._info)
        handlers.for_apps(control.ListQueues, self._list_queues)
        handlers.for_apps(control.WaitFor, self._wait_for)
        handlers.for_apps(control.Retry, self._retry)

    def _check_rights(self, app: App, name: str, asked: QueueSettings) -> None:
        for pattern in asked.topics or ():
            self._current.policy.check_subscribe(app.who, pattern, wholly=True)
        for trigger in asked.triggers or ():
            if trigger.notify is None:
                raise Denied("a trigger that runs a program can be set only in ipcrt.toml")
            steps = self._current.steps(trigger.notify)
            self._current.policy.check_send(app.who, steps, "ipcrt.trigger")
        if asked.triggers:
            self._triggers.check_no_cycle(self._current.config, {name: asked}, [name])

    def _declare(self, app: App, call: Call, request: control.Declare) -> None:
        name = names.check_own_name(request.queue)
        self._current.policy.check_declare(app.who, name)
        if name in self._current.config.alias:
            raise Conflict(f"{name!r} is an alias in ipcrt.toml, so no queue can have that name")
        if queue := self._queues.by_name.get(name):
            if queue.kind is Kind.OWN:
                raise Conflict(
                    f"an app is connected as {name!r}; declare the queue before it connects"
                )
            self._definitions.check_agrees(queue, request.settings)
            # Another's declaration may be on its way to disk.
            self._storage.write([], call.answer)
            return
        self._check_rights(app, name, request.settings)
        if self._queues.standing_count >= MAX_QUEUES:
            raise Full(f"a system has at most {MAX_QUEUES:,} standing queues; delete some")
        queue = self._queues.create(name, Kind.STANDING, request.settings)
        self._definitions.change(queue, request.settings, call.answer)

    def _managed(self, app: App, address: str, redefining: bool) -> Queue:
        steps = self._current.steps(address)
        name, system = steps[0]
        # A queue that an alias has come to hide is still managed by its own name.
        if name not in self._queues.by_name or system != self._current.system:
            name = self._resolver.local_name(steps)
        if not (app.own_queue and name == app.name):
            self._current.policy.check_declare(app.who, name)
        queue = self._queues.find(name)
        queue.check_not_replicated("alter, purge and delete")
        if redefining and queue.configured:
            raise Conflict(
                f"{name!r} is defined in ipcrt.toml; change it there and run `ipcrt reload`"
            )
        if redefining and (name.startswith(names.RESERVED_PREFIX) or queue.kind is Kind.TEMPORARY):
            raise Denied(f"{name!r} is the runtime's own, and cannot be altered or deleted")
        return queue

    def _alter(self, app: App, call: Call, request: control.Alter) -> None:
        queue = self._managed(app, request.queue, redefining=True)
        self._check_rights(app, queue.name, request.settings)
        altered = queue.asked.altered(request.settings, request.reset)
        filled_in(queue.kind, altered)
        if queue.kind is Kind.OWN and self._topics.is_subscriber(queue):
            altered.check_can_subscribe()
        self._definitions.change(queue, altered, call.answer)

    def _delete(self, app: App, call: Call, request: control.Delete) -> None:
        queue = self._managed(app, request.queue, redefining=True)
        if queue.kind is Kind.OWN:
            raise Conflict(f"{queue.name!r} is an app's own queue, which goes when the app closes")
        self._definitions.delete(queue, call.answer)

    def _purge(self, app: App, call: Call, request: control.Purge) -> None:
        queue = self._managed(app, request.queue, redefining=False)
        lib.ipcrt_drain(ffi.NULL)
        count = lib.ipcrt_queue_purge(queue.core)
        lib.ipcrt_drain(ffi.NULL)
        if queue.kind is Kind.OWN:
            call.answer(count)
        else:
            self._storage.write([], lambda error: call.answer(error or count))

    def _info(self, app: App, call: Call, request: control.Info) -> None:
        steps = self._resolver.steps_for(app, request.queue)
        self._resolver.check_visible(app, steps)
        lib.ipcrt_drain(ffi.NULL)
        queue = self._queues.find(self._resolver.local_name(steps))
        queue.check_not_replicated("info")
        call.answer(queue.info())

    def _list_queues(self, app: App, call: Call, _: control.ListQueues) -> None:
        shown = (name for name, queue in self._queues.by_name.items() if not queue.traits.hidden)
        call.answer(sorted(name for name in shown if self._resolver.is_visible(app, name)))

    def _wait_for(self, app: App, call: Call, request: control.WaitFor) -> None:
        steps = self._current.steps(request.queue)
        self._resolver.check_visible(app, steps)
        name = self._resolver.local_name(steps)

        def answer() -> None:
            call.answer(name in self._queues.by_name)

        if name in self._queues.by_name:
            answer()
        else:
            self._awaiting_queue.add(name, min(request.timeout, 60), answer)

    def aliases_changed(self) -> None:
        """Answer every `wait_for`, so that the apps ask again under the new aliases."""
        self._awaiting_queue.release_all()

    def _retry(self, app: App, call: Call, request: control.Retry) -> None:
        resolver = self._resolver
        resolver.source(app, names.DEAD_QUEUE)
        letter = ffi.new("struct ipcrt_message *")
        found = lib.ipcrt_describe_dead(app.core, request.handle, request.serial, letter)
        origin = Origin.decode(origin_bytes(letter.origin)) if found else None
        # Handles are used again, and two senders' serials can be the same.
        if not origin or origin.id_prefix != request.id_prefix:
            raise Conflict("that dead letter is gone, or another app holds it")
        steps = self._current.steps(request.to or origin.to)
        if self._current.system != (system := steps[-1][1]) == origin.sender.partition("@")[2]:
            raise Conflict(
                f"{system!r} lets no other system speak for its app {origin.sender!r}, so the "
                "dead letter stays; send its body there as a new message"
            )
        queue = resolver.destination(app.who, steps, origin.type or None)
        interned = intern(resolver.target(origin, steps, queue).origin)
        moved = lib.ipcrt_retry(request.handle, queue.core, interned)
        lib.ipcrt_origin_release(interned)
        if not moved:
            raise Full(f"{queue.name!r} has no place for it now, so the dead letter stays")
        self._storage.write([], call.answer)
