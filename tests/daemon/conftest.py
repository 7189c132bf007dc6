import contextlib

import pytest

import ipcrt
from daemon.store.helpers import DEAD


@pytest.fixture
def app(shared):
    """An app on the shared system, which has no dead letters; queues it declares are deleted."""
    janitor = shared.connect()
    janitor.purge(DEAD)
    before = janitor.queues()
    yield shared.connect("tester")
    shared.close_apps()
    janitor = shared.connect()
    for name in janitor.queues():
        if name not in [*before, janitor.name]:
            with contextlib.suppress(ipcrt.NoSuchQueue):  # a killed child's own queue
                if janitor.info(name).kind == "standing":
                    janitor.delete(name)
    janitor.purge(DEAD)
