"""One worker holds a message, and the GIL, for a minute while a second waits for work."""

import contextlib
import ctypes

from support import PATIENCE, Child, System, tell

SECONDS = 60


def _hold(system):
    with system.connect() as app:
        message = app.recv("jobs", timeout=PATIENCE)
        tell()
        ctypes.PyDLL(None).sleep(SECONDS)  # PyDLL keeps the GIL
        message.ack()
        app.send("jobs", b"", type="finished")


def play():
    """Return the type of the first message that the second worker got, and what was left."""
    with contextlib.closing(System("[queue.jobs]")) as system:
        app = system.start().connect()
        app.send("jobs", b"", type="slow job")
        holder = Child(_hold, system)
        holder.hear()
        with app.recv("jobs", timeout=SECONDS + PATIENCE) as first:
            holder.result()
        info = app.info("jobs")
        return first.type, info.depth + info.unacked
