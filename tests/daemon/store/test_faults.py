"""Full disks, damaged files, rivals and backups."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import sqlite3
import threading
from pathlib import Path

import pytest

import ipcrt
from daemon.store.helpers import (
    DEAD,
    bodies,
    dead_letters,
    drain,
    numbered,
    restarted,
    send_once_recovered,
)
from ipcrt._base.home import Home
from ipcrt._daemon.store import database, space
from ipcrt._daemon.store.backup import back_up
from ipcrt._daemon.store.commits import Commits
from support import PATIENCE, Background, wait_until
from support.namespaces import contained

MIB = 1 << 20


def send_until_refused(app, size):
    sent = []
    with pytest.raises(ipcrt.StoreError, match="(?i)full|space"):
        for n in itertools.count():
            batch = [b"%*d" % (size, n * 16 + k) for k in range(16)]
            try:
                app.send_many("jobs", batch)
            except ipcrt.StoreError as error:
                sent += batch[: error.sent]
                raise
            sent += batch
    return sent


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_full_disk_refuses_sends_and_can_be_drained(cramped, size):
    system, disk = cramped
    app, dispatcher = system.connect(), system.dispatcher
    disk.fill(leaving=12 * MIB)
    sent = send_until_refused(app, size)
    app.send(app.name, b"needs no disk")
    assert app.recv(timeout=0).body == b"needs no disk"
    assert sent
    assert [message.body for message in drain(app, "jobs")] == sent
    disk.free()
    send_once_recovered(app, b"room again")
    assert system.dispatcher == dispatcher
    assert bodies(restarted(system), "jobs") == [b"room again"]


@pytest.mark.parametrize("kill", [True, False], ids=["kill -9", "stop"])
def test_a_restart_on_a_full_disk_opens_and_drains(cramped, kill):
    system, disk = cramped
    with system.connect() as app:
        app.send_many("jobs", numbered(3000, 1000))
    system.kill() if kill else system.stop()
    disk.fill(leaving=8192)
    app = system.start().connect()
    assert [message.body for message in drain(app, "jobs")] == numbered(3000, 1000)
    assert bodies(restarted(system), "jobs") == []


@pytest.fixture
def stopped(start_system):
    """A stopped system, its store's path, and the 300 bodies that it holds."""
    system = start_system("[queue.jobs]")
    sent = [random.Random(n).randbytes(1000) for n in range(300)]
    with system.connect() as app:
        for first in range(0, 300, 10):
            app.send_many("jobs", sent[first : first + 10])
    system.stop()
    return system, system.home / "data" / "store.db", sent


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x55
    path.write_bytes(content)


def assert_refused_and_untouched(system, store, *words):
    before = store.read_bytes()
    assert system.launch().wait(PATIENCE) != 0
    system.wait_for_log("store.db", *words)
    assert "Traceback" not in system.log
    assert store.read_bytes() == before


def test_a_damaged_message_is_reported_and_set_aside(stopped):
    system, store, sent = stopped
    content = store.read_bytes()
    victim = next(body for body in sent[155:] if content.count(body) == 1)
    flip(store, content.index(victim) + 500)
    app = system.start().connect()
    assert [message.body for message in drain(app, "jobs")] == [b for b in sent if b != victim]
    [letter] = dead_letters(app, 1)
    assert (letter.dead.reason, letter.dead.destination) == ("corrupt", "jobs")
    system.wait_for_log(letter.id)
    assert [each.id for each in restarted(system).browse(DEAD)] == [letter.id]


