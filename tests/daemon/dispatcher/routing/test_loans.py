"""Bodies written in place."""

import ctypes

import numpy
import pytest

import ipcrt
from support import PATIENCE, Background
from support.traffic import assert_empty, noise, numbered, take, wait_for_blocked, wait_for_gone

MIB = 1 << 20


def lend(app, to, body, **options):
    with (loan := app.loan(to, len(body), **options)) as buffer:
        buffer[:] = body
    assert isinstance(loan, ipcrt.Loan)
    return loan


def address_of(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


@pytest.mark.parametrize("size", [0, 1, 256, 2_040, 2_048, 2_049, 32_768, MIB, 20 * MIB])
@pytest.mark.parametrize("options", [{}, {"headers": {"n": 1}, "correlation_id": "c", "type": "t"}])
def test_what_is_written_arrives(asker, worker, size, options):
    assert lend(asker, "worker", body := noise(size), **options).receipt is None
    message = worker.recv(timeout=PATIENCE)
    assert (message.body, message.view.readonly) == (body, True)
    assert {key: getattr(message, key) for key in options} == options


def test_reader_sees_the_very_memory_that_was_written(asker, worker):
    with asker.loan("worker", MIB) as buffer:
        address = address_of(buffer)
    view = worker.recv(timeout=PATIENCE).view
    ctypes.memset(address + 5, ord("x"), 1)
    assert view[5:6] == b"x"


WRITERS = {
    "frombuffer": lambda buffer: numpy.frombuffer(buffer, "u1"),
    "ndarray": lambda buffer: numpy.ndarray(len(buffer), "u1", buffer),
    "slice": lambda buffer: buffer[:],
    "ctypes": lambda buffer: (ctypes.c_ubyte * len(buffer)).from_buffer(buffer),
}


@pytest.mark.parametrize("size", [100, 3_001, 300_001, 3 * MIB])
@pytest.mark.parametrize("writer", WRITERS)
def test_what_outlives_the_block_cannot_alter_the_message(asker, worker, writer, size):
    for number in range(4):  # The later ones use the places of the earlier.
        with asker.loan("worker", size, headers={"n": number}) as buffer:
            buffer[:] = body = noise(size + number)[number:]
            kept = WRITERS[writer](buffer)
        assert bytes(kept) == body
        for index in 0, size // 2, -1:
            kept[index] ^= 1
        asker.send("worker", neighbour := noise(1000))
        message = worker.recv(timeout=PATIENCE)
        assert (message.body, message.headers) == (body, {"n": number})
        assert take(worker, 1) == [neighbour]
        worker.flush()


def test_array_that_outlives_the_block_costs_no_copy(asker, worker):
    with asker.loan("worker", MIB) as buffer:
        array = numpy.frombuffer(buffer, "u1")
    view = worker.recv(timeout=PATIENCE).view
    address = array.ctypes.data
    del array
    ctypes.memset(address + 5, ord("x"), 1)
    assert view[5:6] == b"x"


@pytest.mark.parametrize("size", [10, MIB])
def test_exception_sends_nothing_and_the_buffer_ends_with_the_block(asker, worker, size):
    with pytest.raises(KeyError), asker.loan("worker", size) as failed:
        raise KeyError
    assert_empty(worker)
    with asker.loan("worker", size) as sent:
        pass
    for buffer in (failed, sent):
        with pytest.raises(ValueError, match="released"):
            buffer[0] = 1


def test_space_is_used_again(asker, worker):
    places = set()
    for number in range(300):
        with pytest.raises(KeyError), asker.loan("worker", MIB):
            raise KeyError
        with asker.loan("worker", MIB) as buffer:
            places.add(address_of(buffer))
            buffer[:8] = numbered(number, 8)
        assert worker.recv(timeout=PATIENCE).view[:8] == numbered(number, 8)
        worker.flush()
    assert len(places) < 20


def test_held_views_and_open_loans_outlast_later_traffic(asker, worker, rng):
    opened, held = {}, {}
    for number in range(400):
        body = numbered(number, rng.choice([8, 3_000, 40_000, 400_000]))
        loan = asker.loan("worker", len(body))
        loan.__enter__()[:] = body
        opened[body] = loan
        while len(opened) > rng.randrange(12):
            opened.pop(body := rng.choice(list(opened))).__exit__(None, None, None)
            held[body] = worker.recv(timeout=PATIENCE).view
        while len(held) > rng.randrange(40):
            body = rng.choice(list(held))
            assert held.pop(body) == body
    asker.close(), worker.close()
    assert all(view == body for body, view in held.items())


def test_loan_has_a_receipt_and_a_key(asker, worker, declare):
    jobs = declare()
    receipt = lend(asker, jobs, body := noise(MIB), confirm="consumed", key="once").receipt
    lend(asker, jobs, body, key="once")
    with worker.recv(jobs) as message:
        assert (message.id, message.persistent, message.body) == (receipt.id, True, body)
    receipt.wait(PATIENCE)
    assert_empty(worker, jobs)


def test_lifetime_counts_from_the_end_of_the_block(asker, worker):
    with asker.loan("worker", MIB, ttl=0.25), pytest.raises(ipcrt.Timeout):
        worker.recv(timeout=0.3)
    worker.recv(timeout=0)


def test_full_queue_is_met_at_the_end(shared, asker):
    worker = shared.connect("worker", size=1)
    lend(asker, "worker", b"first")
    with pytest.raises(ipcrt.Timeout):
        lend(asker, "worker", noise(MIB), timeout=0.01)
    assert take(worker, 1) == [b"first"]
    assert_empty(worker)


def test_mistakes_are_refused_before_anything_is_written(asker, worker):
    for nbytes, error in (-1, ValueError), (1.5, TypeError), (2**30 + 1, ipcrt.TooLarge):
        with pytest.raises(error):
            asker.loan("worker", nbytes)
    with pytest.raises(ipcrt.TooLarge):
        asker.loan("worker", 2**80)
    with pytest.raises(ipcrt.NoSuchQueue):
        asker.loan("nobody", 1).__enter__()
    with pytest.raises(ValueError, match="standing"):
        asker.loan("worker", 1, persistent=True).__enter__()
    with pytest.raises(ValueError, match="once"):
        lend(asker, "worker", b"").__enter__()


def test_loan_follows_its_address_to_a_new_app(shared, asker, worker):
    with asker.loan("worker", MIB) as buffer:
        buffer[:] = noise(MIB)
        worker.close()
        successor = shared.connect("worker")
    assert take(successor, 1) == [noise(MIB)]
    with pytest.raises(ipcrt.NoSuchQueue), asker.loan("worker", MIB):
        successor.close()
        wait_for_gone(asker, "worker")


def test_closing_leaves_the_buffer_usable_and_sends_nothing(asker, worker):
    with pytest.raises(ipcrt.Closed), asker.loan("worker", MIB) as buffer:
        asker.close()
        buffer[:] = noise(MIB)
    assert_empty(worker)


def test_loan_outlives_its_arena_and_its_connection(system):
    asker, worker = system.connect("asker"), system.connect("worker", size=1)
    body, half = noise(MIB), MIB // 2

    def outgrow():
        asker.send("worker", bytes(10 * MIB))
        worker.recv()

    def restart():
        system.kill_dispatcher()
        worker.info()

    for upset in (outgrow, lambda: system.reload('[[deny]]\napp = "guest"'), restart):
        with asker.loan("worker", MIB) as buffer:
            buffer[:half] = body[:half]
            upset()
            buffer[half:] = body[half:]
        assert take(worker, 1) == [body]


def test_blocked_loan_is_sent_again_when_its_route_changes(system):
    asker, new = system.connect("asker"), system.connect("new")
    system.connect("old", size=0)
    system.reload('[alias]\nsink = "old"')
    lending = Background(lend, asker, "sink", noise(MIB))
    wait_for_blocked(asker, "old")
    system.reload('[alias]\nsink = "new"')
    lending.result()
    assert take(new, 1) == [noise(MIB)]


def test_loan_may_be_larger_than_any_shared_arena(asker, worker):
    with asker.loan("worker", 300 * MIB) as buffer:
        buffer[-3:] = b"end"
    assert worker.recv(timeout=PATIENCE).view[-3:] == b"end"
