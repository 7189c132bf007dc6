"""An operation is a generator that does what it can, and yields a `Pause` when it must wait.

The blocking and asyncio clients run the same operations, and differ only in how they pause. An
interruption is thrown into the operation, which may pause again to withdraw what it started.

A signal handler or a finalizer may raise, or call ipcrt, between any two statements of one. So a
change that has to be whole is made in one call to the glue, or under a `Guard`.
"""

import select
import socket
import time
from collections.abc import Generator
from typing import Any, TypeVar

from ipcrt._glue import Connection, Guard

T = TypeVar("T")

# What to wait on (nothing, a socket, or a connection whose signal was last the number given), until
# when, and what for, if known: a completion, a call, a route, or feeds and their marks. Waking
# early is harmless.
Pause = tuple[Connection | socket.socket | None, int, float, Any]
Operation = Generator[Pause, None, T]

FOREVER = float("inf")
# How long past its own timeout a call waits for the dispatcher to say what came of it.
GRACE = 5.0
UNINTERRUPTED = Guard()


def with_grace(deadline: float) -> float:
    return max(deadline, time.monotonic() + GRACE)


def sleep(seconds: float) -> Operation[None]:
    yield None, 0, time.monotonic() + seconds, None


def run(operation: Operation[T]) -> T:
    """Run an operation on this thread."""
    try:
        return _step_through(operation)
    except BaseException:
        operation.close()  # The exception may have come between its steps.
        raise


def _step_through(operation: Operation[T]) -> T:
    try:
        source, seen, deadline, _ = next(operation)
        while True:
            try:
                if isinstance(source, Connection):
                    source.wait(seen, deadline)
                else:
                    _wait_readable(source, deadline)
            except BaseException as interruption:
                source, seen, deadline, _ = operation.throw(interruption)
            else:
                source, seen, deadline, _ = next(operation)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def guarded(operation: Operation[T]) -> Operation[T]:
    """Let an operation be interrupted only where it pauses. It is then closed."""
    try:
        while True:
            with UNINTERRUPTED:
                try:
                    pause = next(operation)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
            yield pause
    finally:
        operation.close()


def _wait_readable(channel: socket.socket | None, deadline: float) -> None:
    readable = select.poll()
    if channel:
        readable.register(channel, select.POLLIN)
    readable.poll(min(max(deadline - time.monotonic(), 0), 3600) * 1000)
