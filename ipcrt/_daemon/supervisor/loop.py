"""Waits for signals and for children to start and end, and acts on each."""

import logging
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ipcrt._base import exit_codes, signals
from ipcrt._daemon.supervisor import descendants
from ipcrt._daemon.supervisor.child import Child

log = logging.getLogger("ipcrt.supervisor")

MAX_FIRST_STARTS = 3
MAX_LOG_BYTES = 2**20
LOG_CHECK_SECONDS = 2
STOP_SECONDS = 30.0  # for each of a stop's two stages
_STOP_WHILE_STARTING_SECONDS = 2.0
_KILL_SECONDS = 5.0
MAX_STOP_SECONDS = 2 * (STOP_SECONDS + _KILL_SECONDS)  # The unit's TimeoutStopSec exceeds it.
_FINAL_FAILURES = {
    os.EX_CONFIG: "cannot use the configuration",
    os.EX_IOERR: "cannot open the store",
}
_SIGNALS = *signals.STOP, signal.SIGHUP, signal.SIGUSR1, signal.SIGCHLD


class Supervisor:
    """Runs `children` until a signal, an essential child or the end of `parent_fd` says stop."""

    def __init__(
        self, children: Sequence[Child], parent_fd: int | None = None, log_path: str | None = None
    ) -> None:
        self._children = children
        self._parent_fd = parent_fd
        self._log_path = log_path
        self._running = True
        self._signal_fd = signals.open_pipe(_SIGNALS)

    def run(self, on_ready: Callable[[], None]) -> None:
        """Return when it is time to stop. Raises if an essential child cannot run."""
        announced = False
        while self._running:
            if self._has_served() and not announced:
                announced = True
                on_ready()
            self._handle_events()
            if self._running:
                self._start_due_children()

    def _has_served(self) -> bool:
        return all(child.has_served for child in self._children if child.essential)

    def stop_children(self) -> bool:
        """The essential ones go last. Returns whether all went in order."""
        signals.block()  # Python's exit restores the default actions.
        others = _stop_together([child for child in self._children if not child.essential])
        return _stop_together([child for child in self._children if child.essential]) and others

    def _missing_children(self) -> list[Child]:
        return [child for child in self._children if child.wanted and child.process is None]

    def _start_due_children(self) -> None:
        for child in self._missing_children():
            if child.start_at <= time.monotonic():
                try:
                    child.start()
                except OSError as error:
                    self._restart(child, f"could not be started ({error})")

    def _handle_events(self) -> None:
        poller = select.poll()
        for fd in (self._signal_fd, self._parent_fd, *(c.ready_pipe for c in self._children)):
            if fd is not None:
                poller.register(fd, select.POLLIN)
        waits = [c.start_at - time.monotonic() for c in self._missing_children()]
        if self._log_path:
            _rotate_if_long(self._log_path)
            waits.append(LOG_CHECK_SECONDS)
        readable = dict(poller.poll(max(min(waits), 0) * 1000 if waits else None))
        received = os.read(self._signal_fd, 4096) if self._signal_fd in readable else b""
        for child in self._children:  # After the signals, since a report comes before its SIGUSR1.
            child.read_report()
        if set(received).intersection(signals.STOP) or self._parent_fd in readable:
            self._running = False
            return
        for child in self._children:
            if signal.SIGHUP in received and child.essential:
                child.reload()
            # The dispatcher has put a configuration in force.
            if signal.SIGUSR1 in received and self._has_served():
                child.follow_configuration()
        self._reap()

    def _reap(self) -> None:
        # A supervisor that is PID 1 of a container also gets the children of others.
        descendants.reap(child.process for child in self._children if child.process)
        for child in self._children:
            if child.process and child.process.returncode is not None:
                self._handle_exit(child, child.process.returncode)

    def _handle_exit(self, child: Child, code: int) -> None:
        child.read_report()
        if child.essential and code == 0:
            self._running = False
        elif child.essential and code in _FINAL_FAILURES:
            summary = f"the {child.name} {_FINAL_FAILURES[code]}; the log says why"
            raise exit_codes.error_for(code, child.failure or summary)
        elif not child.wanted:
            child.schedule_restart()
        elif code < 0:
            self._restart(child, f"was ended by signal {-code} ({signal.strsignal(-code)})")
        else:
            self._restart(child, f"exited with status {code}")

    def _restart(self, child: Child, what_happened: str) -> None:
        if child.essential and not child.has_served and child.starts >= MAX_FIRST_STARTS:
            reason = f"the {child.name} {what_happened} at each of {child.starts} starts"
            raise exit_codes.error_for(exit_codes.FAILURE, f"{reason}; the log says why")
        delay = child.schedule_restart()
        log.error("the %s %s; starting it again in %.2f s", child.name, what_happened, delay)


def _rotate_if_long(path: str) -> None:
    """Keep the log of a system started on demand short, since nobody else looks after it."""
    # Copied, not renamed: every child and each trigger's program holds the file open.
    with suppress(OSError):  # Such as a full disk. The next check tries again.
        if os.path.getsize(path) > MAX_LOG_BYTES:
            shutil.copyfile(path, f"{path}.1")
            os.truncate(path, 0)


def _stop_together(children: Sequence[Child]) -> bool:
    """Returns whether none had to be killed while serving, and no essential one failed."""
    started, in_order = time.monotonic(), True
    for child in children:
        child.terminate()
    for child in children:
        # Only an essential child has anything to clear away before it is ready.
        if _ends_by(child, started + (_STOP_WHILE_STARTING_SECONDS if child.essential else 0)):
            continue
        child.read_report()
        if child.ready_since is not None and not _ends_by(child, started + STOP_SECONDS):
            log.error("killed the %s, which had not stopped in %d s", child.name, STOP_SECONDS)
            in_order = False
        if child.process:
            child.process.kill()
    deadline = time.monotonic() + _KILL_SECONDS  # It may be in a call that no signal ends.
    ended = all(_ends_by(child, deadline) for child in children)
    statuses = [child.process.returncode for child in children if child.essential and child.process]
    return ended and in_order and max(statuses, default=0) <= 0


def _ends_by(child: Child, deadline: float) -> bool:
    try:
        if child.process:
            child.process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return False
    return True
