"""Running a system from Python."""

import os
import shutil
import tempfile
from pathlib import Path
from subprocess import Popen
from typing import IO, Any, Self

from ipcrt._base import kernel
from ipcrt._base.home import Home
from ipcrt._client.app import App, connect
from ipcrt._client.launch import start_supervisor
from ipcrt._client.operation import run


class Runtime:
    """Runs a system for the length of a `with` block, in a temporary home if none is given.

    The system ends with the process that started it, however that ends. It logs to standard error.
    """

    __module__ = "ipcrt"

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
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

    def connect(self, name: str | None = None, **options: Any) -> App:
        """`ipcrt.connect` to this system."""
        return connect(name, home=self.home, **options)

    def start(self, log: IO[bytes] | None = None) -> None:
        """Start the system unless it is running, and return once it serves.

        `log` is a file for it to write to, in place of this process's output.
        """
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
        self.stop()
        if self._is_temporary and os.getpid() == self._owner_pid:
            shutil.rmtree(self.home, ignore_errors=True)
