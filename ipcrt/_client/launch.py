"""Starting a supervisor: for a `Runtime`, or on demand for the default home."""

import fcntl
import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._client.operation import FOREVER, Operation, sleep
from ipcrt.errors import NoRuntime

_POLL_SECONDS = 0.005


def start_supervisor(
    home: Home, options: Sequence[str], fds: Sequence[int] = (), log: IO[bytes] | None = None
) -> Operation[subprocess.Popen[bytes]]:
    """Return a supervisor that is serving, or raise the reason why it is not."""
    reader, writer = socket.socketpair()
    with reader:
        with writer:
            writer.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            ready_fd = writer.fileno()
            command = processes.python_command(processes.SUPERVISOR, home)
            process = subprocess.Popen(
                [*command, "--ready-fd", str(ready_fd), *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=processes.environment(),
                pass_fds=[ready_fd, *fds],
                start_new_session=True,  # Ctrl-C is for the caller, which may want to flush.
            )
        try:
            processes.raise_unless_ready((yield from _report_on(reader)), home)
        except BaseException:
            process.terminate()
            process.wait()
            raise
    return process


def _report_on(reader: socket.socket) -> Operation[bytes]:
    reader.setblocking(False)
    while True:
        with suppress(BlockingIOError):
            return reader.recv(65536)
        yield reader, 0, FOREVER, None


def start_on_demand(home: Home) -> Operation[None]:
    """Return once `home` is served, by a detached runtime started now if there is none."""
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
    try:
        home.connect().close()
    except (FileNotFoundError, ConnectionRefusedError):
        with open(home.log_path, "ab") as log:
            launcher = yield from start_supervisor(home, ["--on-demand"], log=log)
        launcher.wait()  # It has forked and left.
