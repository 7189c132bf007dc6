"""Starting the runtime's processes, and the pipe on which each says how its start went.

A process that is ready writes one byte to its `--ready-fd` and closes it. One that cannot start
may write the reason instead; the supervisor puts its exit status and a space before that.
"""

import os
import site
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import ipcrt
from ipcrt._base import exit_codes
from ipcrt._base.home import Home
from ipcrt._client.operation import FOREVER, Operation
from ipcrt.errors import NoRuntime

READY = b"\n"


def python_command(module: str, home: Home) -> list[str]:
    # -P: a file in the working folder must not stand in for a module.
    return [sys.executable, "-P", "-m", module, "--home", home.path]


def environment() -> dict[str, str]:
    """This process's environment, in which a new Python finds this copy of ipcrt."""
    variables = dict(os.environ)
    root = os.path.dirname(os.path.dirname(ipcrt.__file__))
    paths = [path for path in variables.get("PYTHONPATH", "").split(os.pathsep) if path]
    if root not in [*site.getsitepackages(), site.getusersitepackages(), *paths]:
        variables["PYTHONPATH"] = os.pathsep.join([root, *paths])
    return variables


def start_supervisor(
    home: Home, options: Sequence[str], fds: Sequence[int] = (), log: IO[bytes] | None = None
) -> "Operation[subprocess.Popen[bytes]]":
    """Return a supervisor that is serving, or raise the reason why it is not."""
    reader, writer = socket.socketpair()
    with reader:
        with writer:
            writer.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            ready_fd = writer.fileno()
            process = subprocess.Popen(
                [
                    *python_command("ipcrt._daemon.supervisor", home),
                    "--ready-fd",
                    str(ready_fd),
                    *options,
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(),
                pass_fds=[ready_fd, *fds],
                start_new_session=True,  # Ctrl-C is for the caller, which may want to flush.
            )
        try:
            _raise_unless_ready((yield from _report_on(reader)), home)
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


def failure_report(code: int, reason: str) -> bytes:
    return f"{code} {reason}".encode(errors="replace")


def _raise_unless_ready(report: bytes, home: Home) -> None:
    if not report:
        raise NoRuntime(f"the runtime of {home.path} stopped while starting; its log says why")
    if report != READY:
        code, _, reason = report.decode(errors="replace").partition(" ")
        raise exit_codes.error_for(int(code), reason)
