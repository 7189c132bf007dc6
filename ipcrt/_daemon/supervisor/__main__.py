"""The supervisor's process: what `ipcrt serve`, `Runtime` and a start on demand all run."""

import argparse
import fcntl
import os
import shutil
import sys
import time
from contextlib import suppress

from ipcrt import _config as config
from ipcrt._base import exit_codes, kernel, processes, signals
from ipcrt._base.home import Home
from ipcrt._daemon.common import logs
from ipcrt._daemon.supervisor.loop import Supervisor
from ipcrt._daemon.supervisor.notifier import Notifier
from ipcrt._daemon.supervisor.process_table import children_of
from ipcrt.errors import Conflict, Error

# A runtime that has just been stopped or killed holds the lock for a moment longer.
LOCK_TIMEOUT_SECONDS = 2.0


def lock_home(home: Home) -> int:
    """Return the descriptor that holds the lock. It is in data/, out of other users' reach."""
    lock = home.open_private("lock")
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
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


def serve(home: Home, options: argparse.Namespace, notifier: Notifier) -> bool:
    """Returns whether the system stopped in order."""
    logs.setup("supervisor", config.load(home.config_path).log)
    home.prepare()
    lock = lock_home(home)
    # Held here, the socket keeps new apps waiting while the dispatcher restarts. Only the exit
    # closes it: `close` could block on a descriptor that one of them has sent, and an exit cannot.
    listener = home.listen().detach()
    children = children_of(home, listener, lock, options.on_demand)
    log_path = home.log_path if options.on_demand else None
    supervisor = Supervisor(children, options.parent_fd, log_path)
    try:
        supervisor.run(notifier.ready)
    finally:
        notifier.stopping()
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
    processes.fill_closed_streams()
    logs.setup("supervisor", config.LogSettings())
    notifier = Notifier(home, options.ready_fd)
    try:
        in_order = serve(home, options, notifier)
    except (Error, OSError) as error:
        code = exit_codes.code_for(error)
        prefix = "" if isinstance(error, Error) else f"cannot serve {home.path}: "
        notifier.failed(code, f"{prefix}{error}")
        return code
    if options.temporary and kernel.is_readable(options.parent_fd):
        shutil.rmtree(home.path, ignore_errors=True)
    return 0 if in_order else exit_codes.FAILURE


if __name__ == "__main__":
    sys.exit(main())
