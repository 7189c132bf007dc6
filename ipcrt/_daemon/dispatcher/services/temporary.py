"""Temporary queues, which `ipcrt.Queue` is made of, and their tasks.

Any app may take from one, and taking is final. It lasts while some process holds the write end of
the pipe that came with its declaration, so the kernel counts its users through forks and kills.
"""

import os
import secrets
import select
from collections import defaultdict
from functools import partial

from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.base import descriptors
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.quotas import Quotas, out_of_descriptors
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._protocol import control
from ipcrt._protocol.settings import QueueSettings

_HANG_UP_ONLY = 0  # A hang-up is reported whatever is asked for.


class Temporary:
    def __init__(self, loop: Loop, directory: Directory, queues: Queues, quotas: Quotas) -> None:
        self._loop, self._directory, self._queues, self._quotas = loop, directory, queues, quotas
        self._joining: dict[int, list[tuple[Queue, Asked]]] = defaultdict(list)
        loop.on_notice[lib.IPCRT_TASKS_DONE] = lambda notice: self._review_joins(notice.subject)

    def declare(self, asked: Asked, request: control.DeclareTemporary) -> None:
        self._directory.policy.check_admin(asked.peer.who)
        self._quotas.check_descriptors(newcomer=True)
        if not asked.fds:
            raise out_of_descriptors()
        if not descriptors.is_pipe(asked.fds[0]):
            raise ValueError("a temporary queue needs the read end of a pipe")
        name = f"temporary-{secrets.token_hex(8)}"
        queue = self._queues.create(name, "temporary", QueueSettings(size=request.size))
        pipe = asked.fds.pop(0)
        self._quotas.descriptors += 1
        self._loop.watch(pipe, partial(self._delete, queue, pipe, asked.peer.uid), _HANG_UP_ONLY)
        asked.answer(name)

    def _delete(self, queue: Queue, pipe: int, uid: int) -> None:
        hang_up = select.poll()
        hang_up.register(pipe, _HANG_UP_ONLY)
        if not hang_up.poll(0):  # The event was for an earlier descriptor with this number.
            return
        self._loop.unwatch(pipe)
        descriptors.in_thread(uid, partial(os.close, pipe))  # A splice can hold the pipe's lock.
        self._quotas.descriptors -= 1
        for _, asked in self._joining.pop(queue.number, ()):
            asked.answer()
        self._queues.delete(queue, 0)

    def _find(self, asked: Asked, name: str) -> Queue:
        self._directory.policy.check_admin(asked.peer.who)
        return self._queues.find(name)

    def finish_task(self, asked: Asked, request: control.FinishTask) -> None:
        queue = self._find(asked, request.queue)
        lib.ipcrt_drain(ffi.NULL)
        own = next((feed.core for feed in queue.feeds if feed.app is asked.peer.app), ffi.NULL)
        finished = lib.ipcrt_task_finish(queue.core, own)
        for feed in queue.feeds:
            lib.ipcrt_tasks_inform(feed.core)
        asked.answer(finished)

    def join(self, asked: Asked, request: control.JoinTasks) -> None:
        queue = self._find(asked, request.queue)
        self._joining[queue.number].append((queue, asked))
        self._review_joins(queue.number)

    def _review_joins(self, number: int) -> None:
        lib.ipcrt_drain(ffi.NULL)  # A task may be waiting in a lane.
        joining = self._joining.get(number)
        if joining and lib.ipcrt_tasks_join(joining[0][0].core):
            for _, asked in self._joining.pop(number):
                asked.answer()

    def write_off_tasks(self, app: App) -> None:
        """The app has died, so nobody should wait for it to finish what it took."""
        lib.ipcrt_drain(app.core)
        for feed in app.feeds.values():
            if feed.queue.kind == "temporary":
                lib.ipcrt_tasks_write_off(feed.core)
