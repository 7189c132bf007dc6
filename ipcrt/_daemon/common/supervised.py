"""A process that the supervisor runs: its arguments, its start report and its signals."""

import argparse
import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine

from ipcrt import _config as config
from ipcrt._base import kernel, processes, signals
from ipcrt._base.home import Home
from ipcrt._daemon.common import logs
from ipcrt.errors import Error

log = logging.getLogger("ipcrt.supervised")


class Supervised:
    def __init__(self, name: str) -> None:
        parser = argparse.ArgumentParser(description=f"The {name}, which `ipcrt serve` runs.")
        parser.add_argument("--home", required=True)
        parser.add_argument("--ready-fd", type=int, required=True)
        parser.add_argument("--restarted", action="store_true")
        arguments = parser.parse_args()
        kernel.raise_descriptor_limit()
        self.name, self.home = name, Home(arguments.home)
        self._ready_fd: int = arguments.ready_fd
        logs.setup(name, config.LogSettings())

    def run(self, serve: Callable[["Supervised"], Coroutine[None, None, None]]) -> None:
        """The whole life of a process that runs on asyncio."""
        gc.freeze()
        self.run_blocking(lambda process: asyncio.run(serve(process)))

    def run_blocking(self, serve: Callable[["Supervised"], None]) -> None:
        try:
            serve(self)
        except (OSError, Error) as error:  # The supervisor tries again.
            log.error("cannot serve: %s", error)
            sys.exit(1)
        finally:
            signals.block()  # Python's exit restores the default actions.

    def report_ready(self) -> None:
        os.write(self._ready_fd, processes.READY)
        os.close(self._ready_fd)

    def configuration(self) -> config.Config:
        """The configuration in force, which the log follows from now on."""
        in_force = config.load_accepted(self.home)
        logs.setup(self.name, in_force.log)
        return in_force

    async def configurations(self) -> AsyncIterator[config.Config]:
        """The configuration in force, now and after each reload, until a signal says stop.

        The process counts as ready once it has dealt with the first.
        """
        received: asyncio.Queue[int] = asyncio.Queue()
        numbers = signal.SIGHUP, *signals.STOP
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
        yield self.configuration()
        self.report_ready()
        signals.unblock(numbers)
        while await received.get() == signal.SIGHUP:
            yield self.configuration()
        signals.block()
