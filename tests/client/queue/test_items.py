"""What goes through a Queue, and how much."""

import collections
import multiprocessing
import os
import pickle
import queue
import re
import threading

import numpy as np
import pytest

import ipcrt
from support.children import freeze, tell, wait_for_sleep
from support.waiting import Background, wait_until

FRAME = np.arange(600_000, dtype="float32").reshape(1000, 600)


@pytest.mark.parametrize(
    "array",
    [FRAME, FRAME.T, FRAME[::2, ::3], FRAME[:2], FRAME[:0], np.frombuffer(FRAME.tobytes())],
    ids=["large", "fortran", "strided", "small", "empty", "read-only"],
)
def test_an_array_arrives_writable_and_private(array):
    q = ipcrt.Queue()
    q.put({"a": array, "b": [array.copy(), bytes(100_000)]})
    item = q.get()
    for _ in range(3):  # These use the same shared memory again.
        q.put(np.zeros_like(FRAME))
        q.get()
    for got in (item["a"], item["b"][0]):
        assert got.dtype == array.dtype and np.array_equal(got, array)
        assert got.flags.writeable and got.flags.aligned


def test_an_item_is_as_it_was_when_put():
    q, array = ipcrt.Queue(), np.zeros(100_000)
    q.put(array)
    array[:] = 1
    assert not q.get().any()


def test_reducers_of_multiprocessing_and_copyreg_are_used():
    q = ipcrt.Queue()
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        q.put((writer, re.compile("a+")))
        copy, pattern = q.get()
        with copy:
            assert copy.fileno() != writer.fileno()
            copy.send(pattern.pattern)
        assert reader.recv() == "a+"


def test_an_unpicklable_object_raises_in_put_and_takes_no_place():
    q = ipcrt.JoinableQueue(1)
    with pytest.raises(TypeError, match="pickle"):
        q.put([bytes(100_000), "shared", threading.Lock()])
    q.join()
    q.put_nowait(["shared"])
    assert q.get_nowait() == ["shared"]


def test_pickling_may_itself_put():
    q = ipcrt.Queue()

    class Chatty:
        def __reduce__(self):
            q.put("inner")
            return str, ("outer",)

    q.put([Chatty()])
    assert [q.get(), q.get()] == ["inner", ["outer"]]


def test_a_queue_is_shared_only_by_inheritance():
    with pytest.raises(RuntimeError, match="inheritance"):
        pickle.dumps(ipcrt.Queue[int](ctx=multiprocessing.get_context("spawn")))


def test_no_maxsize_means_no_limit():
    q, block = ipcrt.Queue(), bytes(40 << 20)
    for number in range(1_000_100):
        q.put(number)
    for _ in range(3):
        q.put_nowait(block)
    assert (q.qsize(), q.full(), q.get()) == (1_000_103, False, 0)


@pytest.mark.parametrize("maxsize", [-1, 0, 1, 2, 7])
def test_it_behaves_as_a_deque(maxsize, rng):
    q, model = ipcrt.Queue(maxsize), collections.deque()
    for _ in range(300):
        patience = rng.choice([{"block": False}, {"timeout": 0}, {"timeout": -1}])
        full = 0 < maxsize == len(model)
        if rng.random() < 0.5:
            item = rng.randbytes(rng.choice([0, 10, 300, 5000, 70_000, 1 << 20]))
            if full:
                with pytest.raises(queue.Full):
                    q.put(item, **patience)
            else:
                q.put(item, **patience)
                model.append(item)
        elif model:
            assert q.get(**patience) == model.popleft()
        else:
            with pytest.raises(queue.Empty):
                q.get(**patience)
        if rng.random() < 0.3:
            assert (q.qsize(), q.empty()) == (len(model), not model)
            assert q.full() == (0 < maxsize == len(model))


def test_maxsize_bounds_all_the_putters_together(children):
    q = ipcrt.Queue(100)

    def fill():
        with pytest.raises(queue.Full):
            for count in range(1000):
                q.put_nowait(count)
        return count

    assert sum(child.result() for child in [children.fork(fill) for _ in range(3)]) == 100


