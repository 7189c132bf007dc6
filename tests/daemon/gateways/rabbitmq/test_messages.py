"""What arrives, between systems and to and from plain AMQP clients."""

import time
from datetime import UTC, datetime
from decimal import Decimal

import numpy
import pytest
from pamqp import encode
from pamqp.commands import Basic

import ipcrt
from support import PATIENCE

HEADERS = {"n": 1, "pi": 3.141592653589793, "raw": b"\xff", "big": 2**64 - 1, "map": {1: [0.1]}}
HEADERS["infinite"] = float("inf")


def test_message_reaches_another_system_as_it_was_sent(join, queue, plain):
    till, worker = join("shop").connect("till"), join("depot").connect()
    fields = {"type": "job", "headers": HEADERS, "correlation_id": "é" * 127, "priority": 0}
    receipt = till.send(queue, {"a": 1}, confirm="arrived", ttl=100, **fields)
    receipt.wait(PATIENCE)
    bodies = [b"", bytes(range(256)) * 6000, "téxt"]
    till.send_many(queue, bodies)
    till.send(queue, numpy.eye(3), headers={"empty": [""] * 60_000, "CC": "x"})

    with worker.recv(queue, timeout=PATIENCE) as job:
        assert {name: getattr(job, name) for name in fields} == fields
        assert (job.id, job.sender, job.deliveries) == (receipt.id, "till@shop", 1)
        assert (job.decode(), job.expires - job.created) == ({"a": 1}, pytest.approx(100, abs=0.5))
    for body in bodies:
        with worker.recv(queue, timeout=PATIENCE) as job:
            assert (job.decode(), job.headers, job.type, job.expires) == (body, {}, None, None)
    with worker.recv(queue, timeout=PATIENCE) as job:
        assert (job.decode() == numpy.eye(3)).all()
        assert job.headers == {"empty": [""] * 60_000, "CC": "x"}
    plain.wait_until_empty()


def test_plain_client_reads_the_properties(join, queue, plain):
    fields = {"type": "job", "headers": {"n": 1, "f": 0.1}, "correlation_id": "c", "ttl": 100}
    receipt = join().connect("till").send(queue, "hello", confirm="arrived", **fields)
    receipt.wait(PATIENCE)
    taken = plain.take()
    got = taken.header.properties
    assert (taken.body, got.content_type) == (b"hello", "text/plain; charset=utf-8")
    assert (got.message_id, got.message_type, got.correlation_id) == (receipt.id, "job", "c")
    assert (got.app_id, got.headers["ipcrt-system"], got.headers["n"]) == ("till", "shop", 1)
    assert (got.delivery_mode, got.priority, got.expiration) == (2, 4, None)
    assert got.headers["f"] == 0.1 and "ipcrt-headers" not in got.headers


def test_nothing_that_a_plain_client_publishes_wedges_the_queue(join, queue, plain, monkeypatch):
    system = join()
    app = system.connect()

    def through(**properties):
        plain.publish(b"job", Basic.Properties(**properties))
        with app.recv(queue, timeout=PATIENCE) as job:
            assert job.body == b"job"
            return job

    job = through(message_id="order-1", app_id="web", message_type="job", priority=200)
    assert (job.sender, job.type, job.priority) == ("web@cluster", "job", 9)
    assert (job.id, job.headers) == (
        through(message_id="order-1").id,
        {"amqp-message-id": "order-1"},
    )
    job = through(app_id="a@b", message_type="*\n", reply_to="me", content_type="text/html")
    assert (job.sender, job.type, len(job.headers)) == ("amqp@cluster", None, 4)
    now = datetime.now(UTC).replace(microsecond=0)
    job = through(headers={"price": Decimal("1.5"), "at": now}, timestamp=now)
    assert (job.headers, job.created) == ({"price": "1.5", "at": now}, now.timestamp())
    job = through(headers={"huge": "x" * 100_000, "n": 1})
    assert job.headers == {"n": 1, "amqp-headers-left-out": 1}
    for odd in ("*", -1, 2**62, [], bytearray(b"\xc1")):
        ours = "system", "created-ms", "expires-ms", "headers"
        through(headers={f"ipcrt-{name}": odd for name in ours})
    through(message_id="0" * 32, app_id="ipcrt.runtime", message_type="ipcrt.arrived")
    through(message_id="f" * 32, content_type="application/x-ipcrt-array")

    # What pamqp will neither write nor read: bytes for text, and a time in nanoseconds.
    short_string = encode.short_string

    def mangled(text):
        return b"\xff" * 256 if text == "binary" else short_string(text)

    monkeypatch.setitem(encode.METHODS, "shortstr", mangled)
    monkeypatch.setitem(encode.METHODS, "timestamp", lambda _: time.time_ns().to_bytes(8))
    monkeypatch.setattr(encode, "short_string", mangled)
    job = through(correlation_id="binary", timestamp=now, headers={"binary": 1})
    assert job.headers.keys() == {"amqp-correlation-id", "amqp-unreadable-headers"}
    assert "warning" not in system.log


def test_expired_and_failing_messages_become_dead_letters_where_they_are_read(join, queue, plain):
    app = join(settings="max_deliveries = 2\nretry_delay = 0").connect()
    app.send(queue, b"late", ttl=1.5, confirm="arrived").wait(PATIENCE)
    time.sleep(1.5)
    app.send(queue, b"poison")
    for delivery in (1, 2):
        job = app.recv(queue, timeout=PATIENCE)
        assert (job.body, job.deliveries) == (b"poison", delivery)
        job.nack()
    letters = [app.recv("ipcrt.dead", timeout=PATIENCE) for _ in range(2)]
    found = {letter.body: letter.dead.reason for letter in letters}
    assert found == {b"late": "expired", b"poison": "too_many_deliveries"}
    plain.wait_until_empty()


def test_message_too_large_is_one_dead_letter_and_the_rest_flow(join, nodes, queue, plain):
    app = join(urls=[nodes[0].url]).connect()
    bodies = [b"a", b"b", bytes(2 * 2**20 + 1), bytes(2 * 2**20), b"c"]
    receipts = app.send_many(queue, bodies, confirm="arrived")
    with pytest.raises(ipcrt.Undeliverable, match="too_large"):
        receipts.pop(2).wait(PATIENCE)
    receipts[-1].wait(PATIENCE)
    assert [letter.body for letter in app.browse("ipcrt.dead")] == [bodies.pop(2)]
    assert [plain.take().body for _ in range(plain.ready())] == bodies
