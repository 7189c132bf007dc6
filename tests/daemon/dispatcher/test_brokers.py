"""A replicated queue as its apps see it, with the test in the place of the gateway."""

import asyncio
import time

import psutil
import pytest

import ipcrt
import ipcrt.aio
from ipcrt._base.home import Home
from ipcrt._daemon.gateways.broker_port import BrokerMessage, BrokerPort
from support import PATIENCE, HeldPort, wait_until

ID = "0123456789abcdeffedcba9876543210"


@pytest.fixture(scope="module")
def replicated():
    """A configuration in which `jobs` has a broker that never answers."""
    with HeldPort() as port:
        yield (
            f'[broker.cluster]\nurls = "amqp://127.0.0.1:{port.number}"\n'
            '[queue.jobs]\nbroker = "cluster"\nmax_deliveries = 3\nretry_delay = 0\n'
        )


@pytest.fixture
def no_gateway(tmp_path):
    """An environment in which the real gateway never gets past its imports."""
    (tmp_path / "aio_pika.py").write_text("import signal; signal.pause()")
    return {"PYTHONPATH": str(tmp_path)}


@pytest.fixture
def system(start_system, replicated, no_gateway):
    return start_system(replicated, env=no_gateway)


@pytest.fixture
def story(system):
    """Runs `steps(port, app)` while something waits on the port, as in the gateway."""

    async def run(steps, listening):
        port = await BrokerPort.open(Home(system.home), "jobs")
        waiting = asyncio.create_task(port.outgoing(1) if listening else asyncio.sleep(99))
        async with ipcrt.aio.connect("worker", home=system.home) as app:
            await asyncio.wait_for(steps(port, app), PATIENCE)
        waiting.cancel()
        await port.close()

    return lambda steps, listening=True: asyncio.run(run(steps, listening))


async def deliver(port, **fields):
    outcome = asyncio.get_running_loop().create_future()
    fetched = BrokerMessage(**{"id": ID, "sender": "till@shop", "body": b"job"} | fields)
    await port.deliver(fetched, outcome.set_result)
    return outcome


def test_message_arrives_only_when_the_broker_has_confirmed_it(story):
    async def steps(port, app):
        receipts = [await app.send("jobs", b"", confirm="arrived") for _ in range(2)]
        fits, large = [(await port.outgoing(1))[0] for _ in receipts]
        with pytest.raises(ipcrt.Timeout):
            await receipts[0].wait(0.05)
        fits.ack()
        port.dead_letter_too_large(large)
        await receipts[0].wait()
        with pytest.raises(ipcrt.Undeliverable, match="too_large"):
            await receipts[1].wait()
        assert (await app.recv("ipcrt.dead")).dead.destination == "jobs"

    story(steps, listening=False)


def test_unsent_messages_survive_a_crash(system):
    system.connect().send("jobs", b"kept")
    system.restart(kill=True)
    assert [message.body for message in system.connect().browse("ipcrt.out.jobs")] == [b"kept"]


def test_fetched_message_keeps_its_identity_and_is_ended_by_its_ack(story):
    async def steps(port, app):
        fields = {"type": "job", "headers": {"n": 1}, "correlation_id": "c", "priority": 7}
        outcome = await deliver(port, created=1e9, deliveries=1, body=bytes(99_999), **fields)
        job = await app.recv("jobs")
        assert {name: getattr(job, name) for name in fields} == fields
        assert (job.id, job.sender, job.to, job.created) == (ID, "till@shop", "jobs", 1e9)
        assert (job.deliveries, job.persistent, job.body) == (2, True, bytes(99_999))
        await app.flush()
        assert not outcome.done()
        job.ack()
        assert await outcome

    story(steps)


@pytest.mark.parametrize("reason", ["expired", "too_many_deliveries"])
def test_broker_is_released_only_by_a_dead_letter_on_disk(system, story, reason):
    async def steps(port, app):
        expires = time.time() - 1 if reason == "expired" else None
        outcome = await deliver(port, expires=expires, deliveries=2, correlation_id="c")
        if not expires:
            (await app.recv("jobs")).nack()
        assert await outcome

    story(steps)
    system.restart(kill=True)
    letter = system.connect().recv("ipcrt.dead", id=ID, correlation_id="c", timeout=PATIENCE)
    assert (letter.dead.reason, letter.body) == (reason, b"job")


def test_a_waiting_reader_is_reported_and_recall_spares_what_is_held(story):
    async def steps(port, app):
        reader = asyncio.create_task(port.await_reader())
        assert (await port.waiting(), reader.done()) == (0, False)
        taking = asyncio.create_task(app.recv("jobs"))
        await reader
        held, spare = await deliver(port), await deliver(port)
        job = await taking
        assert (await port.waiting(), await port.recall(), await spare) == (1, 1, False)
        job.ack()
        assert await held

    story(steps)


def test_what_cannot_hold_on_a_broker_is_refused(system, replicated, story):
    app = system.connect()
    app.send("jobs", b"")  # An open route must be no way round.

    def transact():
        with app.transaction() as tx:
            tx.send("jobs", b"")

    for call in (
        lambda: app.recv("jobs", type="job", timeout=0),
        lambda: list(app.browse("jobs")),
        lambda: app.info("jobs"),
        lambda: app.purge("jobs"),
        lambda: app.request("jobs", b""),
        lambda: app.send("jobs", b"", confirm="consumed"),
        lambda: app.send_many("jobs", [b""], confirm="consumed"),
        transact,
    ):
        with pytest.raises(ipcrt.Conflict, match="lives on a broker"):
            call()
    assert app.info("ipcrt.out.jobs").depth == 1
    with pytest.raises(ipcrt.Denied, match="only its gateway"):
        app.recv("ipcrt.out.jobs")
    with pytest.raises(ValueError, match="ipcrt.toml"):
        app.declare("other", broker="cluster")
    with pytest.raises(ipcrt.ConfigError, match="limits"):
        system.reload(replicated + "limits = [{ max = 1 }]")

    async def steps(port, app):
        await deliver(port)
        with pytest.raises(ipcrt.Conflict, match="transaction"):
            app.transaction().ack(await app.recv("jobs"))

    story(steps, listening=False)


def test_moving_a_queue_on_or_off_its_broker_loses_nothing(system, replicated):
    app = system.connect()
    app.send("jobs", b"unsent")
    system.reload("[queue.jobs]")
    app.send("jobs", b"local")
    with pytest.raises(ipcrt.ConfigError, match="drain"):
        system.reload(replicated)
    for queue, body in ("ipcrt.out.jobs", b"unsent"), ("jobs", b"local"):
        with app.recv(queue, timeout=PATIENCE) as message:
            assert message.body == body
    app.flush()
    system.reload(replicated)
    app.send("jobs", b"")
    assert app.info("ipcrt.out.jobs").depth == 1


def test_queue_that_is_given_a_broker_takes_its_triggers_with_it(
    start_system, replicated, no_gateway
):
    program = '["sh", "-c", "echo $$ > pid.new; mv pid.new pid; exec sleep 60"]'
    system = start_system(f"[queue.jobs]\ntriggers = [{{ run = {program} }}]", env=no_gateway)
    app = system.connect()
    app.send("jobs", b"starts the program")
    wait_until((system.home / "pid").exists)
    app.purge("jobs")
    system.reload(replicated)
    worker = psutil.Process(int((system.home / "pid").read_text()))
    worker.kill()
    wait_until(lambda: not worker.is_running())
    app.queues()  # The dispatcher has dealt with the program's end before it answers this.
    assert "the trigger of 'jobs'" not in system.log
