"""Messages that come back from a consumer."""

import contextlib
import os
import signal
import time

import pytest

import ipcrt
from daemon.store.helpers import bodies, dead_letters, drain, hold_in_child, numbered
from support import PATIENCE, wait_until
from support.children import freeze

either_kind = pytest.mark.parametrize("persistent", [True, False], ids=["disk", "memory"])


@either_kind
def test_a_death_puts_messages_back_and_counts_a_delivery(app, shared, children, persistent):
    app.declare("jobs", persistent=persistent)
    app.send_many("jobs", numbered(4))
    hold_in_child(children, shared, "jobs", 2).kill()
    wait_until(lambda: app.info("jobs").depth == 4)
    taken = [(each.body, each.deliveries) for each in drain(app, "jobs")]
    assert taken == [(b"0", 2), (b"1", 2), (b"2", 1), (b"3", 1)]


@either_kind
def test_an_orderly_close_does_not_count_against_a_message(app, shared, persistent):
    app.declare("jobs", persistent=persistent, max_deliveries=1)
    app.send("jobs", b"")
    for _ in range(3):
        with shared.connect() as worker:
            assert worker.recv("jobs", timeout=0).deliveries == 1


@either_kind
def test_an_ack_just_before_death_holds(app, shared, children, persistent):
    app.declare("jobs", persistent=persistent)
    app.send_many("jobs", [b"acked", b"held"])

    def ack_and_die():
        worker = shared.connect()
        first, _ = worker.recv("jobs"), worker.recv("jobs")
        first.ack()
        os.kill(os.getpid(), signal.SIGKILL)

    children.fork(ack_and_die).wait()
    wait_until(lambda: not app.info("jobs").unacked)
    assert bodies(app, "jobs") == [b"held"]


def test_a_nack_holds_a_message_back_for_doubling_delays(app):
    app.declare("jobs", retry_delay=0.05)
    app.send("jobs", b"")
    message = app.recv("jobs", timeout=0)
    for delay in (0.05, 0.1, 0.2):
        began = time.monotonic()
        message.nack()
        message = app.recv("jobs", timeout=PATIENCE)
        assert time.monotonic() - began >= delay
    assert message.deliveries == 4


def test_a_held_back_message_keeps_its_place_while_others_flow(app):
    app.declare("jobs", retry_delay=0, size=2)
    app.send_many("jobs", [b"held back", b"next"])
    app.recv("jobs", timeout=0).nack(delay=900)
    app.flush()
    with pytest.raises(ipcrt.Timeout):
        app.send("jobs", b"", timeout=0)
    assert [message.body for message in drain(app, "jobs")] == [b"next"]
    assert app.purge("jobs") == 1


@either_kind
def test_past_max_deliveries_a_message_is_dead_lettered(app, persistent):
    app.declare("jobs", persistent=persistent, max_deliveries=3, retry_delay=0)
    receipt = app.send("jobs", b"hopeless", confirm="consumed")
    for delivery in (1, 2, 3):
        message = app.recv("jobs", timeout=PATIENCE)
        assert message.deliveries == delivery
        message.nack()
    with pytest.raises(ipcrt.Undeliverable) as caught:
        receipt.wait(PATIENCE)
    [letter] = dead_letters(app, 1)
    assert letter.dead.reason == caught.value.reason == "too_many_deliveries"
    assert (letter.id, bodies(app, "jobs")) == (message.id, [])


def test_what_a_dead_consumer_held_is_redelivered_singly(app, shared, children):
    app.declare("jobs")
    app.send_many("jobs", numbered(50))
    hold_in_child(children, shared, "jobs", 3).kill()
    wait_until(lambda: app.info("jobs").depth == 50)
    for body in numbered(3):
        [message] = app.recv_many("jobs", timeout=0)
        assert message.body == body
        message.ack()
    assert len(app.recv_many("jobs", timeout=0)) > 1


@either_kind
def test_a_message_that_always_crashes_its_consumer_goes_alone(app, shared, children, persistent):
    app.declare("jobs", persistent=persistent, max_deliveries=3)
    app.declare("done")
    app.send_many("jobs", numbered(40))

    def work_in_batches():
        with shared.connect() as worker, contextlib.suppress(ipcrt.Timeout):
            while batch := worker.recv_many("jobs", timeout=0):
                if b"7" in [message.body for message in batch]:
                    os.kill(os.getpid(), signal.SIGKILL)
                worker.send_many("done", [message.body for message in batch])
                for message in batch:
                    message.ack()

    crashes = 0
    while children.fork(work_in_batches).wait():
        crashes += 1
        wait_until(lambda: not app.info("jobs").unacked)
    assert crashes == 3
    assert [letter.body for letter in dead_letters(app, 1)] == [b"7"]
    assert bodies(app, "done") == [body for body in numbered(40) if body != b"7"]


def test_a_handler_may_hold_a_message_and_the_gil_for_a_minute(long_hold_outcome):
    assert long_hold_outcome == ("finished", 0)


@pytest.mark.config("[queue.jobs]")
@pytest.mark.parametrize("acked", ["before", "after"])
def test_flush_does_not_vouch_for_an_ack_that_a_restart_lost(system, acked):
    app = system.connect()
    app.send("jobs", b"job")
    message = app.recv("jobs")
    freeze(system.dispatcher.pid)
    if acked == "before":
        message.ack()
    system.kill_dispatcher()
    assert bodies(app, "jobs") == [b"job"]
    if acked == "after":
        message.ack()
    with pytest.raises(ipcrt.OutcomeUnknown):
        app.flush()
    app.flush()


def test_close_warns_of_acks_that_a_crash_may_have_lost(system, caplog):
    app = system.connect()
    app.declare("jobs")
    app.send("jobs", b"job")
    app.recv("jobs").ack()
    system.kill_dispatcher()
    app.close()
    assert "may be delivered again" in caplog.text
