"""Signals, threads, fork and exit."""

import gc
import itertools
import os
import signal
import sys
import threading

import psutil
import pytest

import ipcrt
from support import PATIENCE, Background, tell
from support.children import output_of, wait_for_sleep
from support.traffic import (
    assert_works,
    drain,
    mixed,
    numbered,
    take,
    wait_for_blocked,
    wait_for_gone,
)

WAITS = {
    "recv": lambda app: app.recv(),
    "recv with timeout": lambda app: app.recv(timeout=600),
    "recv_many": lambda app: app.recv_many(),
    "messages": lambda app: list(app.messages()),
    "send": lambda app: app.send("full", b"withdrawn"),
    "send_many": lambda app: app.send_many("full", [b"withdrawn"] * 3),
    "wait_for": lambda app: app.wait_for("never"),
    "receipt": lambda app: app.send("unread", b"", confirm="consumed").wait(None),
}
each_wait = pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)


@pytest.fixture
def full(shared):
    """The apps that keep the calls in `WAITS` waiting; the value is the full one."""
    shared.connect("unread")
    app = shared.connect("full", size=1)
    app.send("full", b"stored")
    return app


@each_wait
def test_ctrl_c_interrupts_a_wait_and_the_app_still_works(shared, children, full, wait):
    def interrupted():
        app = shared.connect()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait(app)
        assert_works(app)
        tell()
        app.wait_for("never")

    children.fork(interrupted).hear()
    assert drain(full) == [b"stored"]


def test_ctrl_c_at_any_instruction_leaves_the_app_working(shared, children, rng):
    def exchange(app, numbers):
        """Each opens a route and a selector, and some an arena: that is where Python runs."""
        for number in numbers:
            app.send(app.name, mixed(number), type=str(number), timeout=PATIENCE)
            assert app.recv(type=str(number), timeout=PATIENCE).body == mixed(number)
            app.flush()

    def interrupted():
        # Python ignores a Ctrl-C in a collection's callbacks, so keep out those of other tests.
        gc.callbacks.clear()
        gc.freeze()
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        for _ in range(300):
            first = rng.randrange(100)
            with shared.connect() as app:
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                    exchange(app, itertools.count(first))
                drain(app)
                exchange(app, range(first, first + 11))

    children.fork(interrupted).result(timeout=60)


def test_collecting_a_closed_app_runs_no_python_that_could_swallow_ctrl_c(shared, children):
    def collect():
        gc.callbacks.clear()
        gc.freeze()
        with ipcrt.connect(home=shared.home) as app:
            assert_works(app)
        calls = []
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        del app
        gc.collect()
        sys.setprofile(None)
        return [code.co_qualname for code in calls]

    assert children.fork(collect).result() == []


def test_ctrl_c_interrupts_the_wait_for_a_runtime(system, children):
    def interrupted():
        app = system.connect(reconnect_timeout=600)
        with pytest.raises(KeyboardInterrupt):
            tell()
            app.recv()

    child = children.fork(interrupted)
    child.hear()
    system.stop()
    wait_for_sleep(child.pid)
    child.signal(signal.SIGINT)
    child.result()


def test_handler_runs_during_a_wait_and_may_use_the_app(shared, children):
    def handle():
        app = shared.connect()
        signal.signal(signal.SIGALRM, lambda *_: app.send(app.name, b"from the handler"))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        return app.recv().body

    assert children.fork(handle).result() == b"from the handler"


def test_storm_of_signals_disturbs_neither_stream_nor_timeout(shared, children):
    def storm():
        handled = []
        signal.signal(signal.SIGALRM, lambda *_: handled.append(None))
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        with shared.connect() as app:
            for number in range(1_000):
                app.send("slow", mixed(number))
            with pytest.raises(ipcrt.Timeout):
                app.recv(timeout=0.1)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return len(handled)

    receiver = shared.connect("slow", size=2)
    child = children.fork(storm)
    assert take(receiver, 1_000) == [mixed(number) for number in range(1_000)]
    assert child.result() > 0


@each_wait
def test_wait_leaves_the_app_to_other_threads_and_ends_on_close(shared, full, wait):
    app = shared.connect()
    waiting = Background(wait, app)
    assert waiting.still_running(after=0.05)
    other = shared.connect()
    app.send(other.name, b"meanwhile")
    assert take(other, 1) == [b"meanwhile"]
    app.close()
    if wait is WAITS["messages"]:
        assert waiting.result() == []
    else:
        with pytest.raises(ipcrt.Closed):
            waiting.result()
    assert drain(full) == [b"stored"]


def test_threads_sharing_both_apps_get_each_message_once(shared):
    receiver, sender = shared.connect(size=16), shared.connect()

    def send(first):
        for number in range(first, 4_000, 4):
            sender.send(receiver.name, mixed(number))

    senders = [Background(send, first) for first in range(4)]
    readers = [Background(lambda: [receiver.recv().body for _ in range(1_000)]) for _ in range(4)]
    bodies = [body for reader in readers for body in reader.result()]
    assert sorted(bodies) == sorted(mixed(number) for number in range(4_000))
    assert [thread.result() for thread in senders] == [None] * 4


