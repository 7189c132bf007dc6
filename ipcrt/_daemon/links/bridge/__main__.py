"""The bridge manager's process, which the supervisor runs while there are links."""

import gc
import logging
import signal

from ipcrt._base import signals
from ipcrt._core import lib
from ipcrt._daemon.common.supervised import Supervised
from ipcrt._daemon.links.bridge.identity import KeyFile
from ipcrt._daemon.links.bridge.link import LocalEnd
from ipcrt._daemon.links.bridge.loop import Loop
from ipcrt._daemon.links.bridge.manager import BridgeManager
from ipcrt._daemon.links.bridge.reports import Reports
from ipcrt._protocol import counters
from ipcrt.errors import ConfigError

log = logging.getLogger("ipcrt.bridge")


def serve(process: Supervised) -> None:
    home, loop = process.home, Loop()
    local = LocalEnd(home, counters.read(home).system, loop, KeyFile(home), Reports(home))
    manager = BridgeManager(local)

    def reload() -> None:
        try:
            in_force = process.configuration()
        except ConfigError as error:
            log.error("the links stay as they were: %s", error)
            return
        manager.configure(in_force)

    loop.on_signals({signal.SIGHUP: reload, **dict.fromkeys(signals.STOP, loop.stop)})
    reload()
    lib.ipcrt_keep_heap()
    gc.freeze()
    process.report_ready()
    loop.run()


if __name__ == "__main__":
    Supervised("bridge manager").run_blocking(serve)
