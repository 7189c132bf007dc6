"""The process that runs triggers' programs for one dispatcher, and ends them and all they start.

It outlasts a dispatcher that is killed, which is why it is a process of its own. Its standard input
is a socket to the dispatcher. Each line there is `[number, command, queue]` in JSON, and is
answered by `[number, None]` when the program has succeeded, or `[number, how it failed]`.
"""

import argparse
import fcntl
import logging
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec
import psutil

from ipcrt import _config as config
from ipcrt._base import signals
from ipcrt._base.home import Home
from ipcrt._daemon.common import logs
from ipcrt._daemon.common.log_stream import LogStream
from ipcrt._daemon.supervisor import descendants
from ipcrt.errors import ConfigError

log = logging.getLogger("ipcrt.triggers")

# From SIGTERM to SIGKILL. After a crash, the next dispatcher's programs wait for it.
STOP_GRACE_SECONDS, CRASH_GRACE_SECONDS = 5.0, 2.0
_POLL_SECONDS = 0.02
_OUTPUT_SECONDS = 1.0
_MARKER = "IPCRT_TRIGGER_RUNNER"


class _OutputPipe:
    """A pipe for the programs' output, which a stalled reader of the log cannot fill."""

    def __init__(self, stream: LogStream) -> None:
        self._stream = stream
        self._reader, self.writer = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def _copy(self) -> None:
        while data := os.read(self._reader, 65536):
            self._stream.write_bytes(data, _OUTPUT_SECONDS)

    def close(self) -> None:
        os.close(self.writer)
        self._thread.join(_OUTPUT_SECONDS)
        self._stream.drain()


class Runner:
    def __init__(self, home: Home, dispatcher: socket.socket, marker: str) -> None:
        self._home, self._dispatcher = home, dispatcher
        self._environment = os.environ | {"IPCRT_HOME": home.path, _MARKER: marker}
        self._programs: dict[subprocess.Popen[bytes], int] = {}  # with their numbers
        self._output, self._errors = _OutputPipe(LogStream(1)), _OutputPipe(logs.standard_error())
        self._signal_fd = signals.open_pipe([signal.SIGCHLD, *signals.STOP])
        descendants.adopt_orphans()

    def run(self) -> None:
        grace = CRASH_GRACE_SECONDS
        try:
            with suppress(ConnectionError):
                grace = self._serve()
        finally:
            self._end_descendants(grace)
            self._output.close()
            self._errors.close()

    def _serve(self) -> float:
        """Returns how long the programs get to end."""
        poller, unread = select.poll(), b""
        poller.register(self._signal_fd, select.POLLIN)
        poller.register(self._dispatcher, select.POLLIN)
        while True:
            events = dict(poller.poll())
            if self._signal_fd in events:
                if set(os.read(self._signal_fd, 4096)).intersection(signals.STOP):
                    return STOP_GRACE_SECONDS
                self._reap()
            if events.get(self._dispatcher.fileno(), 0) & select.POLLHUP:
                return CRASH_GRACE_SECONDS
            if self._dispatcher.fileno() in events:
                *lines, unread = (unread + self._dispatcher.recv(4096)).split(b"\n")
                for line in lines:
                    self._start(*msgspec.json.decode(line))

    def _start(self, number: int, command: list[str], queue: str) -> None:
        try:
            program = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output.writer,
                stderr=self._errors.writer,
                cwd=self._home.path,
                env=self._environment | {"IPCRT_QUEUE": queue},
                process_group=0,  # Its `kill 0` reaches no other.
                preexec_fn=partial(_prepare_program, os.getpid()),
            )
        except (OSError, ValueError) as error:
            self._answer(number, f"could not be started: {error}")
        else:
            self._programs[program] = number

    def _answer(self, number: int, failure: str | None) -> None:
        self._dispatcher.sendall(msgspec.json.encode((number, failure)) + b"\n")

    def _reap(self) -> bool:
        """Returns whether any descendant is left."""
        is_any_left = descendants.reap(self._programs)
        for program in [each for each in self._programs if each.returncode is not None]:
            failure = f"ended with status {program.returncode}" if program.returncode else None
            self._answer(self._programs.pop(program), failure)
        return is_any_left

    def _end_descendants(self, grace: float) -> None:
        self._programs.clear()
        find_all = partial(psutil.Process().children, recursive=True)
        deadline = time.monotonic() + grace
        _signal_all(find_all(), signal.SIGTERM, signal.SIGCONT)
        while self._reap() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if self._reap():
            log.warning("killing the triggers' programs that %g s of SIGTERM did not end", grace)
        while self._reap():
            _signal_all(find_all(), signal.SIGKILL)
            time.sleep(_POLL_SECONDS)


def _prepare_program(runner_pid: int) -> None:
    descendants.die_with(runner_pid)
    for number in signals.STOP:  # The runner's handlers would write to the runner's pipe.
        signal.signal(number, signal.SIG_DFL)
    signals.unblock(signal.valid_signals())


def _signal_all(processes: Iterable[psutil.Process], *numbers: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            for number in numbers:
                process.send_signal(number)


def _kill_marked(marker: str) -> None:
    """Kill what a killed runner has left: the processes with its marker in their environment."""
    while left := [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(_MARKER) == marker
    ]:
        _signal_all(left, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the programs of triggers.")
    parser.add_argument("--home", required=True)
    home = Home(parser.parse_args().home)
    logs.setup("trigger runner", config.LogSettings())
    with suppress(ConfigError):
        logs.setup("trigger runner", config.load_accepted(home).log)
    lock = home.open_private("triggers.lock")
    fcntl.flock(lock, fcntl.LOCK_EX)  # The last runner's programs count against `max_running`.
    if earlier := os.read(lock, 64).decode(errors="replace"):
        _kill_marked(earlier)
    marker = os.urandom(16).hex()
    with suppress(OSError):  # A full disk must not keep the queues from being drained.
        os.pwrite(lock, marker.encode(), 0)
    Runner(home, socket.socket(fileno=0), marker).run()
    signals.block()
    os.ftruncate(lock, 0)


if __name__ == "__main__":
    main()
