"""The limits and strategies of a pool apply to senders on other systems."""

import itertools

import pytest

import ipcrt
from daemon.links.network import assert_one_dead_letter, assert_open, deliver, reason_of
from support import PATIENCE, Background, wait_until
from support.traffic import assert_empty, drain, numbered, take, wait_for_blocked

MIB = 1 << 20


def test_thousand_reach_a_pool_of_ten_while_other_queues_flow(depot, till, clerk):
    small = depot.connect("small", size=10)
    bodies = [numbered(number) for number in range(1000)]
    till.send_many("small@depot", bodies)
    for first in range(0, 1000, 100):
        wait_until(lambda: small.info().depth == 10, "the pool to fill")
        deliver(till, "orders@depot")
        assert small.info().depth == 10
        assert take(small, 100) == bodies[first : first + 100]
    assert_empty(small)


def test_blocked_message_waits_at_the_origin(network, shop, depot, till, clerk):
    clerk.declare("small", size=1)
    receipts = till.send_many("small@depot", [b"1", b"2", b"3"], confirm="arrived")
    receipts[0].wait(PATIENCE)
    wait_for_blocked(clerk, "small")
    assert [waiter.sender for waiter in clerk.info("small").waiting] == ["till@shop"]
    assert_open(receipts[1])
    held = shop.queue("ipcrt.to.depot")
    assert held.depth + held.unacked == 2
    depot.kill_dispatcher()
    for body in (b"1", b"2", b"3"):
        with clerk.recv("small", timeout=PATIENCE) as message:
            assert message.body == body
    receipts[2].wait(PATIENCE)


def test_blocked_message_holds_up_only_its_sender_queue_and_priority(shop, depot, till, clerk):
    picky = depot.connect("picky", limits=[ipcrt.Limit(max=1, type="bulk")])
    deliver(till, "picky@depot", b"fits", type="bulk")
    till.send("picky@depot", b"blocked", type="bulk")
    behind = till.send("picky@depot", b"behind", confirm="arrived")
    wait_for_blocked(picky, "picky")

    deliver(till, "picky@depot", b"other priority", priority=3)
    deliver(shop.connect(), "picky@depot", b"other sender")
    deliver(till, "clerk@depot", b"other queue")
    assert_open(behind)
    assert picky.recv(timeout=0).body == b"fits"
    behind.wait(PATIENCE)
    assert drain(picky) == [b"other sender", b"blocked", b"behind", b"other priority"]


def test_remote_and_local_senders_take_turns_longest_waiter_first(shop, depot):
    narrow = depot.connect("narrow", size=1)
    narrow.send("narrow", b"plug")
    sites = [shop, depot, shop, depot, depot, shop]
    for place, site in enumerate(sites):
        Background(site.connect().send, "narrow@depot", numbered(place))
        wait_for_blocked(narrow, "narrow", place + 1)
    assert take(narrow, 1 + len(sites)) == [b"plug", *map(numbered, range(len(sites)))]


def test_remote_backlog_does_not_starve_a_local_sender(depot, till):
    narrow = depot.connect("narrow", size=1)
    till.send_many("narrow@depot", [b"remote"] * 200)
    wait_for_blocked(narrow, "narrow")
    Background(depot.connect().send, "narrow", b"local")
    wait_for_blocked(narrow, "narrow", 2)
    assert take(narrow, 201).index(b"local") == 2


def test_limit_counts_each_remote_sender_apart(shop, depot):
    latest = depot.connect("latest", limits=[{"sender": "*", "max": 1, "when_full": "drop_oldest"}])
    for name in ("left", "right"):
        sensor = shop.connect(name)
        for number in range(3):
            deliver(sensor, "latest@depot", f"{name} {number}")
    assert drain(latest) == [b"left 2", b"right 2"]
    assert (latest.info().dropped, shop.dead_letters()) == (4, [])


def test_drop_fails_a_consumed_receipt(depot, till):
    latest = depot.connect("latest", size=1, when_full="drop_oldest")
    dropped, _ = till.send_many("latest@depot", [b"old", b"new"], confirm="consumed")
    assert reason_of(dropped) == "evicted"
    assert drain(latest) == [b"new"]


def test_rejecting_pool_fails_the_receipt(network, shop, depot, till):
    strict = depot.connect("strict", size=1, when_full="reject")
    deliver(till, "strict@depot", b"fits")
    receipt = till.send("strict@depot", b"rejected", confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "evicted")
    assert drain(strict) == [b"fits"]
    deliver(till, "strict@depot")


def test_send_to_a_synchronous_pool_returns_before_the_hand_over(depot, till):
    meeting = depot.connect("meeting", size=0)
    receipts = till.send_many("meeting@depot", [b"1", b"2"], confirm="consumed", timeout=PATIENCE)
    wait_for_blocked(meeting, "meeting")
    for receipt in receipts:
        assert_open(receipt)
        assert meeting.recv(timeout=PATIENCE).id == receipt.id
        receipt.wait(PATIENCE)


def test_persistent_message_is_too_large_for_a_synchronous_pool(network, shop, till, clerk):
    clerk.declare("meeting", size=0)
    receipt = till.send("meeting@depot", b"", persistent=True, confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "too_large")


def test_blocked_message_fails_when_its_queue_goes(shop, depot, till):
    narrow = depot.connect("narrow", size=1)
    narrow.send("narrow", b"plug")
    receipt = till.send("narrow@depot", b"", confirm="arrived")
    wait_for_blocked(narrow, "narrow")
    narrow.close()
    assert reason_of(receipt) == "no_such_queue"
    assert [letter.id for letter in shop.dead_letters()] == [receipt.id]


def _resident(site):
    return sum(process.memory_info().rss for process in site.processes())


@pytest.mark.parametrize("size", [4096, MIB])
def test_fast_sender_and_stopped_reader_leave_memory_bounded(shop, depot, till, size):
    shop.change_link("depot", queue={"max_bytes": "32MiB"})
    idle = depot.connect("idle", max_bytes="4MiB")
    before = {site: _resident(site) for site in (shop, depot)}
    with pytest.raises(ipcrt.Timeout):
        for sent in itertools.count():
            assert sent * size < 48 * MIB, "nothing holds the sender back"
            till.send("idle@depot", numbered(sent, size), persistent=False, timeout=0.3)
    for site, resident in before.items():
        assert _resident(site) - resident < 128 * MIB
    for number in range(sent):
        assert idle.recv(timeout=PATIENCE).body == numbered(number, size)
    shop.settle()
    assert_empty(idle)
