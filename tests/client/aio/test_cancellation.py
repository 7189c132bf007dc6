"""A cancelled call has done nothing, if it could be withdrawn."""

import asyncio
import time

import pytest

import ipcrt


def pour(home, to, seed, count):
    """In bursts, so that the reader is found waiting in every way that it can."""
    with ipcrt.connect(home=home) as app:
        for number in range(count):
            app.send(to, str(number))
            if (number * seed) % 97 == 0:
                time.sleep(0.00005 * (number % 7))


@pytest.mark.parametrize("readers", [1, 5])
async def test_recv_cancelled_at_random_leaves_no_gap_and_no_double(
    shared, connect, children, rng, readers
):
    on_uvloop = type(asyncio.get_running_loop()).__module__.startswith("uvloop")
    count = 100_000 if readers > 1 and not on_uvloop else 10_000
    app, numbers, cancelled = await connect(size=64), [], 0

    async def read():
        while True:
            batch = await app.recv_many(max=3) if rng.random() < 0.2 else [await app.recv()]
            numbers.extend(int(message.body) for message in batch)

    async def harass():
        nonlocal cancelled
        while len(numbers) < count:
            reader = asyncio.create_task(read())
            for _ in range(rng.randint(1, 8)):
                await asyncio.sleep(0.001 if rng.random() < 0.01 else 0)
            reader.cancel()
            with pytest.raises(asyncio.CancelledError):
                await reader
            cancelled += 1

    writer = children.fork(pour, shared.home, app.name, rng.randrange(1, 97), count)
    await asyncio.gather(*(harass() for _ in range(readers)))
    writer.result()
    assert numbers == list(range(count))
    assert cancelled > 100
    assert (await app.info()).depth == 0


async def test_a_reader_cancelled_after_its_wake_up_passes_the_message_on(connect):
    app = await connect()
    for turns in range(12):
        first, second = (asyncio.create_task(app.recv()) for _ in range(2))
        await app.flush()
        await app.send(app.name, b"one")
        for _ in range(turns):
            await asyncio.sleep(0)
        if not first.cancel():
            await app.send(app.name, b"one")
        assert (await second).body == b"one"
    assert (await app.info()).depth == 0


async def test_timeouts_of_asyncio_leave_an_iterator_usable(connect):
    app = await connect()
    messages = app.messages()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(messages), 0.01)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await anext(messages)
    await app.send(app.name, b"at last")
    assert (await anext(messages)).body == b"at last"


async def transact(app, to):
    async with app.transaction() as tx:
        tx.send(to, b"withdrawn")


async def lend(app, to):
    async with app.loan(to, 100_000):
        pass


@pytest.mark.parametrize(
    "call",
    [
        lambda app, to: app.send(to, b"withdrawn"),
        lambda app, to: app.send_many(to, [b"withdrawn"] * 3),
        lambda app, to: app.request(to, b"withdrawn"),
        transact,
        lend,
    ],
    ids=["send", "send_many", "request", "transaction", "loan"],
)
async def test_a_cancelled_send_is_withdrawn(connect, call):
    reader, writer = await connect(size=1), await connect()
    await writer.send(reader.name, b"fills it")
    blocked = asyncio.create_task(call(writer, reader.name))
    while not (await reader.info()).waiting:
        assert not blocked.done()
    blocked.cancel()
    with pytest.raises(asyncio.CancelledError):
        await blocked
    await writer.flush()
    assert [message.body async for message in reader.messages(timeout=0)] == [b"fills it"]


async def test_the_reply_to_a_cancelled_request_is_counted_as_late(connect):
    server, client = await connect(), await connect()
    abandoned = asyncio.create_task(client.request(server.name, b"first"))
    first = await server.recv()
    abandoned.cancel()
    asking = asyncio.create_task(client.request(server.name, b"second"))
    second = await server.recv()
    await first.reply(b"too late")
    await second.reply(b"in time")
    assert (await asking).body == b"in time"
    assert client.late_replies == 1


async def test_a_cancelled_close_still_disconnects(connect):
    app = await connect("closing")
    closing = asyncio.create_task(app.close())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    with pytest.raises(ipcrt.Closed):
        await app.recv()
