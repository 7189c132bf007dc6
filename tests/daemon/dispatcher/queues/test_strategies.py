"""What happens at a full limit: which message goes, and when none does."""

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import labels
from ipcrt import Limit
from support import PATIENCE, Background


def oldest(max, **scope):
    return Limit(max=max, when_full="drop_oldest", **scope)


def newest(max, **scope):
    return Limit(max=max, when_full="drop_newest", **scope)


def blocking(max, **scope):
    return Limit(max=max, when_full="block", **scope)


# What is stored, oldest first; the limits; what is left of it once A:x has arrived.
ARRIVALS = {
    "victim from the sender's class": ("B:y A:y", [oldest(1, sender="A")], "B:y"),
    "a victim for each limit": ("A:y B:x", [oldest(1, sender="A"), oldest(1, type="x")], ""),
    "needless victim spared": ("A:y A:x:1", [oldest(2, sender="A"), oldest(1, type="x")], "A:y"),
    "wider limit passed over": ("B:y A:y", [oldest(2), oldest(1, sender="A")], "B:y"),
    "narrowest plans first": (
        "A:x:1 A:x:2 A:y",
        [newest(3, sender="A"), oldest(2, sender="A", type="x")],
        "A:x:2 A:y",
    ),
    "sender plans before type": (
        "A:x:1 A:x:2",
        [newest(2, type="x"), oldest(2, sender="A")],
        "A:x:2",
    ),
    "victim frees a wider blocking limit": ("B:y A:y", [blocking(2), oldest(1, sender="A")], "B:y"),
    "victim frees a narrower blocking limit": (
        "A:y B:y",
        [oldest(2), blocking(1, sender="A")],
        "B:y",
    ),
    "newest of the type": ("B:x C:x B:y", [newest(2, type="x")], "B:x B:y"),
    "oldest of the victim type": (
        "A:y A:z:1 A:z:2",
        [oldest(3, sender="A", victim_type="z")],
        "A:y A:z:2",
    ),
    "newest of the victim type": (
        "A:z:1 A:z:2 B:z A:y",
        [newest(3, sender="A", victim_type="z")],
        "A:z:1 B:z A:y",
    ),
}


@pytest.mark.parametrize(("stored", "limits", "left"), ARRIVALS.values(), ids=ARRIVALS)
def test_an_arrival_drops_just_the_planned_victims(make_pool, stored, limits, left):
    pool = make_pool(limits=limits)
    pool.put(f"{stored} A:x")
    assert pool.info.dropped == len(stored.split()) - len(left.split())
    assert pool.drain().split() == [*left.split(), "A:x"]


def test_nothing_is_dropped_while_a_blocking_limit_is_full(make_pool):
    pool = make_pool(limits=[oldest(1, sender="A"), blocking(1, type="x")])
    pool.put("A:y B:x")
    waiter = pool.block("A:x")
    assert (pool.contents, pool.info.dropped) == ("A:y B:x", 0)
    pool.take(sender="B")
    waiter.result()
    assert (pool.contents, pool.info.dropped) == ("A:x", 1)


@pytest.mark.parametrize(
    ("strategy", "left"), [("drop_oldest", "C:x D:x"), ("drop_newest", "A:x D:x")]
)
@pytest.mark.parametrize("bound", [{"size": 2}, {"max_bytes": 6}], ids=str)
def test_a_full_pool_keeps_the_incoming_message(make_pool, bound, strategy, left):
    pool = make_pool(when_full=strategy, **bound)
    pool.put("A:x B:x C:x D:x")
    assert (pool.drain(), pool.info.dropped) == (left, 2)


def test_a_large_arrival_drops_as_many_as_its_bytes_need(make_pool):
    pool = make_pool(max_bytes=12, when_full="drop_oldest")
    pool.put("A:x B:x C:x D:x E:x:123")
    assert pool.contents == "D:x E:x:123"


def test_age_is_order_of_arrival_not_priority(make_pool):
    pool = make_pool(size=2, when_full="drop_oldest")
    pool.put("A:x", priority=9)
    pool.put("B:x C:x", priority=0)
    assert pool.contents == "B:x C:x"


def test_a_limit_without_a_strategy_takes_the_queues(make_pool):
    pool = make_pool(when_full="drop_oldest", limits=[Limit(sender="*", max=1)])
    pool.put("A:x B:x A:y")
    assert pool.contents == "B:x A:y"


