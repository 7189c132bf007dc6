"""This process's own view of the memory that it shares with the runtime."""

import ctypes
import gc
import mmap
import re
from pathlib import Path

from support.waiting import wait_until


def shared_mappings(name):
    """Each shared mapping of a memfd whose name starts with `name`, as an array over it."""
    gc.collect()  # or a closed app's mapping could go while it is being read
    mappings = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        if f"/memfd:{name}" in line and line.split()[1].endswith("s"):
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            mappings.append((ctypes.c_char * (end - start)).from_address(start))
    return mappings


def written_part(mapping):
    """The pages that any process has touched; reading the rest would fill a sparse file."""
    resident = ctypes.create_string_buffer(len(mapping) // mmap.PAGESIZE)
    assert not ctypes.CDLL(None).mincore(mapping, ctypes.c_size_t(len(mapping)), resident)
    runs = re.finditer(rb"[^\0]+", resident.raw)
    return b"".join(
        mapping[run.start() * mmap.PAGESIZE : run.end() * mmap.PAGESIZE] for run in runs
    )


def wait_for_copy(pid):
    """Return once a process has written some megabytes to the memory that it shares."""
    status = Path(f"/proc/{pid}/status")

    def shared_kib():
        return int(re.search(r"RssShmem:\s*(\d+)", status.read_text())[1])

    wait_until(lambda: shared_kib() > 5_000, f"process {pid} to begin its copy")
