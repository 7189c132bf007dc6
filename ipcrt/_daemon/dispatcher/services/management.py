"""Answering the requests by which apps manage queues, under the policy."""

from collections.abc import Callable

from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App, intern, origin_bytes
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.dispatcher.queues.definitions import MAX_QUEUES, Standing
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues, filled_in
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Conflict, Denied, Full, not_on_a_broker


class Management:
    def __init__(
        self, loop: Loop, directory: Directory, queues: Queues, storage: Storage, standing: Standing
    ) -> None:
        self._loop, self._directory, self._queues = loop, directory, queues
        self._storage, self._standing = storage, standing
        self._awaited: dict[str, set[Callable[[], None]]] = {}
        queues.on_created.append(lambda queue: self._answer_waiting(queue.name))

    def _check_rights(self, app: App, name: str, asked: QueueSettings) -> None:
        for pattern in asked.topics or ():
            self._directory.policy.check_subscribe(app.who, pattern, wholly=True)
        for trigger in asked.triggers or ():
            if trigger.notify is None:
                raise Denied("a trigger that runs a program can be set only in ipcrt.toml")
            steps = self._directory.steps(trigger.notify)
            self._directory.policy.check_send(app.who, steps, "ipcrt.trigger")
        if asked.triggers:
            self._standing.check_no_cycle(self._directory.config, {name: asked}, [name])

    def declare(self, asked: Asked, request: control.Declare) -> None:
        app, name = asked.peer.app, names.check_own_name(request.queue)
        self._directory.policy.check_declare(app.who, name)
        if name in self._directory.config.alias:
            raise Conflict(f"{name!r} is an alias in ipcrt.toml, so no queue can have that name")
        if queue := self._queues.by_name.get(name):
            if queue.kind == "own":
                raise Conflict(
                    f"an app is connected as {name!r}; declare the queue before it connects"
                )
            self._standing.check_agrees(queue, request.settings)
            # Another's declaration may be on its way to disk.
            self._storage.write([], asked.answer)
            return
        self._check_rights(app, name, request.settings)
        if self._queues.standing_count >= MAX_QUEUES:
            raise Full(f"a system has at most {MAX_QUEUES:,} standing queues; delete some")
        queue = self._queues.create(name, "standing", request.settings)
        self._standing.change(queue, request.settings, asked.answer)

    def _managed(self, app: App, address: str, redefining: bool) -> Queue:
        directory = self._directory
        steps = directory.steps(address)
        # A queue that an alias has come to hide is still managed by its own name.
        name = (
            steps[0][0]
            if steps[0][0] in self._queues.by_name and steps[0][1] == directory.system
            else directory.local_name(steps)
        )
        if not (app.own_queue and name == app.name):
            directory.policy.check_declare(app.who, name)
        queue = self._queues.find(name)
        if queue.kind == "replicated":
            raise not_on_a_broker("alter, purge and delete", name)
        if redefining and queue.configured:
            raise Conflict(
                f"{name!r} is defined in ipcrt.toml; change it there and run `ipcrt reload`"
            )
        if redefining and (name.startswith(names.RESERVED_PREFIX) or queue.kind == "temporary"):
            raise Denied(f"{name!r} is the runtime's own, and cannot be altered or deleted")
        return queue

    def alter(self, asked: Asked, request: control.Alter) -> None:
        queue = self._managed(asked.peer.app, request.queue, redefining=True)
        self._check_rights(asked.peer.app, queue.name, request.settings)
        altered = queue.asked.altered(request.settings, request.reset)
        filled_in(queue.kind, altered)
        if queue.kind == "own" and queue.topics:
            altered.check_can_subscribe()
        self._standing.change(queue, altered, asked.answer)

    def delete(self, asked: Asked, request: control.Delete) -> None:
        queue = self._managed(asked.peer.app, request.queue, redefining=True)
        if queue.kind == "own":
            raise Conflict(f"{queue.name!r} is an app's own queue, which goes when the app closes")
        self._standing.delete(queue, asked.answer)

    def purge(self, asked: Asked, request: control.Purge) -> None:
        queue = self._managed(asked.peer.app, request.queue, redefining=False)
        lib.ipcrt_drain(ffi.NULL)
        count = lib.ipcrt_queue_purge(queue.core)
        lib.ipcrt_drain(ffi.NULL)
        if queue.kind == "own":
            asked.answer(count)
        else:
            self._storage.write([], lambda error: asked.answer(error or count))

    def info(self, asked: Asked, request: control.Info) -> None:
        app: App = asked.peer.app
        steps = self._directory.steps_for(app, request.queue)
        self._directory.check_visible(app, steps)
        lib.ipcrt_drain(ffi.NULL)
        queue = self._queues.find(self._directory.local_name(steps))
        if queue.kind == "replicated":
            raise not_on_a_broker("info", queue.name)
        asked.answer(queue.info())

    def list_all(self, asked: Asked, _: control.ListQueues) -> None:
        def visible(name: str) -> bool:
            try:
                self._directory.check_visible(asked.peer.app, [(name, self._directory.system)])
            except Denied:
                return False
            return True

        asked.answer(
            sorted(
                name
                for name, queue in self._queues.by_name.items()
                if not queue.hidden and visible(name)
            )
        )

    def wait_for(self, asked: Asked, request: control.WaitFor) -> None:
        steps = self._directory.steps(request.queue)
        self._directory.check_visible(asked.peer.app, steps)
        name = self._directory.local_name(steps)

        def answer() -> None:
            timer.cancel()
            self._awaited[name].remove(answer)
            if not self._awaited[name]:
                del self._awaited[name]
            asked.answer(name in self._queues.by_name)

        if name in self._queues.by_name:
            asked.answer(True)
            return
        timer = self._loop.call_later(min(request.timeout, 60), answer)
        self._awaited.setdefault(name, set()).add(answer)

    def aliases_changed(self) -> None:
        """Those who wait for a name ask again."""
        for name in list(self._awaited):
            self._answer_waiting(name)

    def _answer_waiting(self, name: str) -> None:
        for answer in list(self._awaited.get(name, ())):
            answer()

    def retry(self, asked: Asked, request: control.Retry) -> None:
        app, directory = asked.peer.app, self._directory
        directory.source(app, names.DEAD_QUEUE)
        letter = ffi.new("struct ipcrt_message *")
        found = lib.ipcrt_describe_dead(app.core, request.handle, request.serial, letter)
        origin = Origin.decode(origin_bytes(letter.origin)) if found else None
        # Handles are used again, and two senders' serials can be the same.
        if not origin or origin.id_prefix != request.id_prefix:
            raise Conflict("that dead letter is gone, or another app holds it")
        steps = directory.steps(request.to or origin.to)
        if directory.system != (system := steps[-1][1]) == origin.sender.partition("@")[2]:
            raise Conflict(
                f"{system!r} lets no other system speak for its app {origin.sender!r}, so the "
                "dead letter stays; send its body there as a new message"
            )
        queue = directory.destination(app.who, steps, origin.type or None)
        interned = intern(directory.addressed(origin, steps, queue))
        moved = lib.ipcrt_retry(request.handle, queue.core, interned)
        lib.ipcrt_origin_release(interned)
        if not moved:
            raise Full(f"{queue.name!r} has no place for it now, so the dead letter stays")
        self._storage.write([], asked.answer)
