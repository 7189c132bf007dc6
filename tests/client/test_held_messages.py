"""What becomes of the messages that an app holds as it ends."""

import asyncio
import contextlib
import gc
import uuid

import pytest

import ipcrt
from support import PATIENCE, Background


@pytest.fixture
def jobs(shared):
    app = shared.connect()
    app.declare(name := uuid.uuid4().hex, persistent=False)
    app.send(name, b"job")
    return name


def in_with_block(home, jobs, error):
    with ipcrt.connect(home=home) as app:
        app.recv(jobs)
        raise error


def before_finally(home, jobs, error):
    with contextlib.closing(ipcrt.connect(home=home)) as app:
        app.recv(jobs)
        raise error


def in_async_with_block(home, jobs, error):
    async def work():
        async with ipcrt.aio.connect(home=home) as app:
            await app.recv(jobs)
            raise error

    asyncio.run(work())


@pytest.mark.parametrize("worker", [in_with_block, before_finally, in_async_with_block])
@pytest.mark.parametrize(
    ("error", "counted"),
    [
        (ValueError(), True),
        (SystemExit(1), True),
        (SystemExit(0), False),
        (KeyboardInterrupt(), False),
        (asyncio.CancelledError(), False),
    ],
    ids=repr,
)
def test_only_a_failure_counts_as_a_delivery(shared, jobs, worker, error, counted):
    with pytest.raises(type(error)):
        worker(shared.home, jobs, error)
    assert shared.connect().recv(jobs, timeout=PATIENCE).deliveries == 1 + counted


def take_blocking(home, queue):
    return ipcrt.connect(home=home).recv(queue)


def take_in_asyncio(home, queue):
    async def take():
        return await (await ipcrt.aio.connect(home=home)).recv(queue)

    return asyncio.run(take())


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("take", [take_blocking, take_in_asyncio])
def test_held_message_keeps_its_app_open_until_it_is_dropped(shared, jobs, take):
    watcher = shared.connect()
    job = take(shared.home, jobs)
    gc.collect()
    assert watcher.info(jobs).unacked == 1
    del job
    gc.collect()
    assert watcher.recv(jobs, timeout=PATIENCE).deliveries == 2


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_request_keeps_its_app_open_for_the_reply(shared):
    worker = ipcrt.connect(home=shared.home)
    asking = Background(shared.connect().request, worker.name, b"question")
    request = worker.recv(timeout=PATIENCE)
    del worker
    gc.collect()
    request.reply(b"answer")
    assert asking.result().body == b"answer"
