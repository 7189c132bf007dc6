"""Ties between a process and its descendants, which the kernel keeps."""

import ctypes
import os
import signal

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl


def die_with(parent_pid: int) -> None:
    """Call it between fork and exec."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # It died before the request was made.
        os._exit(1)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process, and not of PID 1."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
