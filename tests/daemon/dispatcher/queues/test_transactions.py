"""Sends and acks that take effect together or not at all."""

import gc
import os
import signal

import pytest

import ipcrt
from daemon.store.helpers import bodies, numbered, restarted
from ipcrt import Limit
from support import PATIENCE, Background, wait_until


@pytest.fixture(params=[True, False], ids=["disk", "memory"])
def worker(request, app):
    """An app with one message waiting in "in", and two places in "out"."""
    app.declare("in", persistent=request.param)
    app.declare("out", persistent=request.param, size=2)
    app.send("in", b"job")
    return app


def commit(app, *sends, acks=()):
    with app.transaction() as tx:
        for to, body in sends:
            tx.send(to, body)
        for message in acks:
            tx.ack(message)


def held_by(app, queue):
    info = app.info(queue)
    return info.depth + info.unacked


def test_nothing_shows_before_the_commit_and_all_of_it_after(worker):
    buffer = bytearray(b"one")
    with worker.transaction() as tx:
        tx.ack(worker.recv("in"))
        tx.send("out", buffer, type="result", headers={"k": 1}, priority=5)
        buffer[:] = b"two"
        tx.send("out", buffer)
        tx.send(worker.name, "note")
        worker.flush()
        assert (held_by(worker, "in"), held_by(worker, "out")) == (1, 0)
    assert (held_by(worker, "in"), bodies(worker, "out")) == (0, [b"one", b"two"])
    first = worker.recv("out", timeout=0)
    assert (first.sender, first.type, first.headers) == ("tester", "result", {"k": 1})
    assert worker.recv(timeout=0).body == b"note"


@pytest.mark.parametrize("error", [RuntimeError, SystemExit, KeyboardInterrupt])
def test_an_exception_rolls_back(worker, error):
    with pytest.raises(error), worker.transaction() as tx:
        tx.ack(worker.recv("in"))
        tx.send("out", b"result")
        raise error
    commit(worker, ("out", b"a later transaction"))
    assert (held_by(worker, "in"), bodies(worker, "out")) == (1, [b"a later transaction"])


@pytest.mark.parametrize("ending", ["kill", "exit", "close", "drop"])
def test_leaving_a_transaction_unfinished_rolls_back(worker, shared, children, ending):
    def abandon():
        app = shared.connect()
        tx = app.transaction().__enter__()
        tx.ack(app.recv("in"))
        tx.send("out", b"result")
        if ending == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif ending == "exit":
            os._exit(0)
        elif ending == "drop":
            del tx
            gc.collect()
        app.close()

    children.fork(abandon).wait()
    again = worker.recv("in", timeout=PATIENCE)
    assert again.deliveries == (2 if ending in ("kill", "exit") else 1)
    assert bodies(worker, "out") == []


def test_one_refused_send_fails_them_all(worker):
    worker.declare("strict", size=1, when_full="reject")
    worker.send("strict", b"")
    job = worker.recv("in")
    for queue, error in [("nowhere", ipcrt.NoSuchQueue), ("strict", ipcrt.Full)]:
        with pytest.raises(error, match=queue):
            commit(worker, ("out", b"result"), (queue, b""), acks=[job])
        assert (held_by(worker, "in"), held_by(worker, "out")) == (1, 0)


def test_a_commit_waits_for_all_its_places_and_holds_none(worker, shared):
    other = shared.connect()
    worker.declare("side", size=1)
    other.send("out", b"in the way")
    call = Background(commit, worker, ("side", b"s"), ("out", b"1"), ("out", b"2"))
    assert call.still_running(0.1)
    other.send("side", b"passing", timeout=0)
    other.recv("out", timeout=0).ack()
    other.flush()
    assert call.still_running(0.1)
    assert bodies(other, "out") == []
    other.recv("side", timeout=0).ack()
    call.result()
    assert (bodies(other, "side"), bodies(other, "out")) == ([b"s"], [b"1", b"2"])


def test_a_commit_counts_its_own_acks_as_freed(worker, shared):
    worker.send_many("out", [b"1", b"2"])
    waiter = Background(shared.connect().send, "out", b"outsider")
    wait_until(lambda: worker.info("out").waiting)
    Background(commit, worker, ("out", b"3"), acks=[worker.recv("out")]).result()
    assert bodies(worker, "out") == [b"2", b"3"]
    assert waiter.still_running()


def test_a_waiting_commit_goes_with_its_app(worker, shared, children):
    worker.send("out", b"in the way")

    def wait_to_commit():
        app = shared.connect()
        commit(app, ("out", b"1"), ("out", b"2"), acks=[app.recv("in")])

    child = children.fork(wait_to_commit)
    wait_until(lambda: worker.info("in").unacked)
    with pytest.raises(ipcrt.Timeout):
        worker.recv("in", timeout=0.1)
    child.kill()
    assert worker.recv("in", timeout=PATIENCE).deliveries == 2
    worker.purge("out")
    assert bodies(worker, "out") == []


@pytest.mark.parametrize(
    "settings", [{"size": 2}, {"max_bytes": 25}, {"limits": [Limit(sender="*", max=2)]}], ids=str
)
def test_a_transaction_that_can_never_fit_is_too_large(app, settings):
    app.declare("out", **settings)
    with pytest.raises(ipcrt.TooLarge, match="out"):
        Background(commit, app, *[("out", bytes(10))] * 3).result()
    assert bodies(app, "out") == []


def test_a_transaction_drops_victims_only_if_it_commits(app):
    app.declare("latest", size=2, when_full="drop_oldest")
    app.declare("strict", size=1, when_full="reject")
    app.send_many("latest", [b"1", b"2"])
    app.send("strict", b"")
    with pytest.raises(ipcrt.Full):
        commit(app, ("latest", b"3"), ("strict", b""))
    assert bodies(app, "latest") == [b"1", b"2"]
    commit(app, ("latest", b"3"))
    assert bodies(app, "latest") == [b"2", b"3"]


def test_a_message_cannot_be_acked_by_two_transactions(worker):
    job = worker.recv("in")
    commit(worker, ("out", b"once"), acks=[job])
    with pytest.raises((ipcrt.Error, ValueError)):
        commit(worker, ("out", b"twice"), acks=[job])
    assert bodies(worker, "out") == [b"once"]


@pytest.mark.config("[queue.in]\n[queue.out]")
def test_a_large_commit_survives_a_kill(system):
    app, results = system.connect(), [*numbered(3000, 1000), bytes(5 << 20)]
    app.send_many("in", numbered(300))
    commit(app, *[("out", body) for body in results], acks=[app.recv("in") for _ in range(300)])
    system.kill_dispatcher()
    app = restarted(system)
    assert bodies(app, "in") == []
    assert bodies(app, "out") == results


@pytest.mark.config("[queue.in]\n[queue.out]")
def test_an_ack_from_before_a_reconnection_fails_the_transaction(system):
    app = system.connect()
    app.send("in", b"job")
    stale = app.recv("in")
    system.kill_dispatcher()
    fresh = app.recv("in", timeout=PATIENCE)
    with pytest.raises(ipcrt.Error) as caught:
        commit(app, ("out", b"stale"), acks=[stale])
    assert not isinstance(caught.value, ipcrt.OutcomeUnknown)
    commit(app, ("out", b"fresh"), acks=[fresh])
    assert (held_by(app, "in"), bodies(app, "out")) == (0, [b"fresh"])
