"""Expiry, and the queue for all that cannot be delivered."""

import time

import pytest

import ipcrt
from daemon.store.helpers import DEAD, bodies, dead_letters, drain, restarted
from support import PATIENCE, Background, needs_root, wait_until
from support.children import freeze

either_kind = pytest.mark.parametrize("persistent", [True, False], ids=["disk", "memory"])


@either_kind
def test_a_message_expires_whole_from_the_middle_of_an_idle_queue(app, persistent):
    app.declare("jobs", persistent=persistent)
    app.send("jobs", b"before")
    details = {"type": "fax", "headers": {"k": 1}, "correlation_id": "c", "priority": 4}
    began = time.time()
    receipt = app.send("jobs", b"brief" * 9000, ttl=0.1, confirm="consumed", **details)
    app.send("jobs", b"after", ttl=900)
    with pytest.raises(ipcrt.Undeliverable) as caught:
        receipt.wait(PATIENCE)
    [letter] = dead_letters(app, 1)
    assert (letter.id, letter.sender, letter.body) == (receipt.id, "tester", b"brief" * 9000)
    assert {name: getattr(letter, name) for name in details} == details
    assert (letter.expires, letter.persistent) == (None, persistent)
    assert (letter.dead.reason, letter.dead.destination) == ("expired", "jobs")
    assert began + 0.09 <= letter.dead.time <= time.time()
    assert (caught.value.reason, bodies(app, "jobs")) == ("expired", [b"before", b"after"])


def test_a_queue_gives_a_default_lifetime(app):
    app.declare("jobs", ttl=0.05)
    app.send("jobs", b"own lifetime", ttl=900)
    app.send("jobs", b"default")
    assert dead_letters(app, 1)[0].body == b"default"
    [left] = app.browse("jobs")
    assert left.expires == pytest.approx(left.created + 900, abs=0.1)


def test_an_expiry_frees_a_place_for_a_waiter(app):
    app.declare("jobs", size=1)
    app.send("jobs", b"brief", ttl=0.1)
    app.send("jobs", b"waited", timeout=PATIENCE)
    assert bodies(app, "jobs") == [b"waited"]


def test_a_prefetched_message_is_not_delivered_once_expired(system):
    app, dispatcher = system.connect(), system.dispatcher
    for body, ttl in [(b"first", None), (b"brief", 0.3), (b"last", None)]:
        app.send(app.name, body, ttl=ttl)
    app.flush()
    assert app.recv().body == b"first"
    freeze(dispatcher.pid)  # so that only the receiver can notice
    try:
        time.sleep(0.3)
        call = Background(app.recv)
        call.still_running(0.1)
    finally:
        dispatcher.resume()
    assert call.result().body == b"last"
    assert dead_letters(app, 1)[0].body == b"brief"


def test_a_message_that_expires_while_held_can_be_acked_but_not_redelivered(app):
    app.declare("jobs", retry_delay=0)
    app.send_many("jobs", [b"acked", b"nacked"], ttl=0.5)
    acked, nacked = app.recv("jobs", timeout=0), app.recv("jobs", timeout=0)
    wait_until(lambda: time.time() > nacked.expires + 0.02)
    acked.ack()
    nacked.nack()
    assert drain(app, "jobs") == []
    [letter] = dead_letters(app, 1)
    assert (letter.body, letter.dead.reason) == (b"nacked", "expired")


def test_a_message_expires_while_a_nack_holds_it_back(app):
    app.declare("jobs")
    app.send("jobs", b"", ttl=0.5)
    app.recv("jobs", timeout=0).nack(delay=900)
    assert dead_letters(app, 1)[0].dead.reason == "expired"


@either_kind
def test_an_expired_message_stays_dead_until_retried_and_is_then_delivered(app, shared, persistent):
    app.declare("jobs", persistent=persistent)
    shared.connect("billing").send("jobs", b"late", type="invoice", ttl=0.02)
    [letter] = dead_letters(app, 1)
    time.sleep(0.2)  # many times its old lifetime
    assert bodies(app, DEAD) == [b"late"]
    app.retry(letter)
    [again] = drain(app, "jobs")
    assert (again.id, again.sender, again.type) == (letter.id, "billing", "invoice")
    assert (again.body, again.deliveries, again.dead, again.expires) == (b"late", 1, None, None)
    assert (again.persistent, bodies(app, DEAD)) == (persistent, [])


