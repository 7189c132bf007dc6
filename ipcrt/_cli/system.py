"""Commands that act on the system as a whole."""

import os
import sys
from typing import Annotated

import typer

from ipcrt._base import exit_codes, names, owner, signals
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.options import HomeOption, JsonOption
from ipcrt._cli.status import show
from ipcrt._config.accounts import user_name
from ipcrt._protocol import admin, counters
from ipcrt._protocol.settings import parse_seconds
from ipcrt.errors import Denied

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.05, 3600


def serve(home: HomeOption = None) -> None:
    """Run a system in the foreground.

    It logs to standard error. SIGHUP reloads the configuration; SIGTERM and Ctrl-C stop it.

      ipcrt serve --home /var/lib/ipcrt
    """
    from ipcrt._client import launch

    needed = sys.executable, os.__file__, __file__
    if owner.has_switched() and not all(os.access(path, os.R_OK) for path in needed):
        raise Denied(
            f"the system runs as {user_name(os.geteuid())!r}, the home's owner, who cannot read "
            f"this installation ({sys.executable}); install ipcrt and Python where that user can"
        )
    # The same process, without the command line's libraries in its memory for a year.
    command = launch.python_command("ipcrt._daemon.supervisor", Home.locate(home))
    signals.block()
    os.execve(command[0], command, launch.environment())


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


def status(
    home: HomeOption = None,
    wait: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="Wait so long for the system to start.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show the processes, apps and queues.

    Exits with 69 if nothing is running.

      ipcrt status
      ipcrt status --wait 10 --json
    """
    show(home, wait, json)


def top(
    pattern: Annotated[
        str, typer.Argument(metavar="PATTERN", help="Only the names that fit.", show_default=False)
    ] = "*",
    interval: Annotated[str, typer.Option(metavar="SECONDS", help="Time between readings.")] = "1",
    once: Annotated[bool, typer.Option("--once", help="Print one reading, as to a pipe.")] = False,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Watch the queues, apps and links.

    It reads the shared counters, so it works while the dispatcher is busy or stuck.
    Tab shows one table at a time, the arrow keys scroll, and q quits.

      ipcrt top
      ipcrt top 'orders*' --interval 5s
      ipcrt top --json
    """
    from ipcrt._cli.top import activity, live, tables

    if not _SHORTEST_INTERVAL <= (pause := parse_seconds(interval)) <= _LONGEST_INTERVAL:
        raise ValueError("--interval must be between 50ms and 1h")
    watch = activity.Watch(Home.locate(home), names.check_text(pattern, "pattern"))
    first = watch.read()
    if not (once or json) and live.is_possible():
        live.run(watch, first, pause)
        return
    output.pause(pause)
    (tables.say_json if json else tables.say)(watch.read())


def metrics(home: HomeOption = None, json: JsonOption = False) -> None:
    """Print the counters in Prometheus's text format.

    ipcrt metrics > ipcrt.prom
    """
    from ipcrt._daemon.metrics.exposition import render

    now = counters.read(Home.locate(home))
    if json:
        output.say_json(now)
    else:
        output.write(render(now))


def doctor(home: HomeOption = None, json: JsonOption = False) -> None:
    """Look for trouble, and say what to do.

    Nothing need be running. Exits with 1 if it finds a problem; warnings do not count.

      ipcrt doctor
    """
    from ipcrt._cli.diagnosis import examine

    findings = list(examine(Home.locate(home)))
    if json:
        output.say_json_list(findings)
    else:
        for each in findings:
            output.say(f"{each.level:8} {each.check}: {each.found}")
            if each.remedy:
                output.say(f"{'':8} -> {each.remedy}")
    if any(each.level == "problem" for each in findings):
        raise typer.Exit(exit_codes.FAILURE)
