"""A store, or its log, that is damaged or goes: it is whole or refused, and never short."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import pytest

import ipcrt
from daemon.store import kill_points
from daemon.store.helpers import bodies, numbered, restarted, send_once_recovered
from ipcrt._base.home import Home
from ipcrt._daemon.store import loss
from ipcrt._daemon.store.backup import back_up
from ipcrt._daemon.store.commits import Commits
from support import PATIENCE, System

CONFIG = "[queue.jobs]"
SENT = numbered(20, 500)
NO_SOCKET = shutil.ignore_patterns("run")
pytestmark = pytest.mark.config(CONFIG)


@pytest.fixture(scope="module")
def _originals(tmp_path_factory):
    """One home as it was: "early" with half of SENT, then "killed" and "stopped" with all."""
    folder = tmp_path_factory.mktemp("originals")
    with contextlib.closing(System(CONFIG)) as system:
        for name, part in {"early": SENT[:10], "killed": SENT[10:], "stopped": []}.items():
            with system.start().connect() as app:
                for body in part:
                    app.send("jobs", body)
            system.kill() if name == "killed" else system.stop()
            shutil.copytree(system.home, folder / name, ignore=NO_SOCKET)
    with contextlib.closing(System(CONFIG)) as other:
        other.start().stop()
        shutil.copytree(other.home, folder / "other", ignore=NO_SOCKET)
    back_up(Home(folder / "early"), folder / "backup")
    return folder


@pytest.fixture
def copy_of(_originals, tmp_path):
    return lambda name: shutil.copytree(_originals / name, tmp_path / name)


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def contents(home):
    """Of the files that hold messages. SQLite makes an empty log where there is none."""
    paths = home / "data" / "store.db", home / "data" / "store.db-wal"
    return [path.read_bytes() if path.is_file() else b"" for path in paths]


def assert_refused(home):
    """By `backup`, which opens the store as a start does; twice, as the evidence must last."""
    before = contents(home)
    for _ in range(2):
        with pytest.raises(ipcrt.StoreError, match=f"`ipcrt accept-loss --home {home}`"):
            back_up(Home(home), home.with_name("copy"))
    assert contents(home) == before
    assert not home.with_name("copy").exists()


def assert_start_refused(system):
    logged = len(system.log) if system.process else 0
    assert system.launch().wait(PATIENCE) == os.EX_IOERR
    assert "`ipcrt accept-loss" in system.log[logged:]


def assert_doctor_objects(system):
    report = system.cli("doctor")
    assert report.returncode == 1
    assert "problem  store: " in report.stdout


LOG_FAULTS = {
    "a bit in the header": lambda log: flip(log, 17),
    "a bit in the middle": lambda log: flip(log, log.stat().st_size // 2),
    "a bit in the last commit": lambda log: flip(log, -100),
    "a byte short": lambda log: os.truncate(log, log.stat().st_size - 1),
    "emptied": lambda log: os.truncate(log, 0),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("index_survives", [True, False])
@pytest.mark.parametrize("fault", LOG_FAULTS)
def test_a_log_that_lacks_a_confirmed_commit_is_refused(copy_of, fault, index_survives):
    home = copy_of("killed")
    LOG_FAULTS[fault](home / "data" / "store.db-wal")
    if not index_survives:
        (home / "data" / "store.db-shm").unlink()
    assert_refused(home)


def test_accepting_the_loss_keeps_what_is_left_and_the_evidence(copy_of, make_system):
    system = make_system(CONFIG, home=copy_of("killed"))
    flip(log := system.home / "data" / "store.db-wal", -100)
    (system.home / "data" / "store.db-shm").unlink()
    damaged = log.read_bytes()
    assert_start_refused(system)
    assert_doctor_objects(system)
    system.cli("accept-loss", check=True)
    assert bodies(system.start().connect(), "jobs") == SENT[:-1]
    [kept] = system.home.glob("data/damaged-*/store.db-wal")
    assert kept.read_bytes() == damaged
    with pytest.raises(ipcrt.Conflict, match="is running"):
        loss.accept(Home(system.home))


def test_accepting_no_loss_changes_nothing(copy_of):
    before = contents(home := copy_of("killed"))
    assert "nothing has been changed" in loss.accept(Home(home))
    assert contents(home) == before


@pytest.mark.parametrize("fault", ["a bit in the last commit", "deleted"])
def test_a_kill_in_a_checkpoint_never_leaves_half_of_it_in_use(copy_of, tmp_path, fault):
    homes = kill_points.homes_after_kills(
        kill_points.checkpoint, copy_of("stopped"), tmp_path / "kills"
    )
    whole, refusals = kill_points.rows(homes[-1]), 0
    for home in homes:
        assert kill_points.rows(home) == whole, home
        if (log := Path(f"{home.store_path}-wal")).stat().st_size:
            LOG_FAULTS[fault](log)
        Path(f"{home.store_path}-shm").unlink()
        try:
            assert kill_points.rows(home) == whole, home
        except ipcrt.StoreError:
            refusals += 1
    assert 5 < refusals < len(homes)


@pytest.mark.parametrize("record", ["stale", "torn", "emptied", "never written"])
def test_what_a_power_cut_leaves_of_the_last_commits_record_refuses_nothing(copy_of, record):
    home = copy_of("killed")
    whole, path = kill_points.rows(Home(home)), home / "data" / "last-commit"
    stale = (copy_of("early") / "data" / "last-commit").read_bytes()
    path.write_bytes({"stale": stale, "torn": b"\xff" * 16 + stale[16:]}.get(record, b""))
    if record == "never written":
        path.unlink()
    assert kill_points.rows(Home(home)) == whole


def test_a_commit_takes_one_sync(fragile):
    system, disk = fragile
    app, before = system.connect(), disk.syncs
    for body in SENT:
        app.send("jobs", body)
    assert disk.syncs - before == len(SENT)


def put(source, target):
    shutil.rmtree(target) if target.is_dir() else target.unlink()
    source.rename(target)


def dangle(path):
    path.rename(path.with_name("elsewhere"))
    path.symlink_to("unmounted")


STORE_FAULTS = {
    "data removed": lambda data, _: shutil.rmtree(data),
    "data renamed": lambda data, _: data.rename(data.with_name("elsewhere")),
    "data not mounted": lambda data, _: (shutil.rmtree(data), data.mkdir()),
    "data a dead link": lambda data, _: dangle(data),
    "data of another home": lambda data, copy_of: put(copy_of("other") / "data", data),
    "store removed": lambda data, _: (data / "store.db").unlink(),
    "store a dead link": lambda data, _: dangle(data / "store.db"),
    "store emptied": lambda data, _: os.truncate(data / "store.db", 0),
    "store of another home": lambda data, copy_of: put(
        copy_of("other") / "data" / "store.db", data / "store.db"
    ),
}


@pytest.mark.parametrize("ending", ["killed", "stopped"])
@pytest.mark.parametrize("fault", STORE_FAULTS)
def test_a_store_that_went_between_two_runs_is_refused(copy_of, fault, ending):
    home = copy_of(ending)
    STORE_FAULTS[fault](home / "data", copy_of)
    assert_refused(home)


@pytest.mark.parametrize("part", ["data", "data/store.db"])
def test_a_stale_copy_of_the_store_is_refused(copy_of, part):
    put(copy_of("early") / part, (home := copy_of("stopped")) / part)
    assert_refused(home)


def test_a_backup_is_not_overlaid_with_the_log_of_the_store_that_it_replaces(copy_of):
    home, backup = copy_of("killed"), copy_of("backup")
    restored = kill_points.rows(Home(backup))
    put(backup / "data" / "store.db", home / "data" / "store.db")
    assert_refused(home)
    loss.accept(Home(home))
    assert kill_points.rows(Home(home)) == restored


def test_no_empty_store_takes_the_place_of_one_that_is_out_of_reach(copy_of, make_system):
    system = make_system(CONFIG, home=copy_of("stopped"))
    (data := system.home / "data").rename(system.home / "elsewhere")
    assert_start_refused(system)
    assert_doctor_objects(system)
    assert not data.exists()
    (system.home / "elsewhere").rename(data)
    assert bodies(system.start().connect(), "jobs") == SENT


def test_a_store_can_be_wiped_on_purpose(copy_of, make_system):
    system = make_system(CONFIG, home=copy_of("killed"))
    (system.home / "data" / "store.db").unlink()
    loss.accept(Home(system.home))
    assert bodies(system.start().connect(), "jobs") == []


def test_a_restored_backup_is_served_and_then_guarded_like_any_store(copy_of, make_system):
    system = make_system(CONFIG, home=copy_of("killed"))
    put(copy_of("backup") / "data", system.home / "data")
    with system.start().connect() as app:
        assert bodies(app, "jobs") == SENT[:10]
        app.send("jobs", b"new")
    system.kill()
    for name in ("store.db-wal", "store.db-shm"):
        (system.home / "data" / name).unlink()
    assert_refused(system.home)


def test_a_store_may_be_a_link_to_another_disk(copy_of, make_system, tmp_path):
    system = make_system(CONFIG, home=copy_of("stopped"))
    (store := system.home / "data" / "store.db").symlink_to(store.rename(tmp_path / "far.db"))
    system.start().connect().send("jobs", b"new")
    system.kill()
    assert kill_points.rows(Home(system.home))
    flip(tmp_path / "far.db-wal", -100)
    assert_refused(system.home)
    loss.accept(Home(system.home))
    assert store.is_symlink()
    assert bodies(system.start().connect(), "jobs") == SENT


def test_nothing_is_confirmed_while_the_store_is_not_in_its_place(system):
    app, data, away = system.connect(), system.home / "data", system.home / "away"
    send_once_recovered(app, b"first")
    for path in (data, data / "store.db", data / "store.db-wal"):
        path.rename(away)
        with pytest.raises(ipcrt.StoreError):
            app.send("jobs", b"refused")
        app.send(app.name, b"needs no store")
        assert app.recv(timeout=0).body == b"needs no store"
        away.rename(path)
        send_once_recovered(app, path.name.encode())
    system.wait_for_log("store.db-wal is out of reach")
    assert bodies(restarted(system), "jobs") == [b"first", b"data", b"store.db", b"store.db-wal"]


@pytest.mark.parametrize("name", ["store.db", "store.db-wal"])
def test_nothing_is_confirmed_into_a_file_that_was_emptied(system, name):
    app = system.connect()
    app.send("jobs", b"first")
    os.truncate(system.home / "data" / name, 0)
    time.sleep(0.002)  # The writer looks inside its files once in a millisecond.
    with pytest.raises(ipcrt.StoreError):
        app.send("jobs", b"refused")
    before = contents(system.home)
    assert system.stop() == 0
    assert contents(system.home) == before
    assert_refused(system.home)


def test_a_log_deleted_under_a_running_system_loses_nothing(system):
    with system.connect() as app:
        app.send_many("jobs", SENT)
        (system.home / "data" / "store.db-wal").unlink()
        assert_doctor_objects(system)
        with pytest.raises(ipcrt.StoreError):
            app.send("jobs", b"refused")
    assert bodies(restarted(system), "jobs") == SENT


def test_files_moved_to_another_disk_under_a_running_system_can_be_put_back(system, tmp_path):
    with system.connect() as app:
        for body in SENT:
            app.send("jobs", body)
    away = shutil.copytree(system.home / "data", tmp_path / "away")
    shutil.rmtree(system.home / "data")
    system.stop()
    shutil.copytree(away, system.home / "data")
    assert bodies(system.start().connect(), "jobs") == SENT


def test_a_stop_does_not_wait_for_acks_that_have_no_store_to_go_to(system):
    app = system.connect(reconnect_timeout=0)
    app.send("jobs", b"first")
    message = app.recv("jobs")
    shutil.rmtree(system.home / "data")
    message.ack()
    with pytest.raises(ipcrt.StoreError):
        app.flush()
    assert system.stop() == 0
    assert_start_refused(system)


def test_a_log_that_ends_after_any_earlier_commit_is_refused(system, tmp_path):
    """Sends and acks are recorded in different ways, so each must show after the other."""
    app, log, ends = system.connect(), system.home / "data" / "store.db-wal", []
    for _ in range(5):
        app.send("jobs", bytes(300_000))  # Each has a pack to itself, which its ack removes.
    steps = ["ack", "ack", "send", "send", "ack", "ack", "ack", "ack", "send", "ack"]
    for number, step in enumerate(steps):
        ends.append(log.stat().st_size)
        if step == "send":
            app.send("jobs", b"more")
        else:
            app.recv("jobs").ack()
            app.flush()
        home = shutil.copytree(system.home, tmp_path / str(number), ignore=NO_SOCKET)
        assert log.stat().st_size > ends[-1]
        assert kill_points.rows(Home(home))
        for end in reversed(ends):
            os.truncate(home / "data" / "store.db-wal", end)
            (home / "data" / "store.db-shm").unlink()
            assert_refused(home)


def test_part_of_a_log_is_never_laid_over_its_own_checkpoint(copy_of):
    home = Home(copy_of("stopped"))
    log, commits = Path(f"{home.store_path}-wal"), Commits(home)
    for row in (1 << 40, 2 << 40, 3 << 40):
        end = log.stat().st_size
        commits.execute("BEGIN")
        commits.execute("INSERT INTO manifests VALUES (?, zeroblob(3000))", (row,))
        commits.commit(row)
    commits.checkpoint()
    killed = shutil.copytree(home.path, Path(home.path).with_name("killed"))
    commits.close()
    os.truncate(killed / "data" / "store.db-wal", end)
    for name in ("store.db-shm", "last-commit"):  # as after a power cut
        (killed / "data" / name).unlink()
    with pytest.raises(ipcrt.StoreError, match="ends before a commit that has been copied"):
        kill_points.rows(Home(killed))
