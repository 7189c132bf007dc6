"""Requests and replies within one system."""

import itertools
import json
import random
import signal
import sys
import threading
import time
from contextlib import suppress

import pytest

import ipcrt
from daemon.dispatcher.routing.asking import ask, echo, failure_of, take_and_hang
from ipcrt._client.messaging import requesting
from support import PATIENCE, Background, tell, wait_until
from support.children import wait_for_sleep
from support.memory import shared_mappings
from support.traffic import assert_empty, mixed, noise, numbered, wait_for_blocked


def assert_nothing_open(app):
    app.flush()
    assert not app._reconnector.connection.completions


def test_reply_comes_back_with_its_options(asker, worker):
    asking = ask(asker, "worker", "price?", type="quote", correlation_id="mine", priority=7)
    request = worker.recv(timeout=PATIENCE)
    assert (request.is_request, request.sender, request.type) == (True, "asker", "quote")
    assert (request.correlation_id, request.priority, request.expires) == ("mine", 7, None)
    assert request.reply(b"17", type="price", headers={"unit": "EUR"}) is None
    reply = asking.result()
    assert (reply.body, reply.type, reply.headers) == (b"17", "price", {"unit": "EUR"})
    assert (reply.sender, reply.to, reply.correlation_id) == ("worker", "asker", request.id)
    assert not reply.is_request
    assert_empty(asker)
    assert_nothing_open(asker)


@pytest.mark.parametrize("size", [0, 300, 3_000, 40_000, 300_000, 20_000_000])
def test_bodies_of_any_size_go_both_ways(asker, worker, size):
    echo(worker)
    for _ in range(3):
        assert asker.request("worker", body := noise(size), timeout=PATIENCE).body == body


def test_reply_that_expires_unread_fails_its_request(asker, worker):
    asking = ask(asker, "worker")
    worker.recv(timeout=PATIENCE).reply(b"stale", ttl=1e-9)
    assert failure_of(asking) == "expired"


def test_large_reply_outlives_its_sender(shared, asker, worker):
    asking = ask(asker, "worker")
    worker.recv(timeout=PATIENCE).reply(body := noise(3_000_000))
    worker.close()
    assert asking.result().body == body


@pytest.mark.parametrize("persistent", [False, True])
def test_threads_get_their_own_replies_from_many_workers(shared, asker, declare, persistent):
    jobs = declare(persistent=persistent)
    for _ in range(3):
        echo(shared.connect(), jobs)

    def ask_many(first):
        for number in range(first, first + 40):
            assert asker.request(jobs, mixed(number), timeout=PATIENCE).body == mixed(number)

    for thread in [Background(ask_many, 1000 * each) for each in range(8)]:
        thread.result()
    assert asker.late_replies == 0
    assert_nothing_open(asker)


def test_replies_may_come_in_any_order(asker, worker, rng):
    askings = [ask(asker, "worker", mixed(number)) for number in range(30)]
    requests = [worker.recv(timeout=PATIENCE) for _ in askings]
    for request in rng.sample(requests, len(requests)):
        request.reply(request.body)
    assert [asking.result().body for asking in askings] == list(map(mixed, range(30)))


def test_synchronous_queue_takes_requests(shared, asker):
    echo(shared.connect("worker", size=0))
    assert asker.request("worker", b"now", timeout=PATIENCE).body == b"now"


def test_lifetime_defaults_to_the_timeout(asker, worker):
    for options, lifetime in ({"timeout": 100}, 100), ({"timeout": 100, "ttl": 500}, 500):
        asking = ask(asker, "worker", **options)
        request = worker.recv(timeout=PATIENCE)
        assert request.expires - request.created == pytest.approx(lifetime, abs=PATIENCE)
        request.reply(b"")
        asking.result()


@pytest.mark.parametrize("timeout", [0, 0.03])
def test_request_that_timed_out_is_not_delivered(asker, worker, timeout):
    with pytest.raises(ipcrt.Timeout) as late:
        asker.request("worker", b"?", timeout=timeout)
    assert late.value.sent is True
    assert_empty(worker)
    assert_nothing_open(asker)


