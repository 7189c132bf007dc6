"""Running a system from Python.

`import ipcrt` loads this module, so what only a start needs is imported when it is needed.
"""

import os
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Self

import ipcrt
from ipcrt._base import kernel
from ipcrt._base.home import Home
from ipcrt._client.operation import Operation, run, sleep
from ipcrt.errors import NoRuntime

if TYPE_CHECKING:
    from subprocess import Popen

_POLL_SECONDS = 0.005


class Runtime:
    """Runs a system for the length of a `with` block, in a temporary home if none is given.

    The system ends with the process that started it, however that ends. It logs to standard error.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        import tempfile
        from pathlib import Path

        self._is_temporary = home is None
        self._home = Home.locate(tempfile.mkdtemp(prefix="ipcrt-") if home is None else home)
        self._owner_pid = os.getpid()
        self._supervisor: Popen[bytes] | None = None
        self.home = Path(self._home.path)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The supervisor's process id, while it runs."""
        running = self._supervisor if self._supervisor and self._supervisor.poll() is None else None
        return running.pid if running else None

    def connect(self, name: str | None = None, **options: Any) -> "ipcrt.App":
        """`ipcrt.connect` to this system."""
        return ipcrt.connect(name, home=self.home, **options)

    def start(self, log: IO[bytes] | None = None) -> None:
        """Start the system unless it is running, and return once it serves.

        `log` is a file for it to write to, in place of this process's output.
        """
        from ipcrt._client.launch import start_supervisor

        if self.pid is not None:
            return
        self._owner_pid = os.getpid()
        # A pidfd stands for exactly this process. A parent-death signal would come when the
        # calling thread ends, and a pipe would be held open by forked children.
        parent = kernel.pidfd(self._owner_pid)
        options = ["--parent-fd", str(parent), *(["--temporary"] if self._is_temporary else [])]
        try:
            self._supervisor = run(start_supervisor(self._home, options, [parent], log))
        finally:
            os.close(parent)

    def stop(self) -> None:
        """Stop the system in order, and keep its home for another `start`."""
        if self._supervisor and os.getpid() == self._owner_pid:
            self._supervisor.terminate()
            self._supervisor.wait()

    def close(self) -> None:
        """Stop the system and remove its home, if temporary. In a forked child, do nothing."""
        import shutil

        self.stop()
        if self._is_temporary and os.getpid() == self._owner_pid:
            shutil.rmtree(self.home, ignore_errors=True)


def start_on_demand(home: Home) -> Operation[None]:
    """Return once `home` is served, by a detached runtime started now if there is none."""
    import fcntl

    try:
        home.prepare()
        with open(os.path.join(home.data_path, "start.lock"), "wb") as turn:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                yield from sleep(_POLL_SECONDS)
            try:
                yield from _start_unless_served(home)
            finally:
                fcntl.flock(turn, fcntl.LOCK_UN)  # Closing is not enough if a thread has forked.
    except OSError as error:
        raise NoRuntime(
            f"cannot start a runtime in {home.path}: {error}. "
            "Run `ipcrt serve --home FOLDER` on a writable folder, and set IPCRT_HOME to it"
        ) from error


def _start_unless_served(home: Home) -> Operation[None]:
    from ipcrt._client.launch import start_supervisor

    try:
        home.connect().close()
    except (FileNotFoundError, ConnectionRefusedError):
        with open(home.log_path, "ab") as log:
            launcher = yield from start_supervisor(home, ["--on-demand"], log=log)
        launcher.wait()  # It has forked and left.
