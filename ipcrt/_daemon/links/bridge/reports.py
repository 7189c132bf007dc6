"""Tells the dispatcher each link's last error, from a thread, since it may be slow to answer."""

import logging
import queue
import threading

from ipcrt._base.home import Home
from ipcrt._protocol import admin, control
from ipcrt.errors import Error

log = logging.getLogger("ipcrt.bridge")


class Reports:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._latest: dict[str, str] = {}
        self._due: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def report(self, link: str, error: str) -> None:
        self._latest[link] = error
        self._due.put(link)

    def _run(self) -> None:
        while True:
            link = self._due.get()
            if (error := self._latest.pop(link, None)) is None:
                continue
            try:
                admin.ask(self._home, control.LinkReport(link, error))
            except (Error, OSError, ValueError) as failure:  # All are posted again after a restart.
                log.debug("could not report on the link %r: %s", link, failure)
