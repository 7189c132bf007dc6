"""declare, alter, delete, purge and info."""

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import labels
from ipcrt import Limit
from support import PATIENCE, Background, wait_until

CONFIGURED = """
[queue.pool]
persistent = false
size = 3
limits = [{ sender = "*", type = "status", max = 1, when_full = "drop_oldest" }]
"""


def test_declaring_again_changes_nothing_or_conflicts(make_standing):
    pool = make_standing(size=5)
    pool.put("A:x")
    pool.owner.declare("pool", size=5)
    pool.owner.declare("pool")
    with pytest.raises(ipcrt.Conflict, match="size"):
        pool.owner.declare("pool", size=6)
    with pytest.raises(ipcrt.Conflict, match="size"):
        pool.system.connect("pool", size=6)
    assert (pool.contents, pool.info.settings.size) == ("A:x", 5)


def test_a_standing_queue_outlasts_the_app_that_declared_it(make_standing):
    pool = make_standing()
    pool.put("A:x")
    pool.owner.close()
    assert "pool" in pool.sender("A").queues()
    assert labels(pool.sender("A").browse("pool")) == "A:x"


def test_default_settings(tidy):
    app = tidy.connect()
    app.declare("pool")
    own, standing = app.info(app.name).settings, app.info("pool").settings
    assert (own.size, own.max_bytes, own.persistent) == (65_536, 64 << 20, False)
    assert (standing.size, standing.max_bytes, standing.persistent) == (1_000_000, 1 << 30, True)
    assert (standing.when_full, standing.max_deliveries, standing.retry_delay) == ("block", 10, 1)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"sise": 1}, "sise"),
        ({"size": -1}, "size"),
        ({"when_full": "explode"}, "when_full"),
        ({"limits": [{"sender": "A"}]}, "max"),
        ({"limits": [{"max": 1, "victim_type": "x"}]}, "victim_type"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named_and_makes_no_queue(tidy, settings, named):
    app = tidy.connect()
    with pytest.raises((ValueError, TypeError), match=named):
        app.declare("pool", **settings)
    assert "pool" not in app.queues()


@pytest.mark.parametrize("call", ["alter", "delete", "purge", "info"])
def test_managing_a_missing_queue_names_it(shared, call):
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        getattr(shared.connect(), call)("nowhere")


def test_raising_a_limit_admits_waiters(make_pool):
    pool = make_pool(size=1)
    pool.put("A:x")
    first, second = pool.block("B:x"), pool.block("C:x")
    pool.owner.alter("pool", size=2)
    first.result()
    assert (pool.contents, pool.waiting) == ("A:x B:x", ["C"])
    pool.owner.alter("pool", when_full="drop_oldest")
    second.result()
    assert pool.contents == "B:x C:x"


def test_a_new_limit_counts_what_is_stored_and_binds_open_senders(make_pool):
    pool = make_pool()
    pool.put("A:x A:x A:x")
    pool.owner.alter("pool", limits=[Limit(sender="*", max=2)])
    pool.take()
    pool.assert_no_room("A:x")
    pool.take()
    pool.put("A:x")


def test_purge_drops_what_is_stored_and_admits_waiters(make_pool):
    pool = make_pool(size=2)
    receipt = pool.put("A:x A:y", confirm="consumed")
    waiter = pool.block("B:x")
    assert pool.owner.purge("pool") == 2
    waiter.result()
    assert (pool.drain(), pool.info.dropped) == ("B:x", 2)
    with pytest.raises(ipcrt.Undeliverable):
        receipt.wait(PATIENCE)
    assert list(pool.owner.browse("ipcrt.dead")) == []


def test_purge_takes_prefetched_messages_but_not_unacked_ones(make_standing):
    pool = make_standing()
    pool.put("A:x A:y A:z")
    held = pool.hold()
    assert pool.sender("A").purge("pool") == 2
    held.nack(delay=0)
    assert pool.drain() == "A:x"


def test_delete_dead_letters_messages_and_fails_waiting_calls(make_standing):
    pool = make_standing(size=2)
    pool.put("A:x A:y")
    sending = pool.block("B:x")
    receiving = Background(pool.system.connect().recv, "pool", type="z", timeout=PATIENCE)
    wait_until(lambda: pool.info.consumers)
    pool.owner.delete("pool")
    for call in (sending, receiving, Background(pool.send, "A:x")):
        with pytest.raises(ipcrt.NoSuchQueue, match="pool"):
            call.result()
    letters = list(pool.owner.browse("ipcrt.dead"))
    assert labels(letters) == "A:x A:y"
    assert {(each.dead.reason, each.dead.destination) for each in letters} == {("deleted", "pool")}


def test_a_queue_declared_again_serves_its_old_senders_and_consumers(make_standing):
    pool = make_standing()
    pool.put("A:x:1 A:x:2")
    pool.take()
    pool.owner.delete("pool")
    pool.owner.declare("pool", persistent=False, size=1)
    pool.put("A:x:3")
    pool.assert_no_room("A:x:4")
    assert pool.drain() == "A:x:3"


def test_info_says_which_limit_holds_up_which_sender(make_pool):
    pool = make_pool(size=3, limits=[Limit(sender="Ann", max=1), Limit(type="fax", max=1)])
    pool.put("Ann:x B:fax")
    calls = [pool.block("Ann:y"), pool.block("C:fax")]
    pool.put("B:x")
    calls.append(pool.block("D:x"))
    ann, fax, last = pool.info.waiting
    assert (ann.sender, ann.type, fax.sender, last.sender) == ("Ann", "y", "C", "D")
    assert "Ann" in ann.limit
    assert "fax" in fax.limit
    assert "3" in last.limit
    pool.drain()
    assert [call.result() for call in calls] == [None] * 3


@pytest.mark.config(CONFIGURED)
def test_a_configured_queue_follows_reloads_and_keeps_its_messages(system):
    app = system.connect()
    for body, type in [(b"1", "status"), (b"2", "job"), (b"3", "status")]:
        app.send("pool", body, type=type)
    system.reload(CONFIGURED.replace("size = 3", "size = 2"))
    with pytest.raises(ipcrt.Timeout):
        app.send("pool", b"4", type="job", timeout=0)
    system.reload("")
    assert labels(app.browse("pool")) == "2 3"
