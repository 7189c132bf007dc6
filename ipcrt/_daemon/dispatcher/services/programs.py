"""The dispatcher's side of supervisor/trigger_runner.py, which it starts when first needed."""

import itertools
import logging
import select
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ipcrt._base import processes, signals
from ipcrt._base.home import Home
from ipcrt._daemon.dispatcher.base.loop import Loop

log = logging.getLogger("ipcrt.triggers")

_STOP_SECONDS = 10.0  # The runner needs longer only for a program that SIGKILL does not end.


class Programs:
    def __init__(self, loop: Loop, home: Home) -> None:
        self._loop, self._home = loop, home
        self._running: dict[int, Callable[[str | None], None]] = {}
        self._numbers = itertools.count()
        self._runner: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None
        self._unsent, self._unread = bytearray(), b""

    def __len__(self) -> int:
        return len(self._running)

    def start(self, command: list[str], queue: str, on_end: Callable[[str | None], None]) -> None:
        """`on_end` is later given None, or how the program failed. Raises OSError."""
        channel, number = self._channel or self._start_runner(), next(self._numbers)
        self._running[number] = on_end
        self._unsent += msgspec.json.encode((number, command, queue)) + b"\n"
        self._watch(channel)

    def _start_runner(self) -> socket.socket:
        command = processes.python_command(processes.TRIGGER_RUNNER, self._home)
        channel, theirs = socket.socketpair()
        mask = signals.block()
        try:
            self._runner = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        except OSError:
            channel.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        channel.setblocking(False)
        self._channel = channel
        self._watch(channel)
        return channel

    def _watch(self, channel: socket.socket) -> None:
        events = select.EPOLLIN | (select.EPOLLOUT if self._unsent else 0)
        self._loop.watch(channel.fileno(), lambda: self._exchange(channel), events)

    def _exchange(self, channel: socket.socket) -> None:
        with suppress(OSError):  # Reading tells whether the runner has gone.
            del self._unsent[: channel.send(self._unsent)]
        self._watch(channel)
        try:
            data = channel.recv(65536)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._runner_ended(channel)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for number, failure in map(msgspec.json.decode, lines):
            self._running.pop(number)(failure)

    def _runner_ended(self, channel: socket.socket) -> None:
        self._loop.unwatch(channel.fileno())
        channel.close()
        if self._runner:
            self._loop.in_worker(self._runner.wait, lambda _: None)
        lost, self._running, self._runner, self._channel = self._running, {}, None, None
        self._unsent, self._unread = bytearray(), b""
        if lost:
            with suppress(OSError):
                self._start_runner()  # It ends what those programs had started.
        for on_end in lost.values():
            on_end("ended with the trigger runner")

    def terminate(self) -> None:
        self._running.clear()
        if self._runner and self._channel:
            self._loop.unwatch(self._channel.fileno())
            self._runner.terminate()
            self._runner.send_signal(signal.SIGCONT)
            self._channel.shutdown(socket.SHUT_RD)  # Or it could be waiting to answer.

    def wait(self) -> None:
        """After `terminate`, until the programs and all that they started have ended."""
        try:
            if self._runner:
                self._runner.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            log.error("a trigger's program has not ended; no other starts until it has")
