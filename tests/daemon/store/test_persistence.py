"""What outlasts the runtime."""

import contextlib
import random
import time

import pytest

import ipcrt
from daemon.store.helpers import DEAD, bodies, dead_letters, drain, numbered, restarted
from support import PATIENCE, Background, wait_until

MIB = 1 << 20


def described(message):
    names = "id body sender to type headers correlation_id priority persistent created path"
    return {name: getattr(message, name) for name in names.split()}


def disk_used(system):
    return sum(path.stat().st_blocks * 512 for path in (system.home / "data").glob("store*"))


@pytest.mark.parametrize("kill", [True, False], ids=["kill -9", "stop"])
def test_queues_and_whole_messages_survive(system, kill):
    app = system.connect("billing")
    app.declare("jobs", size=50, limits=[ipcrt.Limit(sender="*", type="fax", max=1)])
    app.send("jobs", b"low", priority=0)
    app.send("jobs", b"rich", type="fax", headers={"k": [1, "é"]}, correlation_id="c", ttl=900)
    app.send("jobs", b"high", priority=9)
    app.send("jobs", b"acked", type="done")
    app.recv("jobs", type="done").ack()
    app.flush()
    before, settings = list(app.browse("jobs")), app.info("jobs").settings

    app = restarted(system, kill)
    assert app.info("jobs").settings == settings
    with pytest.raises(ipcrt.Timeout):
        system.connect("billing").send("jobs", b"", type="fax", timeout=0)
    app.send("jobs", b"later")
    high, rich, later, low = drain(app, "jobs")
    assert list(map(described, [high, rich, low])) == list(map(described, before))
    assert rich.expires == pytest.approx(before[1].expires, abs=0.1)
    assert later.id not in [message.id for message in before]


def test_bodies_of_every_size_survive(system):
    edges = [256, 2048, 32 << 10, 64 << 10, 256 << 10, MIB]
    sizes = [0, 1, 20 * MIB + 7, *(edge + step for edge in edges for step in (-1, 0, 1))]
    sent = [random.Random(size).randbytes(size) for size in sizes]
    app = system.connect()
    app.declare("jobs")
    for body in sent:
        app.send("jobs", body)
    assert bodies(app, "jobs") == sent
    assert [message.body for message in drain(restarted(system), "jobs")] == sent


def test_each_message_may_override_the_queues_default(system):
    app = system.connect()
    for queue, default in [("disk", True), ("memory", False)]:
        app.declare(queue, persistent=default)
        for persistent in (True, None, False, True):
            app.send(queue, str(persistent), persistent=persistent)
        assert bodies(app, queue) == [b"True", b"None", b"False", b"True"]
        assert [each.persistent for each in app.browse(queue)] == [True, default, False, True]
    app = restarted(system)
    assert bodies(app, "disk") == [b"True", b"None", b"True"]
    assert bodies(app, "memory") == [b"True", b"True"]


def test_an_own_queue_refuses_persistence(app, shared):
    with pytest.raises(ValueError, match="standing"):
        app.send(app.name, b"", persistent=True)
    with pytest.raises(ValueError, match="standing"):
        shared.connect("keeper", persistent=True)


def test_alter_delete_purge_and_drops_survive(system):
    app = system.connect()
    for queue in ("altered", "deleted", "purged"):
        app.declare(queue, size=2, when_full="drop_oldest")
        app.send_many(queue, [b"1", b"2", b"3"])
    app.alter("altered", size=1)
    app.delete("deleted")
    app.purge("purged")
    app = restarted(system)
    assert (app.info("altered").settings.size, bodies(app, "altered")) == (1, [b"2", b"3"])
    assert "deleted" not in app.queues()
    assert bodies(app, "purged") == []
    assert [(each.body, each.dead.reason) for each in app.browse(DEAD)] == [
        (b"2", "deleted"),
        (b"3", "deleted"),
    ]


def test_delivery_counts_survive_and_unacked_messages_return(system):
    app = system.connect()
    app.declare("jobs", retry_delay=0)
    app.send_many("jobs", [b"nacked", b"fresh"])
    for _ in range(3):
        app.recv("jobs", timeout=0).nack()
        app.flush()
    held = app.recv("jobs", timeout=0)
    system.restart(kill=True)
    nacked, fresh = drain(system.connect(), "jobs")
    assert (nacked.id, fresh.deliveries) == (held.id, 1)
    assert nacked.deliveries in (4, 5)  # a take is not synced, so the last may be forgotten


def test_sends_that_returned_equal_messages_readable(system):
    app, dice = system.connect(), random.Random(4)
    sent = {"small": [], "large": []}
    for queue, largest in [("small", 50), ("large", 5000)]:
        app.declare(queue, size=100, max_bytes=100_000)
        with contextlib.suppress(ipcrt.Timeout):
            while True:
                body = dice.randbytes(dice.randrange(largest))
                app.send(queue, body, timeout=0)
                sent[queue].append(body)
    assert len(sent["small"]) == 100
    assert 95_000 < sum(map(len, sent["large"])) <= 100_000
    app = restarted(system)
    for queue in sent:
        with pytest.raises(ipcrt.Timeout):
            app.send(queue, bytes(5000), timeout=0)
        assert [message.body for message in drain(app, queue)] == sent[queue]


