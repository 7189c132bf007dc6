"""Forks that run none of Python's hooks, as those of uWSGI."""

import ctypes
import os
import traceback
import uuid

import pytest

import ipcrt
from support import PATIENCE
from support.traffic import assert_empty, noise, take

_fork = ctypes.PyDLL(None).fork


def in_child_forked_in_c(function):
    if not (pid := _fork()):
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def test_inherited_app_is_closed_and_leaves_its_parent_alone(shared):
    app, reader = shared.connect(), shared.connect()
    app.declare(jobs := uuid.uuid4().hex, persistent=False)
    app.send(jobs, b"job")
    job = app.recv(jobs)
    receipt = app.send(reader.name, b"first", confirm="consumed")
    app.send(reader.name, large := noise(50_000))
    loan = app.loan(reader.name, len(large))
    loan.__enter__()[:] = large

    def commit():
        with app.transaction() as tx:
            tx.ack(job)

    def child():
        for call in (
            lambda: app.send(reader.name, b"small"),
            lambda: app.send(reader.name, bytes(len(large))),
            lambda: app.send_many(reader.name, [b"batch"]),
            lambda: app.request(reader.name, b"request"),
            lambda: app.recv(jobs),
            lambda: next(app.messages()),
            lambda: app.loan(reader.name, 5000).__enter__(),
            lambda: loan.__exit__(None, None, None),
            job.ack,
            job.nack,
            commit,
            app.flush,
            app.info,
        ):
            with pytest.raises(ipcrt.Closed, match="parent"):
                call()
        with pytest.raises(ipcrt.Closed):
            receipt.wait()
        app.close()
        with ipcrt.connect(home=shared.home) as own:
            own.send(app.name, b"from the child")

    in_child_forked_in_c(child)
    loan.__exit__(None, None, None)
    assert take(reader, 3) == [b"first", large, large]
    assert_empty(reader)
    receipt.wait(PATIENCE)
    job.ack()
    assert take(app, 1) == [b"from the child"]


def test_inherited_queue_goes_on_working(children):
    def scenario():
        queue = ipcrt.JoinableQueue()
        queue.put("warm")
        queue.put("for the child")
        assert queue.get() == "warm"
        queue.task_done()

        def child():
            assert queue.get(timeout=PATIENCE) == "for the child"
            queue.task_done()
            queue.put("from the child")

        in_child_forked_in_c(child)
        queue.put("from the parent")
        return [queue.get(timeout=PATIENCE) for _ in range(queue.qsize())]

    assert children.fork(scenario).result() == ["from the child", "from the parent"]