def test_threads_and_processes_get_each_item_once_and_in_order(children):
    q, results = ipcrt.Queue(50), ipcrt.Queue()

    def put_all(putter):
        for number in range(2000):
            q.put((putter, number))

    def get_all():
        results.put(list(iter(q.get, None)))

    getters = [children.fork(get_all) for _ in range(2)]
    putters = [children.fork(put_all, 0), Background(put_all, 1), Background(put_all, 2)]
    getters += [Background(get_all) for _ in range(2)]
    for putter in putters:
        putter.result()
    for _ in getters:
        q.put(None)
    shares = [results.get(timeout=20) for _ in getters]
    everything = [(putter, number) for putter in range(3) for number in range(2000)]
    assert sorted(item for share in shares for item in share) == everything
    for share in shares:
        assert sorted(share, key=lambda item: item[0]) == sorted(share)


def test_items_outlive_a_killed_putter_and_are_not_repeated_after_a_killed_getter(children):
    q = ipcrt.Queue()

    def put_and_die():
        for item in [*range(100), FRAME]:
            q.put(item)
        os.kill(os.getpid(), 9)

    def get_and_hang():
        tell([q.get() for _ in range(50)])
        threading.Event().wait()

    assert children.fork(put_and_die).wait() == -9
    getter = children.fork(get_and_hang)
    assert getter.hear() == list(range(50))
    getter.kill()
    assert [q.get_nowait() for _ in range(50)] == list(range(50, 100))
    assert np.array_equal(q.get_nowait(), FRAME)


def test_competing_getters_never_find_it_empty_too_soon(children):
    q, start = ipcrt.Queue(), multiprocessing.Barrier(4)
    for number in range(8000):
        q.put(number)

    def get_a_share():
        start.wait()
        return [q.get_nowait() for _ in range(2000)]

    shares = [child.result() for child in [children.fork(get_a_share) for _ in range(4)]]
    assert all(share == sorted(share) for share in shares)
    assert sorted(number for share in shares for number in share) == list(range(8000))


@pytest.mark.parametrize("block", [True, False])
def test_a_worker_stopped_in_get_holds_up_nobody_and_is_not_overtaken(block, children):
    q = ipcrt.Queue()
    worker = children.fork(lambda: (q.empty() and tell(), q.get())[1])
    worker.hear()
    wait_until(lambda: q._app.info(q._name).consumers)
    wait_for_sleep(worker.pid)
    freeze(worker.pid)
    for number in range(3):
        q.put(number)
    assert [q.get(block), q.get(block)] == [0, 1]
    worker.resume()
    assert worker.result() == 2


def test_closing_is_for_one_process(children):
    q, back = ipcrt.Queue(), ipcrt.Queue()
    child = children.fork(lambda: (back.get(), q.get(), q.get())[1:])
    q.put(1)
    q.put(2)
    q.close()
    q.join_thread()
    assert q.qsize() == 2
    for call in (q.get_nowait, lambda: q.put(3)):
        with pytest.raises(ValueError, match="is closed"):
            call()
    with pytest.raises(OSError, match="is closed"):
        q.empty()
    back.put("go")
    assert child.result() == (1, 2)


def test_a_queue_is_freed_when_its_last_process_lets_go(children):
    queues = [ipcrt.Queue() for _ in range(200)]
    app, names = queues[0]._app, {q._name for q in queues}
    for number, each in enumerate(queues):
        each.put(number)
    del each

    def keep_one():
        del queues[1:]
        tell()
        threading.Event().wait()

    child = children.fork(keep_one)
    child.hear()
    kept = queues[0]._name
    queues.clear()
    wait_until(lambda: names & set(app.queues()) == {kept})
    child.kill()
    wait_until(lambda: kept not in app.queues())
    assert app.info("ipcrt.dead").depth == 0
