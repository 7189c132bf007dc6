"""An app's own queue is bounded, and holds up only those who send to it."""

import json

import pytest

import ipcrt
from support import PATIENCE, Background
from support.traffic import assert_works, drain, mixed, numbered, take, wait_for_blocked


def fill(sender, queue, size=64):
    """Send until a send would wait; return the bodies that went."""
    bodies = []
    with pytest.raises(ipcrt.Timeout, match=queue):
        while True:
            sender.send(queue, body := numbered(len(bodies), size), timeout=0)
            bodies.append(body)
    return bodies


@pytest.mark.parametrize(("size", "count"), [(8, 65_536), (2**20, 64)], ids=["size", "max_bytes"])
def test_default_queue_holds_exactly_its_limit(shared, size, count):
    receiver = shared.connect("bounded")
    sent = fill(shared.connect(), "bounded", size)
    assert len(sent) == count
    assert drain(receiver) == sent


def test_blocked_send_goes_when_one_message_is_taken(shared):
    receiver, sender = shared.connect("slow", size=3), shared.connect()
    sent = fill(sender, "slow")
    sending = Background(sender.send, "slow", b"last")
    wait_for_blocked(receiver, "slow")
    assert sending.still_running()
    assert take(receiver, 1) == sent[:1]
    sending.result()
    assert drain(receiver) == [*sent[1:], b"last"]


@pytest.mark.parametrize("size", [8, 2**20])
def test_send_that_timed_out_sent_nothing(shared, size):
    receiver, sender = shared.connect("slow", size=1), shared.connect()
    sender.send("slow", b"first")
    with pytest.raises(ipcrt.Timeout, match="slow"):
        sender.send("slow", bytes(size), timeout=0.05)
    assert drain(receiver) == [b"first"]
    assert receiver.info("slow").waiting == []


def test_timeouts_racing_with_the_reader_neither_lose_nor_add(shared, children, rng):
    receiver = shared.connect("slow", size=1)

    def send():
        app, went = shared.connect(), []
        for number in range(2_000):
            try:
                app.send("slow", numbered(number), timeout=rng.choice([0, 1e-5, 1e-4]))
            except ipcrt.Timeout:
                continue
            went.append(numbered(number))
        app.send("slow", b"")
        return went

    child = children.fork(send)
    received = list(iter(lambda: receiver.recv(timeout=PATIENCE).body, b""))
    assert received == child.result()


def test_send_many_says_how_many_went(shared):
    receiver = shared.connect("slow", size=5)
    bodies = [numbered(number) for number in range(9)]
    with pytest.raises(ipcrt.Timeout) as raised:
        shared.connect().send_many("slow", bodies, timeout=0.05)
    assert raised.value.sent == 5
    assert drain(receiver) == bodies[:5]


def test_batch_larger_than_the_queue_flows_through_it(shared):
    receiver = shared.connect("slow", size=7)
    bodies = [mixed(number) for number in range(500)]
    sending = Background(shared.connect().send_many, "slow", bodies)
    assert take(receiver, 500) == bodies
    sending.result()


def test_idle_senders_keep_no_places_from_a_busy_one(shared):
    receiver = shared.connect("slow", size=100)
    for _ in range(5):
        shared.connect().send("slow", b"opens a route")
    take(receiver, 5)
    assert len(fill(shared.connect(), "slow")) == 100


def test_stalled_receiver_holds_up_only_its_senders_and_status_names_it(shared):
    shared.connect("stalled", size=2)
    healthy, sender = shared.connect("healthy"), shared.connect("pusher")
    fill(sender, "stalled")
    sending = Background(sender.send, "stalled", b"waits")
    wait_for_blocked(healthy, "stalled")

    for app in (sender, shared.connect()):
        app.send_many("healthy", [b"flows"] * 1_000, timeout=PATIENCE)
    assert take(healthy, 2_000) == [b"flows"] * 2_000
    assert_works(sender)

    report = json.loads(shared.cli("status", "--json").stdout)
    assert [queue["name"] for queue in report["queues"] if queue["waiting"]] == ["stalled"]
    assert [app["name"] for app in report["apps"] if app["waiting"]] == ["pusher"]
    assert "stalled" in shared.cli("status").stdout
    assert sending.still_running()
