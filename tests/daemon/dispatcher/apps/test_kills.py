"""`kill -9` at any instruction harms nobody else."""

import itertools
import mmap
import os
import random
import signal
import time

import psutil
import pytest

import ipcrt
from support import PATIENCE, Background, Child, tell, wait_until
from support.children import freeze, has_ended, wait_for_sleep
from support.memory import wait_for_copy
from support.traffic import Bystanders, assert_works, drain, mixed, numbered, take, wait_for_blocked

KILLS = int(os.environ.get("IPCRT_TEST_KILLS", 200))


def shared_counter():
    """A number that a forked child can leave behind, however it dies."""
    return memoryview(mmap.mmap(-1, 8)).cast("q")


def kill_a_sender(system, receiver, rng):
    """Check what arrives from a sender killed in mid-stream, and return how many messages."""
    name, first, returned = f"to {receiver.name}", rng.randrange(2**40), shared_counter()

    def send():
        app = system.connect(name)
        tell()
        for count in itertools.count():
            app.send(receiver.name, mixed(first + count))
            returned[0] = count + 1

    child = Child(send)
    child.hear()
    bodies = take(receiver, rng.choice([0, 1, 5, 60]))
    time.sleep(rng.uniform(0, 0.0005))
    assert child.kill() == -signal.SIGKILL
    system.connect(name).close()  # so the dead app's lane has been let go
    bodies += drain(receiver)
    assert returned[0] <= len(bodies) <= returned[0] + 1
    assert all(body == mixed(number) for number, body in enumerate(bodies, first))
    return len(bodies)


@pytest.mark.timeout(180)
def test_kills_tear_nothing_and_lose_no_returned_send(system, children, rng):
    def kill_a_share(seed):
        receiver, rng = system.connect(size=50), random.Random(seed)
        return sum(kill_a_sender(system, receiver, rng) for _ in range(KILLS // 4))

    dispatcher = system.dispatcher
    killers = [children.fork(kill_a_share, rng.random()) for _ in range(4)]
    assert sum(killer.result(timeout=170) for killer in killers) > 10 * KILLS
    assert system.dispatcher == dispatcher


def test_name_is_free_at_once_after_each_kill(shared, children):
    def hold():
        app = shared.connect("phoenix")
        tell()
        app.recv()

    for _ in range(KILLS // 2):
        child = children.fork(hold)
        child.hear()
        child.kill()
        shared.connect("phoenix").close()


def test_sender_killed_half_way_through_50_mb_leaves_no_fragment(shared, children):
    body = numbered(50, 50_000_000)

    def send():
        app = shared.connect("bulky")
        tell()
        for _ in range(1_000):
            app.send("survivor", body)

    def stopped_in_mid_copy():
        child = children.fork(send)
        child.hear()
        wait_for_copy(child.pid)
        child.kill()
        shared.connect("bulky").close()
        bodies = drain(survivor)
        assert all(each == body for each in bodies)
        return not bodies

    survivor = shared.connect("survivor")
    with Bystanders(shared):
        wait_until(stopped_in_mid_copy, "a kill to land within the copy")
    assert_works(survivor)


def test_consumers_killed_inside_recv_leave_every_message_to_the_others(system, children, rng):
    def consume():
        app = system.connect()
        tell()
        while True:
            app.recv("jobs")

    app = system.connect()
    app.declare("jobs", persistent=False, max_deliveries=1_000)
    with Bystanders(system):
        for number in range(100):
            child = children.fork(consume)
            child.hear()
            if number % 2:
                wait_for_sleep(child.pid)
            app.send("jobs", mixed(number))
            time.sleep(rng.uniform(0, 0.001))
            child.kill()
    bodies = [app.recv("jobs", timeout=PATIENCE).body for _ in range(100)]
    assert sorted(bodies) == sorted(mixed(number) for number in range(100))


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["python", "c"])
def test_death_is_seen_though_a_forked_child_lives_on(shared, children, fork):
    program = children.python(
        f"""
        import ctypes, os, sys, ipcrt
        app = ipcrt.connect("forker", home=sys.argv[1], size=1)
        if not {fork}():
            print(os.getpid())
        sys.stdin.read()
        os._exit(0)
        """,
        shared.home,
    )
    heir = psutil.Process(int(program.stdout.readline()))
    sender = shared.connect()
    sender.send("forker", b"fills it")
    sending = Background(sender.send, "forker", b"blocked")
    wait_for_blocked(sender, "forker")
    program.kill()
    with pytest.raises(ipcrt.NoSuchQueue, match="forker"):
        sending.result()
    assert_works(shared.connect("forker"))
    assert not has_ended(heir)


def test_stopped_sender_holds_no_places_from_others(shared, children, rng):
    def send():
        app = shared.connect()
        for number in itertools.count():
            app.send("narrow", numbered(number), type="stream")

    receiver, other = shared.connect("narrow", size=8), shared.connect()
    child = children.fork(send)
    bodies = []
    for _ in range(50):
        bodies += take(receiver, rng.randrange(1, 50))
        freeze(child.pid)
        bodies += drain(receiver)
        other.send_many("narrow", [b"room"] * 8, timeout=PATIENCE)
        assert drain(receiver) == [b"room"] * 8
        child.resume()
    assert bodies == [numbered(number) for number in range(len(bodies))]
