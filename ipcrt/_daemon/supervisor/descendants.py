"""Tying descendants to this process, and collecting them when they end."""

import ctypes
import os
import signal
from collections.abc import Iterable
from subprocess import Popen

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl


def die_with(parent_pid: int) -> None:
    """Be killed when the parent ends. Call this between fork and exec."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # It died before the request was made.
        os._exit(1)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process, and not of PID 1."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def reap(known: Iterable[Popen[bytes]]) -> bool:
    """Collect every child that has ended, adopted ones too, and set `returncode` in `known`.

    Returns whether any child is left.
    """
    by_pid = {process.pid: process for process in known}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in by_pid:
                by_pid[ended[0]].returncode = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True