@pytest.mark.parametrize("ttl", [None, 100])
def test_timeout_says_that_a_request_found_no_place(shared, asker, ttl):
    worker = shared.connect("worker", size=1)
    asker.send("worker", b"in the way")
    with pytest.raises(ipcrt.Timeout) as late:
        asker.request("worker", b"?", timeout=0.03, ttl=ttl)
    assert late.value.sent is False
    assert worker.recv().body == b"in the way"
    assert_empty(worker)
    assert_nothing_open(asker)


def test_request_fails_when_its_own_lifetime_ends(asker, worker):
    assert failure_of(ask(asker, "worker", ttl=0.02)) == "expired"


def test_what_is_known_at_once_is_raised_as_for_a_send(shared, asker):
    with pytest.raises(ipcrt.NoSuchQueue):
        asker.request("nobody", b"?")
    shared.connect("worker", size=1, when_full="reject").send("worker", b"")
    with pytest.raises(ipcrt.Full):
        asker.request("worker", b"?")
    with pytest.raises(TypeError, match="confirm"):
        asker.request("worker", b"?", confirm="arrived")
    assert_nothing_open(asker)


@pytest.mark.parametrize("taken", [False, True])
def test_request_fails_when_the_app_closes(asker, worker, taken):
    asking = ask(asker, "worker")
    wait_until(lambda: worker.info().depth)
    if taken:
        worker.recv()
    worker.close()
    assert failure_of(asking) == "receiver_gone"
    assert_nothing_open(asker)


@pytest.mark.parametrize("standing", [False, True])
def test_request_fails_when_its_last_taker_dies(shared, children, asker, declare, standing):
    queue = declare() if standing else None
    taker = children.fork(take_and_hang, shared, "worker", queue, True)
    taker.hear()
    asking = ask(asker, queue or "worker")
    taker.hear()
    taker.kill()
    assert failure_of(asking) == "receiver_gone"


def test_unacked_request_goes_to_the_next_worker(shared, children, asker, worker, declare):
    jobs = declare(retry_delay=0)
    taker = children.fork(take_and_hang, shared, None, jobs)
    asking = ask(asker, jobs)
    taker.hear(), taker.hear(), taker.kill()
    with shared.connect() as quitter:
        quitter.recv(jobs, timeout=PATIENCE).nack()
    worker.recv(jobs, timeout=PATIENCE).reply(b"third time")
    assert asking.result().body == b"third time"
    assert worker.info(jobs).unacked == 1  # a reply is no ack


def test_request_fails_when_it_is_dropped_or_dead_lettered(asker, worker, declare):
    jobs = declare(size=1, when_full="drop_oldest", max_deliveries=1)
    for reason, end_it in {
        "too_many_deliveries": lambda: worker.recv(jobs).nack(),
        "evicted": lambda: (worker.send(jobs, b"newer"), worker.purge(jobs)),
        "deleted": lambda: worker.delete(jobs),
    }.items():
        asking = ask(asker, jobs)
        wait_until(lambda: worker.info(jobs).depth)
        end_it()
        assert failure_of(asking) == reason


def test_request_fails_when_it_is_purged(asker, worker):
    asking = ask(asker, "worker")
    wait_until(lambda: worker.purge("worker"))
    assert failure_of(asking) == "deleted"


def test_reply_is_never_persistent_and_passes_a_full_queue(shared, worker, declare):
    asker = shared.connect("asker", size=1)
    worker.send("asker", b"in the way")
    jobs = declare()
    asking = ask(asker, jobs)
    with worker.recv(jobs, timeout=PATIENCE) as request:
        with pytest.raises(TypeError, match="persistent"):
            request.reply(b"", persistent=True)
        request.reply(b"!", timeout=0)
    assert (request.persistent, asking.result().persistent) == (True, False)


