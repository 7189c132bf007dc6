"""What each kind of limit counts, and who gets a freed place."""

import contextlib

import pytest

import ipcrt
from ipcrt import Limit
from support import PATIENCE, Background, wait_until
from support.children import freeze


@pytest.mark.parametrize(
    ("settings", "fitting", "refused"),
    [
        ({"size": 2}, "A:x B:y", "A:x C:z"),
        ({"limits": [Limit(max=2)]}, "A:x B:y", "A:x C:z"),
        ({"max_bytes": 7}, "A:x B:y", "A:x C:z"),
        ({"limits": [Limit(sender="A", max=2)]}, "A:x A:y B:x B:x B:x", "A:z"),
        ({"limits": [Limit(type="x", max=2)]}, "A:x B:x A:y A:y A:y", "C:x"),
        ({"limits": [Limit(sender="A", type="x", max=1)]}, "A:x A:y A:y B:x B:x", "A:x"),
        ({"limits": [Limit(sender="*", max=1)]}, "A:x B:x C:x", "A:y B:y"),
        ({"limits": [Limit(type="*", max=1)]}, "A:x A:y A:z", "B:x B:y"),
        ({"limits": [Limit(sender="*", type="x", max=1)]}, "A:x B:x A:y A:y", "A:x B:x"),
        ({"limits": [Limit(sender="*", type="*", max=1)]}, "A:x A:y B:x B:y", "A:x B:y"),
        ({"limits": [Limit(sender="A*", max=1)]}, "A1:x A2:x B:x B:x", "A1:y A2:y"),
    ],
    ids=str,
)
def test_a_limit_counts_its_own_class_only(make_pool, settings, fitting, refused):
    pool = make_pool(**settings)
    pool.put(fitting)
    for label in refused.split():
        pool.assert_no_room(label)
    assert pool.drain() == fitting
    pool.put(fitting)


@pytest.mark.parametrize("order", [1, -1], ids=["pattern first", "exact first"])
def test_an_exact_name_overrides_a_pattern_of_the_same_kind(make_pool, order):
    limits = [Limit(sender="*", max=1), Limit(sender="A", max=3), Limit(type="z", max=1)]
    pool = make_pool(limits=limits[::order])
    pool.put("A:x A:z B:x")
    pool.assert_no_room("B:x")
    pool.assert_no_room("A:z")
    pool.put("A:x")
    pool.assert_no_room("A:x")


def test_a_limit_counts_messages_whatever_their_size(make_pool):
    pool = make_pool(limits=[Limit(sender="A", max=3)])
    for size in (0, 3_000, 2_000_000):
        pool.sender("A").send("pool", bytes(size), timeout=0)
    with pytest.raises(ipcrt.Timeout):
        pool.sender("A").send("pool", b"", timeout=0)
    assert (pool.info.depth, pool.info.bytes) == (3, 2_003_000)


def test_a_sender_cannot_reset_its_count_by_reconnecting(make_pool):
    pool = make_pool(limits=[Limit(sender="*", max=1)])
    with pool.system.connect("A") as first:
        first.send("pool", b"earlier")
    pool.assert_no_room("A:x")


def test_a_message_over_max_bytes_enters_only_an_empty_queue(make_pool):
    pool = make_pool(max_bytes=8)
    pool.put("A:x")
    large = pool.block("B:x:larger-than-eight")
    pool.take()
    large.result()
    pool.assert_no_room("A:x")


def test_a_smaller_waiter_that_fits_passes_a_larger_one(make_pool):
    pool = make_pool(max_bytes=9)
    pool.put("A:x A:y A:z")
    large, small = pool.block("B:x:long"), pool.block("C:x")
    pool.take()
    small.result()
    assert pool.waiting == ["B"]
    assert pool.drain() == "A:y A:z C:x B:x:long"
    large.result()


def test_freed_places_go_to_waiters_in_the_order_they_came(make_pool):
    pool = make_pool(size=1)
    pool.put("A:x")
    calls = [pool.block("D:x", priority=0), pool.block("B:x", priority=9), pool.block("C:x")]
    assert pool.waiting == ["D", "B", "C"]
    assert pool.drain() == "A:x D:x B:x C:x"
    assert [call.result() for call in calls] == [None] * 3


