"""Telling whoever started the supervisor, a program or systemd, its state."""

import logging
import os
import socket
from contextlib import suppress

from ipcrt._base import processes
from ipcrt._base.home import Home

log = logging.getLogger("ipcrt.supervisor")


class Notifier:
    def __init__(self, home: Home, ready_fd: int | None) -> None:
        self._home = home
        self._ready_fd = ready_fd
        # A Runtime inside someone's service must not speak for that service; nor may children.
        systemd = os.environ.pop("NOTIFY_SOCKET", None)
        self._systemd = systemd if ready_fd is None else None

    def ready(self) -> None:
        if not self._report(processes.READY):
            log.info("serving %s", self._home.path)
        self._notify_systemd("READY=1")

    def stopping(self) -> None:
        self._notify_systemd("STOPPING=1")

    def failed(self, code: int, reason: str) -> None:
        if not self._report(processes.failure_report(code, reason)):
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
