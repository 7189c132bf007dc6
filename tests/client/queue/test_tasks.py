"""`task_done` and `join`."""

import multiprocessing
import threading
import time

import pytest

import ipcrt
from support.children import tell
from support.waiting import Background


def filled(count):
    q = ipcrt.JoinableQueue()
    for number in range(count):
        q.put(number)
    return q


def assert_just_this_many_are_left(q, count):
    joining = Background(q.join)
    for _ in range(count):
        assert joining.still_running(after=0.03)
        q.task_done()
    joining.result()


def assert_one_too_many(q):
    with pytest.raises(ValueError, match="too many times"):
        q.task_done()


def test_join_waits_for_each_task():
    q = filled(2)
    q.get(), q.get()
    assert_just_this_many_are_left(q, 2)
    assert_one_too_many(q)
    q.put("more")
    q.get()
    assert_just_this_many_are_left(q, 1)


def test_another_process_may_finish_a_task_but_not_both(children):
    q = filled(1)
    q.get()
    children.fork(q.task_done).result()
    q.join()
    assert_one_too_many(q)


def test_a_task_may_be_finished_before_it_is_got(children):
    q = filled(1)
    children.fork(q.task_done).result()
    q.join()
    q.get()
    assert_one_too_many(q)


def test_a_closed_queue_can_be_finished_and_joined():
    q = filled(1)
    q.get()
    q.close()
    assert_just_this_many_are_left(q, 1)


def test_join_does_not_wait_for_what_a_killed_worker_had_got(children):
    q = filled(4)

    def work():
        q.get(), q.get(), q.get()
        q.task_done()
        tell()
        threading.Event().wait()

    worker = children.fork(work)
    worker.hear()
    assert q.get() == 3
    worker.kill()
    assert_just_this_many_are_left(q, 1)
    q.task_done(), q.task_done()  # Making up for the dead is allowed.
    assert_one_too_many(q)
    q.put("more")
    assert_just_this_many_are_left(q, 1)


def test_a_worker_that_exits_leaves_its_task_for_another_to_finish():
    q = filled(1)
    worker = multiprocessing.get_context("fork").Process(target=q.get)
    worker.start()
    worker.join()
    assert_just_this_many_are_left(q, 1)


def test_join_covers_tasks_that_tasks_make(children):
    q, done = ipcrt.JoinableQueue(), ipcrt.Queue()

    def work():
        while True:
            for _ in range(2 if (depth := q.get()) else 0):
                q.put(depth - 1)
            done.put(depth)
            q.task_done()

    for _ in range(3):
        children.fork(work)
    for round in range(1, 30):
        q.put(5)
        q.join()
        assert done.qsize() == 63 * round


def test_workers_killed_at_random_wedge_nothing_and_repeat_nothing(children, rng):
    q, done = ipcrt.JoinableQueue(20), ipcrt.Queue()

    def work():
        while True:
            done.put(q.get())
            q.task_done()

    workers = [children.fork(work) for _ in range(3)]
    for number in range(3000):
        q.put(number)
        if number % 200 == 0:
            time.sleep(rng.random() / 10_000)
            workers.pop(rng.randrange(3)).kill()
            workers.append(children.fork(work))
    Background(q.join).result()
    numbers = [done.get() for _ in range(done.qsize())]
    assert len(set(numbers)) == len(numbers) >= 3000 - 15
