"""Receipts for `arrived` and `consumed`."""

import pytest

import ipcrt
from support import PATIENCE, Background, tell
from support.traffic import assert_empty, take


def test_send_without_confirm_returns_nothing(shared):
    app = shared.connect()
    assert app.send(app.name, b"") is None


def test_arrived_comes_before_the_message_is_taken(shared):
    receiver, sender = shared.connect(), shared.connect()
    receipt = sender.send(receiver.name, b"parcel", confirm="arrived")
    assert isinstance(receipt, ipcrt.Receipt)
    receipt.wait(PATIENCE)
    receipt.wait(0)
    assert receiver.recv(timeout=0).id == receipt.id
    assert_empty(sender)


def test_consumed_waits_for_its_own_message_to_be_taken(shared):
    receiver, sender = shared.connect(), shared.connect()
    first, second = (sender.send(receiver.name, b"", confirm="consumed") for _ in range(2))
    with pytest.raises(ipcrt.Timeout):
        first.wait(0.05)
    waiting = Background(first.wait, None)
    take(receiver, 1)  # the second is prefetched with it, which is not taking
    waiting.result()
    with pytest.raises(ipcrt.Timeout):
        second.wait(0.05)
    take(receiver, 1)
    second.wait(PATIENCE)


def test_many_open_receipts_are_all_answered(shared):
    receiver, sender = shared.connect(), shared.connect()
    receipts = [sender.send(receiver.name, b"", confirm="consumed") for _ in range(20_000)]
    ids = [message.id for message in receiver.messages(timeout=0)]
    for receipt in reversed(receipts):
        receipt.wait(PATIENCE)
    assert ids == [receipt.id for receipt in receipts]


def test_receipt_does_not_wait_behind_unread_messages(shared):
    receiver, sender = shared.connect(), shared.connect(size=20_000)
    receiver.send_many(sender.name, [bytes(200)] * 20_000)
    take(sender, 1)
    receiver.send(sender.name, b"full again")
    sender.send(receiver.name, b"through", confirm="arrived").wait(PATIENCE)
    assert take(receiver, 1) == [b"through"]


def test_death_of_the_receiver_fails_only_what_it_had_not_taken(shared, children):
    def take_one():
        app = shared.connect("mortal")
        tell(app.recv().body)
        app.wait_for("never")

    child = children.fork(take_one)
    sender = shared.connect()
    sender.wait_for("mortal", timeout=PATIENCE)
    taken, left = (sender.send("mortal", body, confirm="consumed") for body in (b"1", b"2"))
    assert child.hear() == b"1"
    child.kill()
    taken.wait(PATIENCE)
    for _ in range(2):
        with pytest.raises(ipcrt.Undeliverable, match="mortal") as raised:
            left.wait(PATIENCE)
        assert raised.value.reason == "receiver_gone"


def test_expiry_fails_a_receipt(shared):
    receiver, sender = shared.connect(), shared.connect()
    with pytest.raises(ipcrt.Undeliverable) as raised:
        sender.send(receiver.name, b"", ttl=0.02, confirm="consumed").wait(PATIENCE)
    assert raised.value.reason == "expired"


def test_closing_ends_the_wait_for_a_receipt(shared):
    receiver, sender = shared.connect(), shared.connect()
    waiting = Background(sender.send(receiver.name, b"kept", confirm="consumed").wait, None)
    assert waiting.still_running(after=0.05)
    sender.close()
    with pytest.raises(ipcrt.Closed):
        waiting.result()
    assert take(receiver, 1) == [b"kept"]
