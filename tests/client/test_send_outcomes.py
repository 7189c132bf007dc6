"""A send tells what came of it, and holds up no other thread."""

import queue
import sys
import threading

import psutil
import pytest

import ipcrt
from bench import slow_disk
from ipcrt._client.connection import reconnector
from support import PATIENCE, Background, wait_until
from support.children import freeze


def test_batches_that_lose_their_credit_are_stored_and_raise_nothing(start_system, children):
    system = start_system(env=slow_disk.environment(1, 2))
    reader = system.connect()
    reader.declare("jobs", size=500)

    def send(sender):
        with system.connect() as app:
            for batch in range(50):
                app.send_many("jobs", [bytes([sender, batch, n]) * 660 for n in range(250)])

    def read():
        got = []
        while len(got) < 4 * 50 * 250:
            for message in reader.recv_many("jobs", timeout=PATIENCE):
                got.append(tuple(message.body[:3]))
                message.ack()
        return got

    senders = [children.fork(send, sender) for sender in range(4)]
    reading = Background(read)
    for sender in senders:
        sender.result()
    expected = [(s, batch, n) for s in range(4) for batch in range(50) for n in range(250)]
    assert sorted(reading.result(), key=lambda got: got[0]) == expected


@pytest.mark.parametrize("room", [0, 1])
def test_put_with_a_timeout_is_right_about_its_item_when_the_runtime_stalls(children, room):
    def scenario():
        reconnector.GRACE = 0.05
        items = ipcrt.Queue(2)
        items.put("first")
        items.put("second")
        for _ in range(room):
            items.get()
        below = psutil.Process().children(recursive=True)
        (dispatcher,) = (each for each in below if "ipcrt._daemon.dispatcher" in each.cmdline())
        freeze(dispatcher.pid)
        try:
            putting = Background(items.put, "third", timeout=0)
            putting.still_running(after=0.3)
        finally:
            dispatcher.resume()
        try:
            putting.result()
            added = 1
        except queue.Full:
            added = 0
        assert added == room
        assert items.qsize() == 2

    children.fork(scenario).result()


def test_other_threads_run_while_a_sender_pauses_for_its_reader(shared, children):
    def ran_during_the_pause():
        with shared.connect() as app, shared.connect() as reader:
            body, ran, go = bytes(65_000), [], threading.Lock()
            for _ in range(126):  # Sends pause from 8 MiB of backlog.
                app.send(reader.name, body)
            app.flush()
            go.acquire()
            other = Background(lambda: ran.append(go.acquire()))
            go.release()
            for _ in range(7):  # Credit covers these, so they wait for nothing else.
                app.send(reader.name, body)
            in_time = bool(ran)
            other.result()
            reader.purge(reader.name)
            return in_time

    def scenario():
        sys.setswitchinterval(1000)  # The other thread runs only if this one lets it.
        wait_until(ran_during_the_pause, timeout=10)

    children.fork(scenario).result()
