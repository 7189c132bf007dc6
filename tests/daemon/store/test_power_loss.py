"""Syncing, seen through a disk that keeps only what was synced."""

import asyncio
import random
import time

import pytest

import ipcrt
from daemon.store import history
from daemon.store.helpers import bodies, numbered, send_once_recovered
from support import PATIENCE, Background, wait_until


def faults_after_power_cuts(fragile, children, tmp_path, cuts):
    system, disk = fragile
    journal, dice = history.Journal(tmp_path / "journal"), random.Random(cuts)
    with system.connect() as app:
        app.alter("jobs", max_deliveries=1000)
    for _ in range(cuts):
        roles = [history.send, history.send, history.consume]
        workers = [children.fork(role, system.home, journal, dice.random()) for role in roles]
        journal.wait_for("sent", 30)
        journal.wait_for("flushed", 5)
        time.sleep(dice.uniform(0, 0.03))
        disk.cut_power(system)
        for worker in workers:
            worker.kill()
        system.start()
    return history.faults(journal, system.connect())


def test_power_cuts_lose_no_send_and_undo_no_ack(fragile, children, tmp_path):
    assert faults_after_power_cuts(fragile, children, tmp_path, cuts=5) == {}


def test_the_power_cut_check_fails_when_syncing_is_off(fragile, children, tmp_path):
    system, disk = fragile
    with system.connect() as app:
        app.send_many("jobs", [b"old-%d" % n for n in range(20)])
    with disk.syncing("off"):
        assert faults_after_power_cuts(fragile, children, tmp_path, cuts=1).keys() == {
            "sent but lost",
            "acked but back",
        }


def test_every_kind_of_change_is_synced_before_its_call_returns(fragile):
    system, disk = fragile

    def after_a_cut():
        disk.cut_power(system)
        return system.start().connect()

    app = system.connect()
    name = app.system
    app.declare("out", size=7)
    app = after_a_cut()
    assert (app.system, app.info("out").settings.size) == (name, 7)
    app.send("jobs", bytes(3 << 20), key="k")
    app = after_a_cut()
    with app.transaction() as tx:
        job = app.recv("jobs", timeout=0)
        tx.ack(job)
        tx.send("out", job.body)
    app = after_a_cut()
    app.send("jobs", b"repeat", key="k")
    assert (bodies(app, "jobs"), bodies(app, "out")) == ([], [bytes(3 << 20)])
    app.purge("out")
    assert bodies(after_a_cut(), "out") == []


def test_nothing_is_confirmed_or_offered_before_its_sync_while_others_flow(fragile):
    system, disk = fragile
    sender, consumer, bystander = (system.connect() for _ in range(3))
    receiving = Background(consumer.recv, "jobs", timeout=PATIENCE)
    with disk.syncing("stall"):
        syncs = disk.syncs
        sending = Background(sender.send, "jobs", b"durable")
        wait_until(lambda: disk.syncs > syncs)
        for body in numbered(100):
            bystander.send(bystander.name, body, timeout=PATIENCE)
            assert bystander.recv(timeout=PATIENCE).body == body
        assert sending.still_running(0.1)
        assert receiving.still_running()
    sending.result()
    assert receiving.result().body == b"durable"


def test_senders_share_a_sync(fragile):
    system, disk = fragile
    apps = [system.connect() for _ in range(16)]
    syncs = disk.syncs
    apps[0].send_many("jobs", numbered(200, 100))
    assert disk.syncs - syncs <= 4

    syncs = disk.syncs
    with disk.syncing("stall"):
        calls = [Background(app.send, "jobs", b"") for app in apps]
        assert calls[-1].still_running(0.3)
    assert [call.result() for call in calls] == [None] * 16
    assert disk.syncs - syncs <= 4


def test_the_tasks_of_one_app_share_a_sync(fragile):
    system, disk = fragile
    jobs = numbered(500, 100)

    async def send_all():
        async with ipcrt.aio.connect(home=system.home) as app:
            await asyncio.gather(*(app.send("jobs", job) for job in jobs))

    syncs = disk.syncs
    asyncio.run(send_all())
    assert disk.syncs - syncs <= len(jobs) / 5
    disk.cut_power(system)
    assert sorted(message.body for message in system.start().connect().browse("jobs")) == sorted(
        jobs
    )


def test_after_a_failed_sync_nothing_is_confirmed_until_the_disk_recovers(fragile):
    system, disk = fragile
    app = system.connect()
    app.send("jobs", b"before")
    with disk.syncing("fail"):
        with pytest.raises(ipcrt.OutcomeUnknown):
            app.send("jobs", b"in doubt", key="doubt")
        with pytest.raises((ipcrt.OutcomeUnknown, ipcrt.StoreError)):
            app.send("jobs", b"in doubt", key="doubt")

    send_once_recovered(app, b"in doubt", key="doubt")
    app.send("jobs", b"after")
    assert bodies(app, "jobs") == [b"before", b"in doubt", b"after"]
    disk.cut_power(system)
    assert bodies(system.start().connect(), "jobs") == [b"before", b"in doubt", b"after"]


def test_a_commit_recovered_from_a_crash_is_synced_before_it_is_relied_on(fragile):
    system, disk = fragile
    app = system.connect()
    app.send("jobs", b"first")
    with disk.syncing("stall"):
        syncs = disk.syncs
        sending = Background(app.send, "jobs", b"in doubt", key="doubt")
        wait_until(lambda: disk.syncs > syncs)
        system.kill()
    with pytest.raises(ipcrt.OutcomeUnknown):
        sending.result()
    app = system.start().connect()
    assert bodies(app, "jobs") == [b"first", b"in doubt"]
    disk.cut_power(system)
    assert bodies(system.start().connect(), "jobs") == [b"first", b"in doubt"]


def test_a_batch_that_times_out_still_reports_the_messages_in_doubt(fragile):
    system, disk = fragile
    app = system.connect()
    app.alter("jobs", size=2)
    with disk.syncing("stall"):
        syncs = disk.syncs
        sending = Background(app.send_many, "jobs", [b"1", b"2", b"no room"], timeout=0.2)
        wait_until(lambda: disk.syncs > syncs)
        assert sending.still_running(0.5)
        system.kill()
    with pytest.raises(ipcrt.OutcomeUnknown) as caught:
        sending.result()
    assert caught.value.sent == 0