@pytest.mark.config("[queue.jobs]")
def test_a_waiting_consumer_goes_on_through_three_quick_restarts(system):
    consumer = system.connect("worker")
    waiting = Background(consumer.recv, "jobs")
    with system.connect() as app:
        wait_until(lambda: app.info("jobs").consumers)
    for kill in (True, False, True):
        system.restart(kill=kill)
    system.connect().send("jobs", b"at last")
    waiting.result().ack()
    assert consumer.info("jobs").unacked == 0
    assert waiting.result().body == b"at last"


@pytest.mark.config("[queue.jobs]")
def test_a_backlog_costs_disk_not_memory_and_the_space_comes_back(system):
    app, dispatcher, count = system.connect(), system.dispatcher, 4096
    body, memory = random.Random(0).randbytes(64 << 10), dispatcher.memory_info().rss
    for _ in range(count // 64):
        app.send_many("jobs", [body] * 64)
    assert disk_used(system) > 256 * MIB
    # Arenas that the sender has outgrown stay mapped for a moment.
    wait_until(lambda: dispatcher.memory_info().rss - memory < 128 * MIB, "memory to settle")
    for _ in range(count):
        with app.recv("jobs", timeout=PATIENCE) as message:
            assert message.body == body
    app.flush()
    wait_until(lambda: disk_used(system) < 96 * MIB, "the store to shrink")


@pytest.mark.config("[queue.jobs]")
def test_a_few_stragglers_do_not_pin_the_space_of_the_rest(system):
    app, stragglers = system.connect(), numbered(300, 1000)
    for body in stragglers:
        app.send_many("jobs", [bytes(8000)] * 40, type="passing")
        app.send("jobs", body)
    for message in app.messages("jobs", type="passing", timeout=0):
        message.ack()
    app.flush()
    wait_until(lambda: disk_used(system) < 40 * MIB, "the store to shrink from 96 MB")
    assert bodies(app, "jobs") == stragglers
    assert [message.body for message in drain(restarted(system), "jobs")] == stragglers


def test_a_repeated_key_sends_nothing_even_after_a_restart(system):
    app = system.connect()
    app.declare("jobs")
    app.declare("other")
    app.send("jobs", b"first", key="k")
    app.send("jobs", b"repeat", key="k")
    app.send("other", b"another address", key="k")
    assert [message.body for message in drain(app, "jobs")] == [b"first"]
    app = restarted(system)
    app.send("jobs", b"repeat", key="k")
    app.send("jobs", b"another key", key="K")
    assert (bodies(app, "jobs"), bodies(app, "other")) == ([b"another key"], [b"another address"])


def test_receipt_of_a_repeat_claims_no_more_than_is_known(app):
    app.declare("jobs")
    app.send("jobs", b"first", key="k")
    app.send("jobs", b"repeat", key="k", confirm="arrived").wait(PATIENCE)
    with pytest.raises(ipcrt.Conflict, match="repeated a key"):
        app.send("jobs", b"repeat", key="k", confirm="consumed").wait(PATIENCE)
    assert bodies(app, "jobs") == [b"first"]


def test_a_key_counts_once_accepted_and_then_needs_no_room(app):
    app.declare("jobs", size=1)
    app.send("jobs", b"1", key="1")
    app.send("jobs", b"1", key="1", timeout=0)
    with pytest.raises(ipcrt.Timeout):
        app.send("jobs", b"2", key="2", timeout=0)
    drain(app, "jobs")
    app.send("jobs", b"2", key="2")
    assert bodies(app, "jobs") == [b"2"]


def test_racing_senders_of_the_same_keys_send_each_once(app, shared, children):
    app.declare("jobs")

    def send_all():
        sender = shared.connect()
        for body in numbered(100):
            sender.send("jobs", body, key=f"race {int(body)}")

    for child in [children.fork(send_all) for _ in range(3)]:
        child.result()
    assert bodies(app, "jobs") == numbered(100)


def test_a_key_on_a_non_persistent_message_is_refused(app):
    app.declare("jobs")
    with pytest.raises(ValueError, match="key"):
        app.send("jobs", b"", key="k", persistent=False)


def test_confirmations_by_message_are_as_durable_as_their_originals(system):
    app = system.connect()
    app.declare("jobs", max_deliveries=1)
    app.declare("answers")
    ids = [
        app.send("jobs", b"", confirm=confirm, confirm_to="answers").id
        for confirm in ("arrived", "consumed", "consumed")
    ]
    app = restarted(system)
    for settle in ("ack", "ack", "nack"):
        getattr(app.recv("jobs", timeout=0), settle)()
        app.flush()
    dead_letters(app, 1)
    answers = drain(restarted(system), "answers")
    assert [each.correlation_id for each in answers] == ids
    assert [each.type for each in answers] == ["ipcrt.arrived", "ipcrt.consumed", "ipcrt.failed"]
    assert answers[2].headers["reason"] == "too_many_deliveries"


def test_a_lifetime_runs_on_while_the_runtime_is_down(system):
    with system.connect() as app:
        app.declare("jobs")
        app.send("jobs", b"lasting", ttl=900)
        app.send("jobs", b"brief", ttl=0.5)
    system.kill()
    time.sleep(0.5)
    app = system.start().connect()
    assert [message.body for message in drain(app, "jobs")] == [b"lasting"]
    assert dead_letters(app, 1)[0].dead.reason == "expired"
