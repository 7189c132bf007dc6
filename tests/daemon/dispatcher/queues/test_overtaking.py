"""A send that waits for bytes is not passed by smaller ones for ever."""

import pytest

import ipcrt
from support import PATIENCE, Background, wait_until
from support.traffic import drain, wait_for_blocked

LARGE = bytes(2000)


def overtake(reader, sender):
    """Keep one small message in the queue until the next is held back. Returns how many went."""
    for count in range(1000):
        try:
            sender.send(reader.name, b"small", timeout=0)
        except ipcrt.Timeout:
            return count
        reader.recv(timeout=PATIENCE)
    pytest.fail("small messages never gave way")


@pytest.fixture
def scene(shared):
    reader, small, large = shared.connect(max_bytes=1000), shared.connect(), shared.connect()
    small.send(reader.name, b"small")
    small.flush()
    sending = Background(large.send, reader.name, LARGE)
    wait_for_blocked(reader, reader.name)
    assert overtake(reader, small) == 64
    return reader, small, sending


def test_room_is_saved_for_a_large_message_that_has_been_overtaken(scene):
    reader, small, sending = scene
    following = Background(small.send, reader.name, b"after")
    wait_for_blocked(reader, reader.name, 2)
    assert [reader.recv(timeout=PATIENCE).body for _ in range(3)] == [b"small", LARGE, b"after"]
    sending.result()
    following.result()


def test_a_reader_that_wants_only_the_small_message_gets_it(scene):
    reader, small, sending = scene
    following = Background(small.send, reader.name, b"wanted", type="wanted")
    wait_for_blocked(reader, reader.name, 2)
    assert reader.recv(type="wanted", timeout=PATIENCE).body == b"wanted"
    following.result()
    assert drain(reader) == [b"small", LARGE]
    sending.result()


def test_a_blocked_publication_holds_up_nobody_at_a_subscriber_with_room(shared):
    full, roomy = shared.connect(max_bytes=1000), shared.connect()
    publisher, other = shared.connect(), shared.connect()
    for subscriber in (full, roomy):
        subscriber.subscribe("overtaking")
    other.send(full.name, b"small")
    other.flush()
    publishing = Background(publisher.publish, "overtaking", LARGE)
    (waiter,) = wait_until(lambda: full.info().waiting, "the publisher to block")
    assert "max_bytes" in waiter.limit
    assert [waiter.limit for waiter in roomy.info().waiting] == ["a limit of another queue"]
    for _ in range(200):
        other.send(roomy.name, b"small", timeout=0)
    assert drain(full) == [b"small", LARGE]
    publishing.result()
