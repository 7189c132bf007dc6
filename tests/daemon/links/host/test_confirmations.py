"""Receipts, `confirm_to`, dead letters and persistence across a link."""

import time

import pytest

import ipcrt
from daemon.links.network import DEAD, assert_one_dead_letter, assert_open, deliver, reason_of
from support import PATIENCE, wait_until
from support.traffic import assert_empty, drain, take


def test_arrived_means_in_the_remote_queue(till, clerk, wire):
    wire.out.silence()
    receipt = till.send("orders@depot", b"", confirm="arrived")
    assert_open(receipt)
    wire.mend()
    receipt.wait(PATIENCE)
    assert clerk.recv("orders", timeout=0).id == receipt.id


def test_consumed_means_taken_from_an_own_queue(till, clerk, shop):
    receipt = till.send("clerk@depot", b"", confirm="consumed")
    wait_until(lambda: clerk.info().depth)
    assert_open(receipt)
    clerk.recv(timeout=0)
    receipt.wait(PATIENCE)


def test_consumed_means_acknowledged_in_a_standing_queue(till, clerk):
    receipt = till.send("orders@depot", b"", confirm="consumed")
    clerk.recv("orders", timeout=PATIENCE).nack(0)
    message = clerk.recv("orders", timeout=PATIENCE)
    assert_open(receipt)
    message.ack()
    receipt.wait(PATIENCE)


def test_unconsumed_message_holds_up_no_other_receipt(till, clerk):
    first, second = till.send_many("clerk@depot", [b"1", b"2"], confirm="consumed")
    clerk.recv(id=second.id, timeout=PATIENCE)
    second.wait(PATIENCE)
    assert_open(first)


def test_consumed_receipt_waits_out_a_cut(till, clerk, wire):
    receipt = till.send("orders@depot", b"", confirm="consumed")
    message = clerk.recv("orders", timeout=PATIENCE)
    wire.sever()
    message.ack()
    clerk.flush()
    assert_open(receipt)
    wire.mend()
    receipt.wait(PATIENCE)


def test_consumed_receipt_survives_a_crash_of_the_destination(till, clerk, depot):
    receipt = till.send("orders@depot", b"", confirm="consumed")
    deliver(till, "orders@depot")
    depot.kill_dispatcher()
    clerk.recv("orders", id=receipt.id, timeout=PATIENCE).ack()
    receipt.wait(PATIENCE)


def test_consumed_fails_when_the_receiver_goes(shop, depot, till, clerk):
    receipt = till.send("clerk@depot", b"", confirm="consumed")
    wait_until(lambda: clerk.info().depth)
    clerk.close()
    assert reason_of(receipt) == "receiver_gone"
    assert [letter.id for letter in shop.dead_letters() + depot.dead_letters()] == [receipt.id]


def test_confirm_to_gets_each_kind_of_answer(till, clerk):
    def answer_to(receipt):
        return till.recv(correlation_id=receipt.id, timeout=PATIENCE)

    arrived = till.send("clerk@depot", b"", confirm_to="till")
    assert answer_to(arrived).type == "ipcrt.arrived"
    consumed = till.send("orders@depot", b"", confirm="consumed", confirm_to="till")
    clerk.recv("orders", timeout=PATIENCE).ack()
    assert answer_to(consumed).type == "ipcrt.consumed"
    failed = answer_to(till.send("missing@depot", b"", confirm_to="till"))
    assert (failed.type, failed.headers["reason"]) == ("ipcrt.failed", "no_such_queue")
    assert_empty(till)


def test_confirm_to_survives_a_crash_of_the_origin(network, shop, till, clerk):
    till.declare("answers")
    receipt = till.send("orders@depot", b"", confirm="consumed", confirm_to="answers")
    message = clerk.recv("orders", timeout=PATIENCE)
    shop.kill()
    message.ack()
    clerk.flush()
    network.start()
    answer = till.recv("answers", timeout=PATIENCE)
    assert (answer.type, answer.correlation_id) == ("ipcrt.consumed", receipt.id)
    assert answer.persistent
    deliver(clerk, "till@shop")
    assert_empty(till, "answers")


@pytest.mark.parametrize("persistent", [None, True, False])
def test_missing_queue_makes_one_failed_receipt_and_one_dead_letter(
    network, shop, till, clerk, persistent
):
    receipt = till.send("missing@depot", b"lost", persistent=persistent, confirm="arrived")
    deliver(till, "orders@depot")
    letter = assert_one_dead_letter(network, shop, receipt, "no_such_queue")
    assert (letter.body, letter.sender) == (b"lost", "till")
    assert letter.dead.destination == "missing@depot"


