"""`ipcrt status`. It reads the counters, so it answers even if the dispatcher does not."""

import argparse
import time
from contextlib import suppress
from datetime import timedelta

import psutil

from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._cli import listeners, output
from ipcrt._protocol import control, counters
from ipcrt._protocol.settings import parse_seconds
from ipcrt.errors import NoRuntime, StoreError

_POLL_SECONDS = 0.02


def parse_plain(arguments: list[str]) -> argparse.Namespace | None:
    """The options, or None to leave a request for help, or a mistake, to the full parser."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--home")
    parser.add_argument("--wait")
    parser.add_argument("--json", action="store_true")
    try:
        options, unknown = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return None
    return None if unknown else options


def show(home: str | None, wait: str | None, as_json: bool) -> None:
    located = Home.locate(home)
    deadline = time.monotonic() + parse_seconds(wait or 0)
    now = _read(located, deadline)
    ports = listeners.read(located, now, min(deadline - time.monotonic(), listeners.START_SECONDS))
    bridge_manager = bridge_manager_pid(now.supervisor_pid)
    if as_json:
        pids = {
            "supervisor": now.supervisor_pid,
            "dispatcher": now.dispatcher_pid,
            "bridge_manager": bridge_manager,
        }
        system = {"system": now.system, "home": located.path, "started": now.started}
        parts = {"pids": pids, "apps": now.apps, "queues": now.queues, "links": now.links}
        output.say_json(system | parts | {"listeners": ports, "late_replies": now.late_replies})
        return
    output.say_fields(
        {
            "system": f"{now.system}, up {uptime(now)}",
            "home": located.path,
            "supervisor": describe_process(now.supervisor_pid),
            "dispatcher": describe_process(now.dispatcher_pid),
        }
        | ({"bridge manager": describe_process(bridge_manager)} if bridge_manager else {})
        | {f"[{each.name}]": each.describe() for each in ports}
        | _store_fault(located)
    )
    _show_apps(now)
    _show_queues(now)
    if now.links:
        output.say("")
        show_links(now.links)


def _store_fault(home: Home) -> dict[str, str]:
    try:
        home.check_store_in_reach()
    except StoreError as error:
        return {"store": str(error)}
    return {}


def uptime(now: counters.Counters) -> timedelta:
    return timedelta(seconds=int(max(time.time() - now.started, 0)))


def show_links(links: list[control.LinkStatus]) -> None:
    output.say_table(
        ("system", "state", "via", "backlog", "in doubt", "round trip", "refused", "last error"),
        (
            (
                link.name,
                link.state,
                link.via,
                link.backlog,
                link.in_doubt,
                None if link.round_trip is None else output.duration(link.round_trip),
                link.transit_refused,
                link.last_error or None,
            )
            for link in links
        ),
    )


def bridge_manager_pid(supervisor: int) -> int | None:
    """None while there is no link, and so no such process."""
    with suppress(psutil.Error):
        for child in psutil.Process(supervisor).children():
            if processes.BRIDGE_MANAGER in child.cmdline():
                return child.pid
    return None


def _read(home: Home, deadline: float) -> counters.Counters:
    while True:
        try:
            return counters.read(home)
        except NoRuntime:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)


def describe_process(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        memory = output.size(process.memory_info().rss)
        return f"pid {pid}, {process.status()}, {memory}, {sum(process.cpu_times()[:2]):.1f} s CPU"
    except psutil.Error:
        return f"pid {pid}, not visible from here"


def _show_apps(now: counters.Counters) -> None:
    output.say("")
    if not now.apps:
        output.say("No apps are connected.")
        return
    output.say_table(
        ("app", "pid", "uid", "sent", "received", "unacked", "blocked"),
        (
            (app.name, str(app.pid), str(app.uid), app.sent, app.received, app.unacked, app.waiting)
            for app in sorted(now.apps, key=lambda app: app.name)
        ),
    )


def _show_queues(now: counters.Counters) -> None:
    queues = sorted(now.queues, key=lambda queue: queue.name)
    output.say("")
    output.say_table(
        ("queue", "kind", "depth", "unacked", "consumers", "blocked", "dropped", "dead"),
        (
            (q.name, q.kind, q.depth, q.unacked, q.consumers, q.waiting, q.dropped, q.dead_lettered)
            for q in queues
            if q.kind != "own" or q.depth or q.waiting or q.dropped or q.dead_lettered
        ),
    )
    for queue in queues:
        if queue.waiting:
            sends = output.counted(queue.waiting, "send")
            output.say("", f"{queue.name!r} is holding up {sends}; `ipcrt queue info` says whose.")
