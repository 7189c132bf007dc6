"""What becomes of expired messages, and the bound on their letters."""

import gzip
import json

import pytest

import ipcrt
from daemon.store.helpers import DEAD, bodies, dead_letters, numbered, restarted
from daemon.store.test_first_format import CONFIG, SAMPLE
from support import PATIENCE, wait_until


def counters_of(system, name):
    return next(queue for queue in system.counters().queues if queue.name == name)


def expire(app, messages):
    app.declare("brief", ttl=0.001)
    app.send_many("brief", messages)
    wait_until(lambda: not app.info("brief").depth)


def poison(app, messages):
    app.declare("fragile", max_deliveries=1)
    app.send_many("fragile", messages)
    for _ in messages:
        app.recv("fragile", timeout=PATIENCE).nack()
    app.flush()


def assert_letters(app, expected):
    wait_until(lambda: bodies(app, DEAD) == expected, f"the letters {expected}")


@pytest.mark.config("[dead]\nsize = 3")
def test_only_the_latest_expired_letters_stay(system):
    app = system.connect()
    poison(app, [b"poison"])
    expire(app, numbered(5))
    assert_letters(app, [b"poison", b"2", b"3", b"4"])
    assert app.info(DEAD).dropped == 2

    app.recv(DEAD, id=list(app.browse(DEAD))[-1].id).ack()
    expire(app, [b"into the room that is free"])
    assert app.info(DEAD).dropped == 2

    system.close_apps()
    app = restarted(system, kill=False)
    expire(app, [b"last"])
    assert_letters(app, [b"poison", b"3", b"into the room that is free", b"last"])


@pytest.mark.config('[dead]\nsize = "unlimited"\nmax_bytes = "unlimited"')
def test_a_reload_applies_a_lower_bound_at_once(system):
    app = system.connect()
    expire(app, letters := numbered(5, 400))
    assert_letters(app, letters)
    system.reload('[dead]\nmax_bytes = "1KiB"')
    assert bodies(app, DEAD) == letters[-2:]
    for mistake in "size = -1", 'max_bytes = "lots"', "ttl = 1":
        with pytest.raises(ipcrt.ConfigError, match="dead"):
            system.reload(f"[dead]\n{mistake}")


def test_letters_of_the_first_format_are_never_trimmed(make_system):
    system = make_system(f"{CONFIG}\n[dead]\nsize = 0")
    (system.home / "data").mkdir(mode=0o700)
    (system.home / "data" / "store.db").write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    app = system.start().connect()
    app.recv(DEAD).nack()  # so that its record is written anew
    app.flush()
    app = restarted(system)
    expire(app, [b"new"])
    assert bodies(app, DEAD) == [b"expired"]


def test_a_queue_can_discard_what_expires(shared, app):
    shared.cli("queue", "add", "quiet", "--ttl", "0.001", "--on-expiry", "discard", check=True)
    assert app.info("quiet").settings.on_expiry == "discard"
    with pytest.raises(ipcrt.Undeliverable, match="expired"):
        app.send("quiet", b"discarded", confirm="consumed").wait(PATIENCE)
    app.alter("quiet", on_expiry=None)
    app.send("quiet", b"kept")
    wait_until(lambda: bodies(app, DEAD))
    assert bodies(app, DEAD) == [b"kept"]
    assert counters_of(shared, "quiet").expired == 2
    with pytest.raises(ValueError, match="on_expiry"):
        app.alter("quiet", on_expiry="drop")


def test_doctor_warns_of_many_letters_that_no_bound_removes(shared, app):
    def warns():
        findings = json.loads(shared.cli("doctor", "--json").stdout)
        return "stored dead letters" in [each["check"] for each in findings]

    app.declare("doomed")
    app.send_many("doomed", [b""] * 10_000)
    app.delete("doomed")
    assert warns()
    app.purge(DEAD)
    assert not warns()


@pytest.mark.parametrize("keep_dropped", [False, True])
def test_a_dropping_subscriber_that_closes_leaves_no_publications(shared, app, keep_dropped):
    with shared.connect(size=10, when_full="drop_oldest", keep_dropped=keep_dropped) as subscriber:
        subscriber.subscribe("prices")
        app.publish("prices", b"published")
        app.send(subscriber.name, b"sent")
        before = app.info(DEAD).dropped
    expected = [b"published", b"sent"] if keep_dropped else [b"sent"]
    assert [letter.body for letter in dead_letters(app, len(expected))] == expected
    assert app.info(DEAD).dropped - before == (not keep_dropped)


def test_a_dropping_subscriber_that_dies_leaves_letters(shared, app, children):
    def subscribe():
        subscriber = shared.connect(size=10, when_full="drop_oldest")
        subscriber.subscribe("prices")
        subscriber.publish("prices", b"published")
        subscriber.flush()

    children.fork(subscribe).result()
    assert dead_letters(app, 1)[0].dead.reason == "receiver_gone"


@pytest.mark.parametrize("persistent", [False, True])
def test_a_request_that_expires_with_its_timeout_leaves_no_letter(shared, app, persistent):
    app.declare("unserved", persistent=persistent)
    with pytest.raises(ipcrt.Timeout):
        app.request("unserved", b"timed out", timeout=0.05)
    with pytest.raises(ipcrt.Undeliverable):
        app.request("unserved", b"with a ttl", ttl=0.05, timeout=PATIENCE)
    assert [letter.body for letter in dead_letters(app, 1)] == [b"with a ttl"]
    assert counters_of(shared, "unserved").expired == 2


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_a_nacks_delay_survives_a_restart(system, kill):
    app = system.connect()
    app.declare("jobs", retry_delay=600)
    app.send_many("jobs", [b"by default", b"long", b"short", b"none"])
    for message, delay in [(app.recv("jobs"), delay) for delay in (None, 600, 1, 0)]:
        message.nack(delay)
    app.flush()
    app = restarted(system, kill)
    taken = {app.recv("jobs", timeout=PATIENCE).body for _ in range(2)}
    assert taken == {b"short", b"none"}
    assert bodies(app, "jobs") == [b"by default", b"long"]
    with pytest.raises(ipcrt.Timeout):
        app.recv("jobs", timeout=0)
