"""A disk that syncs in milliseconds, for the benchmark and the tests."""

import atexit
import functools
import os
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def _library() -> str:
    descriptor, path = tempfile.mkstemp(prefix="ipcrt-slow-disk-", suffix=".so")
    os.close(descriptor)
    atexit.register(os.unlink, path)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


def environment(min_ms: float = 2, max_ms: float = 10) -> dict[str, str]:
    """The variables under which each sync of a program takes a random time in this range."""
    return {
        "LD_PRELOAD": _library(),
        "SLOW_DISK_MIN_US": str(round(min_ms * 1000)),
        "SLOW_DISK_MAX_US": str(round(max_ms * 1000)),
    }
