"""Connecting, sending and receiving between apps of one system."""

import pickle
import time

import pytest

import ipcrt
from support import PATIENCE, Background
from support.traffic import assert_empty, assert_works, drain, mixed, numbered, take


def test_message_crosses_between_processes(shared, children):
    def printer():
        with shared.connect("printer") as app:
            message = app.recv()
            return message.sender, message.type, message.body

    child = children.fork(printer)
    billing = shared.connect("billing")
    billing.wait_for("printer", timeout=PATIENCE)
    billing.send("printer", b"invoice 17", type="invoice")
    assert child.result() == ("billing", "invoice", b"invoice 17")


@pytest.mark.config('system = "shop"')
def test_message_has_four_addresses(system):
    printer, billing = system.connect("printer"), system.connect("billing")
    assert (printer.name, printer.system) == ("printer", "shop")
    for address in ("printer", "printer@shop"):
        billing.send(address, b"")
        message = printer.recv(timeout=0)
        assert (message.sender, message.to) == ("billing", "printer")
        assert (message.sender.system, message.sender.name) == ("shop", "billing")
        assert (message.to.system, message.to.name) == ("shop", "printer")
    assert pickle.loads(pickle.dumps(message.sender)).system == "shop"


def test_plain_message_has_the_defaults(shared):
    app = shared.connect()
    before = time.time()
    app.send(app.name, b"plain")
    message = app.recv(timeout=0)
    assert isinstance(message, ipcrt.Message)
    assert type(message.body) is bytes
    assert (message.type, message.headers, message.correlation_id) == (None, {}, None)
    assert (message.priority, message.persistent, message.deliveries) == (4, False, 1)
    assert (message.expires, message.dead) == (None, None)
    assert before - 1 < message.created < time.time() + 1


def test_message_keeps_all_that_its_sender_gave(shared):
    receiver, sender = shared.connect(), shared.connect()
    headers = {"größe": 3, "tags": ["a", "b"], "raw": b"\0\xff", "none": None}
    sender.send(
        receiver.name, b"x", type="größe", headers=headers, correlation_id="né", priority=9, ttl=600
    )
    sender.send(receiver.name, b"y", type="größe")
    first, second = receiver.recv(timeout=0), receiver.recv(timeout=0)
    assert (first.type, first.headers, first.correlation_id) == ("größe", headers, "né")
    assert first.priority == 9
    assert first.expires - first.created == pytest.approx(600, abs=1)
    assert (second.headers, second.correlation_id, second.expires) == ({}, None, None)


def test_ids_differ_between_messages_apps_and_connections(shared):
    receiver = shared.connect()
    for name in ("one", "two", "one"):
        with shared.connect(name) as sender:
            sender.send_many(receiver.name, [b""] * 50)
            sender.send(receiver.name, b"", type="other")
    ids = {message.id for message in receiver.messages(timeout=0)}
    assert len(ids) == 3 * 51
    assert {len(bytes.fromhex(each)) for each in ids} == {16}


def test_generated_names_differ(shared):
    assert len({shared.connect().name for _ in range(20)}) == 20


def test_names_are_case_sensitive_text(shared):
    names = ["Drucker", "drucker", "打印机 2", "a/../b", "n" * 200]
    apps = [shared.connect(name) for name in names]
    for name in names:
        apps[0].send(name, name)
    assert [drain(app) for app in apps] == [[name.encode()] for name in names]


def test_live_name_is_taken_until_its_app_closes(shared):
    holder = shared.connect("held")
    with pytest.raises(ipcrt.NameTaken, match="held"):
        shared.connect("held")
    assert_works(holder)
    holder.close()
    assert_works(shared.connect("held"))


def test_wait_for_returns_once_the_queue_exists(shared):
    app = shared.connect()
    with pytest.raises(ipcrt.Timeout, match="latecomer"):
        app.wait_for("latecomer", timeout=0.02)
    waiting = Background(app.wait_for, "latecomer")
    assert waiting.still_running(after=0.05)
    shared.connect("latecomer")
    waiting.result()
    app.wait_for("latecomer", timeout=0)


def test_each_of_many_senders_keeps_its_order(shared, children):
    receiver = shared.connect(size=500)

    def send(name):
        with shared.connect(name) as app:
            for number in range(5_000):
                app.send(receiver.name, numbered(number), type=f"kind-{number % 3}")

    senders = {f"sender-{n}": children.fork(send, f"sender-{n}") for n in range(8)}
    received = {name: [] for name in senders}
    for _ in range(8 * 5_000):
        message = receiver.recv(timeout=PATIENCE)
        received[message.sender].append(message.body)
    expected = [numbered(number) for number in range(5_000)]
    assert all(bodies == expected for bodies in received.values())
    assert_empty(receiver)


