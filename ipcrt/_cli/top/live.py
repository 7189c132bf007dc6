"""The live view. A thread takes the readings, so the keys work while one is slow to come."""

import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live

from ipcrt._cli import output
from ipcrt._cli.top.activity import Monitor, Reading
from ipcrt._cli.top.screen import Screen, View
from ipcrt.errors import Error

_LATE_SECONDS = 2.0
_KEY = re.compile(rb"\x1b[\[O][0-9;]*.|.", re.DOTALL)
_QUIT = b"q", b"Q", b"\x04"
_LINES = {b"j": 1, b"k": -1, b"\x1b[B": 1, b"\x1b[A": -1, b"\x1bOB": 1, b"\x1bOA": -1}
_PAGES = {b" ": 1, b"b": -1, b"\x1b[6~": 1, b"\x1b[5~": -1}


def is_possible() -> bool:
    return output.is_terminal() and sys.stdin.isatty() and not Console().is_dumb_terminal


class _Sampler(threading.Thread):
    def __init__(self, monitor: Monitor, first: Reading, interval: float, wake_fd: int) -> None:
        super().__init__(daemon=True)
        self.reading = first
        self._monitor, self._interval, self._wake_fd = monitor, interval, wake_fd
        self._failure = ""

    @property
    def problem(self) -> str:
        age = time.monotonic() - self.reading.time
        is_late = age > self._interval + _LATE_SECONDS
        return self._failure or (f"no reading for {age:.0f} s" if is_late else "")

    def run(self) -> None:
        while True:
            time.sleep(self._interval)
            try:
                self.reading, self._failure = self._monitor.read(), ""
            except (Error, OSError) as error:
                self._failure = str(error)
            os.write(self._wake_fd, b"\0")


def run(monitor: Monitor, first: Reading, interval: float) -> None:
    woken, wake = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(wake, b"\0"))
    (sampler := _Sampler(monitor, first, interval, wake)).start()
    console, view = Console(), View()
    with _single_keys() as keyboard, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            screen = Screen(*console.size, ascii_only=console.options.ascii_only)
            live.update(screen.draw(sampler.reading, view, sampler.problem), refresh=True)
            ready, _, _ = select.select([keyboard, woken], [], [], _LATE_SECONDS)
            if woken in ready:
                os.read(woken, 4096)
            if keyboard in ready and not _on_keys(os.read(keyboard, 4096), view, console.height):
                return


def _on_keys(typed: bytes, view: View, height: int) -> bool:
    """Returns whether to go on."""
    for key in _KEY.findall(typed):
        if key in _QUIT:
            return False
        if key == b"\t":
            view.next_table()
        elif rows := _LINES.get(key, 0) + _PAGES.get(key, 0) * (height // 2):
            view.scroll(rows)
    return bool(typed)


@contextmanager
def _single_keys() -> Iterator[int]:
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard, termios.TCSANOW)
    # After Ctrl-Z the shell has put the terminal back as it likes it.
    signal.signal(signal.SIGCONT, lambda *_: tty.setcbreak(keyboard, termios.TCSANOW))
    try:
        yield keyboard
    finally:
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)
