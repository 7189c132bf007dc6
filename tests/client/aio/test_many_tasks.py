"""Thousands of tasks on one app, and sharing the event loop."""

import asyncio
import uuid

import pytest

import ipcrt
from ipcrt._client.aio.watcher import Waiter
from ipcrt._core import lib

TASKS = 2000
BODIES = [str(number).encode() for number in range(TASKS)]


@pytest.fixture
def wakes(monkeypatch):
    """Has an entry for each attempt to wake a task."""
    calls, wake = [], Waiter.wake
    monkeypatch.setattr(Waiter, "wake", lambda self: calls.append(wake(self)))
    return calls


async def started(app, calls):
    """Tasks that have got as far as they can."""
    tasks = [asyncio.create_task(call) for call in calls]
    for _ in range(5):
        await asyncio.sleep(0)
        await app.flush()
    return tasks


async def test_readers_are_served_in_turn_and_woken_one_by_one(connect, wakes):
    reader, writer = await connect(), await connect()
    await writer.send(reader.name, b"opens the feed")
    await reader.recv()
    tasks = await started(reader, (reader.recv() for _ in BODIES))
    for task, body in zip(tasks[:200], BODIES, strict=False):
        await writer.send(reader.name, body)
        await task
    await writer.send_many(reader.name, BODIES[200:])
    assert [message.body for message in await asyncio.gather(*tasks)] == BODIES
    assert len(wakes) < 10 * TASKS


async def test_readers_with_selectors_and_lists_of_their_own(connect, rng):
    app = await connect()
    await app.declare(other := uuid.uuid4().hex, persistent=False)
    keys = [str(number) for number in range(300)]
    selective = await started(app, (app.recv(correlation_id=key) for key in keys))
    either = await started(app, (app.recv([app.name, other], type="any") for _ in keys))
    for key in rng.sample(keys, len(keys)):
        await app.send(app.name, key, correlation_id=key)
        await app.send(rng.choice([app.name, other]), key, type="any")
    assert [message.body.decode() for message in await asyncio.gather(*selective)] == keys
    assert {message.body.decode() for message in await asyncio.gather(*either)} == set(keys)


async def test_requests_in_flight_are_woken_by_their_own_replies(connect, wakes, rng):
    server, client = await connect(), await connect()
    tasks = await started(client, (client.request(server.name, body) for body in BODIES))
    requests = [await server.recv() for _ in BODIES]
    for count, request in enumerate(rng.sample(requests, TASKS)):
        await request.reply(request.body)
        if count < 200:
            await tasks[int(request.body)]
    assert [reply.body for reply in await asyncio.gather(*tasks)] == BODIES
    assert len(wakes) < 10 * TASKS


async def test_receipts_are_woken_by_their_own_news(connect, wakes):
    reader, writer = await connect(), await connect()
    receipts = await writer.send_many(reader.name, BODIES, confirm="consumed")
    for task in await started(writer, (receipt.wait() for receipt in receipts)):
        assert not task.done()
        await reader.recv()
        await task
    assert len(wakes) < 10 * TASKS


async def test_blocked_senders_keep_their_order(connect, wakes):
    """There are more of them than the dispatcher will hold."""
    reader, writer = await connect(size=10), await connect()
    bodies = [str(number).encode() for number in range(lib.IPCRT_MAX_PENDING_SENDS // 2 + 1000)]
    await writer.send(reader.name, bodies[0])  # opens the route
    tasks = await started(writer, (writer.send(reader.name, body) for body in bodies[1:]))
    with pytest.raises(ipcrt.Timeout, match="nothing was sent"):
        await writer.send(reader.name, b"impatient", timeout=0.01)
    assert [(await reader.recv()).body for _ in bodies] == bodies
    await asyncio.gather(*tasks)
    assert len(wakes) < 10 * len(bodies)


async def test_closing_wakes_every_task(connect):
    app, full = await connect(), await connect(size=0)
    tasks = await started(app, [app.recv(), app.recv(), app.wait_for("nobody")])
    tasks += await started(app, [app.send(full.name, b"")])
    await app.close()
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(error) for error in errors[:3]] == [ipcrt.Closed] * 3
    assert isinstance(errors[3], ipcrt.Closed | ipcrt.OutcomeUnknown)


@pytest.mark.parametrize("call", ["send", "publish", "reply", "recv", "recv_many", "messages"])
async def test_a_busy_stream_lets_other_tasks_run(connect, call):
    app, asker = await connect(size="unlimited"), await connect()
    asking = asyncio.create_task(asker.request(app.name, b""))
    request, messages = await app.recv(), app.messages()
    await request.reply(b"")
    await asking
    await app.send_many(app.name, [b""] * 20_000)
    step = {
        "send": lambda: app.send(app.name, b""),
        "publish": lambda: app.publish("unheard", b""),
        "reply": lambda: request.reply(b""),
        "recv": app.recv,
        "recv_many": lambda: app.recv_many(max=1),
        "messages": lambda: anext(messages),
    }[call]
    steps, longest = 0, 0

    async def stream():
        nonlocal steps
        while steps < 20_000:
            await step()
            steps += 1

    streaming = asyncio.create_task(stream())
    while not streaming.done():
        before = steps
        await asyncio.sleep(0)
        longest = max(longest, steps - before)
    await streaming
    assert longest < 10_000


async def test_receipts_that_nobody_waits_for_do_not_pile_up(connect):
    app = await connect(size="unlimited")
    receipts = [await app.send(app.name, b"", confirm="arrived") for _ in range(50_000)]
    assert receipts[0]._completion.outcome == lib.IPCRT_CONFIRMED
