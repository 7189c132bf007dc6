"""Containers, a tiny /dev/shm and a wall clock that jumps."""

import shlex
from pathlib import Path

import psutil
import pytest

import ipcrt
from support import PATIENCE, Background, clocks
from support.children import output_of
from support.namespaces import contained
from support.traffic import assert_works, take, wait_for_blocked

TESTS = Path(__file__).parents[1]

ECHO_AS_PID_1 = """
    import os, sys, ipcrt
    app = ipcrt.connect(sys.argv[1], home=sys.argv[2], size=1)
    for message in app.messages(type="ping"):
        app.send(message.sender, b"%d " % os.getpid() + message.body)
"""

TRAFFIC_BESIDE_A_TINY_SHM = """
    import contextlib, shutil, ipcrt
    from pathlib import Path
    from support.traffic import Bystanders, assert_works

    shm = Path("/dev/shm")
    assert shutil.disk_usage(shm).total == 2**20, "this is not the test's own /dev/shm"
    with ipcrt.Runtime() as runtime, Bystanders(runtime) as bystanders:
        with contextlib.suppress(OSError):
            (shm / "filler").write_bytes(bytes(2**20))
        assert shutil.disk_usage(shm).free == 0
        crowd = [runtime.connect(f"{number:0200}") for number in range(200)]
        crowd[0].send(crowd[1].name, bytes(20_000_000))
        assert len(crowd[1].recv(timeout=20).body) == 20_000_000
        bystanders.wait_for_progress()
        for file in shm.iterdir():
            file.unlink()
        assert_works(runtime.connect())
    print("flowed")
"""

WAITS_ACROSS_A_SHIFT = """
    import contextlib, os, struct, sys, threading, time, ipcrt

    def shift(seconds):
        with open(os.environ["CLOCK_SHIFT_FILE"], "r+b") as file:
            file.write(struct.pack("q", seconds))

    app = ipcrt.connect("full", home=sys.argv[1], size=1)
    receipt = app.send("full", b"stored", confirm="consumed")
    waits = [
        lambda: app.recv(type="none", timeout=0.3),
        lambda: app.send("full", b"", timeout=0.3),
        lambda: app.wait_for("never", timeout=0.3),
        lambda: receipt.wait(0.3),
    ]
    for wait in waits:
        for seconds in (3600, 0):
            wall, started = time.time(), time.monotonic()
            shifter = threading.Timer(0.05, shift, [seconds])
            shifter.start()
            with contextlib.suppress(ipcrt.Timeout):
                wait()
            waited = time.monotonic() - started
            shifter.join()
            print(round((time.time() - wall) / 3600), waited >= 0.3)
    assert app.recv(timeout=0).body == b"stored"
    receipt.wait(20)  # a reconnection would raise
"""


def test_clients_that_are_each_pid_1_are_told_apart(shared, children, tmp_path):
    (tmp_path / "run").mkdir()
    bind = shlex.join(["mount", "--bind", str(shared.home / "run"), str(tmp_path / "run")])
    app, pids = shared.connect(), {}
    for name in ("left", "right"):
        program = children.python(ECHO_AS_PID_1, name, tmp_path, prefix=contained(bind))
        app.wait_for(name, timeout=PATIENCE)
        [pids[name]] = psutil.Process(program.pid).children()
        app.send(name, bytes(2**20), type="ping")
        answer = app.recv(timeout=PATIENCE)
        assert (answer.sender, answer.body) == (name, b"1 " + bytes(2**20))

    app.send("left", b"never read")
    sending = Background(app.send, "left", b"blocked")
    wait_for_blocked(app, "left")
    seen = {each.name: each.pid for each in shared.counters().apps}
    assert (seen["left"], seen["right"]) == (pids["left"].pid, pids["right"].pid)

    pids["left"].kill()
    with pytest.raises(ipcrt.NoSuchQueue):
        sending.result()
    assert_works(shared.connect("left"))
    app.send("right", b"alive", type="ping")
    assert take(app, 1) == [b"1 alive"]


def test_runtime_in_a_container_serves_clients_that_it_cannot_see(make_system, children):
    system = make_system(prefix=contained("true")).start()
    app = system.connect()
    child = children.fork(lambda: system.connect("outsider").recv())
    app.wait_for("outsider", timeout=PATIENCE)
    child.kill()
    assert_works(system.connect("outsider"))
    system.close_apps()
    system.kill()


def test_messages_flow_with_a_tiny_full_or_emptied_dev_shm(children):
    program = children.python(
        TRAFFIC_BESIDE_A_TINY_SHM,
        prefix=contained("mount -t tmpfs -o size=1m tmpfs /dev/shm"),
        env={"PYTHONPATH": str(TESTS)},
    )
    assert output_of(program, timeout=60) == "flowed\n"


def test_wall_clock_shifts_leave_timeouts_and_connections_alone(start_system, children, tmp_path):
    env, _ = clocks.shiftable(tmp_path)
    system = start_system(env=env)
    output = output_of(children.python(WAITS_ACROSS_A_SHIFT, system.home, env=env))
    assert output.splitlines() == ["1 True", "-1 True"] * 4
