"""`ipcrt demo`: a guided run. Each part is played by processes from `demo_apps`."""

import socket
import subprocess
from contextlib import ExitStack
from typing import Annotated

import typer

import ipcrt
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._protocol import admin

_CONFIG = """\
system = "demo"

[log]
level = "error"

[queue.jobs]

[[deny]]
app = "guest"
send = ["jobs"]
"""
_DEPOT_CONFIG = """\
system = "depot"

[log]
level = "error"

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
    runtime = ipcrt.Runtime()
    (runtime.home / "ipcrt.toml").write_text(_CONFIG)
    with runtime:
        output.say(f"Started a system in {runtime.home}.")
        _play(runtime, "1. Two processes exchange messages", "printer", "billing")
        _play(runtime, '2. A rule in ipcrt.toml denies "guest" the queue "jobs"', "guest")
        _play(runtime, "3. A standing queue keeps its messages on disk", "planner")
        runtime.stop()
        runtime.start()
        output.say("   The system was stopped and started again.")
        _play(runtime, None, "worker")
        _play(runtime, "4. A stream of 64-byte messages, one call each", "counter", "streamer")
        _link_to_a_second_system(runtime)
    output.say(
        "", "Next: `ipcrt recv hello` in one terminal, and `ipcrt send hello hi` in another."
    )


def _link_to_a_second_system(first: ipcrt.Runtime) -> None:
    second = ipcrt.Runtime()
    (second.home / "ipcrt.toml").write_text(_DEPOT_CONFIG)
    with second, socket.socket() as reserved:
        # Bound but not listening, it keeps the port from others while the depot is stopped.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        _add_link(second, "demo", first, listen=address)
        _add_link(first, "depot", second, address=address)
        output.say("", f'5. A second system, "depot", is linked over TLS at {address}')
        _play(first, None, "till")
        _play(second, None, "clerk")
        second.stop()
        output.say("   The depot was stopped.")
        _play(first, None, "kiosk")
        second.start()
        output.say("   The depot was started again.")
        _play(second, None, "clerk")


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


def _play(runtime: ipcrt.Runtime, title: str | None, *roles: str) -> None:
    from ipcrt._client import launch

    if title:
        output.say("", title)
    command = launch.python_command("ipcrt._cli.demo_apps", Home(runtime.home))
    with ExitStack() as stack:
        processes = {}
        for role in roles:
            process = subprocess.Popen(
                [*command, role], env=launch.environment(), start_new_session=True
            )
            processes[role] = stack.enter_context(process)
            stack.callback(process.kill)
        for role, process in processes.items():
            if code := process.wait():
                if code == output.CLOSED_PIPE_STATUS:
                    raise typer.Exit(code)
                raise ipcrt.Error(f"the demo's {role} ended with status {code}")
