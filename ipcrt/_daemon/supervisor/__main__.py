"""The supervisor's process: what `ipcrt serve`, `Runtime` and a start on demand all run."""

import argparse
import fcntl
import logging
import os
import select
import shutil
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ipcrt import _config as config
from ipcrt._base import exit_codes, signals
from ipcrt._base.home import Home
from ipcrt._client import launch
from ipcrt._daemon.common import logs
from ipcrt._daemon.supervisor.child import Child
from ipcrt._daemon.supervisor.loop import Supervisor
from ipcrt.errors import ConfigError, Conflict, Error

log = logging.getLogger("ipcrt.supervisor")

# A runtime that has just been stopped or killed holds the lock for a moment longer.
LOCK_PATIENCE_SECONDS = 2.0


class Announcer:
    """Tells whoever started the supervisor, a program or systemd, how it is doing."""

    def __init__(self, home: Home, ready_fd: int | None) -> None:
        self._home = home
        self._ready_fd = ready_fd
        # A Runtime inside someone's service must not speak for that service; nor may children.
        systemd = os.environ.pop("NOTIFY_SOCKET", None)
        self._systemd = systemd if ready_fd is None else None

    def ready(self) -> None:
        if not self._report(launch.READY):
            log.info("serving %s", self._home.path)
        self._notify_systemd("READY=1")

    def stopping(self) -> None:
        self._notify_systemd("STOPPING=1")

    def failed(self, code: int, reason: str) -> None:
        if not self._report(launch.failure_report(code, reason)):
            log.error("%s", reason)

    def _report(self, report: bytes) -> bool:
        if self._ready_fd is None:
            return False
        with suppress(BrokenPipeError), open(self._ready_fd, "wb") as pipe:
            pipe.write(report)
        self._ready_fd = None
        return True

    def _notify_systemd(self, state: str) -> None:
        if not self._systemd:
            return
        address = "\0" + self._systemd[1:] if self._systemd[0] == "@" else self._systemd
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), address)
        except OSError as error:
            log.warning("cannot notify systemd at %s: %s", self._systemd, error)


def lock_home(home: Home) -> int:
    """Return the descriptor that holds the lock. It is in data/, out of other users' reach."""
    lock = os.open(os.path.join(home.data_path, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
            continue
        os.ftruncate(lock, 0)
        os.write(lock, str(os.getpid()).encode())
        return lock
    holder = os.read(lock, 32).decode(errors="replace")
    raise Conflict(
        f"a runtime (pid {holder}) is already running in {home.path}; "
        "end it with `ipcrt stop`, or use another home"
    )


def children_of(home: Home, listener: int, lock: int, on_demand: bool) -> list[Child]:
    """The processes of a system, in the order in which they start."""
    command = [
        *launch.python_command("ipcrt._daemon.dispatcher", home),
        "--listen-fd",
        str(listener),
    ]
    if on_demand:
        command.append("--on-demand")
    # It shares the lock, so that no successor opens the store while it is still dying.
    dispatcher = Child("dispatcher", command, [listener, lock], essential=True)
    bridge = launch.python_command("ipcrt._daemon.links.bridge", home)
    metrics = launch.python_command("ipcrt._daemon.metrics", home)
    rabbitmq = launch.python_command("ipcrt._daemon.gateways.rabbitmq", home)
    has_links = partial(_needs, home, lambda settings: settings.needs_bridge_manager)
    has_endpoint = partial(_needs, home, lambda settings: settings.metrics.listen)
    stomp = launch.python_command("ipcrt._daemon.gateways.stomp", home)
    has_stomp = partial(_needs, home, lambda settings: settings.stomp.listen)
    return [
        dispatcher,
        Child("bridge manager", bridge, needed=has_links),
        Child("rabbitmq gateway", rabbitmq, needed=partial(_needs, home, config.Config.replicated)),
        Child("metrics endpoint", metrics, needed=has_endpoint),
        Child("STOMP listener", stomp, needed=has_stomp),
    ]


def _needs(home: Home, setting: Callable[[config.Config], object]) -> bool:
    try:
        return bool(setting(config.load_accepted(home)))
    except ConfigError as error:  # Such as a user who has gone since the dispatcher read it.
        log.error("%s", error)
        return True


def serve(home: Home, options: argparse.Namespace, announcer: Announcer) -> bool:
    """Returns whether the system stopped in order."""
    logs.setup("supervisor", config.load(home.config_path).log)
    home.prepare()
    lock = lock_home(home)
    # Held here, the socket keeps newcomers waiting while the dispatcher restarts. Only the exit
    # closes it: `close` could block on a descriptor that one of them has sent, and an exit cannot.
    listener = home.listen().detach()
    children = children_of(home, listener, lock, options.on_demand)
    log_path = home.log_path if options.on_demand else None
    supervisor = Supervisor(children, options.parent_fd, log_path)
    try:
        supervisor.run(announcer.ready)
    finally:
        announcer.stopping()
        with suppress(OSError):  # The home may be out of reach by now.
            home.remove_socket()
        in_order = supervisor.stop_children()
    return in_order


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ipcrt._daemon.supervisor")
    parser.add_argument("--home")
    parser.add_argument("--ready-fd", type=int, help="a pipe on which to report the start")
    parser.add_argument("--parent-fd", type=int, help="the pidfd of a process not to outlive")
    parser.add_argument("--temporary", action="store_true", help="remove the home when it ends")
    parser.add_argument("--on-demand", action="store_true", help="detach, and exit when idle")
    return parser.parse_args()


def main() -> int:
    signals.block()
    options = parse_options()
    home = Home.locate(options.home)
    if options.on_demand:
        if os.fork():
            os._exit(0)
        os.chdir("/")
    _open_closed_streams()
    logs.setup("supervisor", config.LogSettings())
    announcer = Announcer(home, options.ready_fd)
    try:
        in_order = serve(home, options, announcer)
    except (Error, OSError) as error:
        code = exit_codes.code_for(error)
        prefix = "" if isinstance(error, Error) else f"cannot serve {home.path}: "
        announcer.failed(code, f"{prefix}{error}")
        return code
    if options.temporary and _has_ended(options.parent_fd):
        shutil.rmtree(home.path, ignore_errors=True)
    return 0 if in_order else exit_codes.FAILURE


def _open_closed_streams() -> None:
    """Or the lock or the socket would take a free number, and the log be written to it."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _has_ended(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))


if __name__ == "__main__":
    sys.exit(main())
