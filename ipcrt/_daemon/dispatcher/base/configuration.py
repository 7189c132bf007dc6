"""The configuration in force, and the system's name.

The last ipcrt.toml that was accepted is copied into the home, for the other processes and restarts.
"""

import logging
import os
import signal
import socket
from pathlib import Path

from ipcrt import _config as config
from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._config import Config
from ipcrt._config.files import check_named_files
from ipcrt._config.policy import Policy, Steps
from ipcrt.errors import ConfigError

log = logging.getLogger("ipcrt.dispatcher")


class CurrentConfig:
    """The configuration in force and its policy. A reload replaces both, so do not keep either."""

    def __init__(self, system: str, settings: Config) -> None:
        self.system = system
        self.replace(settings)

    def replace(self, settings: Config) -> None:
        """Raises ConfigError, and then nothing has changed."""
        self.policy, self.config = Policy(settings, os.geteuid(), self.system), settings

    def steps(self, address: str) -> Steps:
        """The address, and then each that an alias leads to."""
        names.split_address(address)
        return self.config.resolve(address, self.system)


def _read(home: Home) -> tuple[Config, bytes]:
    data = config.read_bytes(home.config_path)
    return config.parse(data, home.config_path), data


def read_at_start(home: Home, restarted: bool) -> tuple[Config, bytes]:
    """A dispatcher that is restarted goes on with the rules that were in force."""
    accepted = Path(home.accepted_path)
    if restarted and accepted.exists():
        return config.parse(data := accepted.read_bytes(), str(accepted)), data
    return _read(home)  # Even if it names a file that is missing, the queues must be served.


def read_for_reload(home: Home) -> tuple[Config, bytes]:
    settings, data = _read(home)
    check_named_files(settings, home, home.config_path)
    return settings, data


def remember(home: Home, data: bytes) -> None:
    _replace(Path(home.accepted_path), data)


def announce() -> None:
    """Have the supervisor start, stop or reload the bridge manager to suit what was remembered."""
    os.kill(os.getppid(), signal.SIGUSR1)


def system_name(home: Home, configured: str | None) -> str:
    if configured:
        return configured
    path = Path(home.data_path, "system")
    if not path.exists():
        _replace(path, f"{socket.gethostname() or 'localhost'}\n".encode())
    try:
        return names.check_name(path.read_text("utf-8-sig").strip(), "system name")
    except ValueError as error:
        raise ConfigError(f"{path}: {error}; write the name there, or set `system`") from None
    except OSError as error:
        raise ConfigError(f"cannot read the system's name from {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    try:
        if path.exists() and path.read_bytes() == data:
            return
        with open(new := path.with_suffix(".new"), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(new, path)
    except OSError as error:  # A full disk must not keep the queues from being drained.
        log.error("cannot write %s: %s", path, error.strerror)
        path.unlink(missing_ok=True)
