"""`ipcrt demo`: a guided run. Each step runs some of demo_apps.py as processes."""

import socket
import subprocess
from contextlib import ExitStack
from typing import Annotated

import typer

import ipcrt
from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._protocol import admin

_DEMO_CONFIG = """
[queue.jobs]

[[deny]]
app = "guest"
send = ["jobs"]
"""
_DEPOT_CONFIG = """
[queue.orders]

[[allow]]
system = "demo"
send = ["orders"]
"""


def demo(
    home: Annotated[str | None, typer.Option(hidden=True)] = None,  # Taken, and left untouched.
) -> None:
    """Watch real processes exchange messages.

    It runs systems of its own in temporary homes, and touches no other.

      ipcrt demo
    """
    with _new_system("demo", _DEMO_CONFIG) as runtime:
        output.say(f"Started a system in {runtime.home}.")
        _run_apps(runtime, "1. Two processes exchange messages", "printer", "billing")
        _run_apps(runtime, '2. A rule in ipcrt.toml denies "guest" the queue "jobs"', "guest")
        _run_apps(runtime, "3. A standing queue keeps its messages on disk", "planner")
        runtime.stop()
        runtime.start()
        output.say("   The system was stopped and started again.")
        _run_apps(runtime, None, "worker")
        _run_apps(runtime, "4. A stream of 64-byte messages, one call each", "counter", "streamer")
        _link_to_a_second_system(runtime)
    output.say(
        "", "Next: `ipcrt recv hello` in one terminal, and `ipcrt send hello hi` in another."
    )


def _new_system(name: str, tables: str) -> ipcrt.Runtime:
    runtime = ipcrt.Runtime()
    (runtime.home / "ipcrt.toml").write_text(f'system = "{name}"\n[log]\nlevel = "error"\n{tables}')
    return runtime


def _link_to_a_second_system(first: ipcrt.Runtime) -> None:
    with _new_system("depot", _DEPOT_CONFIG) as second, socket.socket() as reserved:
        # Bound but not listening, it keeps the port from others while the depot is stopped.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        _add_link(second, "demo", first, listen=address)
        _add_link(first, "depot", second, address=address)
        output.say("", f'5. A second system, "depot", is linked over TLS at {address}')
        _run_apps(first, None, "till")
        _run_apps(second, None, "clerk")
        second.stop()
        output.say("   The depot was stopped.")
        _run_apps(first, None, "kiosk")
        second.start()
        output.say("   The depot was started again.")
        _run_apps(second, None, "clerk")


def _add_link(
    runtime: ipcrt.Runtime,
    name: str,
    other: ipcrt.Runtime,
    listen: str | None = None,
    **settings: str,
) -> None:
    from ipcrt._config.editing import Editor
    from ipcrt._daemon.links.bridge.identity import KeyFile

    editor = Editor((home := Home(runtime.home)).config_path)
    editor.set_link(name, settings | {"fingerprint": KeyFile(Home(other.home)).fingerprint()})
    if listen:
        editor.set_listen(listen)
    editor.save()
    admin.reload(home)


def _run_apps(runtime: ipcrt.Runtime, title: str | None, *names: str) -> None:
    if title:
        output.say("", title)
    command = processes.python_command("ipcrt._cli.commands.demo_apps", Home(runtime.home))
    environment, running = processes.environment(), {}
    with ExitStack() as stack:
        for name in names:
            process = subprocess.Popen([*command, name], env=environment, start_new_session=True)
            running[name] = stack.enter_context(process)
            stack.callback(process.kill)
        for name, process in running.items():
            if code := process.wait():
                if code == output.CLOSED_PIPE_STATUS:
                    raise typer.Exit(code)
                raise ipcrt.Error(f"the demo's {name} ended with status {code}")
