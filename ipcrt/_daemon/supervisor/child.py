"""One supervised process, through all its restarts."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial

from ipcrt._base import processes, signals
from ipcrt._daemon.supervisor import descendants

FIRST_DELAY_SECONDS = 0.02
MAX_DELAY_SECONDS = 5.0
MAX_DELAY_AFTER_SERVING_SECONDS = 0.5
HEALTHY_AFTER_SECONDS = 2.0


class Child:
    """`command` is run with `--ready-fd N`, and with `--restarted` once it has served before.

    When an `essential` child exits with status 0, or with one that restarting cannot cure, the
    whole runtime ends. A child with `needed` runs only while that says so; it is asked whenever
    the dispatcher has put a configuration in force.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        fds: Sequence[int] = (),
        essential: bool = False,
        needed: Callable[[], bool] | None = None,
    ) -> None:
        self.name = name
        self.essential = essential
        self.needed = needed
        self.wanted = needed is None
        self.process: subprocess.Popen[bytes] | None = None
        self.ready_pipe: int | None = None
        self.ready_since: float | None = None
        self.has_served = False
        self.starts = 0
        self.start_at = 0.0
        self.failure = ""
        self._command = command
        self._fds = fds
        self._delay = 0.0
        self._reload_pending = False

    def start(self) -> None:
        self.starts += 1
        self.failure = ""
        restarted = ["--restarted"] if self.has_served else []
        reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            self.process = subprocess.Popen(
                [*self._command, "--ready-fd", str(writer), *restarted],
                stdin=subprocess.DEVNULL,
                pass_fds=[writer, *self._fds],
                start_new_session=True,  # Ctrl-C reaches it only as an orderly stop.
                preexec_fn=partial(_prepare, os.getpid()),
            )
        except BaseException:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self.ready_pipe = reader

    def read_report(self) -> None:
        """Learn whether the start succeeded, if the process has reported yet."""
        if self.ready_pipe is None:
            return
        try:
            report = os.read(self.ready_pipe, 65536)
        except BlockingIOError:
            return
        os.close(self.ready_pipe)
        self.ready_pipe = None
        if len(report) != len(processes.READY):
            self.failure = report.decode(errors="replace")
            return
        self.ready_since, self.has_served = time.monotonic(), True
        if self._reload_pending:
            self.reload()

    def reload(self) -> None:
        # A process that ends before it is ready, or is not there yet, would lose the signal.
        self._reload_pending = self.ready_since is None
        if self.process and not self._reload_pending:
            self.process.send_signal(signal.SIGHUP)

    def follow_configuration(self) -> None:
        if self.needed is None:
            return
        self.wanted = self.needed()
        if self.process and self.wanted:
            self.reload()
        elif self.process:
            self.process.terminate()

    def schedule_restart(self) -> float:
        """Forget the process that has ended, and return the wait before the next."""
        now, max_delay = time.monotonic(), MAX_DELAY_SECONDS
        if self.ready_since is not None:
            healthy = now - self.ready_since >= HEALTHY_AFTER_SECONDS
            max_delay = FIRST_DELAY_SECONDS if healthy else MAX_DELAY_AFTER_SERVING_SECONDS
        self._delay = min(max(self._delay * 2, FIRST_DELAY_SECONDS), max_delay)
        self.process = self.ready_since = None
        self.start_at = now + self._delay
        return self._delay

    def terminate(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.send_signal(signal.SIGCONT)


def _prepare(supervisor_pid: int) -> None:
    signals.block()
    descendants.die_with(supervisor_pid)
