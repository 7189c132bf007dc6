import contextlib
import signal
import subprocess
from pathlib import Path

import pytest

import ipcrt
from daemon.store import long_hold
from daemon.store.disks import FragileDisk, SmallDisk
from daemon.store.helpers import DEAD
from support import Child

_LONG_HOLD = pytest.StashKey()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Start the minute-long scenario now and judge it last, so that other tests fill the wait."""
    judges = [item for item in items if "long_hold_outcome" in item.fixturenames]
    if judges and not config.option.collectonly:
        items.sort(key=judges.__contains__)
        scenario = config.stash[_LONG_HOLD] = Child(long_hold.play)
        config.add_cleanup(lambda: (scenario.signal(signal.SIGINT), scenario.wait()))


@pytest.fixture
def long_hold_outcome(request):
    return request.config.stash[_LONG_HOLD].result(long_hold.SECONDS + 25)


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


@pytest.fixture(scope="session")
def _disk_shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "disk_shim.so"
    source = Path(__file__).with_name("disk_shim.c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def fragile(_disk_shim, tmp_path, start_system):
    """A system with a queue named "jobs", and the `FragileDisk` under it."""
    disk = FragileDisk(_disk_shim, tmp_path / "synced")
    system = start_system(env=disk.env)
    with system.connect() as app:
        app.declare("jobs")
    return system, disk


@pytest.fixture
def cramped(tmp_path, start_system):
    """A system with a queue named "jobs", and the `SmallDisk` that holds its data."""
    data = tmp_path / "home" / "data"
    data.mkdir(parents=True)
    try:
        disk = SmallDisk(data, "96m")
    except OSError as error:
        pytest.skip(f"cannot mount a small disk in a namespace: {error}")
    with contextlib.closing(disk):
        yield start_system("[queue.jobs]", home=data.parent, prefix=disk.prefix), disk
