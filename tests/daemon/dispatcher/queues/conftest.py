import contextlib

import pytest

import ipcrt
from daemon.dispatcher.queues.scene import Scene


@pytest.fixture
def tidy(shared):
    """The shared system, left without the queues that these tests declare or any dead letters."""
    janitor = shared.connect()
    janitor.purge("ipcrt.dead")
    yield shared
    shared.close_apps()
    janitor = shared.connect()
    for name in ("pool", "other"):
        with contextlib.suppress(ipcrt.NoSuchQueue):
            janitor.delete(name)
    janitor.purge("ipcrt.dead")


@pytest.fixture(params=["own", "standing"])
def make_pool(request, tidy):
    """`make_pool(**settings)` gives a `Scene`, once for each kind of queue."""
    return lambda **settings: Scene(tidy, request.param == "standing", settings)


@pytest.fixture
def make_standing(tidy):
    return lambda **settings: Scene(tidy, True, settings)
