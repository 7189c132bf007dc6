"""Signals in the runtime's processes, which block each one until they have a handler for it.

A blocked signal stays pending, even across exec, so none is lost or ends a process that is
starting. One that gets no handler stays blocked, and so has no effect.
"""

import os
import signal
import sys
from collections.abc import Collection

STOP = signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGPWR, signal.SIGXCPU
_CRASHES = signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV


def block() -> Collection[int]:
    """In this thread, and the threads and processes that it starts. Returns the mask it had."""
    numbers = signal.valid_signals() - {*_CRASHES, signal.SIGTSTP}
    return signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def unblock(numbers: Collection[int]) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def open_pipe(numbers: Collection[int]) -> int:
    """A non-blocking descriptor from which each of these signals is read as one byte."""
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    unblock(numbers)
    return reader


def _is_serve_command() -> bool:
    program, *arguments = sys.argv or [""]
    if program == "-m" and len(sys.orig_argv) > len(sys.argv):  # The module is still being found.
        program = sys.orig_argv[-len(sys.argv)]
    if arguments and arguments[0].startswith("--home"):
        del arguments[: 1 if "=" in arguments[0] else 2]
    return os.path.basename(program) == "ipcrt" and arguments[:1] == ["serve"]


# The package's imports, which begin with this module, are most of the time that a start takes.
if _is_serve_command():
    block()
