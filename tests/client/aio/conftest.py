"""Runs each `async def` test on asyncio's own loop and on uvloop."""

import asyncio
import contextlib
import inspect

import pytest
import uvloop

import ipcrt
from support import PATIENCE

LOOPS = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


@pytest.fixture(params=LOOPS)
def runner(request):
    """It fails the test if a callback or a forgotten task raised."""
    faults = []
    with asyncio.Runner(loop_factory=LOOPS[request.param]) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: faults.append(context))
        yield runner
    assert not faults


@pytest.fixture
def connect(request, runner):
    """Connects to the test's `system`, or else the shared one, until the end of the test."""
    system = request.getfixturevalue("system" if "system" in request.fixturenames else "shared")
    apps = []

    async def connect(name=None, **options):
        apps.append(await ipcrt.aio.connect(name, home=system.home, **options))
        return apps[-1]

    yield connect
    for app in apps:
        with contextlib.suppress(ipcrt.MessagesLost):
            runner.run(app.close())


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}
    fixtures["runner"].run(asyncio.wait_for(test(**arguments), 3 * PATIENCE))
    return True
