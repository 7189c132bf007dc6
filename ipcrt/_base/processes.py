"""The processes of a system: the module that each runs, how to start it, and its start report.

A process that is ready writes one byte to its `--ready-fd` and closes it. One that cannot start
may write the reason instead; the supervisor puts its exit status and a space before that.
"""

import os
import site
import sys

from ipcrt._base import exit_codes
from ipcrt._base.home import Home
from ipcrt.errors import NoRuntime

SUPERVISOR = "ipcrt._daemon.supervisor"
DISPATCHER = "ipcrt._daemon.dispatcher"
BRIDGE_MANAGER = "ipcrt._daemon.links.bridge"
RABBITMQ_GATEWAY = "ipcrt._daemon.gateways.rabbitmq"
STOMP_LISTENER = "ipcrt._daemon.gateways.stomp"
METRICS_ENDPOINT = "ipcrt._daemon.metrics"
TRIGGER_RUNNER = "ipcrt._daemon.supervisor.trigger_runner"

READY = b"\n"


def python_command(module: str, home: Home) -> list[str]:
    # -P: a file in the working folder must not stand in for a module.
    return [sys.executable, "-P", "-m", module, "--home", home.path]


def environment() -> dict[str, str]:
    """This process's environment, in which a new Python finds this copy of ipcrt."""
    variables = dict(os.environ)
    root = __file__.rsplit(os.sep, 3)[0]
    paths = [path for path in variables.get("PYTHONPATH", "").split(os.pathsep) if path]
    if root not in [*site.getsitepackages(), site.getusersitepackages(), *paths]:
        variables["PYTHONPATH"] = os.pathsep.join([root, *paths])
    return variables


def fill_closed_streams() -> None:
    """Otherwise a socket or a lock would take the free descriptor, and output would go into it."""
    # Input and output are opened the wrong way round, so that using them fails.
    streams = ("stdin", os.O_WRONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_RDWR, "w")
    for name, access, mode in streams:
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, access)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def failure_report(code: int, reason: str) -> bytes:
    return f"{code} {reason}".encode(errors="replace")


def raise_unless_ready(report: bytes, home: Home) -> None:
    """`report` is what the supervisor wrote to its `--ready-fd`."""
    if not report:
        raise NoRuntime(f"the runtime of {home.path} stopped while starting; its log says why")
    if report != READY:
        code, _, reason = report.decode(errors="replace").partition(" ")
        raise exit_codes.error_for(int(code), reason)
