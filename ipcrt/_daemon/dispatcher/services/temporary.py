"""Temporary queues, which `ipcrt.Queue` is made of, and their tasks.

Any app may take from one, and taking is final. It lasts while some process holds the write end of
the pipe that came with its declaration, so the kernel counts its users through forks and kills.
"""

import os
import secrets
from collections import defaultdict
from functools import partial

from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App, Apps
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import Quotas, out_of_descriptors
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._protocol import control
from ipcrt._protocol.settings import QueueSettings

_HANG_UP_ONLY = 0  # A hang-up is reported whatever is asked for.


class TemporaryQueues:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        quotas: Quotas,
        queues: Queues,
        apps: Apps,
        handlers: Handlers,
    ) -> None:
        self._loop, self._current, self._quotas, self._queues = loop, current, quotas, queues
        self._joining: dict[int, list[tuple[Queue, Call]]] = defaultdict(list)
        loop.on_notice[lib.IPCRT_TASKS_DONE] = lambda notice: self._review_joins(notice.subject)
        apps.on_leaving.append(_write_off_tasks)
        handlers.for_apps(control.DeclareTemporary, self._declare)
        handlers.for_apps(control.FinishTask, self._finish_task)
        handlers.for_apps(control.JoinTasks, self._join)

    def _declare(self, app: App, call: Call, request: control.DeclareTemporary) -> None:
        self._current.policy.check_admin(app.who)
        self._quotas.check_descriptors(newcomer=True)
        if not call.fds:
            raise out_of_descriptors()
        if not descriptors.is_pipe(call.fds[0]):
            raise ValueError("a temporary queue needs the read end of a pipe")
        name = f"temporary-{secrets.token_hex(8)}"
        queue = self._queues.create(name, Kind.TEMPORARY, QueueSettings(size=request.size))
        pipe = call.fds.pop(0)
        self._quotas.count_descriptors(1)
        self._loop.watch(
            pipe, partial(self._delete, queue, pipe, app.connection.uid), _HANG_UP_ONLY
        )
        call.answer(name)

    def _delete(self, queue: Queue, pipe: int, uid: int) -> None:
        if not descriptors.is_ready(pipe, _HANG_UP_ONLY):  # An earlier descriptor had this number.
            return
        self._loop.unwatch(pipe)
        descriptors.in_thread(uid, partial(os.close, pipe))  # A splice can hold the pipe's lock.
        self._quotas.count_descriptors(-1)
        for _, call in self._joining.pop(queue.number, ()):
            call.answer()
        self._queues.delete(queue, 0)

    def _find(self, app: App, name: str) -> Queue:
        self._current.policy.check_admin(app.who)
        return self._queues.find(name)

    def _finish_task(self, app: App, call: Call, request: control.FinishTask) -> None:
        queue = self._find(app, request.queue)
        lib.ipcrt_drain(ffi.NULL)
        own = next(
            (feed.core for feed in queue.feeds if feed.connection is app.connection), ffi.NULL
        )
        finished = lib.ipcrt_task_finish(queue.core, own)
        for feed in queue.feeds:
            lib.ipcrt_tasks_inform(feed.core)
        call.answer(finished)

    def _join(self, app: App, call: Call, request: control.JoinTasks) -> None:
        queue = self._find(app, request.queue)
        self._joining[queue.number].append((queue, call))
        self._review_joins(queue.number)

    def _review_joins(self, number: int) -> None:
        lib.ipcrt_drain(ffi.NULL)  # A task may be waiting in a lane.
        joining = self._joining.get(number)
        if joining and lib.ipcrt_tasks_join(joining[0][0].core):
            for _, call in self._joining.pop(number):
                call.answer()


def _write_off_tasks(app: App, orderly: bool) -> None:
    """Nobody should wait for an app that has died to finish what it took."""
    for feed in app.feeds.values():
        if not orderly and feed.queue.kind is Kind.TEMPORARY:
            lib.ipcrt_tasks_write_off(feed.core)
