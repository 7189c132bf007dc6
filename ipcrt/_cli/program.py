"""The tree of commands."""

import os
from typing import Annotated

import typer

from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.commands import (
    check,
    dead,
    demo,
    links,
    queues,
    recv,
    reports,
    send,
    system,
    trace,
)
from ipcrt._cli.options import HomeOption, as_owner, group

program = group(
    "Messaging between processes at shared-memory speed, with the guarantees of a message queue."
    "\n\nNew here? Try `ipcrt demo`, or `ipcrt recv hello` and `ipcrt send hello hi` in two "
    "terminals.",
    demo.demo,
    send.send,
    recv.recv,
    reports.status,
    reports.top,
    reports.metrics,
    as_owner(reports.doctor),
    trace.trace,
    as_owner(system.serve),
    system.stop,
    system.reload,
    as_owner(check.check),
    as_owner(system.backup),
    as_owner(system.accept_loss),
    as_owner(links.id),
    links.ping,
)
program.add_typer(queues.program, name="queue")
program.add_typer(dead.program, name="dead")
program.add_typer(links.program, name="link")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(f"ipcrt {version('ipcrt')}")
        raise typer.Exit


@program.callback()
def _common_options(
    home: HomeOption = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    if home is not None:
        os.environ["IPCRT_HOME"] = Home.locate(home).path
