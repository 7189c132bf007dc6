"""Keeps the log of a system started on demand short, since nobody else looks after it."""

import os
import shutil
from contextlib import suppress

MAX_BYTES = 2**20


def rotate_if_long(path: str) -> None:
    # Copied, not renamed: every child and each trigger's program holds the file open.
    with suppress(OSError):  # Such as a full disk. The next check tries again.
        if os.path.getsize(path) > MAX_BYTES:
            shutil.copyfile(path, f"{path}.1")
            os.truncate(path, 0)
