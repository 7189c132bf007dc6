"""A limit of zero: `send` returns when a `recv` has taken the message."""

import contextlib
import random
import time

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import label_of
from ipcrt import Limit
from support import PATIENCE, Background, wait_until


@pytest.mark.parametrize(
    ("settings", "queued"),
    [
        ({"size": 0}, []),
        ({"limits": [Limit(sender="A", max=0)]}, ["B:x"]),
        ({"limits": [Limit(type="x", max=0)]}, ["A:y"]),
        ({"limits": [Limit(sender="A", type="x", max=0)]}, ["A:y", "B:x"]),
        ({"limits": [Limit(sender="*", max=0), Limit(sender="B", max=1)]}, ["B:x"]),
    ],
    ids=str,
)
def test_send_waits_for_a_matching_recv_while_others_queue(make_pool, settings, queued):
    pool = make_pool(**settings)
    call = pool.offer("A:x")
    for label in queued:
        pool.put(label)
    for label in queued:
        sender, type = label.split(":")
        assert pool.take(sender=sender, type=type) == label
    assert pool.drain(type="unrelated") == ""
    assert call.still_running(0.02)
    assert label_of(pool.hold()) == "A:x"
    call.result()


def test_a_receiver_may_wait_first(make_pool):
    pool = make_pool(size=0)
    call = Background(pool.owner.recv, "pool", timeout=PATIENCE)
    assert call.still_running(0.02)
    pool.send("A:x")
    assert label_of(call.result()) == "A:x"


def test_a_receiver_that_has_stopped_asking_takes_nothing(make_pool):
    pool = make_pool(size=0)
    first = pool.offer("A:x:1")
    pool.take()
    first.result()
    with pytest.raises(ipcrt.Timeout):
        pool.send("A:x:2", timeout=0.05)
    assert pool.drain() == ""


def test_the_owner_chooses_among_waiting_senders(make_pool):
    pool = make_pool(size=0)
    first, second = pool.offer("A:x"), pool.offer("B:x")
    assert pool.take(sender="B") == "B:x"
    second.result()
    assert first.still_running()
    assert pool.take() == "A:x"
    first.result()


def test_a_synchronous_message_counts_against_no_limit(make_pool):
    pool = make_pool(
        size=1, when_full="drop_oldest", limits=[Limit(type="x", max=0, when_full="block")]
    )
    early = pool.offer("A:x")
    pool.put("B:y:1 B:y:2")
    late = pool.offer("C:x")
    assert (pool.drain(), pool.info.dropped) == ("A:x B:y:2 C:x", 1)
    assert early.result() is late.result() is None


def test_a_dead_senders_message_is_withdrawn(make_pool, children):
    pool = make_pool(size=0)
    sender = children.fork(lambda: pool.system.connect().send("pool", b"never"))
    wait_until(lambda: pool.contents)
    sender.kill()
    wait_until(lambda: not pool.contents)
    assert pool.drain() == ""


def test_the_sender_hears_when_the_queue_goes(make_pool):
    pool = make_pool(size=0)
    call = pool.offer("A:x")
    pool.owner.delete("pool") if pool.standing else pool.owner.close()
    with pytest.raises(ipcrt.NoSuchQueue):
        call.result()
    assert list(pool.sender("A").browse("ipcrt.dead")) == []


def test_both_sides_agree_when_a_timeout_races_the_hand_over(make_pool, children):
    pool = make_pool(size=0)

    def send_with_short_timeouts():
        app, dice, handed, missed = pool.system.connect(), random.Random(1), [], 0
        while min(len(handed), missed) < 200:
            body = b"%d" % (len(handed) + missed)
            try:
                app.send("pool", body, timeout=dice.uniform(0, 0.0004))
                handed.append(body)
            except ipcrt.Timeout:
                missed += 1
        app.send("pool", b"end")
        return handed

    sender, dice, received = children.fork(send_with_short_timeouts), random.Random(2), []
    while b"end" not in received[-1:]:
        with (
            contextlib.suppress(ipcrt.Timeout),
            pool.owner.recv("pool", timeout=dice.uniform(0, 0.0004)) as message,
        ):
            received.append(message.body)
        time.sleep(dice.uniform(0, 0.0006))  # so that the sender sometimes finds nobody asking
    assert received[:-1] == sender.result()


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 0, "when_full": "drop_oldest"},
        {"limits": [{"type": "x", "max": 0, "when_full": "drop_newest"}]},
        {"limits": [{"sender": "*", "max": 0}], "when_full": "drop_oldest"},
    ],
    ids=str,
)
def test_zero_with_a_drop_strategy_is_refused(make_pool, settings):
    with pytest.raises(ValueError, match="limit of 0"):
        make_pool(**settings)


def test_alter_cannot_combine_zero_with_a_drop_strategy(make_pool):
    pool = make_pool(size=1, when_full="drop_oldest")
    with pytest.raises(ValueError, match="limit of 0"):
        pool.owner.alter("pool", size=0)
    assert pool.info.settings.size == 1


def test_a_synchronous_send_is_never_persistent(make_standing):
    pool = make_standing(size=0, persistent=True)
    with pytest.raises(ValueError, match="synchronous"):
        pool.send("A:x", persistent=True)
    call = pool.offer("A:x")
    assert pool.hold().persistent is False
    call.result()


def test_a_synchronous_send_in_a_transaction_is_refused(make_pool):
    pool = make_pool(limits=[Limit(type="x", max=0)])
    with pytest.raises(ValueError, match="synchronous"), pool.sender("A").transaction() as tx:
        tx.send("pool", b"queued", type="y")
        tx.send("pool", b"handed over", type="x")
    assert pool.contents == ""
