"""Every call of the asyncio app does what the blocking one does."""

import asyncio
import inspect
import threading
import uuid

import psutil
import pytest

import ipcrt
from support.children import output_of


async def standing(app, **settings):
    await app.declare(name := f"queue-{uuid.uuid4().hex}", **settings)
    return name


def test_it_has_every_call_of_the_blocking_app():
    def calls(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert calls(ipcrt.aio.App) == calls(ipcrt.App)


def test_asyncio_is_imported_only_when_it_is_used(children):
    source = """
        import sys, ipcrt
        print("asyncio" in sys.modules, callable(ipcrt.aio.connect), "asyncio" in sys.modules)
    """
    assert output_of(children.python(source)).split() == ["False", "True", "True"]


async def test_connect_is_awaited_entered_or_made_a_task(shared, runner):
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    async with ipcrt.aio.connect("first", home=shared.home) as first:
        second = await ipcrt.aio.connect(home=shared.home)
        async with await asyncio.create_task(ipcrt.aio.connect(home=shared.home)) as third:
            await third.send("first", b"hello")
        assert (await first.recv()).sender == third.name
        assert threading.active_count() == threads
        with pytest.raises(ipcrt.NameTaken):
            await ipcrt.aio.connect("first", home=shared.home)
        await second.close()
    assert psutil.Process().num_fds() <= descriptors
    with pytest.raises(ipcrt.Closed):
        await first.recv()


@pytest.mark.parametrize("size", [0, 64, 5000, 3 << 20])
async def test_a_waiting_recv_gets_what_is_sent(connect, rng, size):
    reader, writer = await connect(), await connect()
    for body in (rng.randbytes(size), rng.randbytes(size)):
        waiting = asyncio.create_task(reader.recv())
        await reader.flush()
        assert await writer.send(reader.name, body, type="blob", headers={"n": 1}) is None
        message = await waiting
        assert (message.body, message.type, message.headers) == (body, "blob", {"n": 1})


async def test_batches_selectors_and_iterators(connect):
    app = await connect()
    await app.send_many(app.name, [b"1", b"2", b"3"], type="digit")
    await app.send(app.name, b"a", type="letter")
    await app.flush()
    assert [message.body async for message in app.browse(type="digit")] == [b"1", b"2", b"3"]
    assert (await app.recv(type="letter")).body == b"a"
    assert [message.body for message in await app.recv_many(max=1)] == [b"1"]
    assert [message.body async for message in app.messages(timeout=0)] == [b"2", b"3"]


async def test_errors_and_timeouts(connect):
    app = await connect(size=1)
    await app.send(app.name, b"fills it")
    for error, call in [
        (ipcrt.Timeout, app.send(app.name, b"", timeout=0.01)),
        (ipcrt.Timeout, app.recv(type="other", timeout=0.01)),
        (ipcrt.Timeout, app.wait_for("nobody", timeout=0.01)),
        (ipcrt.NoSuchQueue, app.send("nobody", b"")),
        (ValueError, app.send(app.name, b"", priority=10)),
        (TypeError, app.recv(colour="red")),
    ]:
        with pytest.raises(error):
            await call
    assert (await app.info()).depth == 1


async def test_requests_and_replies(connect):
    server, client = await connect(), await connect()

    async def serve():
        async for request in server.messages():
            replying = request.reply(request.body.upper(), type="loud")
            assert inspect.iscoroutine(replying)
            await replying

    serving = asyncio.create_task(serve())
    for body in (b"first", b"on an open route", b"large" * 500_000):
        reply = await client.request(server.name, body)
        assert (reply.body, reply.type) == (body.upper(), "loud")
    await server.close()
    await serving


async def test_a_receipt_is_awaited_by_several_tasks(connect):
    reader, writer = await connect(), await connect()
    receipt = await writer.send(reader.name, b"", confirm="consumed")
    waits = [asyncio.create_task(receipt.wait()) for _ in range(3)]
    with pytest.raises(ipcrt.Timeout):
        await receipt.wait(0.01)
    assert (await reader.recv()).id == receipt.id
    await asyncio.gather(*waits)
    [unread] = await writer.send_many(reader.name, [b""], confirm="consumed")
    await reader.close()
    with pytest.raises(ipcrt.Undeliverable, match="receiver_gone"):
        await unread.wait()


async def test_acks_dead_letters_and_management(connect):
    app = await connect()
    jobs = await standing(app, max_deliveries=2, retry_delay=0)
    receipt = await app.send(jobs, b"job", confirm="arrived")
    (await app.recv(jobs)).nack()
    with pytest.raises(KeyError):
        async with await app.recv(jobs):
            raise KeyError
    await app.retry(await app.recv("ipcrt.dead", id=receipt.id))
    with await app.recv(jobs) as message:
        assert message.body == b"job"
    await app.flush()
    assert (await app.info(jobs)).unacked == 0
    await app.alter(jobs, size=1, when_full="reject")
    with pytest.raises(ipcrt.Full):
        await app.send_many(jobs, [b"1", b"2"])
    assert await app.purge(jobs) == 1
    assert jobs in await app.queues()
    await app.delete(jobs)
    assert jobs not in await app.queues()


async def test_a_transaction_commits_or_does_nothing(connect):
    app = await connect()
    jobs = await standing(app)
    await app.send(jobs, b"job")
    job = await app.recv(jobs)
    with pytest.raises(KeyError):
        async with app.transaction() as tx:
            tx.send(jobs, b"never")
            raise KeyError
    async with app.transaction() as tx:
        tx.ack(job)
        tx.send(jobs, b"next")
    assert [message.body async for message in app.browse(jobs)] == [b"next"]
    assert (await app.info(jobs)).unacked == 0


@pytest.mark.parametrize("size", [10, 1 << 20])
async def test_a_loan_is_sent_unless_its_block_raises(connect, size):
    app = await connect()
    with pytest.raises(KeyError):
        async with app.loan(app.name, size):
            raise KeyError
    for confirm in (None, "arrived"):
        loan = app.loan(app.name, size, confirm=confirm)
        async with loan as buffer:
            buffer[:] = b"x" * size
        assert (await app.recv()).view == b"x" * size
    await loan.receipt.wait()
    assert (await app.info()).depth == 0


async def test_topics_and_watches(connect):
    reader, writer = await connect(), await connect()
    await reader.subscribe("news.*")
    await writer.publish("news.sport", b"goal")
    assert (await reader.recv()).topic == "news.sport"
    await reader.unsubscribe("news.*")
    await writer.publish("news.sport", b"unheard")
    await reader.watch("newcomer")
    waiting = asyncio.create_task(writer.wait_for("newcomer"))
    await connect("newcomer")
    await waiting
    assert (await reader.recv()).type == "ipcrt.joined"
