"""When a command that waits for messages stops: on a signal, or with the reader of its output."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ipcrt._cli import output

_GRACE_SECONDS = 0.5
_REPEAT_SECONDS = 0.1


class ReaderWatch:
    """Within `with watch:`, the process exits as soon as its output has lost its reader."""

    def __init__(self) -> None:
        self._is_active = self._has_gone = False
        signal.signal(signal.SIGPIPE, self._exit_if_gone)
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> None:
        self._is_active = True
        self._exit_if_gone()

    def __exit__(self, *exception: object) -> None:
        self._is_active = False

    def _exit_if_gone(self, *_: object) -> None:
        if self._is_active and self._has_gone:
            self._is_active = False
            sys.exit(output.CLOSED_PIPE_STATUS)

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        output.poll(None)
        self._has_gone = True
        # A signal that comes just before the main thread's wait does not interrupt it.
        while True:
            if self._is_active:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGPIPE)
            time.sleep(_REPEAT_SECONDS)


class StopSignals:
    """SIGINT, SIGTERM and SIGHUP exit at once within `with signals:`.

    Elsewhere they allow a moment for the current step, so that a message is not left half done.
    """

    def __init__(self) -> None:
        self._is_active = False
        self._pending: int | None = None
        self._repeats_until = 0.0

    def __enter__(self) -> None:
        self._is_active = True
        self._exit_if_pending()

    def __exit__(self, *exception: object) -> None:
        self._is_active = False

    @contextmanager
    def handling(self) -> Iterator[None]:
        signal.signal(signal.SIGALRM, self._exit_if_pending)
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)
        try:
            yield
        finally:
            self._exit_if_pending()

    def _handle(self, number: int, _: object) -> None:
        # `timeout`, and a terminal that closes, send their signal twice.
        if (now := time.monotonic()) < self._repeats_until:
            return
        self._pending, self._repeats_until = number, now + _GRACE_SECONDS
        if self._is_active:
            self._exit_if_pending()
        signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS)

    def _exit_if_pending(self, *_: object) -> None:
        number, self._pending = self._pending, None
        if number:
            signal.setitimer(signal.ITIMER_REAL, 0)
            sys.exit(128 + number)
