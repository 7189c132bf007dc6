"""The private runtime of a process's queues, and its connections to such runtimes."""

import threading
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Literal

from ipcrt import _glue
from ipcrt._base.home import Home
from ipcrt._client.app import App, new_reconnector
from ipcrt._client.connection import Lost
from ipcrt._client.operation import Operation, run
from ipcrt._client.runtime import Runtime
from ipcrt._protocol import control
from ipcrt.errors import Error, NoRuntime

# A queue without a maxsize is bounded by the machine alone.
_CONFIGURATION = f"quota = {{ memory = {2**61}, connections = {2**31 - 1} }}\n"
# Below zero, multiprocessing runs a finalizer after it has joined the children. Unlike `atexit`,
# it does so in children too.
_AFTER_ALL_ELSE = -1000


class Process:
    """What this process has opened. A forked child starts afresh."""

    def __init__(self) -> None:
        self.has_left = False
        self._lock = threading.RLock()
        self._runtime: Runtime | None = None
        self._apps: dict[str, App] = {}

    def own_home(self) -> str:
        """The home of this process's runtime, which is started if it is not running."""
        with self._lock:
            if self._runtime is None or self._runtime.pid is None:
                self._stop_runtime()
                self._runtime = _start_runtime()
                Finalize(None, self._leave, exitpriority=_AFTER_ALL_ELSE)
            return str(self._runtime.home)

    def app(self, home: str) -> App:
        if home not in self._apps:
            # Not `connect`, which would close it at exit while the queues are still in use.
            # `put` has no way to say that it does not know whether the item went.
            app = App(reconnector := new_reconnector(None, home, 0, {}, waits_for_status=True))
            run(reconnector.open(app))
            Finalize(None, self._leave, exitpriority=_AFTER_ALL_ELSE)
            if self._apps.setdefault(home, app) is not app:  # A thread or a handler was quicker.
                app.close()
        return self._apps[home]

    def _leave(self) -> None:
        """A child's threads are joined after this; its runtime then ends by itself, with it."""
        this = threading.current_thread()
        if any(t.is_alive() and not t.daemon and t is not this for t in threading.enumerate()):
            return
        self.has_left = True
        for app in list(self._apps.values()):
            with suppress(Error):
                app.close()
        self._stop_runtime()

    def _stop_runtime(self) -> None:
        if self._runtime:
            self._runtime.close()


def _start_runtime() -> Runtime:
    runtime = Runtime()
    home = Home(runtime.home)
    try:
        with open(home.config_path, "w") as configuration:
            configuration.write(_CONFIGURATION)
        with open(runtime.home / "ipcrt.log", "wb") as log:
            runtime.start(log)
    except BaseException:
        runtime.close()
        raise
    return runtime


def declare(app: App, size: int | Literal["unlimited"], pipe: int) -> Operation[str]:
    """Make a queue that lasts until the other end of `pipe` is closed, and return its name."""
    connection = yield from app._reconnector.current()
    try:
        name: str = yield from connection.call(control.DeclareTemporary(size), str, fds=[pipe])
    except Lost:
        raise NoRuntime("the queues' runtime stopped while this one was being made") from None
    return name


def process() -> Process:
    generation = _glue.generation()
    return _processes.get(generation) or _processes.setdefault(generation, Process())


# Those of ancestors are kept, so that a forked child does not take its parent's supervisor for a
# subprocess that it leaked.
_processes: dict[int, Process] = {}