def test_one_sender_reaches_many_receivers_with_many_types(shared):
    receivers, sender = [shared.connect() for _ in range(20)], shared.connect()
    for number in range(2_000):  # more routes than a cache would keep
        sender.send(receivers[number % 20].name, numbered(number), type=f"type-{number}")
    for first, receiver in enumerate(receivers):
        assert [(message.type, message.body) for message in receiver.messages(timeout=0)] == [
            (f"type-{number}", numbered(number)) for number in range(first, 2_000, 20)
        ]


def test_returned_send_is_visible_to_a_recv_that_does_not_wait(shared):
    receiver, sender = shared.connect(), shared.connect()
    for number in range(2_000):
        sender.send(receiver.name, numbered(number))
        assert receiver.recv(timeout=0).body == numbered(number)


def test_no_wake_up_is_missed_whatever_the_pause(shared, children, rng):
    app = shared.connect()

    def echo():
        with shared.connect("echo") as mirror:
            for message in mirror.messages():
                mirror.send(message.sender, message.body)

    children.fork(echo)
    app.wait_for("echo", timeout=PATIENCE)
    for number in range(3_000):
        pause_ends = time.perf_counter() + 10 ** rng.uniform(-6, -3)
        while time.perf_counter() < pause_ends:
            pass
        app.send("echo", numbered(number))
        # A recv about to time out has the lanes drained, which would hide a missed wake-up.
        assert app.recv().body == numbered(number)


def test_batches_keep_their_order_and_options(shared):
    receiver, sender = shared.connect(), shared.connect()
    bodies = [mixed(number) for number in range(600)]
    sender.send_many(receiver.name, iter(bodies), type="row", headers={"batch": 1})
    sender.send_many(receiver.name, [])
    received = []
    while len(received) < len(bodies):
        batch = receiver.recv_many(max=100, timeout=0)
        assert 1 <= len(batch) <= 100
        received += batch
    assert [message.body for message in received] == bodies
    assert {(message.type, message.headers["batch"]) for message in received} == {("row", 1)}
    with pytest.raises(ipcrt.Timeout):
        receiver.recv_many(timeout=0)


def test_recv_many_waits_for_only_one_message(shared):
    receiver = shared.connect()
    receiving = Background(receiver.recv_many)
    assert receiving.still_running(after=0.05)
    shared.connect().send(receiver.name, b"alone")
    assert [message.body for message in receiving.result()] == [b"alone"]


def test_recv_waits_out_its_timeout(shared):
    app = shared.connect("patient")
    started = time.monotonic()
    with pytest.raises(ipcrt.Timeout, match="patient") as raised:
        app.recv(timeout=0.1)
    assert time.monotonic() - started >= 0.1
    assert isinstance(raised.value, TimeoutError)


def test_messages_ends_when_the_app_closes(shared):
    app = shared.connect()
    reading = Background(lambda: [message.body for message in app.messages()])
    shared.connect().send(app.name, b"only", confirm="consumed").wait(PATIENCE)
    app.close()
    assert reading.result() == [b"only"]


def test_leaving_messages_early_takes_no_more(shared):
    app = shared.connect()
    app.send_many(app.name, [b"1", b"2", b"3"])
    assert next(iter(app.messages())).body == b"1"
    assert take(app, 2) == [b"2", b"3"]


def test_flush_settles_the_order_between_apps(shared):
    receiver, senders = shared.connect(), [shared.connect() for _ in range(3)]
    for number in range(300):
        senders[number % 3].send(receiver.name, numbered(number))
        senders[number % 3].flush()
    assert drain(receiver) == [numbered(number) for number in range(300)]


def test_taking_from_the_own_queue_is_final(shared):
    app = shared.connect()
    app.send(app.name, b"once")
    message = app.recv(timeout=0)
    with pytest.raises((ipcrt.Error, ValueError), match="own queue"):
        message.nack()
    message.ack()
    assert_empty(app)


def test_send_follows_a_name_to_its_next_holder(shared):
    sender = shared.connect()
    for turn in range(5):
        with shared.connect("rotating") as receiver:
            sender.send("rotating", mixed(turn))
            assert take(receiver, 1) == [mixed(turn)]
        with pytest.raises(ipcrt.NoSuchQueue, match="rotating"):
            sender.send("rotating", b"nobody")
