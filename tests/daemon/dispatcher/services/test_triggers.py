"""Queues that start a program, or notify another queue, when there is work."""

import contextlib
import itertools
import json
import sys
import time

import psutil
import pytest

import ipcrt
from daemon.store.helpers import bodies, numbered
from ipcrt import Trigger
from support import PATIENCE, Background, wait_until
from support.children import has_ended

WORK_ONCE = """
import ipcrt, os
with ipcrt.connect() as app, app.recv(os.environ["IPCRT_QUEUE"], timeout=0) as job:
    app.send("done", job.body)
"""


def configuration(command, settings=""):
    return f"[queue.done]\n[queue.jobs]\ntriggers = [{{ run = {json.dumps(command)}{settings} }}]"


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def watcher(app, shared):
    return shared.connect("watcher")


def expect_notices(watcher, count):
    for _ in range(count):
        notice = watcher.recv(timeout=PATIENCE)
        assert (notice.type, notice.body) == ("ipcrt.trigger", b"jobs")
    assert list(watcher.messages(timeout=0.1)) == []


def test_first_fires_once_each_time_work_appears(app, watcher):
    app.declare("jobs", triggers=[Trigger(on="first", notify="watcher")])
    expect_notices(watcher, 0)
    for _ in range(2):
        for body in numbered(3):
            app.send("jobs", body)
        expect_notices(watcher, 1)
        app.purge("jobs")


def test_every_fires_for_each_message_even_with_a_consumer(app, watcher):
    app.declare("jobs", triggers=[Trigger(on="every", notify="watcher")])
    app.send("jobs", b"")
    app.recv("jobs")
    app.send_many("jobs", numbered(30))
    expect_notices(watcher, 31)


def test_depth_counts_messages_of_at_least_min_priority(app, watcher):
    app.declare("jobs", triggers=[Trigger(on="depth", depth=3, min_priority=5, notify="watcher")])
    for priority in (4, 4, 4, 5, 9):
        app.send("jobs", b"", priority=priority)
    expect_notices(watcher, 0)
    app.send("jobs", b"", priority=5)
    expect_notices(watcher, 1)


@pytest.mark.parametrize("when", [{"on": "first"}, {"on": "depth", "depth": 2}], ids=str)
def test_a_consumer_silences_the_trigger_until_it_leaves(app, shared, watcher, when):
    app.declare("jobs", triggers=[{"notify": "watcher"} | when])
    with shared.connect() as consumer:
        Background(consumer.recv, "jobs", type="something else")
        wait_until(lambda: app.info("jobs").consumers)
        app.send_many("jobs", numbered(2))
        expect_notices(watcher, 0)
    expect_notices(watcher, 1)


def test_only_the_configuration_file_may_name_a_program(app):
    trigger = Trigger(run=["true"])
    with pytest.raises(ipcrt.Denied, match="ipcrt.toml"):
        app.declare("jobs", triggers=[trigger])
    app.declare("jobs")
    with pytest.raises(ipcrt.Denied, match="ipcrt.toml"):
        app.alter("jobs", triggers=[trigger])
    with pytest.raises(ipcrt.Denied, match="ipcrt.toml"):
        app.alter(app.name, triggers=[trigger])
    assert app.info("jobs").settings.triggers == []


def test_a_program_gets_its_arguments_as_written_and_is_told_where_to_look(start_system, tmp_path):
    script = 'printf "%s\\n" "$1" "$IPCRT_HOME" "$IPCRT_QUEUE" >> "$0"; exec sleep 20'
    system = start_system(configuration(["sh", "-c", script, str(tmp_path / "seen"), "$HOME; *"]))
    system.connect().send("jobs", b"")
    wait_until(lambda: len(lines(tmp_path / "seen")) == 3)
    assert lines(tmp_path / "seen") == ["$HOME; *", str(system.home), "jobs"]


def test_work_is_looked_for_at_start_up_and_whenever_the_program_ends(start_system):
    system = start_system("[queue.jobs]")
    with system.connect() as app:
        app.send_many("jobs", numbered(3))
    system.kill()
    system.configure(configuration([sys.executable, "-c", WORK_ONCE]))
    app = system.start().connect()
    assert [app.recv("done", timeout=PATIENCE).body for _ in range(3)] == numbered(3)


