"""The dispatcher process, which the supervisor starts."""

import argparse
import gc
import logging
import os
import signal
import socket
import threading
from contextlib import suppress

from ipcrt._base import exit_codes, processes, signals
from ipcrt._base.home import Home
from ipcrt._config import LogSettings
from ipcrt._daemon.common import logs
from ipcrt._daemon.dispatcher.base import configuration
from ipcrt._daemon.dispatcher.system import System
from ipcrt.errors import ConfigError, StoreError

log = logging.getLogger("ipcrt.dispatcher")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ipcrt._daemon.dispatcher")
    parser.add_argument("--home", required=True)
    parser.add_argument("--listen-fd", type=int, required=True)
    parser.add_argument("--ready-fd", type=int, required=True)
    parser.add_argument("--on-demand", action="store_true")
    parser.add_argument("--restarted", action="store_true")
    return parser.parse_args()


def _start(arguments: argparse.Namespace) -> System:
    home = Home(arguments.home)
    config, data = configuration.read_at_start(home, arguments.restarted)
    logs.setup("dispatcher", config.log)
    system = System(home, config, socket.socket(fileno=arguments.listen_fd), arguments.on_demand)
    configuration.remember(home, data)
    return system


def _die_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Without the store's thread every persistent send would hang; a restart recovers."""
    log.critical("a thread failed", exc_info=failure.exc_value)
    logs.finish()
    os._exit(1)


def main() -> int:
    arguments = _arguments()
    threading.excepthook = _die_with_thread
    with open(arguments.ready_fd, "wb") as ready:
        try:
            system = _start(arguments)
        except (ConfigError, StoreError) as error:
            ready.write(str(error).encode(errors="replace"))
            return exit_codes.code_for(error)

        def reload() -> None:
            with suppress(ConfigError):  # It has been logged.
                system.reload()

        system.loop.on_signal(signal.SIGHUP, reload)
        for number in signals.STOP:
            system.loop.on_signal(number, system.loop.stop)
        gc.freeze()
        ready.write(processes.READY)
    configuration.announce()
    signals.unblock([signal.SIGHUP, *signals.STOP])
    system.run()
    return 0


if __name__ == "__main__":
    logs.setup("dispatcher", LogSettings())
    try:
        status = main()
    except Exception:  # Python's own exit would wait for threads, which an app may have blocked.
        log.critical("failed", exc_info=True)
        status = exit_codes.FAILURE
    logs.finish()
    os._exit(status)  # The kernel marks the `alive` word only while it is still mapped.