def flip_offsets(content, sent):
    """The middle of the file, and bytes of the bookkeeping around a body and atop its page."""
    body = next(content.index(each) for each in sent[150:] if each in content)
    page_size = int.from_bytes(content[16:18])
    page_size = 65536 if page_size == 1 else page_size
    page = body - body % page_size
    return [len(content) // 2, body - 1, body - 20, body - 60, page, page + 4, page + 9]


def test_one_flipped_byte_never_makes_a_silent_gap(stopped):
    system, store, sent = stopped
    sound = store.read_bytes()
    for offset in flip_offsets(sound, sent):
        for leftover in store.parent.glob("store.db-*"):
            leftover.unlink()
        store.write_bytes(sound)
        flip(store, offset)
        damaged, logged = store.read_bytes(), len(system.log)
        try:
            app = system.start().connect()
        except AssertionError:
            assert system.process.returncode == os.EX_IOERR, offset
            assert "damaged" in system.log[logged:], offset
            assert store.read_bytes() == damaged, offset
            continue
        received = [message.body for message in drain(app, "jobs")]
        assert received == [body for body in sent if body in received], offset
        letters = dead_letters(app, len(sent) - len(received))
        assert {letter.dead.reason for letter in letters} <= {"corrupt"}, offset
        app.close()
        system.stop()


@pytest.mark.parametrize(
    ("index_survives", "where"),
    [(True, "the last body"), (False, "a body"), (False, "the magic"), (False, "a salt")],
)
@pytest.mark.config("[queue.jobs]")
def test_a_flipped_byte_in_the_log_never_makes_a_silent_gap(system, index_survives, where):
    sent = [random.Random(n).randbytes(1000) for n in range(30)]
    with system.connect() as app:
        for body in sent:
            app.send("jobs", body)
    system.kill()
    log = system.home / "data" / "store.db-wal"
    content = log.read_bytes()
    in_bodies = {"a body": content.index(sent[15]), "the last body": content.rindex(sent[-1])}
    flip(log, {"the magic": 0, "a salt": 17, **in_bodies}[where])
    log.with_name("last-commit").write_bytes(b"")  # as a power cut may leave it
    if not index_survives:
        log.with_name("store.db-shm").unlink()
    for _ in range(2):
        assert_refused_and_untouched(system, log, "damaged")


@pytest.mark.config("[queue.jobs]")
def test_a_commit_torn_by_a_power_cut_is_not_taken_for_damage(system):
    app, torn = system.connect(), random.Random(0).randbytes(50_000)
    app.send("jobs", b"whole")
    record = system.home / "data" / "last-commit"
    before_the_sync = record.read_bytes()
    app.send("jobs", torn)
    system.kill()
    record.write_bytes(before_the_sync)
    log = system.home / "data" / "store.db-wal"
    content = log.read_bytes()
    flip(log, max(content.find(torn[at : at + 16]) for at in (20_000, 20_016)))
    log.with_name("store.db-shm").unlink()
    assert bodies(system.start().connect(), "jobs") == [b"whole"]


def test_a_store_that_cannot_be_opened_is_not_called_damaged(stopped):
    system, store, _ = stopped
    store.with_name("store.db-shm").symlink_to("missing/index")
    assert_refused_and_untouched(system, store, "cannot read")
    assert "damaged" not in system.log


def test_a_file_system_without_fallocate_will_do(start_system, tmp_path):
    (data := tmp_path / "home" / "data").mkdir(parents=True)
    prefix = contained(f"mount -t ramfs ramfs {data}")
    system = start_system("[queue.jobs]", home=data.parent, prefix=prefix)
    with system.connect() as app:
        app.send("jobs", bytes(MIB))
        assert bodies(app, "jobs") == [bytes(MIB)]
    system.kill()


def test_room_is_kept_where_the_c_library_does_not_stand_in_for_fallocate(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", unsupported)
    (home := Home(tmp_path)).prepare()
    database.create_if_new(home)
    with contextlib.closing(Commits(home)) as commits:
        assert space.Space(commits).take_on_ballast()
    assert (tmp_path / "data" / "ballast").stat().st_size == space.BALLAST_BYTES


def test_a_new_store_syncs_the_folders_that_lead_to_it(tmp_path, monkeypatch):
    synced = set()

    def fsync(fd):
        synced.add(Path(os.readlink(f"/proc/self/fd/{fd}")))
        raise OSError(errno.EINVAL, "as from a file system that cannot sync folders")

    monkeypatch.setattr(os, "fsync", fsync)
    (home := Home(tmp_path / "new" / "home")).prepare()
    database.create_if_new(home)
    assert synced >= {
        tmp_path.resolve() / each for each in ("", "new", "new/home", "new/home/data")
    }


@pytest.mark.parametrize("damage", ["overwritten", "cut short", "emptied"])
def test_a_damaged_store_stops_the_start(stopped, damage):
    system, store, _ = stopped
    content = store.read_bytes()
    wrecks = {"overwritten": b"?" * 100 + content[100:], "cut short": content[: len(content) // 2]}
    store.write_bytes(wrecks.get(damage, b""))
    assert_refused_and_untouched(system, store, "damaged", "backup")


@pytest.mark.parametrize("damage", ["a page of zeros", "a manifest", "a queue's definition"])
def test_no_command_passes_a_store_that_a_start_refuses(stopped, tmp_path, damage):
    system, store, _ = stopped
    content = store.read_bytes()
    if damage == "a page of zeros":
        with contextlib.closing(sqlite3.connect(store)) as opened:
            query = "SELECT rootpage FROM sqlite_master WHERE name = 'pieces'"
            end = opened.execute(query).fetchone()[0] * 4096
        store.write_bytes(content[: end - 4096] + bytes(4096) + content[end:])
    elif damage == "a manifest":
        with contextlib.closing(sqlite3.connect(store)) as opened, opened:
            opened.execute("UPDATE manifests SET data = zeroblob(length(data))")
    else:
        flip(store, content.index(b'"configured"'))
    for command in (["backup", tmp_path / "copy"], ["accept-loss"]):
        refusal = system.cli(*map(str, command))
        assert refusal.returncode == os.EX_IOERR
        assert "damaged" in refusal.stderr
    assert "problem  store: " in system.cli("doctor").stdout
    assert not (tmp_path / "copy").exists()
    assert_refused_and_untouched(system, store, "damaged")


def test_a_store_of_a_newer_format_stops_the_start(stopped):
    system, store, _ = stopped
    with contextlib.closing(sqlite3.connect(store)) as opened:
        opened.execute("PRAGMA user_version = 999")
    assert_refused_and_untouched(system, store, "newer", "999")


@pytest.mark.config("[queue.jobs]")
def test_a_second_runtime_on_the_same_home_is_refused(system):
    app = system.connect()
    app.send("jobs", b"1")
    with pytest.raises(ipcrt.Error, match="already running"), ipcrt.Runtime(system.home):
        pass
    app.send("jobs", b"2")
    assert bodies(system.connect(), "jobs") == [b"1", b"2"]


@pytest.mark.config("[queue.left]\n[queue.right]")
def test_a_backup_under_traffic_is_a_consistent_store(system, make_system, tmp_path):
    app, enough = system.connect(), threading.Event()
    app.send_many("left", numbered(2000, 2000))

    def move_back_and_forth():
        for source, target in itertools.cycle([("left", "right")] * 2 + [("right", "left")]):
            with app.transaction() as tx:
                message = app.recv(source, timeout=PATIENCE)
                tx.send(target, message.body)
                tx.ack(message)
            if enough.is_set():
                return

    traffic = Background(move_back_and_forth)
    wait_until(lambda: app.info("right").depth > 3)
    back_up(Home.locate(system.home), tmp_path / "backup")
    enough.set()
    traffic.result()

    restored = make_system("[queue.left]\n[queue.right]")
    [copy] = (tmp_path / "backup").rglob("store.db")
    shutil.copytree(copy.parent, restored.home / "data")
    reader = restored.start().connect()
    assert len(bodies(reader, "right")) >= 3
    assert sorted(bodies(reader, "left") + bodies(reader, "right")) == numbered(2000, 2000)
