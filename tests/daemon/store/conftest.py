import contextlib
import subprocess
from pathlib import Path

import pytest

from daemon.store.disks import FragileDisk, SmallDisk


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
