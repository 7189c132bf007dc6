"""Bodies of every size and kind arrive as they were sent."""

import array
import gc
import mmap
import zlib
from pathlib import Path

import psutil
import pytest

import ipcrt
from support import PATIENCE, wait_until
from support.traffic import assert_empty, drain, mixed, noise, numbered, take

KIB, MIB, GIB = 2**10, 2**20, 2**30
BOUNDARIES = [0, 256, 2 * KIB, 4 * KIB, 32 * KIB, 64 * KIB, 256 * KIB, MIB]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("headers", [None, {"padding": "p" * 21}], ids=["bare", "headers"])
def test_sizes_either_side_of_a_boundary(shared, boundary, headers):
    receiver, sender = shared.connect(), shared.connect()
    source = noise(boundary + 200)
    # A record's own fields and its headers count too, so every size just below is tried.
    for size in range(max(0, boundary - 130), boundary + 10):
        body = source[size % 97 :][:size]
        sender.send(receiver.name, body, headers=headers)
        message = receiver.recv(timeout=PATIENCE)
        assert (message.body == body, message.headers) == (True, headers or {}), size


@pytest.mark.parametrize("size", [0, 100, 5 * KIB, MIB + 1])
def test_headers_of_every_size_travel_with_any_body(shared, size):
    receiver, sender = shared.connect(), shared.connect()
    for length in (0, 200, 256, 2 * KIB, 32 * KIB, 65_500):
        given = {"headers": {"h": "h" * length}, "correlation_id": "c" * 255, "type": "t" * 200}
        sender.send(receiver.name, noise(size), **given)
        message = receiver.recv(timeout=PATIENCE)
        assert message.body == noise(size)
        assert {field: getattr(message, field) for field in given} == given


def test_random_sizes_stream_in_order(shared, children, rng):
    receiver = shared.connect(max_bytes="4MiB")
    source = noise(3 * MIB)
    cuts = [(rng.randrange(MIB), int(2 ** rng.uniform(0, 21))) for _ in range(3_000)]

    def send():
        with shared.connect() as app:
            for start, size in cuts:
                app.send(receiver.name, memoryview(source)[start : start + size])

    children.fork(send)
    for start, size in cuts:
        intact = receiver.recv(timeout=PATIENCE).body == source[start : start + size]
        assert intact, (start, size)


def test_gibibyte_arrives_with_no_tuning(shared):
    if psutil.virtual_memory().available < 4 * GIB:
        pytest.skip("needs 4 GiB of free memory")
    receiver, sender = shared.connect(), shared.connect()
    with mmap.mmap(-1, GIB, mmap.MAP_PRIVATE) as body:
        for offset in (*range(0, GIB, 3 * MIB + 1), GIB - 8):
            body[offset : offset + 8] = numbered(offset + 1, 8)
        sender.send(receiver.name, body, headers={"size": "most"})
        checksum = zlib.crc32(body)
    message = receiver.recv(timeout=PATIENCE)
    assert message.headers == {"size": "most"}
    arrived = len(message.body), zlib.crc32(message.body)
    assert arrived == (GIB, checksum)


def test_body_past_the_limit_is_refused(shared):
    app = shared.connect()
    with mmap.mmap(-1, GIB + 1) as body, pytest.raises(ipcrt.TooLarge, match="GiB"):
        app.send(app.name, body)
    assert_empty(app)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (bytearray(b"abc"), b"abc"),
        (memoryview(b"abcdef")[2:5], b"cde"),
        (memoryview(b"abcdef")[::2], b"ace"),
        (array.array("B", b"abc"), b"abc"),
        ("naïve ☃", "naïve ☃".encode()),
        ("", b""),
    ],
    ids=["bytearray", "slice", "strided", "array", "text", "empty text"],
)
def test_bytes_like_bodies_and_text(shared, body, expected):
    app = shared.connect()
    app.send(app.name, body)
    app.send_many(app.name, [body, body])
    assert drain(app) == [expected] * 3


@pytest.mark.parametrize("size", [64, 4 * KIB, 2 * MIB])
def test_caller_may_reuse_its_buffer_at_once(shared, size):
    receiver, sender = shared.connect(), shared.connect()
    buffer = bytearray()
    for number in range(10):
        buffer[:] = numbered(number, size)
        sender.send(receiver.name, buffer)
        buffer.clear()  # raises if send still holds the buffer
    assert drain(receiver) == [numbered(number, size) for number in range(10)]


def test_kept_messages_survive_later_traffic_and_both_apps(shared):
    receiver, sender = shared.connect(), shared.connect()
    kept = []
    for number in range(3_000):
        sender.send(receiver.name, mixed(number))
        message = receiver.recv(timeout=PATIENCE)
        if number % 100 == 0:
            kept.append(message)
    sender.close()
    receiver.close()
    assert [message.body for message in kept] == [mixed(n) for n in range(0, 3_000, 100)]


def test_bodies_wait_for_their_reader_after_many_senders_have_gone(shared):
    receiver = shared.connect()
    for number in range(100):
        with shared.connect() as sender:
            sender.send(receiver.name, numbered(number, 100 * KIB))
    assert drain(receiver) == [numbered(number, 100 * KIB) for number in range(100)]


def test_past_senders_leave_no_descriptors_or_mappings(system):
    receiver = system.connect()
    processes = psutil.Process(), system.dispatcher

    def come_and_go(count):
        for _ in range(count):
            with ipcrt.connect(home=system.home) as sender:
                sender.send(receiver.name, bytes(MIB))
            take(receiver, 1)

    def held():
        receiver.flush()
        gc.collect()
        maps = "".join(Path(f"/proc/{each.pid}/maps").read_text() for each in processes)
        return maps.count("/memfd:") + sum(each.num_fds() for each in processes)

    come_and_go(10)
    before = held()
    come_and_go(200)
    wait_until(lambda: held() < before + 20, "descriptors and mappings to be let go")


def test_offers_from_an_arena_that_has_closed_still_come_in_batches(system):
    receiver, sent = system.connect(), [noise(3000) for _ in range(600)]

    def arenas():
        return Path(f"/proc/{system.dispatcher.pid}/maps").read_text().count("arena")

    with ipcrt.connect(home=system.home) as sender:
        sender.send_many(receiver.name, sent)
        got = [receiver.recv(timeout=PATIENCE).body for _ in range(300)]
        assert arenas()
    wait_until(lambda: not arenas(), "the arena to close")
    receiver.flush()
    takes = 0
    while len(got) < len(sent):
        got += [message.body for message in receiver.recv_many(timeout=PATIENCE)]
        takes += 1
    assert got == sent and takes < 50


@pytest.mark.parametrize("persistent", [False, True])
def test_browsing_shows_large_bodies_among_small_ones(system, persistent):
    app, sent = system.connect(), [b"first", noise(5_000_000), noise(6_000_000), b"last"]
    app.declare("mixed", persistent=persistent)
    app.send_many("mixed", sent, headers={"kept": True})
    if persistent:
        system.restart()
    assert [(m.body, m.headers) for m in app.browse("mixed")] == [(b, {"kept": True}) for b in sent]
