"""`kill -9` at random moments. Set IPCRT_KILL_SEED for other moments."""

import contextlib
import os
import random
import signal
import time

import pytest

import ipcrt
from daemon.store import history
from daemon.store.helpers import DEAD, bodies, numbered
from support import wait_until

SEED = int(os.environ.get("IPCRT_KILL_SEED", 1))


def kill_at_random(system, start_worker, roles, worker_kills, dispatcher_kills):
    dice = random.Random(SEED)
    workers = [start_worker(role, dice.random()) for role in roles]
    victims = [dice.randrange(len(roles)) for _ in range(worker_kills)] + [None] * dispatcher_kills
    dice.shuffle(victims)

    def kill(worker):
        worker.signal(signal.SIGKILL)
        with pytest.raises(AssertionError, match="ended with status -9"):
            worker.result()  # raises the worker's own error, if that is what ended it

    for victim in victims:
        time.sleep(dice.uniform(0, 0.02))
        if victim is None:
            system.kill_dispatcher()
        else:
            kill(workers[victim])
            workers[victim] = start_worker(roles[victim], dice.random())
    for worker in workers:
        kill(worker)
    assert system.log.count("starting it again") == dispatcher_kills


@pytest.mark.config("[queue.jobs]\nsize = 40\nmax_deliveries = 3")
def test_200_kills_break_no_promise(system, children, tmp_path):
    journal = history.Journal(tmp_path / "journal")
    kill_at_random(
        system,
        lambda role, seed: children.fork(role, system.home, journal, seed),
        [history.send, history.send, history.consume, history.consume],
        worker_kills=190,
        dispatcher_kills=10,
    )
    app = system.connect()
    assert history.faults(journal, app) == {}
    events = journal.read()
    assert min(len(events[event]) for event in ("sent", "refused", "flushed")) > 20
    assert app.info(DEAD).depth > 0


@pytest.mark.config("[queue.in]\nmax_deliveries = 1000\n[queue.left]\n[queue.right]")
def test_a_transactional_worker_has_each_effect_exactly_once(system, children):
    def work():
        app = system.connect()
        while True:
            job = app.recv("in")
            with contextlib.suppress(ipcrt.OutcomeUnknown, ipcrt.Conflict), app.transaction() as tx:
                tx.send("left", job.body)
                tx.ack(job)
                tx.send("right", job.body)

    with system.connect() as app:
        app.send_many("in", numbered(20_000, 8))
    kill_at_random(system, lambda role, _: children.fork(role), [work] * 2, 50, dispatcher_kills=4)
    app = system.connect()
    wait_until(lambda: not app.info("in").consumers and not app.info("in").unacked)
    app.flush()
    done = bodies(app, "left")
    assert len(done) > 20
    assert bodies(app, "right") == done
    assert sorted(done + bodies(app, "in")) == numbered(20_000, 8)
