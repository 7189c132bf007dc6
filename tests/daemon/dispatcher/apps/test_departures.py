"""What is left in an app's own queue when the app goes becomes dead letters."""

import time

import pytest

import ipcrt
from support import PATIENCE, Background, tell
from support.traffic import assert_empty, mixed, take, wait_for_blocked, wait_for_gone


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_only_untaken_messages_are_dead_lettered(system, children, ending):
    def take_five():
        with system.connect("leaver") as app:
            app.wait_for("all sent")
            tell(take(app, 5))
            if ending == "kill":
                app.wait_for("never")

    child = children.fork(take_five)
    sender = system.connect("sender")
    sender.wait_for("leaver", timeout=PATIENCE)
    for number in range(30):
        sender.send("leaver", mixed(number), type="work", headers={"number": number})
    system.connect("all sent")
    assert child.hear() == [mixed(number) for number in range(5)]
    child.kill() if ending == "kill" else child.result()

    letters = [sender.recv("ipcrt.dead", timeout=PATIENCE) for _ in range(25)]
    assert_empty(sender, "ipcrt.dead")
    for number, letter in enumerate(letters, 5):
        assert (letter.body, letter.headers) == (mixed(number), {"number": number})
        assert (letter.sender, letter.type) == ("sender", "work")
        assert (letter.dead.reason, letter.dead.destination) == ("receiver_gone", "leaver")
        assert letter.dead.time == pytest.approx(time.time(), abs=60)
    assert_empty(system.connect("leaver"))


def test_dead_letter_keeps_its_id(shared):
    receiver, sender = shared.connect(), shared.connect()
    receipt = sender.send(receiver.name, b"unread", confirm="arrived")
    receiver.close()
    with sender.recv("ipcrt.dead", id=receipt.id, timeout=PATIENCE) as letter:
        assert letter.body == b"unread"


def test_blocked_send_raises_and_is_not_dead_lettered(system):
    receiver, sender = system.connect("leaver", size=1), system.connect()
    sender.send("leaver", b"stored")
    sending = Background(sender.send, "leaver", b"blocked")
    wait_for_blocked(receiver, "leaver")
    receiver.close()
    with pytest.raises(ipcrt.NoSuchQueue, match="leaver"):
        sending.result()
    assert sender.recv("ipcrt.dead", timeout=PATIENCE).body == b"stored"
    assert_empty(sender, "ipcrt.dead")


def test_every_send_racing_a_close_is_received_dead_lettered_or_refused(system, children, rng):
    def take_some(count):
        with system.connect("leaver", size=200) as app:
            return take(app, count)

    sender = system.connect()
    for _ in range(30):
        child = children.fork(take_some, rng.randrange(1, 300))
        sender.wait_for("leaver", timeout=PATIENCE)
        sent = []
        with pytest.raises(ipcrt.NoSuchQueue):
            while True:
                sender.send("leaver", body := b"%d" % len(sent))
                sent.append(body)
        received = child.result()
        wait_for_gone(sender, "leaver")
        while len(received) < len(sent):
            with sender.recv("ipcrt.dead", timeout=PATIENCE) as letter:
                received.append(letter.body)
        assert received == sent
        assert_empty(sender, "ipcrt.dead")
