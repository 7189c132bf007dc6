import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys

import pytest

import ipcrt
from ipcrt._daemon.supervisor import loop
from support import PATIENCE, wait_until
from support.children import freeze, has_ended, output_of
from support.paths import CHECKOUT


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_stops_the_system_in_order(system, number):
    app = system.connect()
    app.declare("jobs")
    app.send("jobs", b"kept")
    app.close()
    processes = system.processes()
    os.killpg(system.process.pid, number)
    assert system.process.wait(PATIENCE) == 0
    assert all(map(has_ended, processes))
    assert not (system.home / "run" / "socket").exists()
    assert system.start().connect().recv("jobs", timeout=PATIENCE).body == b"kept"


def test_sigterm_syncs_acks_that_were_not_flushed(system):
    app = system.connect()
    app.declare("jobs")
    app.send_many("jobs", [b"%d" % number for number in range(100)])
    jobs = [app.recv("jobs") for _ in range(99)]
    dispatcher = system.dispatcher
    freeze(dispatcher.pid)  # So that the acks are still in their lane when the signal comes.
    for job in jobs:
        job.ack()
    system.restart()
    left = system.connect().browse("jobs")
    assert [job.body for job in left] == [b"99"]


def test_dead_dispatcher_is_restarted_and_logged(system):
    first = system.dispatcher
    system.kill_dispatcher()
    assert system.dispatcher != first
    assert "--restarted" in system.dispatcher.cmdline()
    system.wait_for_log("dispatcher", "signal 9", "starting it again")


@pytest.mark.config(f'[link.depot]\nfingerprint = "sha256:{"0" * 64}"')
def test_no_child_outlives_a_killed_supervisor_and_the_home_needs_no_cleaning(system):
    wait_until(lambda: len(system.processes()) == 3, "a bridge manager")
    orphans = system.processes()[1:]
    for orphan in orphans:
        freeze(orphan.pid)
    system.process.kill()
    system.process.wait()
    wait_until(lambda: all(map(has_ended, orphans)))
    assert system.start().connect("back").name == "back"


def test_sighup_reloads(system):
    app = system.connect()
    system.configure("[queue.added]")
    system.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "added" in app.queues())


def test_second_runtime_on_a_home_is_refused(system):
    dispatcher = system.dispatcher
    second = system.cli("serve")
    assert second.returncode == 1
    assert f"(pid {system.process.pid}) is already running" in second.stderr
    assert system.connect("still").name == "still"
    assert system.dispatcher == dispatcher


def test_bad_configuration_stops_the_start(make_system):
    system = make_system("[queue.jobs]\nsise = 1")
    assert system.launch().wait(PATIENCE) == os.EX_CONFIG
    assert "did you mean 'size'?" in system.log
    assert "Traceback" not in system.log


def test_systemd_hears_of_readiness_and_of_the_stop(make_system):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0ipcrt-test-{os.getpid()}")
        systemd.settimeout(PATIENCE)
        system = make_system(env={"NOTIFY_SOCKET": f"@ipcrt-test-{os.getpid()}"})
        system.launch()
        assert systemd.recv(100) == b"READY=1"
        assert system.counters().dispatcher_pid == system.dispatcher.pid
        assert "NOTIFY_SOCKET" not in system.dispatcher.environ()
        system.stop()
        assert systemd.recv(100) == b"STOPPING=1"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit_file(tmp_path):
    text = (CHECKOUT / "systemd" / "ipcrt.service").read_text()
    unit = tmp_path / "ipcrt.service"
    unit.write_text(text.replace("/opt/ipcrt", sys.prefix))  # It looks for the programs.
    status = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert status.returncode == 0, status.stderr
    assert unit.name not in status.stderr  # A key that it does not know is only a warning.


def test_home_too_deep_for_a_socket_address_works_under_any_umask(start_system, tmp_path):
    strict_umask = "sh", "-c", 'umask 077; exec "$@"', "sh"
    system = start_system(home=tmp_path / ("deep" * 40), prefix=strict_umask)
    modes = [stat.S_IMODE((system.home / n).stat().st_mode) for n in ("data", "run", "run/socket")]
    assert modes == [0o700, 0o755, 0o666]
    ipcrt.connect(home=system.home).close()


def supervise(children, essential):
    """Run a supervisor over one child that always fails at once."""
    source = """
        import sys
        from ipcrt._daemon.supervisor.child import Child
        from ipcrt._daemon.supervisor.loop import Supervisor
        child = Child("gateway", ["sh", "-c", "exit 3"], essential=sys.argv[1] == "True")
        Supervisor([child]).run(lambda: None)
    """
    return children.python(source, essential)


def test_failing_child_is_restarted_ever_more_slowly(children):
    supervisor = supervise(children, essential=False)
    lines = [supervisor.stderr.readline() for _ in range(5)]
    delays = [float(re.search(r"status 3; starting it again in (\S+) s", x)[1]) for x in lines]
    assert delays == [0.02, 0.04, 0.08, 0.16, 0.32]


def test_essential_child_that_never_starts_ends_the_supervisor(children):
    errors = supervise(children, essential=True).communicate(timeout=PATIENCE)[1]
    assert "the gateway exited with status 3 at each of 3 starts" in errors


def test_children_that_will_not_stop_are_waited_for_together(children):
    source = r"""
        import logging, os, sys
        from ipcrt._daemon.supervisor import loop
        from ipcrt._daemon.supervisor.child import Child
        loop.STOP_SECONDS = 0.5
        deaf = '''if True:
            import os, signal, sys
            os.write(int(sys.argv[2]), b"\\n")
            signal.sigwait([signal.SIGTERM])
            os.write(1, b"asked\\n")
            signal.pause()'''
        all = [Child("gateway", [sys.executable, "-c", deaf], essential=True) for _ in range(3)]
        supervisor = loop.Supervisor(all)
        supervisor.run(lambda: os.kill(os.getpid(), 15))
        logging.basicConfig(stream=sys.stdout, format="%(message).6s")
        print(supervisor.stop_children())
    """
    output = output_of(children.python(source)).split()
    assert output == ["asked"] * 3 + ["killed"] * 3 + ["False"]


def test_the_unit_gives_a_stop_more_time_than_the_supervisor_can_take():
    text = (CHECKOUT / "systemd" / "ipcrt.service").read_text()
    assert int(re.search(r"^TimeoutStopSec=(\d+)$", text, re.M)[1]) > loop.MAX_STOP_SECONDS
