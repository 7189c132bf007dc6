"""Jobs that outlast the channel that they came on."""

import pytest
from pamqp.commands import Basic

import ipcrt
from support import PATIENCE, Background, wait_until


@pytest.fixture
def short_timeout(nodes):
    """The first node closes a channel that has held a message for a second."""

    def set_times(timeout_ms, tick_ms):
        settings = f"{{consumer_timeout, {timeout_ms}}}, {{channel_tick_interval, {tick_ms}}}"
        nodes[0].control("eval", f"application:set_env([{{rabbit, [{settings}]}}]).")

    set_times(1000, 200)
    yield {"urls": [nodes[0].url]}
    set_times(1_800_000, 60_000)


def lose_channels(system, count):
    goal = system.log.count("receiving: connected") + count
    wait_until(lambda: system.log.count("receiving: connected") >= goal, "new channels", timeout=60)


def assert_nothing_is_left(app, queue, plain):
    plain.wait_until_empty()
    with pytest.raises(ipcrt.Timeout):
        app.recv(queue, timeout=0)
    assert not app.info("ipcrt.dead").depth


def test_slow_job_and_its_neighbours_each_run_once(short_timeout, join, queue, plain):
    system = join(settings="max_deliveries = 1", **short_timeout)
    slow_worker, other = system.connect(), system.connect()
    other.send_many(queue, [b"slow", b"held meanwhile"])
    slow, held = (app.recv(queue, timeout=PATIENCE) for app in (slow_worker, other))
    waiting = Background(other.recv, queue, timeout=60)
    lose_channels(system, 2)
    held.ack()
    other.send(queue, b"later")
    with waiting.result() as job:
        assert (job.body, job.deliveries) == (b"later", 1)
    slow.ack()
    assert_nothing_is_left(other, queue, plain)


def test_jobs_that_wait_behind_a_slow_one_keep_their_deliveries(short_timeout, join, queue, plain):
    system = join(**short_timeout)
    app = system.connect()
    app.send_many(queue, [b"slow", b"waits"], confirm="arrived")[-1].wait(PATIENCE)
    slow = app.recv(queue, timeout=PATIENCE)
    with system.connect() as leaver:
        leaver.recv(queue, timeout=PATIENCE)
    lose_channels(system, 4)
    slow.ack()
    with app.recv(queue, timeout=PATIENCE) as job:
        assert job.body == b"waits" and job.deliveries <= 3
    assert_nothing_is_left(app, queue, plain)


def test_slow_job_that_fails_becomes_one_dead_letter(short_timeout, join, queue, plain):
    system = join(settings="max_deliveries = 1", **short_timeout)
    app = system.connect()
    app.send(queue, b"slow")
    job = app.recv(queue, timeout=PATIENCE)
    lose_channels(system, 1)
    job.nack()
    app.recv("ipcrt.dead", id=job.id, timeout=PATIENCE).ack()
    assert_nothing_is_left(app, queue, plain)


def test_slow_job_ends_although_another_system_gets_it_too(short_timeout, join, queue, plain):
    systems = [join(name, **short_timeout) for name in ("shop", "depot")]
    apps = [system.connect() for system in systems]
    apps[0].send(queue, b"slow")
    first = apps[0].recv(queue, timeout=PATIENCE)
    second = apps[1].recv(queue, timeout=PATIENCE)
    first.ack()
    with pytest.raises(ipcrt.Timeout):
        apps[0].recv(queue, timeout=3)
    second.ack()
    assert_nothing_is_left(apps[0], queue, plain)


@pytest.mark.parametrize("message_id", [None, "reused"])
def test_lookalikes_of_a_slow_job_are_jobs_too(short_timeout, join, queue, plain, message_id):
    system = join(**short_timeout)
    app = system.connect()
    for body in (b"same", b"same", b"other"):
        plain.publish(body, Basic.Properties(message_id=message_id))
    slow = app.recv(queue, timeout=PATIENCE)
    with system.connect() as leaver:  # The others then come again too.
        for _ in range(2):
            leaver.recv(queue, timeout=PATIENCE)
    lose_channels(system, 2)
    slow.ack()
    rest = []
    for _ in range(2):
        with app.recv(queue, timeout=PATIENCE) as job:
            rest.append(job.body)
    assert sorted(rest) == [b"other", b"same"]
    assert_nothing_is_left(app, queue, plain)


def test_job_outlasts_a_cancellation_by_the_broker(nodes, join, queue, plain):
    """This is how RabbitMQ 4.3 tells of a time-out."""
    system = join(urls=[nodes[0].url])
    app = system.connect()
    app.send(queue, b"slow")
    slow = app.recv(queue, timeout=PATIENCE)
    nodes[0].control(
        "eval",
        "[rabbit_channel:send_command(proplists:get_value(channel_pid, C),"
        " {'basic.cancel', proplists:get_value(consumer_tag, C), true})"
        ' || C <- rabbit_amqqueue:consumers_all(<<"/">>)].',
    )
    system.wait_for_log("ended the subscription")
    app.send(queue, b"next")
    with app.recv(queue, timeout=PATIENCE) as job:
        assert job.body == b"next"
    slow.ack()
    assert_nothing_is_left(app, queue, plain)