@pytest.mark.parametrize("size", [8, 300_000])
def test_late_and_second_replies_are_counted_and_go_nowhere(asker, worker, size):
    with pytest.raises(ipcrt.Timeout):
        asker.request("worker", b"first", timeout=0, ttl=100)
    asking = ask(asker, "worker", b"second")
    first, second = (worker.recv(timeout=PATIENCE) for _ in range(2))
    for number, request in enumerate((first, second, second)):
        request.reply(numbered(number, size))
    assert asking.result().body == numbered(1, size)
    wait_until(lambda: asker.late_replies == 2, "two late replies")
    assert_empty(asker)
    assert_nothing_open(asker)


def test_reply_to_an_asker_that_has_gone_is_counted(shared, asker, worker):
    before = shared.counters().late_replies
    asking = ask(asker, "worker")
    request = worker.recv(timeout=PATIENCE)
    request.reply(b"in time")
    asking.result()
    asker.close()
    successor = shared.connect("asker")
    for number in range(20):
        request.reply(mixed(number))
    wait_until(lambda: shared.counters().late_replies == before + 20, "the count")
    assert json.loads(shared.cli("status", "--json").stdout)["late_replies"] == before + 20
    assert successor.late_replies == 0
    assert_empty(successor)
    assert not [name for name in worker.queues() if "reply" in name or "late" in name]


def test_only_a_request_takes_a_reply(asker, worker):
    asker.send("worker", b"", confirm="consumed")
    message = worker.recv()
    assert not message.is_request
    with pytest.raises(ipcrt.Conflict, match="is_request"):
        message.reply(b"")


def test_closing_ends_requests_and_replies(asker, worker):
    asking = ask(asker, "worker")
    request = worker.recv(timeout=PATIENCE)
    asker.close()
    with pytest.raises(ipcrt.Closed):
        asking.result()
    worker.close()
    with pytest.raises(ipcrt.Closed):
        request.reply(b"")


@pytest.mark.config('[[deny]]\napp = "worker"\nsend = ["*"]')
def test_reply_needs_no_rule_but_its_address_must_be_genuine(system):
    asker, worker = system.connect("asker"), system.connect("worker")
    asking = ask(asker, "worker")
    request = worker.recv(timeout=PATIENCE)
    name = request._reply_to.partition("@")[0]
    mistyped = [name[:at] + "x" + name[at + 1 :] for at in (15, 30, 50, 70)]
    for to in ("asker", name[:28], f"{name}@elsewhere", *mistyped):
        with pytest.raises(ipcrt.Denied):
            worker.send(to, b"uninvited", correlation_id=request.id)
    request.reply(b"invited")
    assert asking.result().body == b"invited"


def test_one_worker_cannot_answer_for_another(shared, asker, worker):
    other = shared.connect("other")
    ask(asker, "other")
    address = other.recv(timeout=PATIENCE)._reply_to
    asking = ask(asker, "worker")
    request = worker.recv(timeout=PATIENCE)
    other.send(address, b"from the wrong one", correlation_id=request.id)
    wait_until(lambda: asker.late_replies == 1)
    request.reply(b"from the right one")
    assert asking.result().body == b"from the right one"


def test_restart_leaves_the_outcome_unknown(system):
    asker, worker = system.connect("asker"), system.connect("worker")
    worker.declare("jobs")
    asking = ask(asker, "jobs")
    held = worker.recv("jobs", timeout=PATIENCE)
    system.kill_dispatcher()
    with pytest.raises(ipcrt.OutcomeUnknown):
        asking.result()
    held.reply(b"too late")
    with worker.recv("jobs", timeout=PATIENCE) as stored:
        stored.reply(b"too late")
    wait_until(lambda: system.counters().late_replies == 2, "the count")
    echo(worker, "jobs")
    assert asker.request("jobs", b"again", timeout=PATIENCE).body == b"again"


