"""`ipcrt trace`."""

import json
import signal
import subprocess
import sys

import pytest

import ipcrt
from ipcrt._base.home import Home
from ipcrt._protocol import admin, control
from support import PATIENCE
from support.children import freeze, needs_root, popen


@pytest.fixture
def trace(system):
    """Starts a trace, and returns once it is listening."""
    started = []

    def start(*args):
        command = [sys.executable, "-m", "ipcrt", "trace", *map(str, args), "--home", system.home]
        started.append(popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        assert "tracing" in started[-1].stderr.readline()
        return started[-1]

    yield start
    for program in started:
        with program:
            program.kill()


def events_of(program):
    return [json.loads(line) for line in program.communicate(timeout=PATIENCE)[0].splitlines()]


@pytest.mark.config('[[deny]]\nsend = ["vault"]')
def test_every_outcome_is_shown_with_its_cause(system, trace):
    till, clerk = system.connect("till"), system.connect("clerk")
    till.declare("jobs", size=1, max_deliveries=1)
    till.declare("latest", size=1, when_full="drop_oldest")
    program = trace("--json", "--count", 13)
    till.send("jobs", b"first", type="job", headers={"n": 1}, correlation_id="c")
    with pytest.raises(ipcrt.Timeout):
        till.send("jobs", b"second", timeout=0.05)
    (first := clerk.recv("jobs")).nack()
    for to, error in ("vault", ipcrt.Denied), ("nobody", ipcrt.NoSuchQueue):
        clerk.flush()
        with pytest.raises(error):
            till.send(to, b"")
    till.send("latest", b"old")
    till.send("latest", b"new")
    clerk.recv("latest").ack()
    events = events_of(program)
    assert [(event["event"], event["to"], event["app"]) for event in events] == [
        ("queued", "jobs", None),
        ("blocked", "jobs", None),
        ("refused", "jobs", None),
        ("delivered", "jobs", "clerk"),
        ("returned", "jobs", "clerk"),
        ("dead-lettered", "jobs", None),
        ("denied", "vault", None),
        ("refused", "nobody", None),
        ("queued", "latest", None),
        ("dropped", "latest", None),
        ("queued", "latest", None),
        ("delivered", "latest", "clerk"),
        ("acked", "latest", "clerk"),
    ]
    wanted = {"id": first.id, "sender": "till", "type": "job", "headers": {"n": 1}, "size": 5}
    assert wanted.items() <= events[0].items()
    assert (events[0]["correlation_id"], "body" in events[0]) == ("c", False)
    assert events[5]["reason"] == "too_many_deliveries"
    assert "[[deny]] number 1" in events[6]["reason"]


def test_each_trace_sees_its_own_pattern(system, trace):
    till, clerk = system.connect("till"), system.connect("clerk")
    clerk.subscribe("news")
    traces = [trace(pattern, "--json", "--bodies", "-n", 1) for pattern in ("ne*", "clerk", "till")]
    till.send("till", bytes(5000))
    till.send("clerk", b"direct")
    till.publish("news", b"\xff")
    by_topic, by_queue, by_sender = (events_of(program)[0] for program in traces)
    assert (by_topic["topic"], by_topic["body_base64"]) == ("news", "/w==")
    assert by_queue["body"] == "direct"
    assert (by_sender["size"], len(by_sender["body"])) == (5000, 1024)


def test_lines_hold_no_control_characters(system, trace):
    app, program = system.connect("till"), trace("--bodies", "-n", 1)
    app.send("till", "\x1b[2J\n", headers={"\x1b": "\n"}, correlation_id="\x9b\r")
    (line,) = program.communicate(timeout=PATIENCE)[0].splitlines()
    assert line.isprintable() and "till -> till" in line


def test_stopped_trace_holds_up_nothing_and_counts_what_it_missed(system, trace):
    app, program = system.connect("till"), trace("--json", "--timeout", 2)
    freeze(program.pid)
    app.send_many("till", [b""] * 20_000)
    app.flush()
    program.send_signal(signal.SIGCONT)
    shown, remarks = program.communicate(timeout=PATIENCE)
    assert f"skipped {20_000 - len(shown.splitlines()):,} events" in remarks


def test_traces_are_limited_and_end_with_their_connections(system):
    home, request = Home.locate(system.home), control.Trace("*", 0)
    channels = [admin.connect(home) for _ in range(8)]
    for channel in channels:
        admin.exchange(home, channel, request, control.Traced)
    assert "limit" in system.cli("trace", "--timeout", 0).stderr
    for channel in channels:
        channel.close()
    assert system.cli("trace", "--timeout", 0).returncode == 0


@needs_root
@pytest.mark.config('[[allow]]\nuser = "nobody"\nsend = ["*"]\nrecv = ["*"]')
def test_only_admins_trace(system, children):
    with pytest.raises(ipcrt.Denied, match="admin"):
        request = control.Trace("*", 0)
        children.fork(admin.ask, Home.locate(system.home), request, user="nobody").result()
