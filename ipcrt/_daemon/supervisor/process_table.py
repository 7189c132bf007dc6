"""The processes of a system, and the setting that calls for each."""

import logging
from collections.abc import Callable
from functools import partial

from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._config import Config, load_accepted
from ipcrt._daemon.supervisor.child import Child
from ipcrt.errors import ConfigError

log = logging.getLogger("ipcrt.supervisor")

Setting = Callable[[Config], object]
_OPTIONAL: tuple[tuple[str, str, Setting], ...] = (
    ("bridge manager", processes.BRIDGE_MANAGER, lambda config: config.needs_bridge_manager),
    ("rabbitmq gateway", processes.RABBITMQ_GATEWAY, Config.replicated),
    ("metrics endpoint", processes.METRICS_ENDPOINT, lambda config: config.metrics.listen),
    ("STOMP listener", processes.STOMP_LISTENER, lambda config: config.stomp.listen),
)


def children_of(home: Home, listener: int, lock: int, on_demand: bool) -> list[Child]:
    """In the order in which they start."""
    command = [*processes.python_command(processes.DISPATCHER, home), "--listen-fd", str(listener)]
    if on_demand:
        command.append("--on-demand")
    # The dispatcher shares the lock, so that no successor opens the store while it is still dying.
    return [Child("dispatcher", command, [listener, lock], essential=True)] + [
        Child(name, processes.python_command(module, home), needed=partial(_is_set, home, setting))
        for name, module, setting in _OPTIONAL
    ]


def _is_set(home: Home, setting: Setting) -> bool:
    try:
        return bool(setting(load_accepted(home)))
    except ConfigError as error:  # Such as a user who has gone since the dispatcher read it.
        log.error("%s", error)
        return True
