"""The owner sees every waiting message and takes any."""

import collections

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import label_of, labels
from ipcrt import Match
from support import PATIENCE, Background


def test_browsing_shows_whole_messages_and_takes_nothing(make_pool):
    pool = make_pool()
    pool.put("A:x", headers={"n": 1}, correlation_id="c", priority=6)
    [seen] = pool.owner.browse("pool")
    taken = pool.hold()
    assert (seen.sender, seen.type, seen.headers) == ("A", "x", {"n": 1})
    assert (seen.correlation_id, seen.priority, seen.body) == ("c", 6, b"A:x")
    assert (taken.id, taken.deliveries) == (seen.id, 1)


def test_browsing_shows_a_long_queue_in_order(make_pool):
    pool = make_pool()
    bodies = [b"%d" % n for n in range(5000)]
    pool.sender("A").send_many("pool", bodies)
    assert pool.take() == "0"
    assert [message.body for message in pool.owner.browse("pool")] == bodies[1:]


def test_messages_can_be_taken_while_browsing(make_pool):
    pool = make_pool()
    pool.sender("A").send_many("pool", [b"%d" % n for n in range(700)])
    taken = [pool.take(id=message.id) for message in pool.owner.browse("pool")]
    assert taken == [str(n) for n in range(700)]


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ({"sender": "B"}, "B:x B:yz"),
        ({"sender": "A*"}, "A:x A:y AB:y"),
        ({"sender": "A@*"}, "A:x A:y"),
        ({"sender": "a"}, ""),
        ({"type": "y"}, "A:y AB:y"),
        ({"type": "y*"}, "A:y B:yz AB:y"),
        ({"sender": "A", "type": "y"}, "A:y"),
        ({"any_of": [Match(type="yz"), Match(sender="A", type="x")]}, "A:x B:yz"),
        ({"any_of": [Match(sender="A"), Match(type="x")]}, "A:x B:x A:y"),
        ({"sender": "B", "any_of": [Match(type="x"), Match(type="y")]}, "B:x"),
    ],
    ids=str,
)
def test_a_selector_finds_its_messages_and_leaves_the_rest(make_pool, selectors, expected):
    pool = make_pool()
    sent = "A:x B:x A:y B:yz AB:y"
    pool.put(sent)
    assert labels(pool.owner.browse("pool", **selectors)) == expected
    assert pool.drain(**selectors) == expected
    assert pool.drain().split() == [each for each in sent.split() if each not in expected.split()]


def test_taking_by_id(make_pool):
    pool = make_pool()
    pool.put("A:x:1 A:x:2 A:x:3")
    middle = list(pool.owner.browse("pool"))[1].id
    assert pool.drain(id=middle, sender="B") == ""
    assert pool.drain(id=middle) == "A:x:2"
    assert pool.contents == "A:x:1 A:x:3"


def test_taking_by_correlation_id(make_pool):
    pool = make_pool()
    pool.put("A:x:1")
    pool.put("A:x:2", correlation_id="order 1")
    pool.put("A:x:3 B:y:4", correlation_id="order 17")
    assert pool.drain(correlation_id="order 17", type="y") == "B:y:4"
    assert pool.drain(correlation_id="order 17") == "A:x:3"
    assert pool.contents == "A:x:1 A:x:2"


def test_ten_priorities_come_highest_first_then_by_arrival(make_pool):
    pool = make_pool()
    for sender in "AB":
        for priority in (3, 9, 0, 5, 1, 8, 2, 7, 4, 6):
            pool.put(f"{sender}:x:{priority}", priority=priority)
    expected = " ".join(f"A:x:{priority} B:x:{priority}" for priority in range(9, -1, -1))
    assert pool.contents == expected
    assert pool.drain() == expected


def test_an_urgent_message_overtakes_those_already_prefetched(make_pool):
    pool = make_pool()
    pool.sender("A").send_many("pool", [b"routine"] * 100)
    assert pool.take() == "routine"
    pool.put("B:x", priority=5)
    assert pool.take() == "B:x"


def test_changing_selector_reaches_messages_already_prefetched(make_pool):
    pool = make_pool()
    pool.put("A:x:1 A:y:2 A:x:3 A:y:4 A:x:5 A:y:6")
    taken = [pool.take(), pool.take(type="x"), pool.take(type="y"), pool.take(), pool.drain()]
    assert taken == ["A:x:1", "A:x:3", "A:y:2", "A:y:4", "A:x:5 A:y:6"]


def test_recv_never_times_out_on_a_message_whose_send_returned(make_pool):
    pool = make_pool()
    for n in range(300):
        pool.send(f"A:t{n % 3}:{n}")
        assert pool.take(type=f"t{n % 3}") == f"A:t{n % 3}:{n}"


def test_threads_of_one_app_wait_with_different_selectors(make_pool):
    pool = make_pool()
    calls = {t: Background(pool.owner.recv, "pool", type=t, timeout=PATIENCE) for t in "xyz"}
    pool.put("A:other")
    for type in "zxy":
        pool.put(f"A:{type}")
        assert label_of(calls[type].result()) == f"A:{type}"
    assert pool.contents == "A:other"


def test_recv_many_and_messages_select_too(make_pool):
    pool = make_pool()
    pool.put("A:x:1 B:y:2 A:x:3 B:x:4 B:z:5")
    batch = []
    while len(batch) < 3:
        batch += pool.owner.recv_many("pool", type="x", timeout=0)
    assert labels(batch) == "A:x:1 A:x:3 B:x:4"
    assert labels(pool.owner.messages("pool", type="z", timeout=0)) == "B:z:5"
    assert pool.contents == "B:y:2"


def test_recv_on_a_list_starves_no_queue(make_pool):
    pool = make_pool()
    pool.owner.declare("other", persistent=False)
    sender = pool.sender("A")
    sender.send_many("pool", [b""] * 3000)
    sender.send_many("other", [b""] * 3000)
    sender.flush()
    taken = collections.Counter(pool.owner.recv(["pool", "other"]).to for _ in range(1000))
    assert min(taken["pool"], taken["other"]) >= 200


def test_recv_on_a_list_wakes_for_any_of_its_queues(make_pool):
    pool = make_pool()
    pool.owner.declare("other", persistent=False)
    for name in ("other", "pool"):
        call = Background(pool.owner.recv, ["pool", "other"], timeout=PATIENCE)
        assert call.still_running(0.02)
        pool.sender("A").send(name, b"")
        assert call.result().to == name


def test_reading_a_missing_queue_names_it(shared):
    app = shared.connect()
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        app.recv("nowhere", timeout=0)
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        list(app.browse("nowhere"))


@pytest.mark.parametrize(
    "selectors", [{"id": "not hex"}, {"sender": ""}, {"type": 7}, {"any_of": ["x"]}], ids=str
)
def test_a_bad_selector_is_refused(shared, selectors):
    with pytest.raises((ValueError, TypeError)):
        shared.connect().recv(timeout=0, **selectors)


@pytest.mark.parametrize("priority", [-1, 10])
def test_a_priority_out_of_range_is_refused(shared, priority):
    app = shared.connect()
    with pytest.raises(ValueError, match="priority"):
        app.send(app.name, b"", priority=priority)
