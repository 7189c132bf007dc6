"""Commands that start, stop, reload, back up and recover a system."""

import os
import sys
from typing import Annotated

import typer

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


def backup(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where the copy goes.")],
    home: HomeOption = None,
) -> None:
    """Copy the home while the system runs.

    The copy holds the configuration and the files in the home that it names, and the persistent
    messages and declared queues of one moment. To restore it, serve it as a home.

      ipcrt backup /backups/monday
    """
    from rich.console import Console

    from ipcrt._daemon.store.backup import back_up

    owner.provide_folder(os.path.abspath(folder))
    with Console(stderr=True).status("Copying the store"):
        remarks = back_up(Home.locate(home), os.path.abspath(folder))
    for remark in remarks:
        output.note(remark)
    output.say(f"Copied to {folder}. To restore it, serve it as a home.")


def accept_loss(home: HomeOption = None) -> None:
    """Go on with a store that lacks messages, or has gone.

    The next start serves what can be read of the store, or an empty one if there is none. The
    damaged files are kept in a folder in data/. The system must be stopped.

      ipcrt accept-loss --home /var/lib/ipcrt
    """
    from ipcrt._daemon.store import loss

    output.say(loss.accept(Home.locate(home)))
