"""Running a signal handler's code at each place in ipcrt where Python could, in turn."""

import dis
import gc
import os
import sys
from contextlib import contextmanager

import pytest

import ipcrt

_PACKAGE = os.path.dirname(ipcrt.__file__)
_HANDLERS_RUN_AFTER = {
    code
    for name, code in dis.opmap.items()
    if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX", "JUMP_BACKWARD")
}
# An exception here, which only a trace function can cause, corrupts the interpreter's own state.
_UNWINDING = {dis.opmap[name] for name in ("PUSH_EXC_INFO", "POP_EXCEPT", "RERAISE")}
_EVERY = int(os.environ.get("IPCRT_TEST_INTRUDE_EVERY", 5))
# Python drops an exception that comes while it frees a generator or runs a finalizer.
IGNORED_IN_FINALIZERS = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning"
)


class Interrupted(Exception):
    pass


def interrupt():
    raise Interrupted


class Intrusions:
    """Each `next_place()` block runs `handler` once, at a place where it has not yet run.

    The places are each line, each entry to a frame, and each instruction after a call or a jump
    back. One in `IPCRT_TEST_INTRUDE_EVERY` is tried.
    """

    def __init__(self, handler, rng):
        self._handler, self._rng = handler, rng
        self._seen = set()
        self.place = None
        self.interrupted = False

    def sweep(self, scenario):
        """Repeat `scenario(number)` until it has no new place."""
        number = idle = 0
        while idle < 2:
            try:
                scenario(number)
            except BaseException as error:
                error.add_note(f"The handler ran at {self.place}")
                raise
            number, idle = number + 1, 0 if self.place else idle + 1
        assert self._seen, "it never came to ipcrt's Python code"

    @contextmanager
    def next_place(self):
        self.place, self.interrupted = None, False
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this as tracing starts.
        # A collection can begin as Python 3.11 prepares to call the trace function. If the handler
        # raises in a finalizer just then, Python frees that function and goes on to call it.
        gc.disable()
        sys.settrace(self._enter)
        try:
            yield
        except Interrupted:
            self.interrupted = True
        finally:
            sys.settrace(None)
            gc.enable()

    def _enter(self, frame, *_):
        if self.place or not frame.f_code.co_filename.startswith(_PACKAGE):
            return None
        frame.f_trace_opcodes, code, due = True, frame.f_code, True

        def trace(frame, event, _):
            nonlocal due
            if event == "line" or (event == "opcode" and due):
                self._visit(frame)
            if event == "opcode":
                due = code.co_code[frame.f_lasti] in _HANDLERS_RUN_AFTER
            return trace

        return trace

    def _visit(self, frame):
        caller = frame.f_back
        key = frame.f_code, frame.f_lasti, caller.f_code, caller.f_lasti
        if self.place or key in self._seen or frame.f_code.co_code[frame.f_lasti] in _UNWINDING:
            return
        self._seen.add(key)
        if self._rng.randrange(_EVERY) == 0:
            self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}, offset {frame.f_lasti}"
            self._handler()
