"""Standing queues with competing consumers."""

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import label_of
from support import PATIENCE, Background, tell, wait_until
from support.children import freeze


def test_a_message_keeps_its_place_until_it_is_acked(make_standing):
    pool = make_standing(size=1)
    receipt = pool.put("A:x", confirm="consumed")
    held = pool.hold()
    assert (pool.info.depth, pool.info.unacked, pool.contents) == (0, 1, "")
    waiter = pool.block("B:x")
    with pytest.raises(ipcrt.Timeout):
        receipt.wait(0.02)
    held.ack()
    receipt.wait(PATIENCE)
    waiter.result()
    assert (pool.info.depth, pool.info.unacked) == (1, 0)


def test_a_nacked_message_returns_to_its_place_for_any_consumer(make_standing):
    pool = make_standing()
    pool.put("A:x A:y A:z")
    pool.hold(type="y").nack(delay=0)
    pool.owner.flush()
    other = pool.system.connect()
    taken = [other.recv("pool", timeout=0) for _ in range(3)]
    assert [(each.type, each.deliveries) for each in taken] == [("x", 1), ("y", 2), ("z", 1)]


def test_a_with_block_acks_on_success_and_nacks_on_an_exception(make_standing):
    pool = make_standing(retry_delay=0)
    pool.put("A:x")
    with pytest.raises(ZeroDivisionError), pool.hold():
        raise ZeroDivisionError
    with pool.hold() as again:
        assert again.deliveries == 2
    assert (pool.info.depth, pool.info.unacked) == (0, 0)


def test_acking_twice_acknowledges_no_other_message(make_standing):
    pool = make_standing()
    pool.put("A:x")
    with pool.hold() as first:
        first.ack()
        pool.put("A:y")
        pool.hold()
    with pytest.raises(ipcrt.Conflict, match="already"):
        first.ack()
    assert pool.info.unacked == 1


def test_taking_from_an_own_queue_is_final(shared):
    app = shared.connect()
    app.send(app.name, b"")
    message = app.recv(timeout=0)
    with pytest.raises((ValueError, ipcrt.Error), match="own queue"):
        message.nack()
    message.ack()
    info = app.info(app.name)
    assert (info.depth, info.unacked) == (0, 0)


def test_an_app_named_after_a_standing_queue_reads_it(make_standing):
    pool = make_standing()
    pool.put("A:x")
    with pool.system.connect("pool") as app:
        assert label_of(app.recv(timeout=0)) == "A:x"
    assert pool.contents == "A:x"


def test_competing_consumers_get_each_message_once(make_standing, children):
    pool = make_standing(size=100)

    def work():
        done = []
        with pool.system.connect() as app:
            while (message := app.recv("pool", timeout=PATIENCE)).type != "stop":
                done.append(int(message.body))
                message.ack()
            message.ack()
        return done

    workers = [children.fork(work) for _ in range(4)]
    pool.sender("A").send_many("pool", [b"%d" % n for n in range(10_000)])
    pool.sender("A").send_many("pool", [b""] * 4, type="stop")
    assert sorted(n for worker in workers for n in worker.result()) == list(range(10_000))


def test_a_stopped_consumer_sits_on_nothing_that_another_could_take(make_standing, children):
    pool = make_standing()
    pool.sender("A").send_many("pool", [b"%d" % n for n in range(500)])

    def take_a_few():
        app = pool.system.connect()
        tell([app.recv("pool").body for _ in range(20)])
        app.recv()

    slow = children.fork(take_a_few)
    slow.hear()
    freeze(slow.pid)
    assert pool.drain().split() == [str(n) for n in range(20, 500)]


def test_each_waiting_consumer_gets_one_of_a_burst(make_standing):
    pool = make_standing()
    calls = [Background(pool.system.connect().recv, "pool", timeout=PATIENCE) for _ in range(4)]
    wait_until(lambda: pool.info.consumers == 4)
    pool.sender("A").send_many("pool", [b"1", b"2", b"3", b"4"])
    assert sorted(call.result().body for call in calls) == [b"1", b"2", b"3", b"4"]


def test_consumers_with_different_selectors_each_get_their_own(make_standing):
    pool = make_standing()
    calls = {
        type: Background(pool.system.connect().recv, "pool", type=type, timeout=PATIENCE)
        for type in "xy"
    }
    pool.put("A:z A:y A:x")
    assert {type: call.result().type for type, call in calls.items()} == {"x": "x", "y": "y"}
    assert pool.contents == "A:z"


def test_forgetting_to_ack_warns_and_then_raises(make_standing, caplog, recwarn):
    pool = make_standing()
    pool.sender("A").send_many("pool", [b""] * 100_001)
    held = [pool.owner.recv("pool", timeout=PATIENCE) for _ in range(100_000)]
    assert "ack" in caplog.text + "".join(str(warning.message) for warning in recwarn)
    with pytest.raises(ipcrt.Full, match="ack"):
        pool.hold()
    for message in held:
        message.ack()
    assert pool.hold().deliveries == 1
