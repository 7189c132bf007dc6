"""Limits on how many there may be, each reached and then passed. `make test-limits` runs these."""

import asyncio
import itertools
import resource

import pytest

import ipcrt
from ipcrt import aio
from support import PATIENCE, wait_until

pytestmark = pytest.mark.heavy
MIB = 1 << 20


def run(system, scene):
    """Runs `scene(app, start)`, and then cancels the calls that it started."""

    async def main():
        tasks = []

        def start(call):
            tasks.append(asyncio.ensure_future(call))
            return tasks[-1]

        async with await aio.connect(home=system.home) as app:
            try:
                await scene(app, start)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def test_the_largest_message(system):
    app = system.connect(max_bytes="2GiB")
    app.send(app.name, bytes(1 << 30), correlation_id="c" * 255)
    assert len(app.recv(timeout=PATIENCE).view) == 1 << 30
    with pytest.raises(ipcrt.TooLarge, match="GiB"):
        app.send(app.name, bytes((1 << 30) + 1))


def test_one_recv_many(system):
    app = system.connect(size="unlimited")
    app.send_many(app.name, [b""] * 65_537)
    counts = []
    while sum(counts) < 65_537:
        counts.append(len(app.recv_many(max=1 << 20, timeout=PATIENCE)))
    assert max(counts) <= 65_536


@pytest.mark.config("[quota]\nconnections = 1000")
def test_connections(system):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    apps = [system.connect() for _ in range(1000)]
    with pytest.raises(ipcrt.Full, match="connections"):
        system.connect()
    apps.pop().close()
    system.connect().send(apps[0].name, b"room again")
    assert apps[0].recv(timeout=PATIENCE).body == b"room again"


def test_routes_past_the_limit_replace_idle_ones(system):
    app, types = system.connect(), [f"t{number}" for number in range(4097)] * 2
    for type in types:
        app.send(app.name, b"", type=type)
    assert [app.recv(timeout=PATIENCE).type for _ in types] == types


def test_standing_queues(system):
    app = system.connect()

    async def declare_all(app, start):
        for first in range(0, 20_000, 500):  # so that they share commits
            await asyncio.gather(*(app.declare(f"q{first + n}") for n in range(500)))

    run(system, declare_all)
    with pytest.raises(ipcrt.Full, match="20,000"):
        app.declare("one more")
    app.declare("q0")
    app.delete("q0")
    app.declare("one more")


def test_a_transaction(system):
    app = system.connect()
    with app.transaction() as transaction:
        for number in range(1024):
            transaction.send(app.name, b"", type=f"t{number}")
        with pytest.raises(ipcrt.TooLarge, match="1,024"):
            transaction.send(app.name, b"", type="one more")
        for _ in range(10_000 - 1024):
            transaction.send(app.name, b"", type="t0")
        with pytest.raises(ipcrt.TooLarge, match="10,000"):
            transaction.send(app.name, b"", type="t0")
    assert app.info().depth == 10_000


def test_waiting_selectors(system):
    sender = system.connect()

    async def scene(app, start):
        waits = [start(app.recv(type=f"t{number}")) for number in range(4096)]
        await until(lambda: len(app._reconnector.connection.feeds) == 4096)
        with pytest.raises(ipcrt.Full, match="4,096"):
            await app.recv(type="one more", timeout=PATIENCE)
        for number in range(4096):
            sender.send(app.name, b"", type=f"t{number}")
        assert len({message.type for message in await asyncio.gather(*waits)}) == 4096

    run(system, scene)


def test_blocked_sends_and_their_listing(system):
    sink = system.connect(size=1)
    sink.send(sink.name, b"")

    def waiting():
        return len(sink.info().waiting)

    async def scene(app, start):
        sends = [start(app.send(sink.name, b"")) for _ in range(8193)]
        await until(lambda: waiting() == 8192)
        async with await aio.connect(home=system.home) as other:
            sends += [start(other.send(sink.name, b"")) for _ in range(2000)]
            await until(lambda: waiting() == 10_000)
            sink.alter(sink.name, size="unlimited")
            await asyncio.gather(*sends)
        assert sink.info().depth == 1 + 8193 + 2000

    run(system, scene)


def test_open_calls(system):
    async def scene(app, start):
        waits = []
        while len(waits) < 20_000:
            waits += [start(app.wait_for("late")) for _ in range(100)]
            await asyncio.sleep(0.002)  # or they would crowd at a full socket
        waits.append(start(app.wait_for("late")))
        done, _ = await asyncio.wait(waits, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        assert [type(wait.exception()) for wait in done] == [ipcrt.Full]
        system.connect("late")
        await asyncio.gather(*set(waits) - done)

    run(system, scene)
    assert "disconnected" not in system.log


@pytest.mark.parametrize(("size", "most"), [(8, 100_000), (MIB, 256)], ids=["count", "bytes"])
def test_non_persistent_dead_letters(system, size, most):
    app = system.connect()
    app.declare("doomed", persistent=False)
    app.send_many("doomed", [(b"%8d" % n).ljust(size) for n in range(most + 1)])
    app.delete("doomed")
    dead = app.info("ipcrt.dead")
    assert (dead.depth, dead.dropped) == (most, 1)
    assert int(app.recv("ipcrt.dead", timeout=PATIENCE).body) == 1


def test_remembered_keys(system):
    app, keys = system.connect(), map(str, itertools.count())
    app.declare("keyed", size="unlimited")

    def send(count):
        with app.transaction() as transaction:
            for key in itertools.islice(keys, count):
                transaction.send("keyed", b"", key=key)
        app.purge("keyed")

    for _ in range(128):
        send(8192)
    app.send("keyed", b"", key="0")
    assert app.info("keyed").depth == 0
    send(1)
    app.send("keyed", b"", key="0")
    assert app.info("keyed").depth == 1
