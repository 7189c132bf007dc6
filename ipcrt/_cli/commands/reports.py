"""Commands that report on a system. Each imports its slow libraries only when it runs."""

from typing import Annotated

import typer

from ipcrt._base import exit_codes, names
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.options import HomeOption, JsonOption
from ipcrt._cli.status import show
from ipcrt._protocol import counters
from ipcrt._protocol.settings import parse_seconds

_MIN_INTERVAL, _MAX_INTERVAL = 0.05, 3600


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

    if not _MIN_INTERVAL <= (pause := parse_seconds(interval)) <= _MAX_INTERVAL:
        raise ValueError("--interval must be between 50ms and 1h")
    monitor = activity.Monitor(Home.locate(home), names.check_text(pattern, "pattern"))
    first = monitor.read()
    if not (once or json) and live.is_possible():
        live.run(monitor, first, pause)
        return
    output.pause(pause)
    (tables.say_json if json else tables.say)(monitor.read())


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
    from ipcrt._cli.doctor import examine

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
