"""A signal handler raises at each place of a call, or of the callbacks that serve it."""

import asyncio
import contextlib
import uuid

import pytest

import ipcrt
from support import PATIENCE
from support.intrusion import IGNORED_IN_FINALIZERS, Interrupted, Intrusions, interrupt

pytestmark = IGNORED_IN_FINALIZERS
LARGE = bytes(40_000)


async def outcomes(*calls):
    """Those of the calls that were not interrupted."""
    results = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), PATIENCE)
    for result in results:
        if isinstance(result, BaseException) and not isinstance(result, Interrupted):
            raise result
    return [result for result in results if not isinstance(result, Interrupted)]


async def drain(app, queue=None):
    return [message async for message in app.messages(queue, timeout=0)]


async def receiving(app, other, jobs, intrusion, label):
    async def send_later():
        await asyncio.sleep(0.002)
        await asyncio.to_thread(other.send_many, name, [b"1", LARGE, b"3"], type=label)

    name, sending = app.name, asyncio.create_task(send_later())
    messages = app.messages(type=label)
    with intrusion():
        got = await outcomes(app.recv(type=label), anext(messages), app.recv(type=label))
    await sending
    assert sorted(m.body for m in got + await drain(app)) == [LARGE, b"1", b"3"]


async def sending(app, other, jobs, intrusion, label):
    async def send(body):
        await (await app.send(app.name, body, type=label, confirm="arrived")).wait()
        return body

    async def lend():
        async with app.loan(app.name, len(LARGE), type=label) as buffer:
            buffer[:] = LARGE
        return LARGE

    with intrusion():
        sent = await outcomes(send(b"1"), send(b"2"), lend())
    await send(b"3")
    arrived = [message.body for message in await drain(app)]
    assert len(arrived) == len(set(arrived))
    assert {*sent, b"3"} <= set(arrived)


async def committing(app, other, jobs, intrusion, label):
    async def finish(job):
        async with app.transaction() as tx:
            tx.send(app.name, job.body, type=label)
            tx.ack(job)

    other.send_many(jobs, [b"1", b"2"])
    held = [await app.recv(jobs), await app.recv(jobs)]
    with intrusion():
        await outcomes(*map(finish, held))
    await app.flush()
    for job in held:
        with contextlib.suppress(ipcrt.Conflict):
            await asyncio.wait_for(finish(job), PATIENCE)
    assert sorted(message.body for message in await drain(app)) == [b"1", b"2"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("scenario", [receiving, sending, committing])
def test_tasks_survive_an_exception_at_every_place(shared, rng, scenario):
    other, intrusions, faults = shared.connect(), Intrusions(interrupt, rng), []
    other.declare(jobs := uuid.uuid4().hex, persistent=False)
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(lambda _, context: faults.append(context))
        app = runner.run(ipcrt.aio.connect(home=shared.home))
        intrusions.sweep(
            lambda number: runner.run(
                scenario(app, other, jobs, intrusions.next_place, f"t{number}")
            )
        )
        runner.run(app.close())
    assert all(isinstance(fault.get("exception"), Interrupted) for fault in faults)