def test_with_no_message_of_the_victim_type_the_sender_waits(make_pool):
    pool = make_pool(limits=[oldest(1, sender="A", victim_type="z")])
    pool.put("A:y B:z")
    waiter = pool.block("A:x")
    pool.take(sender="A")
    waiter.result()
    assert (pool.contents, pool.info.dropped) == ("B:z A:x", 0)


def test_a_prefetched_message_can_still_be_dropped(make_pool):
    pool = make_pool(size=3, when_full="drop_oldest")
    pool.put("A:x:1 A:x:2 A:x:3")
    pool.take()
    pool.put("A:x:4 A:x:5 A:x:6")
    assert pool.drain() == "A:x:4 A:x:5 A:x:6"


def test_in_a_race_each_message_is_received_or_counted_as_dropped(make_pool):
    pool = make_pool(size=1, when_full="drop_oldest")
    count = 20_000
    call = Background(pool.sender("A").send_many, "pool", [b"%d" % n for n in range(count)])
    received = [-1]
    while received[-1] != count - 1:
        with pool.owner.recv("pool", timeout=PATIENCE) as message:
            assert int(message.body) > received[-1]
            received.append(int(message.body))
    call.result()
    assert len(received[1:]) + pool.info.dropped == count


def test_a_drop_fails_the_consumed_receipt(make_pool):
    pool = make_pool(size=1, when_full="drop_oldest")
    dropped, kept = pool.put("A:x", confirm="consumed"), pool.put("B:x", confirm="consumed")
    with pytest.raises(ipcrt.Undeliverable) as caught:
        dropped.wait(PATIENCE)
    assert caught.value.reason == "evicted"
    pool.take()
    kept.wait(PATIENCE)


@pytest.mark.parametrize(("keep", "expected"), [(True, "A:x"), (False, "")])
def test_victims_are_dead_lettered_only_on_request(make_pool, keep, expected):
    pool = make_pool(size=1, when_full="drop_oldest", keep_dropped=keep)
    pool.put("A:x B:x")
    letters = list(pool.owner.browse("ipcrt.dead"))
    assert labels(letters) == expected
    assert [letter.dead.reason for letter in letters] == ["evicted"] * keep


def test_a_rejecting_pool_raises_full_without_waiting(make_pool):
    pool = make_pool(size=1, when_full="reject")
    pool.put("A:x")
    with pytest.raises(ipcrt.Full, match="pool"):
        pool.send("B:x")
    assert pool.drain() == "A:x"
    pool.put("B:x")


def test_a_rejected_message_drops_nothing(make_pool):
    pool = make_pool(limits=[oldest(1, sender="A"), Limit(type="fax", max=1, when_full="reject")])
    pool.put("A:y B:fax")
    with pytest.raises(ipcrt.Full, match="fax"):
        pool.send("A:fax")
    assert pool.contents == "A:y B:fax"


def test_an_unacked_message_is_no_victim_and_fills_no_dropping_limit(make_standing):
    pool = make_standing(size=1, when_full="drop_oldest")
    pool.put("A:x")
    held = pool.hold()
    pool.put("B:x")
    assert pool.info.dropped == 0
    pool.put("C:x")
    held.nack(delay=0)
    pool.owner.flush()
    assert (pool.contents, pool.info.dropped) == ("A:x C:x", 1)


def test_lowering_a_limit_drops_nothing_until_the_next_arrival(make_pool):
    pool = make_pool(size=4, when_full="drop_oldest")
    pool.put("A:x B:x C:x D:x")
    pool.owner.alter("pool", size=2)
    assert (pool.contents, pool.info.dropped) == ("A:x B:x C:x D:x", 0)
    pool.put("E:x")
    assert (pool.contents, pool.info.dropped) == ("D:x E:x", 3)


def test_a_place_freed_by_a_waiters_victim_goes_to_the_longest_waiter(make_pool):
    pool = make_pool(limits=[oldest(1, sender="A"), blocking(1, type="*")])
    pool.put("A:y B:x")
    longest, dropping, latest = pool.block("C:y"), pool.block("A:x"), pool.block("D:y")
    pool.take(type="x")
    dropping.result()
    assert pool.drain() == "A:x C:y D:y"
    assert longest.result() is latest.result() is None
