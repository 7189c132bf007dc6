"""Orders of events in which a message, or a turn, could be lost."""

import os
import time

import pytest

import ipcrt
from support import PATIENCE, tell
from support.memory import shared_mappings
from support.traffic import drain


def change_the_rules(system, number):
    system.reload(f'[[deny]]\napp = "guest-{number}"')


def test_no_send_is_lost_in_an_arena_that_was_just_retired(system):
    sender, receiver = system.connect(), system.connect("receiver")
    # On one core, a status is often there before its sender first looks.
    cores = os.sched_getaffinity(0)
    system.dispatcher.cpu_affinity([min(cores)])
    os.sched_setaffinity(0, [min(cores)])
    try:
        for number in range(60):
            bodies = [b"small", bytes([number]) * 3000]
            for body in bodies:
                sender.send("receiver", body)
            assert drain(receiver) == bodies
            change_the_rules(system, number)
            time.sleep(0.002)
    finally:
        os.sched_setaffinity(0, cores)


def test_a_body_sent_after_a_change_of_rules_is_not_in_the_old_arena(system):
    sender, receiver = system.connect(), system.connect("receiver")
    sender.send("receiver", bytes(40_000))
    held = receiver.recv(timeout=PATIENCE)  # It keeps the arena mapped, as a snooper would.
    change_the_rules(system, 0)
    sender.send("receiver", b"secret" * 1000)
    arenas = [bytes(arena) for arena in shared_mappings("ipcrt-arena")]
    assert sum(b"secret" in arena for arena in arenas) == 1  # the sender's new one
    assert held.body == bytes(40_000)


def test_a_flood_that_keeps_python_busy_holds_up_nobody(system, children):
    def flood():
        with system.connect(size=1, when_full="drop_oldest") as app:
            tell()
            while True:
                app.send_many(app.name, [b""] * 1000, confirm_to=app.name)

    app = system.connect()
    app.declare("jobs")
    for _ in range(3):
        children.fork(flood).hear()
    for _ in range(3):
        app.send("jobs", b"persistent", timeout=PATIENCE)
    assert app.info("jobs").depth == 3


def test_retrying_a_letter_that_has_gone_does_not_retry_its_successor(system):
    admin = system.connect()
    admin.declare("jobs", persistent=False)

    def make_a_letter(body):
        with system.connect("gone"), system.connect() as sender:
            sender.send("gone", body)
        return next(admin.browse("ipcrt.dead"))

    first = make_a_letter(b"first")
    admin.purge("ipcrt.dead")
    make_a_letter(b"second")
    with pytest.raises(ipcrt.Conflict, match="gone"):
        admin.retry(first, to="jobs")
