"""`Runtime`, and the start on demand."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import ipcrt
from ipcrt._base.home import Home
from ipcrt._daemon.supervisor.loop import MAX_LOG_BYTES
from ipcrt._protocol import admin, counters
from support import PATIENCE, Background, wait_until
from support.children import has_ended


def family(pid):
    supervisor = psutil.Process(pid)
    return [supervisor, *supervisor.children()]


def test_temporary_runtime_leaves_nothing_behind():
    with ipcrt.Runtime() as runtime, runtime.connect("echo") as app:
        app.send("echo", b"hello")
        assert app.recv(timeout=PATIENCE).body == b"hello"
        processes = family(runtime.pid)
    assert all(map(has_ended, processes))
    assert not runtime.home.exists()


def test_runtime_survives_its_starting_thread_and_a_forked_childs_close(tmp_path, children):
    runtime = ipcrt.Runtime(tmp_path / "new" / "home")
    try:
        Background(runtime.start).result()
        children.fork(runtime.close).result()
        with runtime.connect("late") as app:
            assert app.name == "late"
    finally:
        runtime.close()
    assert runtime.pid is None
    assert (runtime.home / "data").exists()


def test_runtime_ends_with_its_parent_though_a_forked_child_lives_on(children):
    parent = children.python("""
        import os, sys, ipcrt
        with ipcrt.Runtime() as runtime:
            if os.fork():
                print(runtime.pid, runtime.home)
            sys.stdin.read()
    """)
    pid, home = parent.stdout.readline().split()
    processes = family(int(pid))
    parent.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, processes)))
    assert not Path(home).exists()


def test_runtime_raises_the_reason_why_it_cannot_start(tmp_path):
    (tmp_path / "ipcrt.toml").write_text('sytem = "shop"')
    with pytest.raises(ipcrt.ConfigError, match="did you mean 'system'"):
        ipcrt.Runtime(tmp_path).start()
    (tmp_path / "ipcrt.toml").unlink()
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "store.db").write_bytes(b"not a database" * 100)
    with pytest.raises(ipcrt.StoreError, match="store"):
        ipcrt.Runtime(tmp_path).start()


def test_home_is_the_argument_then_the_variable_then_the_default(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert Home.locate(None).is_default
    monkeypatch.setenv("IPCRT_HOME", "named")
    assert (Home.locate(None).path, Home.locate(None).is_default) == (f"{tmp_path}/named", False)
    assert Home.locate(Path("given")).path == f"{tmp_path}/given"


def test_racing_first_connects_share_one_detached_runtime(monkeypatch, tmp_path, children):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    home = Home.locate(None)
    racers = [children.python("import ipcrt; ipcrt.connect().close()") for _ in range(4)]
    try:
        # Their pipes end only if the runtime holds none of them.
        assert [racer.communicate(timeout=PATIENCE) for racer in racers] == [("", "")] * 4
        processes = family(counters.read(home).supervisor_pid)
        assert os.getsid(processes[0].pid) != os.getsid(0)
        assert "already running" not in Path(home.log_path).read_text()
    finally:
        admin.stop(home)
    wait_until(lambda: all(map(has_ended, processes)))


def test_the_log_of_a_running_default_system_stays_short(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    home = Home.locate(None)
    log, filler = Path(home.log_path), b"filler\n" * (MAX_LOG_BYTES // 6)
    try:
        with ipcrt.connect():
            processes = family(counters.read(home).supervisor_pid)
            with log.open("ab") as file:
                file.write(filler)
            wait_until(lambda: log.stat().st_size < len(filler), "the log to be emptied")
    finally:
        admin.stop(home)
    wait_until(lambda: all(map(has_ended, processes)))
    assert filler in Path(f"{log}.1").read_bytes()
    assert b"dispatcher: stopped" in log.read_bytes()
    assert log.stat().st_size < 10_000
