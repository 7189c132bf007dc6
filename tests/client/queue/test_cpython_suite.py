"""CPython's own tests of multiprocessing's queues, from the interpreter's `test` package."""

import multiprocessing
import unittest

import pytest

import ipcrt

try:
    from test import _test_multiprocessing as cpython
except (ImportError, unittest.SkipTest):
    pytest.skip("this Python has no multiprocessing tests", allow_module_level=True)

# It subclasses multiprocessing's queue, to override a private hook of the feeder thread.
PRIVATE = "test_queue_feeder_on_queue_feeder_error"
# It wants `put` to swallow a pickling error.
SWALLOWING = "test_queue_feeder_donot_stop_onexc"
NAMES = set(unittest.TestLoader().getTestCaseNames(cpython._TestQueue)) - {PRIVATE, SWALLOWING}
WITH_CHILDREN = ["test_put", "test_get", "test_fork", "test_task_done"]


def run(name, start_method, monkeypatch):
    context = multiprocessing.get_context(start_method)

    class Case(cpython._TestQueue, unittest.TestCase):
        TYPE = "processes"
        Process, Event = context.Process, staticmethod(context.Event)
        Queue, JoinableQueue = ipcrt.Queue, ipcrt.JoinableQueue

    for helper in WITH_CHILDREN:  # A spawned child can find them only on the original class.
        setattr(Case, f"_{helper}", getattr(cpython._TestQueue, f"_{helper}"))
    monkeypatch.setattr(multiprocessing, "Queue", ipcrt.Queue)
    monkeypatch.setattr(multiprocessing, "JoinableQueue", ipcrt.JoinableQueue)
    Case(name).debug()


@pytest.mark.parametrize("name", sorted(NAMES))
def test_with_fork(name, monkeypatch):
    run(name, "fork", monkeypatch)


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
@pytest.mark.parametrize("name", WITH_CHILDREN)
def test_with_a_new_interpreter(name, start_method, monkeypatch):
    run(name, start_method, monkeypatch)


def test_the_pickling_error_that_cpython_swallows_is_raised(monkeypatch):
    with pytest.raises(AttributeError) as raised:
        run(SWALLOWING, "fork", monkeypatch)
    assert raised.traceback[-1].name == "__reduce__"
