"""The default home starts on demand, and leaves when it is not needed."""

import contextlib
import time
from pathlib import Path

import psutil
import pytest

import ipcrt
from ipcrt._base.home import Home
from ipcrt._protocol import admin, counters
from support import HeldPort, tell, wait_until
from support.children import has_ended
from support.traffic import assert_works, drain


@pytest.fixture
def new_default_home(tmp_path, monkeypatch):
    """Each call makes a new folder the default home, and returns it."""
    homes = []

    def switch():
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / str(len(homes))))
        homes.append(Home.locate(None))
        assert homes[-1].path.startswith(str(tmp_path))
        return homes[-1]

    yield switch
    for home in homes:
        with contextlib.suppress(ipcrt.NoRuntime):
            admin.stop(home)


@pytest.fixture
def port():
    with HeldPort() as held:
        yield held.number


def supervisor_of(home):
    return psutil.Process(counters.read(home).supervisor_pid)


def test_racing_first_apps_all_reach_one_runtime(new_default_home, children):
    def join(number):
        app = ipcrt.connect(f"racer-{number}")
        neighbour = f"racer-{(number + 1) % 6}"
        app.wait_for(neighbour)
        app.send(neighbour, b"")
        tell(app.recv().sender)
        app.wait_for("never")

    new_default_home()
    racers = [children.fork(join, number) for number in range(6)]
    assert [racer.hear() for racer in racers] == [f"racer-{(n - 1) % 6}" for n in range(6)]


def test_runtime_outlives_its_starter_and_holds_none_of_its_pipes(new_default_home, children):
    home = new_default_home()
    starter = children.python("import ipcrt; ipcrt.connect().close()")
    assert starter.communicate(timeout=30) == ("", "")
    assert not has_ended(supervisor_of(home))


def test_app_starts_the_default_runtime_again_after_it_is_killed(new_default_home):
    home = new_default_home()
    with ipcrt.connect() as app:
        supervisor = supervisor_of(home)
        dispatcher = psutil.Process(counters.read(home).dispatcher_pid)
        supervisor.kill()
        wait_until(lambda: has_ended(dispatcher), "the dispatcher to follow its supervisor")
        assert_works(app)


def test_named_home_comes_before_the_default(new_default_home, shared, monkeypatch):
    default = new_default_home()
    receiver = shared.connect()
    monkeypatch.setenv("IPCRT_HOME", str(shared.home))
    with ipcrt.connect() as app:
        app.send(receiver.name, b"by the variable")
    monkeypatch.setenv("IPCRT_HOME", default.path)
    shared.connect().send(receiver.name, b"by the argument")
    assert drain(receiver) == [b"by the variable", b"by the argument"]
    with pytest.raises(ipcrt.NoRuntime):
        counters.read(default)


def test_runtime_logs_the_dead_letters_that_go_with_it(new_default_home):
    home = new_default_home()
    with ipcrt.connect() as app:
        app.declare("jobs")
        for persistent in True, False, False:
            app.send("jobs", b"", ttl=0.001, persistent=persistent)
        wait_until(lambda: app.info("ipcrt.dead").depth == 3)
    supervisor = supervisor_of(home)
    admin.stop(home)
    assert has_ended(supervisor)
    assert "2 non-persistent dead letters go" in Path(home.log_path).read_text()


@pytest.mark.long_wait
@pytest.mark.timeout(150)
def test_runtime_leaves_after_an_idle_minute_unless_it_is_needed(new_default_home, port):
    holding = new_default_home()
    with ipcrt.connect() as app:
        app.declare("volatile", persistent=False)
        app.send("volatile", b"only in memory")
    listening = new_default_home()
    Path(listening.path).mkdir(parents=True)
    Path(listening.config_path).write_text(f'[stomp]\nlisten = "127.0.0.1:{port}"')
    ipcrt.connect().close()
    attended = new_default_home()
    with ipcrt.connect():
        idle = new_default_home()
        with ipcrt.connect():
            supervisors = [supervisor_of(home) for home in (holding, listening, attended, idle)]
            idle_since = time.monotonic()
        wait_until(lambda: has_ended(supervisors[3]), "the idle runtime to leave", timeout=100)
        assert time.monotonic() - idle_since > 59
        assert not any(map(has_ended, supervisors[:3]))
    with ipcrt.connect(home=holding.path) as app:
        assert drain(app, "volatile") == [b"only in memory"]