def test_a_freed_place_skips_a_waiter_that_another_limit_holds(make_pool):
    pool = make_pool(size=2, limits=[Limit(type="x", max=1)])
    pool.put("A:x A:y")
    held, fitting = pool.block("B:x"), pool.block("C:y")
    pool.take(type="y")
    fitting.result()
    assert pool.waiting == ["B"]
    pool.take(type="x")
    held.result()
    assert pool.contents == "C:y B:x"


def test_no_newcomer_overtakes_a_waiter(make_pool):
    pool = make_pool(size=1)
    pool.put("A:x")
    for n in range(30):
        waiter = pool.block(f"B:x:{n}")
        pool.hold().ack()
        with pytest.raises(ipcrt.Timeout):
            pool.send("A:x", timeout=0)
        waiter.result()


def test_a_waiter_holds_up_neither_other_types_nor_other_queues(make_pool):
    pool = make_pool(limits=[Limit(type="x", max=1)])
    pool.put("A:x")
    waiter = pool.block("A:x")
    pool.put("B:y A:y")
    pool.sender("A").send("B", b"elsewhere", timeout=0)
    assert pool.sender("B").recv(timeout=0).body == b"elsewhere"
    assert pool.drain() == "A:x B:y A:y A:x"
    waiter.result()


def test_a_waiter_that_times_out_or_dies_leaves_nothing(make_pool, children):
    pool = make_pool(size=1)
    pool.put("A:x")
    with pytest.raises(ipcrt.Timeout, match="pool"):
        pool.send("B:x", timeout=0.02)
    doomed = children.fork(lambda: pool.system.connect("C").send("pool", b"C:x"))
    wait_until(lambda: pool.waiting == ["C"])
    last = pool.block("D:x")
    doomed.kill()
    wait_until(lambda: pool.waiting == ["D"])
    assert pool.drain() == "A:x D:x"
    last.result()


def test_places_set_aside_for_a_stopped_sender_go_to_another(make_pool, children):
    pool = make_pool(size=50)

    def send_then_idle():
        app = pool.system.connect("idle")
        for _ in range(200):
            app.send("pool", b"")
        app.recv()

    idle = children.fork(send_then_idle)
    for _ in range(200):
        pool.owner.recv("pool", timeout=PATIENCE).ack()
    pool.owner.flush()
    freeze(idle.pid)
    for _ in range(50):
        pool.send("A:x", timeout=0)
    pool.assert_no_room("A:x")


def test_racing_senders_fill_a_limit_exactly(make_pool, children):
    pool = make_pool(size=1000, limits=[Limit(sender="*", max=400)])

    def fill():
        app, sent = pool.system.connect(), 0
        with contextlib.suppress(ipcrt.Timeout):
            while True:
                app.send("pool", b"", timeout=0)
                sent += 1
        return sent

    counts = [child.result() for child in [children.fork(fill) for _ in range(4)]]
    assert sum(counts) == pool.info.depth == 1000
    assert max(counts) <= 400


def test_streams_through_tight_limits_keep_their_order(make_pool):
    pool = make_pool(size=5, limits=[Limit(sender="*", max=3), Limit(type="*", max=2)])
    streams = {name: [f"{name}:t{n % 2}:{n}".encode() for n in range(400)] for name in "ABC"}

    def stream(name):
        for body in streams[name]:
            pool.send(body.decode())

    calls = [Background(stream, name) for name in streams]
    received = {name: [] for name in streams}
    for _ in range(1200):
        with pool.owner.recv("pool", timeout=PATIENCE) as message:
            received[message.sender].append(message.body)
    assert received == streams
    assert [call.result() for call in calls] == [None] * 3


def test_send_many_says_how_many_fitted(make_pool):
    pool = make_pool(size=3)
    with pytest.raises(ipcrt.Timeout) as caught:
        pool.sender("A").send_many("pool", [b"1", b"2", b"3", b"4", b"5"], timeout=0.02)
    assert caught.value.sent == 3
    assert pool.drain() == "1 2 3"


def test_an_unlimited_queue_passes_the_default_size(make_pool):
    pool = make_pool(size="unlimited")
    pool.sender("A").send_many("pool", [b""] * 70_000, timeout=PATIENCE)
    assert pool.info.depth == 70_000
    assert pool.owner.purge("pool") == 70_000
