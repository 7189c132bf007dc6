"""Which message is counted when a connection ends, and how a message that comes again is marked."""

import pytest

from support import PATIENCE, wait_until
from support.stomp import EVERYTHING


def drop(client, _):
    client.socket.close()


def send_to_nobody(client, _):
    client.write("SEND", destination="nobody")


def fall_silent(client, _):
    assert "no heartbeat" in client.refusal()


def drop_in_a_transaction(client, frame):
    client.write("BEGIN", transaction="t")
    client.do("ACK", id=frame.headers["ack"], transaction="t")
    client.socket.close()


def fail_to_commit(client, frame):
    client.write("BEGIN", transaction="t")
    client.write("ACK", id=frame.headers["ack"], transaction="t")
    client.write("SEND", destination="nobody", transaction="t")
    client.write("COMMIT", transaction="t")


def wait_until_gone(app, *queues):
    wait_until(lambda: not any(app.info(queue).consumers for queue in queues), "the client to go")


def bodies(app, queue):
    return [message.body for message in app.browse(queue)]


@pytest.mark.parametrize(
    "die", [drop, send_to_nobody, fall_silent, drop_in_a_transaction, fail_to_commit]
)
def test_any_bad_end_counts_the_oldest_message_and_no_other(gateway, app, jobs, die):
    app.alter(jobs, max_deliveries=1)
    app.send_many(jobs, [b"poison", b"second", b"third"])
    client = gateway.connect(heart_beat="100,0" if die is fall_silent else "0,0")
    client.subscribe(jobs, ack="client-individual")
    poison = client.take(3)[0]
    die(client, poison)
    with app.recv("ipcrt.dead", id=poison.headers["message-id"], timeout=PATIENCE) as letter:
        assert letter.dead.reason == "too_many_deliveries"
    wait_until_gone(app, jobs)
    assert bodies(app, jobs) == [b"second", b"third"]


@pytest.mark.parametrize("poison_has_its_own_queue", [False, True])
def test_a_slow_job_beside_poison_is_finished(gateway, app, jobs, poison_has_its_own_queue):
    """The client runs its jobs side by side, so it dies as soon as the poison reaches it."""
    queues = [jobs, f"{jobs}-too"] if poison_has_its_own_queue else [jobs]
    app.alter(jobs, max_deliveries=3)
    if poison_has_its_own_queue:
        app.declare(queues[-1], max_deliveries=3)
    app.send(jobs, b"slow")
    app.send(queues[-1], b"poison")
    finished = []
    while any(app.info(queue).depth for queue in queues):
        client, got = gateway.connect(), []
        for queue in queues:
            got += client.do("SUBSCRIBE", destination=queue, id=queue, ack="client-individual")
            got = got or (client.take(1) if not finished else [])
        for _ in range(20):  # the time that the slow job takes
            got += client.do("SEND", destination=app.name)
        if [frame.body for frame in got] == [b"slow"]:
            finished.append(got[0].body)
            got = client.do("ACK", id=got[0].headers["ack"])
        assert (got or client.take(1))[-1].body == b"poison"
        client.socket.close()
        wait_until_gone(app, *queues)
    assert finished == [b"slow"]


@pytest.mark.parametrize("ending", ["DISCONNECT", "UNSUBSCRIBE"])
def test_a_delivery_that_did_not_count_is_marked_all_the_same(gateway, app, jobs, ending):
    app.alter(jobs, max_deliveries=1)
    app.send_many(jobs, [b"seen", b"unseen"])
    first, second = gateway.connect(), gateway.connect()
    first.subscribe(jobs, ack="client", prefetch_count=1)
    assert "redelivered" not in first.expect("MESSAGE").headers
    first.do(ending, id=0)
    wait_until(lambda: not app.info(jobs).unacked, "it to return")
    second.subscribe(jobs, ack="client")
    marks = {frame.body: frame.headers.get("redelivered") for frame in second.take(2)}
    assert marks == {b"seen": "true", b"unseen": None}


def test_a_restart_counts_nothing_and_marks_what_comes_again(start_gateway):
    gateway = start_gateway(EVERYTHING + "[queue.jobs]\nmax_deliveries = 1")
    client = gateway.connect()
    client.do("SEND", b"job", destination="jobs")
    client.subscribe("jobs", ack="client")
    client.expect("MESSAGE")
    gateway.system.restart()
    wait_until(lambda: gateway.system.log.count("stomp: listening") == 2, "a new listener")
    client = gateway.connect()
    client.subscribe("jobs", ack="client")
    assert client.expect("MESSAGE").headers["redelivered"] == "true"
