"""The event loop runs on while the runtime starts, stalls and restarts."""

import asyncio
import gc

import pytest

import ipcrt
from ipcrt._base import home
from ipcrt._core import lib
from support.children import freeze, output_of


async def test_waiting_tasks_carry_on_after_a_restart(system, connect):
    app = await connect("reader")
    await app.subscribe("news")
    receipt = await app.send("reader", b"", type="unread", confirm="consumed")
    waiting = asyncio.create_task(receipt.wait())
    readers = [asyncio.create_task(app.recv(type="wanted")) for _ in range(50)]
    await app.flush()
    system.stop()
    with pytest.raises(ipcrt.OutcomeUnknown):
        await waiting
    await asyncio.to_thread(system.start)
    for number in range(50):
        await app.publish("news", str(number), type="wanted")
    assert {int(message.body) for message in await asyncio.gather(*readers)} == set(range(50))


async def test_a_runtime_that_stays_away_fails_the_call(system, connect):
    app = await connect(reconnect_timeout=0.05)
    reader = asyncio.create_task(app.recv())
    await app.flush()
    system.kill()
    with pytest.raises(ipcrt.NoRuntime):
        await reader


async def test_a_full_backlog_does_not_hold_up_the_loop(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(home, "_BACKLOG", 0)
    stopped = home.Home(tmp_path)
    stopped.prepare()
    with stopped.listen() as listener, stopped.connect():
        connecting = asyncio.ensure_future(ipcrt.aio.connect(home=tmp_path))
        await asyncio.sleep(0.05)
        assert not connecting.done()
        listener.setblocking(False)
        for _ in range(2):  # The second is the app's, once there is room for it.
            (await asyncio.get_running_loop().sock_accept(listener))[0].close()
        connecting.cancel()
        await asyncio.wait([connecting])


async def test_acks_do_not_hold_up_the_loop_while_the_dispatcher_is_stalled(system, connect):
    app = await connect()
    await app.declare("jobs", persistent=False)
    await app.send_many("jobs", [b""] * 2000)
    jobs = [await app.recv("jobs") for _ in range(2000)]
    connection = app._reconnector.connection
    freeze(system.dispatcher.pid)
    try:
        while connection.post(lib.IPCRT_UNSTAGE, 0, 0):  # Fills FIFOOut.
            pass
        on_a_thread = asyncio.create_task(asyncio.to_thread(jobs.pop().ack))
        for job in jobs:
            job.ack()
        flushing = asyncio.create_task(app.flush())
        await asyncio.sleep(0.01)
        assert not flushing.done()
    finally:
        system.dispatcher.resume()
    await asyncio.gather(flushing, on_a_thread)
    await app.flush()
    info = await app.info("jobs")
    assert (info.depth, info.unacked) == (0, 0)


def test_the_loop_turns_while_the_default_runtime_starts(children, tmp_path):
    source = """
        import asyncio, os, ipcrt, ipcrt._protocol.admin, ipcrt._base.home

        async def main():
            starts = asyncio.gather(ipcrt.aio.connect(), ipcrt.aio.connect())
            turns = 0
            while not os.path.exists(ipcrt._base.home.Home.locate().socket_path):
                await asyncio.sleep(0.001)
                turns += 1
            for app in await starts:
                await app.close()
            print(turns > 3)

        try:
            asyncio.run(main())
        finally:
            ipcrt._protocol.admin.stop(ipcrt._base.home.Home.locate())
    """
    program = children.python(source, env={"XDG_DATA_HOME": str(tmp_path)})
    assert output_of(program) == "True\n"


def test_an_app_moves_between_loops_but_is_not_shared_by_two(shared):
    app = asyncio.run(ipcrt.aio.connect(home=shared.home))

    async def from_two_loops():
        with pytest.raises(ipcrt.Timeout):  # Only a call that has to wait claims the loop.
            await app.recv(timeout=0.05)
        with pytest.raises(RuntimeError, match="another thread's event loop"):
            await asyncio.to_thread(asyncio.run, app.wait_for("nobody", timeout=5))
        await app.send(app.name, b"still works")

    asyncio.run(from_two_loops())
    assert asyncio.run(app.recv()).body == b"still works"
    asyncio.run(app.close())


async def test_a_forgotten_app_warns_and_frees_its_name(shared, connect):
    app = await ipcrt.aio.connect("forgotten", home=shared.home)
    await app.flush()
    with pytest.warns(ResourceWarning, match="forgotten"):
        del app
        gc.collect()
    await (await connect("forgotten")).flush()


async def test_a_forked_child_leaves_the_parents_app_alone(connect, children):
    app = await connect()
    reader = asyncio.create_task(app.recv())
    await app.flush()

    def in_child():
        with pytest.raises(ipcrt.Closed, match="parent"):
            asyncio.run(app.send(app.name, b"from the child"))
        asyncio.run(app.close())

    children.fork(in_child).result()
    await app.send(app.name, b"from the parent")
    assert (await reader).body == b"from the parent"