@pytest.mark.parametrize("blocked", [False, True])
def test_ctrl_c_ends_a_request(shared, children, blocked):
    worker = shared.connect("worker", size=1)

    def interrupted():
        app = shared.connect()
        app.request("worker", b"opens the route")
        tell()
        if blocked:
            app.send("worker", b"in the way")
        with pytest.raises(KeyboardInterrupt):
            app.request("worker", b"?")
        assert_nothing_open(app)

    child = children.fork(interrupted)
    worker.recv(timeout=PATIENCE).reply(b"")
    child.hear()
    wait_for_blocked(worker, "worker") if blocked else wait_until(lambda: worker.info().depth)
    wait_for_sleep(child.pid)
    child.signal(signal.SIGINT)
    child.result()
    assert len(list(worker.browse())) == 1


def test_askers_that_come_and_go_leave_nothing_in_their_process(shared, worker):
    echo(worker)

    def visit():
        with ipcrt.connect(home=shared.home) as asker:
            assert asker.request("worker", mixed(10), timeout=PATIENCE).body == mixed(10)
        assert asker.late_replies == 0

    before = len(shared_mappings("ipcrt-lanes"))
    for _ in range(20):
        visit()
    assert len(shared_mappings("ipcrt-lanes")) <= before


def test_oldest_of_too_many_unanswered_requests_fails(asker, worker):
    oldest = ask(asker, "worker")
    worker.recv(timeout=PATIENCE)
    for batch in range(10):
        assert oldest.still_running(), batch
        for _ in range(10_000):
            with suppress(ipcrt.Timeout):
                asker.request("worker", b"", timeout=0, ttl=1000)
        while worker.info().depth:
            worker.recv_many(max=10_000)
    assert failure_of(oldest) == "evicted"
    assert_nothing_open(asker)


@pytest.mark.parametrize("step", range(4))
def test_another_thread_may_hear_a_requests_outcome_while_it_gives_up(asker, worker, step):
    steps = None

    def act_as_the_other_thread(frame, event, argument):
        nonlocal steps
        if event == "exception" and argument[0] is ipcrt.Timeout:
            steps = itertools.count()
        elif event == "line" and steps and next(steps) == step:
            worker.close()
            wait_until(
                lambda: asker.flush() or not asker._reconnector.connection.completions,
                "the outcome",
            )
        return act_as_the_other_thread if frame.f_code is requesting.request.__code__ else None

    sys.settrace(act_as_the_other_thread)
    try:
        with pytest.raises(ipcrt.Timeout):
            asker.request("worker", b"", timeout=0.1, ttl=1000)
    finally:
        sys.settrace(None)
    assert next(steps) > step
    assert_nothing_open(asker)


def test_every_request_ends_rightly_while_workers_and_rules_change(system, rng):
    asker, finished = system.connect("asker"), threading.Event()
    asker.declare("jobs", persistent=False, retry_delay=0, size=4)

    def work(rng):
        while not finished.is_set():
            with system.connect() as app:
                for request in app.messages("jobs", timeout=0.02):
                    if (luck := rng.random()) > 0.05:
                        request.ack()
                    if luck < 0.1:
                        break
                    request.reply(request.view)

    def ask_many(first, rng):
        for number in range(first, first + 150):
            timeout = rng.choice([None, None, 0.0005])
            try:
                assert asker.request("jobs", mixed(number), timeout=timeout).body == mixed(number)
            except ipcrt.Timeout:
                assert timeout
            except ipcrt.Undeliverable as failure:
                assert failure.reason == "receiver_gone"

    workers = [Background(work, random.Random(rng.random())) for _ in range(2)]
    askers = [Background(ask_many, 10**6 * n, random.Random(rng.random())) for n in range(6)]
    try:
        deadline = time.monotonic() + PATIENCE
        for number in itertools.count():
            system.reload(f'[[deny]]\napp = "guest-{number}"')
            if not askers[0].still_running(0.02) or time.monotonic() > deadline:
                break
        for thread in askers:
            thread.result()
    finally:
        finished.set()
    for thread in workers:
        thread.result()
    assert_nothing_open(asker)