def test_eight_threads_share_an_app_while_one_closes_it(shared, children, rng):
    def send(app, to):
        count = 0
        with pytest.raises(ipcrt.Closed):
            while True:
                app.send(to, mixed(count))
                count += 1
        return count

    def receive(app):
        with pytest.raises(ipcrt.Closed):
            while True:
                body = app.recv().body
                assert body == mixed(int.from_bytes(body[:8], "little"))

    def race():
        app, sinks = shared.connect(size=20), [shared.connect(size=20) for _ in range(2)]
        to_sinks = [Background(send, app, sink.name) for sink in sinks]
        others = [Background(send, app, app.name) for _ in range(2)]
        others += [Background(receive, app) for _ in range(4)]
        early = take(sinks[0], rng.randrange(40))
        app.close()
        counts = [thread.result() for thread in to_sinks + others]
        assert early + drain(sinks[0]) == [mixed(number) for number in range(counts[0])]
        assert drain(sinks[1]) == [mixed(number) for number in range(counts[1])]

    children.fork(lambda: [race() for _ in range(25)]).result(timeout=60)


def test_inherited_app_raises_in_a_forked_child_and_the_parents_is_unharmed(shared, children):
    app = shared.connect("parent")
    app.send_many("parent", [numbered(number) for number in range(3)])
    take(app, 1)

    def in_child():
        for call in (lambda: app.send("parent", b"stolen"), app.recv, app.flush):
            with pytest.raises(ipcrt.Closed, match="parent of this process"):
                call()
        app.close()
        with shared.connect() as own:
            own.send("parent", b"from the child")

    children.fork(in_child).result()
    assert drain(app) == [numbered(1), numbered(2), b"from the child"]


def test_fork_beside_a_blocked_thread_can_connect(shared, children, full):
    sending = Background(shared.connect().send, "full", b"the parent's")
    wait_for_blocked(full, "full")
    children.fork(lambda: assert_works(shared.connect())).result()
    assert take(full, 2) == [b"stored", b"the parent's"]
    sending.result()


def test_message_received_before_a_fork_is_readable_after_it(shared, children):
    app = shared.connect()
    shared.connect().send(app.name, numbered(7, 2**20))
    message = app.recv(timeout=PATIENCE)
    assert children.fork(lambda: message.body == numbered(7, 2**20)).result()


def test_programs_started_by_an_app_inherit_none_of_its_descriptors(shared, children):
    program = children.python(
        """
        import os, sys, ipcrt
        app = ipcrt.connect(home=sys.argv[1])
        app.send(app.name, bytes(2**20))
        app.recv()
        os.system("ls -l /proc/self/fd")
        """,
        shared.home,
    )
    listing = output_of(program)
    assert "pipe:" in listing
    assert not any(kind in listing for kind in ("memfd", "socket", "anon_inode"))


@pytest.mark.parametrize(("ending", "code"), [("raise KeyError", 1), ("pass", 0)])
def test_interpreter_exits_with_apps_open_and_threads_waiting(shared, children, full, ending, code):
    receiver = shared.connect("receiver")
    program = children.python(
        f"""
        import sys, threading, ipcrt
        app, idle = ipcrt.connect(home=sys.argv[1]), ipcrt.connect(home=sys.argv[1])
        threading.Thread(target=app.recv, daemon=True).start()
        threading.Thread(target=app.send, args=("full", b""), daemon=True).start()
        sys.stdin.read()
        app.send("receiver", b"last words")
        {ending}
        """,
        shared.home,
    )
    wait_for_blocked(full, "full")
    _, errors = program.communicate(timeout=PATIENCE)
    assert program.returncode == code, errors
    assert take(receiver, 1) == [b"last words"]


def test_interpreter_exits_while_the_runtime_is_away(system, children):
    program = children.python(
        """
        import sys, ipcrt
        app = ipcrt.connect("orphan", home=sys.argv[1], reconnect_timeout=600)
        app.send("orphan", b"")
        print("sent")
        sys.stdin.read()
        raise KeyError
        """,
        system.home,
    )
    assert program.stdout.readline() == "sent\n"
    system.stop()
    _, errors = program.communicate(timeout=PATIENCE)
    assert program.returncode == 1, errors


def test_closed_app_holds_no_descriptors(shared):
    gc.collect()
    before = psutil.Process().num_fds()
    app = shared.connect()
    app.send(app.name, bytes(2**20))
    take(app, 1)
    app.close()
    assert psutil.Process().num_fds() <= before


def test_dropped_app_warns_and_frees_its_name(shared):
    with pytest.warns(ResourceWarning, match="leaked-app"):
        ipcrt.connect("leaked-app", home=shared.home)
        gc.collect()
    wait_for_gone(shared.connect(), "leaked-app")


def test_import_loads_nothing_that_only_daemons_need(children):
    loaded = output_of(children.python("import sys, ipcrt; print(*sys.modules)")).split()
    heavy = {"asyncio", "cryptography", "psutil", "rich", "sqlite3", "tomlkit", "typer"}
    assert "ipcrt._core" in loaded
    assert not (heavy | {"ipcrt._cli", "ipcrt._daemon.dispatcher"}).intersection(loaded)
