import contextlib
import secrets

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


@pytest.fixture
def asker(shared):
    return shared.connect("asker")


@pytest.fixture
def worker(shared):
    return shared.connect("worker")


@pytest.fixture
def declare(shared):
    """`declare(**settings)` makes a standing queue for this test alone, and returns its name."""
    made = []

    def declare(**settings):
        made.append(f"jobs-{secrets.token_hex(4)}")
        with shared.connect() as app:
            app.declare(made[-1], **settings)
        return made[-1]

    yield declare
    with shared.connect() as app:
        for name in set(made).intersection(app.queues()):
            app.delete(name)
