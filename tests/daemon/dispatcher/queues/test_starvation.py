"""A waiting reader is fed, however fast the senders and however slow the disk."""

import contextlib
import itertools

import pytest

import ipcrt
from bench import slow_disk
from support import PATIENCE, Background, System, tell, wait_until
from support.children import freeze, wait_for_sleep
from support.traffic import numbered, wait_for_blocked

LATEST = {"size": 1, "when_full": "drop_oldest"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def slow():
    with contextlib.closing(System(env=slow_disk.environment(20, 30))) as system:
        yield system.start()


@pytest.fixture
def queue(slow):
    """A name that no other test has used."""
    yield f"pool-{next(_numbers)}"
    slow.close_apps()


def flood(children, system, call, senders=4):
    """Have other processes repeat `call(app, number)`, and return once each has begun."""

    def repeat(name):
        app = system.connect(name)
        call(app, 0)
        tell()
        for number in itertools.count(1):
            call(app, number)

    started = [children.fork(repeat, f"fast-{n}-{next(_numbers)}") for n in range(senders)]
    for child in started:
        child.hear()


def consume(app, count, queue=None, **selectors):
    messages = []
    for _ in range(count):
        messages.append(app.recv(queue, timeout=PATIENCE, **selectors))
        messages[-1].ack()
    return messages


def assert_each_sender_advances(messages):
    latest = {}
    for message in messages:
        number = int.from_bytes(message.body[:8], "little")
        assert number > latest.get(message.sender, -1)
        latest[message.sender] = number


@pytest.mark.parametrize("selectors", [{}, {"type": "job*"}, {"correlation_id": "c"}], ids=str)
def test_an_unsynced_message_does_not_hold_up_lower_priorities(slow, queue, selectors):
    reader, sender = slow.connect(), slow.connect()
    marks = {"type": "job", "correlation_id": "c"}
    reader.declare(queue)
    reader.send(queue, b"backlog", **marks)

    def backlog_comes_first():
        syncing = Background(sender.send, queue, b"urgent", priority=9, **marks)
        wait_until(lambda: reader.info(queue).depth == 2)
        [first] = consume(reader, 1, queue, **selectors)
        syncing.result()
        return first.body == b"backlog"

    wait_until(backlog_comes_first)
    assert consume(reader, 1, queue, **selectors)[0].body == b"urgent"


def test_a_volatile_message_does_not_pass_its_senders_unsynced_one(slow, queue):
    reader, sender = slow.connect(), slow.connect()
    reader.declare(queue)
    for _ in range(2):
        stored = Background(sender.send, queue, b"first")
        wait_until(lambda: reader.info(queue).depth)
        sender.send(queue, b"second", persistent=False)
        assert [each.body for each in consume(reader, 2, queue)] == [b"first", b"second"]
        stored.result()
        reader.flush()


@pytest.mark.parametrize("when_full", ["drop_oldest", "drop_newest"])
def test_a_dropping_pool_on_a_slow_disk_feeds_its_readers(slow, queue, children, when_full):
    readers = slow.connect(), slow.connect()
    readers[0].declare(queue, size=1, when_full=when_full)
    flood(children, slow, lambda app, number: app.send(queue, numbered(number)))
    for reading in [Background(consume, reader, 4, queue) for reader in readers]:
        assert_each_sender_advances(reading.result())
    assert readers[0].info(queue).depth <= 1


def test_persistent_publications_reach_a_latest_value_subscriber(slow, queue, children):
    reader = slow.connect(**LATEST)
    reader.declare(queue, topics=[queue])
    reader.subscribe(queue)
    flood(children, slow, lambda app, number: app.publish(queue, numbered(number)))
    assert_each_sender_advances(consume(reader, 5))


@pytest.mark.parametrize("size", [64, 300_000])
def test_a_latest_value_pool_feeds_its_reader_under_a_fast_sender(slow, queue, children, size):
    reader = slow.connect(queue, **LATEST)
    batch = 100 if size == 64 else 2

    def send(app, number):
        app.send_many(queue, [numbered(number * batch + n, size) for n in range(batch)])

    flood(children, slow, send, senders=1)
    assert_each_sender_advances(consume(reader, 50))
    assert len(reader.recv_many(timeout=PATIENCE)) == 1


def test_a_waiting_reader_gets_its_match_before_others_replace_it(slow, queue):
    reader, sender = slow.connect(queue, **LATEST), slow.connect()
    reading = Background(reader.recv, type="wanted", timeout=PATIENCE)

    def replaced_at_once():
        with sender.transaction() as earlier:
            earlier.send(queue, b"", type="wanted")
            earlier.send(queue, b"", type="other")
        return not reading.still_running(0.01)

    wait_until(replaced_at_once)
    assert reading.result().type == "wanted"


def test_a_stopped_reader_does_not_keep_an_old_value(slow, queue, children):
    def read():
        app = slow.connect(queue, **LATEST)
        with pytest.raises(ipcrt.Timeout):
            app.recv(timeout=0)
        tell()
        return app.recv().body

    sender, child = slow.connect(), children.fork(read)
    child.hear()
    wait_for_sleep(child.pid)
    freeze(child.pid)
    for number in range(5):
        sender.send(queue, numbered(number))
        sender.flush()
    state = sender.info(queue)
    assert (state.depth, state.dropped) == (1, 4)
    child.resume()
    assert child.result() == numbered(4)


def test_room_is_saved_for_a_transaction_that_single_sends_keep_passing(slow, queue):
    reader, single, several = slow.connect(queue, size=3), slow.connect(), slow.connect()

    def commit():
        with several.transaction() as together:
            for _ in range(3):
                together.send(queue, b"together")

    single.send(queue, b"single")
    single.flush()
    committing = Background(commit)
    wait_for_blocked(reader, queue, 3)
    with pytest.raises(ipcrt.Timeout, match="size = 3"):
        for _ in range(1000):
            single.send(queue, b"single", timeout=0)
            reader.recv(timeout=PATIENCE)
    assert [each.body for each in consume(reader, 4)] == [b"single", *[b"together"] * 3]
    committing.result()