def test_refusal_spoils_neither_later_messages_nor_a_retry(network, shop, till, clerk):
    receipt = till.send("late@depot", b"early", confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_such_queue")
    clerk.declare("late")
    deliver(till, "late@depot", b"in time")
    till.retry(next(till.browse(DEAD)))
    assert take(clerk, 2, "late") == [b"in time", b"early"]
    assert_empty(till, DEAD)


def test_refusal_stands_though_its_answer_is_lost(network, shop, depot, wire, till, clerk):
    wire.back.silence()
    receipt = till.send("late@depot", b"", confirm="arrived")
    till.send("clerk@depot", b"marker")
    clerk.recv(timeout=PATIENCE)
    clerk.declare("late")
    wire.cut()
    wire.mend()
    try:
        receipt.wait(PATIENCE)
    except ipcrt.Undeliverable:
        assert_one_dead_letter(network, shop, receipt, "no_such_queue")
        assert drain(clerk, "late") == []
    else:
        assert (drain(clerk, "late"), shop.dead_letters()) == ([b""], [])


def test_persistent_to_a_remote_own_queue_is_refused(network, shop, till, clerk):
    receipt = till.send("clerk@depot", b"", persistent=True, confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_such_queue")
    assert_empty(clerk)


@pytest.mark.parametrize(
    ("queue", "asked", "expected"),
    [
        ("orders", None, True),
        ("orders", False, False),
        ("volatile", None, False),
        ("volatile", True, True),
        ("clerk", None, False),
    ],
)
def test_persistence_defaults_to_that_of_the_destination(till, clerk, queue, asked, expected):
    clerk.declare("volatile", persistent=False)
    for _ in ("while the default is unknown", "and once it is known"):
        deliver(till, f"{queue}@depot", persistent=asked)
        assert clerk.recv(queue, timeout=0).persistent is expected


def test_persistence_follows_a_change_of_the_default(till, clerk):
    clerk.declare("fickle", persistent=False)
    deliver(till, "fickle@depot")
    clerk.alter("fickle", persistent=True)
    deliver(till, "fickle@depot")
    assert [message.persistent for message in clerk.browse("fickle")] == [False, True]


def test_message_goes_to_disk_while_the_default_is_unknown(network, shop, depot, wire, till):
    stranger = depot.connect("stranger")
    wire.sever()
    till.send("stranger@depot", b"kept")
    till.send("stranger@depot", b"not kept", persistent=False)
    shop.kill_dispatcher()
    wire.mend()
    message = stranger.recv(timeout=PATIENCE)
    assert (message.body, message.persistent) == (b"kept", False)
    shop.settle()
    assert_empty(stranger)
    with pytest.raises(ipcrt.MessagesLost):
        till.flush()


def test_default_is_not_trusted_while_the_other_system_is_away(shop, wire, till, clerk):
    clerk.declare("fickle", persistent=False)
    deliver(till, "fickle@depot", b"volatile")
    wire.sever()
    shop.wait_for_link("depot", "down")
    clerk.alter("fickle", persistent=True)
    till.send("fickle@depot", b"kept")
    shop.kill_dispatcher()
    wire.mend()
    assert [clerk.recv("fickle", timeout=PATIENCE).body for _ in range(2)] == [b"volatile", b"kept"]


def test_default_is_not_trusted_after_a_silence(shop, wire, till, clerk):
    clerk.declare("fickle")

    def goes_to_disk_after(seconds):
        clerk.alter("fickle", persistent=False)
        deliver(till, "fickle@depot")
        clerk.alter("fickle", persistent=True)
        time.sleep(seconds)  # Any send would end the silence, so there is nothing to poll.
        wire.out.silence()
        till.send("fickle@depot", b"kept")
        shop.kill_dispatcher()
        wire.cut()
        wire.mend()
        shop.ping("depot")
        shop.settle()
        return b"kept" in [message.body for message in clerk.browse("fickle")]

    assert goes_to_disk_after(3.2) or goes_to_disk_after(10)


def test_consumption_from_a_replicated_queue_is_never_vouched_for(till, depot):
    url = f"amqp://127.0.0.1:{depot.hold_port()}"
    depot.change(broker={"cluster": {"urls": url}}, queue={"far": {"broker": "cluster"}})
    receipt = till.send("far@depot", b"job", confirm="consumed")
    with pytest.raises(ipcrt.Undeliverable) as refused:
        receipt.wait(PATIENCE)
    assert refused.value.reason == "denied"
