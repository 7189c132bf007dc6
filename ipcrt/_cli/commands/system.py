"""Commands that start, stop and reload a system."""

import os
import sys

from ipcrt._base import owner, processes, signals
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.options import HomeOption
from ipcrt._config.accounts import user_name
from ipcrt._protocol import admin
from ipcrt.errors import Denied


def serve(home: HomeOption = None) -> None:
    """Run a system in the foreground.

    It logs to standard error. SIGHUP reloads the configuration; SIGTERM and Ctrl-C stop it.

      ipcrt serve --home /var/lib/ipcrt
    """
    needed = sys.executable, os.__file__, __file__
    if owner.has_switched() and not all(os.access(path, os.R_OK) for path in needed):
        raise Denied(
            f"the system runs as {user_name(os.geteuid())!r}, the home's owner, who cannot read "
            f"this installation ({sys.executable}); install ipcrt and Python where that user can"
        )
    # The same process, without the command line's libraries in its memory.
    command = processes.python_command(processes.SUPERVISOR, Home.locate(home))
    signals.block()
    os.execve(command[0], command, processes.environment())


def stop(home: HomeOption = None) -> None:
    """Stop the system in order.

    Persistent messages stay on disk; the others go.

      ipcrt stop
    """
    admin.stop(Home.locate(home))
    output.say("Stopped.")


def reload(home: HomeOption = None) -> None:
    """Put the configuration file in force.

    If the file is bad, the old configuration stays in force.

      ipcrt check && ipcrt reload
    """
    located = Home.locate(home)
    admin.reload(located)
    output.say(f"Reloaded {located.config_path}.")
