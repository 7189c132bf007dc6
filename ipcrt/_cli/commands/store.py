"""Commands that work on the store's files."""

import os
from typing import Annotated

import typer

from ipcrt._base import owner
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.options import HomeOption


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