def test_no_more_than_max_running_programs_run_at_once(start_system, tmp_path):
    starts, gate = tmp_path / "starts", tmp_path / "gate"
    script = 'echo started >> "$0"; while [ ! -e "$1" ] && [ -e "$0" ]; do sleep 0.02; done'
    command = ["timeout", "20", "sh", "-c", script, str(starts), str(gate)]
    system = start_system(configuration(command, ', on = "every", max_running = 2'))
    system.connect().send_many("jobs", numbered(5))
    wait_until(lambda: len(lines(starts)) >= 2)
    time.sleep(0.3)
    assert len(lines(starts)) == 2
    gate.touch()
    wait_until(lambda: len(lines(starts)) > 2)


@pytest.mark.parametrize("ending", ["kill -9 $$", "exit 0"])
def test_a_program_that_reads_nothing_is_tried_again_ever_more_slowly(
    start_system, tmp_path, ending
):
    starts = tmp_path / "starts"
    system = start_system(
        configuration(["sh", "-c", f'date +%s.%N >> "$0"; {ending}', str(starts)])
    )
    app = system.connect()
    app.send("jobs", b"waiting")

    def longest_pause():
        pauses = [float(b) - float(a) for a, b in itertools.pairwise(lines(starts))]
        return max(pauses, default=0)

    wait_until(lambda: longest_pause() > 0.7, "the tries to slow down")
    assert len(lines(starts)) <= 10
    assert bodies(app, "jobs") == [b"waiting"]


def test_a_missing_program_is_reported_and_run_once_it_exists(start_system, tmp_path):
    program = tmp_path / "worker"
    system = start_system(
        configuration([str(program), "-c", f'exec "{sys.executable}" -c "$0"', WORK_ONCE])
    )
    app = system.connect()
    app.send("jobs", b"patient")
    system.wait_for_log("jobs", str(program))
    program.symlink_to("/bin/sh")
    assert app.recv("done", timeout=PATIENCE).body == b"patient"


# It leaves a process in a session of its own, and both ignore SIGTERM. Each holds a lock, by which
# a successor tells whether any is still there.
STUBBORN = """
    exec 9>> "$0"
    flock --nonblock 9 && echo alone >&9 || echo overlapping >&9
    [ "$(wc -l < "$0")" -gt 1 ] && exec sleep 60
    trap '' TERM
    (setsid sleep 60 &)
    exec sleep 60
"""


def sleepers(system):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each for each in system.processes() if each.name() == "sleep"]


@pytest.mark.parametrize("victim", ["dispatcher", "supervisor", "supervisor.trigger_runner"])
def test_a_program_and_its_children_end_before_their_successor_starts(
    start_system, tmp_path, victim
):
    starts = tmp_path / "starts"
    system = start_system(configuration(["sh", "-c", STUBBORN, str(starts)]))
    system.connect().send("jobs", b"")
    wait_until(lambda: len(sleepers(system) or ()) == 2, "the program and its child")
    first = sleepers(system)
    next(each for each in system.processes() if f"ipcrt._daemon.{victim}" in each.cmdline()).kill()
    if victim == "supervisor":
        system.process.wait()
        system.start()
    wait_until(lambda: len(lines(starts)) == 2, "a successor")
    assert lines(starts) == ["alone", "alone"]
    assert all(map(has_ended, first))


def test_a_stop_waits_for_all_that_programs_have_started_to_clean_up(start_system, tmp_path):
    notes = tmp_path / "notes"
    child = 'trap \'sleep 0.2; echo cleaned >> "$0"; exit\' TERM; echo up >> "$0"; sleep 60 & wait'
    leaves_a_child = '[ -e "$1" ] || { : > "$1"; setsid sh -c "$0" "$1" & }'
    system = start_system(configuration(["sh", "-c", leaves_a_child, child, str(notes)]))
    system.connect().send("jobs", b"")
    system.wait_for_log("ended without taking a message")
    left = wait_until(lambda: sleepers(system), "the program's child")
    assert system.stop() == 0
    assert lines(notes) == ["up", "cleaned"]
    assert all(map(has_ended, left))


def test_a_program_has_no_signal_blocked_and_its_output_is_logged(start_system):
    system = start_system(configuration(["grep", "SigBlk", "/proc/self/status", "/missing"]))
    system.connect().send("jobs", b"")
    assert int(system.wait_for_log("SigBlk:").split()[-1], 16) == 0
    system.wait_for_log("grep: /missing")
