"""`JoinableQueue`. The dispatcher counts the tasks, so no process's death can spoil the count."""

from typing import TypeVar

from ipcrt._client.operation import run
from ipcrt._client.queue.plain import UNCONNECTED, Queue
from ipcrt._core import lib
from ipcrt._protocol import control

T = TypeVar("T")
_FINISH: int = lib.IPCRT_FINISH


class JoinableQueue(Queue[T]):
    """A `Queue` whose items are tasks, unfinished until `task_done` is called for them."""

    __module__ = "ipcrt"

    def task_done(self) -> None:
        """Count one task as finished. Any process may call it."""
        if self._app is not UNCONNECTED:
            connection = self._app._reconnector.connection
            feed = connection.feeds.get(self._name) if connection.usable else None
            if feed and feed.in_hand > 0:  # Too few only costs time.
                feed.in_hand -= 1
                if not feed.delegated and connection.post(_FINISH, 0, feed.slot):
                    return
        request = control.FinishTask(self._name)
        if not self._call(lambda app: run(app._reconnector.call_once(request, bool))):
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        """Wait until every task is finished, but for those that a killed process had got."""
        self._call(lambda app: run(app._reconnector.call(control.JoinTasks(self._name))))