def test_a_retry_happens_once_or_leaves_the_letter(app):
    app.declare("jobs")
    app.declare("other")
    app.send("jobs", b"stray")
    app.delete("jobs")
    [letter] = dead_letters(app, 1)
    with pytest.raises(ipcrt.NoSuchQueue, match="jobs"):
        app.retry(letter)
    assert bodies(app, DEAD) == [b"stray"]
    app.retry(letter, to="other")
    with pytest.raises(ipcrt.Conflict, match="gone"):
        app.retry(letter, to="other")
    assert (bodies(app, "other"), bodies(app, DEAD)) == ([b"stray"], [])


def test_what_an_app_leaves_unread_is_dead_lettered(app, shared):
    with shared.connect("leaver"):
        app.send("leaver", b"unread")
    [letter] = dead_letters(app, 1)
    assert (letter.dead.reason, letter.dead.destination) == ("receiver_gone", "leaver")


def test_a_dead_letter_is_never_dead_lettered_again(app):
    app.declare("jobs")
    app.send("jobs", b"", ttl=0.01)
    for _ in range(12):
        app.recv(DEAD, timeout=PATIENCE).nack(delay=0)
    [letter] = dead_letters(app, 1)
    assert (letter.dead.reason, letter.dead.destination) == ("expired", "jobs")


def test_the_dead_letter_queue_cannot_be_deleted_or_sent_to(app):
    for misuse in (lambda: app.delete(DEAD), lambda: app.send(DEAD, b"forged")):
        with pytest.raises((ipcrt.Error, ValueError), match="ipcrt"):
            misuse()
    assert bodies(app, DEAD) == []


def test_dead_letters_retries_and_drops_survive_a_kill(system):
    app = system.connect()
    app.declare("jobs")
    app.send_many("jobs", [b"kept", b"retried", b"dropped"], ttl=0.01)
    kept, retried, dropped = dead_letters(app, 3)
    app.retry(app.recv(DEAD, id=retried.id, timeout=0))
    app.recv(DEAD, id=dropped.id, timeout=0).ack()
    app = restarted(system)
    [letter] = app.browse(DEAD)
    assert (letter.id, letter.body, letter.expires) == (kept.id, b"kept", None)
    assert (letter.dead.reason, letter.dead.destination) == ("expired", "jobs")
    assert letter.dead.time == pytest.approx(kept.dead.time, abs=0.1)
    assert bodies(app, "jobs") == [b"retried"]


def test_only_non_persistent_letters_go_when_there_are_too_many(system):
    app, count = system.connect(), 400
    app.declare("jobs")
    app.send("jobs", b"precious", type="disk")
    app.delete("jobs")
    app.declare("noise", persistent=False, size=1, when_full="drop_oldest", keep_dropped=True)
    for _ in range(count + 1):
        app.send("noise", bytes(1 << 20))
    app.flush()
    info = app.info(DEAD)
    assert info.dropped > 0
    assert info.depth + info.dropped == count + 1
    assert app.recv(DEAD, type="disk", timeout=0).body == b"precious"


@needs_root
def test_only_admins_and_those_named_for_it_read_dead_letters(system, children):
    def read():
        return bodies(system.connect(), DEAD)

    app = system.connect()
    app.send(app.name, b"secret", ttl=0.01)
    dead_letters(app, 1)
    system.reload('[[allow]]\nuser = "nobody"\nrecv = ["*"]')
    with pytest.raises(ipcrt.Denied, match=DEAD):
        children.fork(read, user="nobody").result()
    for grant in (f'recv = ["{DEAD}"]', "admin = true"):
        system.reload(f'[[allow]]\nuser = "nobody"\n{grant}')
        assert children.fork(read, user="nobody").result() == [b"secret"]


@pytest.mark.parametrize("declared_again", [False, True])
def test_a_message_held_when_its_queue_is_deleted_is_not_lost_in_a_kill(system, declared_again):
    app = system.connect()
    app.declare("jobs")
    app.send_many("jobs", [b"acked", b"held", b"stored"])
    acked, _ = app.recv("jobs"), app.recv("jobs")
    app.delete("jobs")
    acked.ack()
    app.flush()
    if declared_again:
        app.declare("jobs")
    system.restart(kill=True)
    app = system.connect()
    kept = bodies(app, DEAD) + (bodies(app, "jobs") if declared_again else [])
    assert sorted(kept) == [b"held", b"stored"]
