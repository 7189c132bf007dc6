"""Signals at each stage of the life of `ipcrt serve`.

`IPCRT_SIGNAL_ROUNDS=50` repeats each case, every time a little later in its stage.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support import PATIENCE, wait_until
from support.children import freeze, has_ended, popen

ROUNDS = int(os.environ.get("IPCRT_SIGNAL_ROUNDS", 1))
LINKED = f'[link.depot]\nfingerprint = "sha256:{"0" * 64}"\n'
MODULE, SCRIPT = [sys.executable, "-m", "ipcrt"], [Path(sys.executable).with_name("ipcrt")]


def running(server, module):
    with contextlib.suppress(psutil.NoSuchProcess):
        supervisor = psutil.Process(server.pid)
        return [each for each in (supervisor, *supervisor.children()) if module in each.cmdline()]


def dispatcher_restarts(server):
    wait_until(lambda: running(server, "ipcrt._daemon.links.bridge"))[0]
    running(server, "ipcrt._daemon.dispatcher")[0].kill()
    wait_until(lambda: running(server, "--restarted"))


STAGES = {
    "importing": lambda server: wait_until(
        lambda: "ipcrt/_core" in Path(f"/proc/{server.pid}/maps").read_text()
    ),
    "after exec": lambda server: wait_until(lambda: running(server, "ipcrt._daemon.supervisor")),
    "dispatcher starts": lambda server: wait_until(
        lambda: running(server, "ipcrt._daemon.dispatcher")
    ),
    "bridge manager starts": lambda server: wait_until(
        lambda: running(server, "ipcrt._daemon.links.bridge")
    ),
    "dispatcher restarts": dispatcher_restarts,
}


def serve(system, program=MODULE):
    command = [*program, "serve", "--home", system.home]
    system.process = popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
    return system.process


def signal_until_it_ends(server, number):
    """So that signals also fall on every step of the stop. Returns the log."""
    wait_until(lambda: os.killpg(server.pid, number) or server.poll() is not None, "the end")
    # Only now that every process has let go of the log does it end.
    return server.communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize(
    ("stage", "number", "program"),
    [
        ("importing", signal.SIGINT, MODULE),
        ("importing", signal.SIGTERM, SCRIPT),
        ("after exec", signal.SIGINT, SCRIPT),
        ("dispatcher starts", signal.SIGQUIT, MODULE),
        ("bridge manager starts", signal.SIGTERM, MODULE),
        ("dispatcher restarts", signal.SIGINT, MODULE),
    ],
)
def test_a_stop_at_any_stage_is_quiet_and_complete(make_system, stage, number, program, round):
    system = make_system(LINKED)
    STAGES[stage](server := serve(system, program))
    time.sleep(0.4 * round / ROUNDS)
    log = signal_until_it_ends(server, number)
    assert server.returncode == 0, log
    assert all(" info " in line or "by signal 9" in line for line in log.splitlines()), log
    assert not (system.home / "run" / "socket").exists()


def test_signals_that_do_not_stop_it_harm_no_process_while_it_starts(make_system):
    system = make_system(LINKED)
    STAGES["importing"](server := serve(system))

    def signal_everyone():
        for process in system.processes():
            for number in signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM:
                process.send_signal(number)
        return (system.home / "data" / "key.pem").exists()

    wait_until(signal_everyone, "the bridge manager to make its key")
    log = signal_until_it_ends(server, signal.SIGTERM)
    assert server.returncode == 0, log
    assert all(" info " in line for line in log.splitlines()), log


def test_sighup_while_the_dispatcher_restarts_is_not_lost(system):
    freeze(system.process.pid)
    dispatcher = system.dispatcher
    dispatcher.kill()
    wait_until(lambda: has_ended(dispatcher))
    system.process.send_signal(signal.SIGCONT)
    system.wait_for_log("starting it again")
    system.configure("[queue.added]")
    system.process.send_signal(signal.SIGHUP)
    app = system.connect()
    wait_until(lambda: "added" in app.queues())
