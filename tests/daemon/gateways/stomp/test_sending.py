import contextlib
import socket
import struct
import time

import pytest

import ipcrt
from support import wait_until
from support.stomp import EVERYTHING, PASSWORD, encode

EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize("body", [b"", b"\0", b"\n\n", EVERY_BYTE, EVERY_BYTE * 8192], ids=len)
def test_a_body_goes_in_and_comes_out_unchanged(gateway, app, jobs, body):
    client = gateway.connect()
    for _ in range(2):
        client.do("SEND", body, destination=jobs)
    with app.recv(jobs, timeout=0) as message:
        assert (message.decode(), message.sender, message.headers) == (body, client.name, {})
    client.subscribe(f"/queue/{jobs}")
    frame = client.expect("MESSAGE")
    assert (frame.body, frame.headers["destination"]) == (body, f"/queue/{jobs}")


def test_all_frames_can_come_a_byte_at_a_time(gateway, app, jobs):
    client = gateway.dial()
    frames = (
        f"CONNECT\r\naccept-version:1.2\r\nlogin:ann\r\npasscode:{PASSWORD}\r\n\r\n\0\r\n".encode()
        + encode("SEND", {"destination": jobs, "content-length": "256", "é:": "\n"}, EVERY_BYTE)
        + encode("SEND", {"destination": jobs})
        + encode("DISCONNECT", {"receipt": "bye"})
    )
    for byte in frames:
        client.socket.send(bytes([byte]))
        time.sleep(0.0003)
    client.expect("CONNECTED")
    assert client.expect("RECEIPT").headers == {"receipt-id": "bye"}
    assert client.read() is None
    taken = [app.recv(jobs, timeout=0) for _ in range(2)]
    assert [(m.body, m.headers) for m in taken] == [(EVERY_BYTE, {"é:": "\n"}), (b"", {})]


def test_headers_become_options(gateway, app, jobs):
    options = {"type": "order", "correlation_id": "c:1", "priority": 7, "persistent": "false"}
    gateway.connect().do("SEND", destination=jobs, expiration=60_000, colour="red", **options)
    message = app.recv(jobs, timeout=0)
    assert (message.type, message.correlation_id, message.priority) == ("order", "c:1", 7)
    assert (message.persistent, message.headers) == (False, {"colour": "red"})
    assert message.expires == pytest.approx(message.created + 60, abs=1)


@pytest.mark.parametrize(
    ("content_type", "body", "decoded"),
    [
        ("text/plain", "é".encode(), "é"),
        ("application/json", b"[1]", "[1]"),
        ('application/xml; charset="UTF-8"', b"<a/>", "<a/>"),
        ("text/plain;charset=utf-16le", b"a\0", b"a\0"),
        ("text/plain", b"\xff", b"\xff"),
        ("image/png", b"abc", b"abc"),
        ("application/msgpack", b"\x81\xa1a\x01", {"a": 1}),
    ],
)
def test_content_type_decides_what_decode_gives(gateway, app, jobs, content_type, body, decoded):
    gateway.connect().do("SEND", body, destination=jobs, content_type=content_type)
    message = app.recv(jobs, timeout=0)
    assert (message.body, message.decode()) == (body, decoded)
    assert message.headers == {"content-type": content_type}


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"destination": "nowhere"}, "nowhere"),
        ({"destination": "/queue/"}, "empty"),
        ({"destination": "ipcrt.dead"}, "only the runtime"),
        ({"destination": "/reply/1/jobs"}, "`reply-to`"),
        ({"priority": "10"}, "priority"),
        ({"priority": "9" * 18}, "priority"),
        ({"priority": "high"}, "priority"),
        ({"persistent": "yes"}, "true or false"),
        ({"expiration": "-1"}, "expiration"),
        ({"type": "a*"}, "type"),
        ({"correlation_id": "c" * 256}, "correlation"),
        ({"transaction": "none"}, "no open transaction"),
    ],
)
def test_a_bad_send_is_named_after_earlier_receipts(gateway, app, jobs, headers, cause):
    client = gateway.connect()
    client.write("SEND", b"good", destination=jobs, receipt="1")
    client.write("SEND", b"bad", **{"destination": jobs} | headers, receipt="2")
    client.write("SEND", b"late", destination=jobs, receipt="3")
    assert client.expect("RECEIPT").headers["receipt-id"] == "1"
    error = client.expect("ERROR")
    assert cause in error.headers["message"] and error.headers["receipt-id"] == "2"
    assert client.read() is None
    assert [message.body for message in app.browse(jobs)] == [b"good"]


def test_a_full_queue_holds_back_the_receipt_and_the_socket(gateway, app, jobs):
    app.alter(jobs, size=1, persistent=False)
    client = gateway.connect()
    client.do("SEND", b"first", destination=jobs)
    client.write("SEND", b"second", destination=jobs, receipt="2")
    wait_until(lambda: app.info(jobs).waiting, "the send to wait")
    client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        client.read()
    with pytest.raises(TimeoutError):
        for _ in range(256):
            client.socket.sendall(b"\n" * 2**20)
    client.socket.settimeout(10)
    app.recv(jobs).ack()
    assert client.expect("RECEIPT").headers["receipt-id"] == "2"


@pytest.mark.long_wait
def test_a_send_that_waits_for_the_clients_own_ack_is_refused(gateway, app, jobs):
    app.alter(jobs, size=1, max_deliveries=1)
    app.send(jobs, b"job")
    worker, publisher = gateway.connect(), gateway.connect()
    worker.subscribe(jobs, ack="client")
    job = worker.expect("MESSAGE")
    worker.write("SEND", b"next job", destination=jobs, receipt="sent")
    worker.write("ACK", id=job.headers["ack"])
    publisher.do("SUBSCRIBE", destination=f"/topic/{jobs}", id=0, ack="client", prefetch_count=1)
    for _ in range(35):  # Its own queue holds 64 MiB.
        publisher.write("SEND", bytes(2 << 20), destination=f"/topic/{jobs}")
    publisher.expect("MESSAGE")
    for client in (worker, publisher):
        assert "separate connections" in client.refusal()
    assert [message.body for message in app.browse(jobs)] == [b"job"]


def test_frames_sent_just_before_closing_all_arrive(gateway, app, jobs):
    client = gateway.connect()
    client.socket.sendall(
        b"".join(encode("SEND", {"destination": jobs}, b"x") for _ in range(9999))
    )
    client.socket.close()
    wait_until(lambda: app.info(jobs).depth == 9999, "all to arrive")


def test_frames_left_by_a_broken_connection_go_on_while_they_make_progress(gateway, app, jobs):
    app.alter(jobs, size=1)

    def all_arrive_at_a_slow_consumer():
        app.purge(jobs)
        client = gateway.connect()
        frame = encode("SEND", {"destination": jobs, "receipt": "r"}, b"job")
        client.socket.sendall(frame * 10)
        client.expect("RECEIPT")
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.socket.close()
        with contextlib.suppress(ipcrt.Timeout):
            for _ in range(10):
                time.sleep(0.15)
                app.recv(jobs, timeout=2).ack()
            return True

    wait_until(all_arrive_at_a_slow_consumer)  # A stall of this process ends an attempt.


def test_receipts_are_in_order_and_what_they_cover_survives_a_kill(start_gateway):
    gateway = start_gateway(EVERYTHING + "[queue.jobs]\n[queue.light]\npersistent = false")
    client = gateway.connect()
    for number in range(3000):
        queue = "jobs" if number % 3 else "light"
        client.write("SEND", b"%d" % number, destination=queue, receipt=number)
    received = [int(client.expect("RECEIPT").headers["receipt-id"]) for _ in range(3000)]
    gateway.system.kill_dispatcher()
    assert received == list(range(3000))
    kept = [int(message.body) for message in gateway.system.connect().browse("jobs")]
    assert kept == [number for number in received if number % 3]
    assert "restarted" in client.refusal()
    gateway.connect().do("SEND", destination="jobs")


def test_a_transaction_sends_and_acks_together_or_not_at_all(gateway, app, jobs):
    app.send_many(jobs, [b"a", b"b"])
    client = gateway.connect()
    client.subscribe(jobs, ack="client", prefetch_count=1)
    for name, end in (("t1", "ABORT"), ("t2", "COMMIT")):
        client.write("BEGIN", transaction=name)
        if end == "ABORT":
            client.write("ACK", id=client.expect("MESSAGE").headers["ack"], transaction=name)
            second = client.expect("MESSAGE")
        client.write("ACK", id=second.headers["ack"], transaction=name)
        client.do("SEND", name.encode(), destination=app.name, transaction=name)
        assert (app.info().depth, app.info(jobs).unacked) == (0, 2)
        client.do(end, transaction=name)
    assert [message.body for message in app.recv_many(timeout=0)] == [b"t2"]
    assert (app.info(jobs).depth, app.info(jobs).unacked) == (0, 0)


def test_a_commit_that_fails_does_nothing(gateway, app, jobs):
    client = gateway.connect()
    client.write("BEGIN", transaction="t")
    client.write("SEND", destination=jobs, transaction="t")
    client.write("SEND", destination="nowhere", transaction="t")
    client.write("COMMIT", transaction="t")
    assert "nowhere" in client.refusal()
    with pytest.raises(ipcrt.Timeout):
        app.recv(jobs, timeout=0)


@pytest.mark.parametrize(
    ("count", "size", "cause"), [(10_001, 0, "10,000 sends"), (22, 3 << 20, "64 MiB")]
)
def test_transactions_are_bounded(gateway, jobs, count, size, cause):
    client = gateway.connect()
    client.write("BEGIN", transaction="t")
    send = encode("SEND", {"destination": jobs, "transaction": "t"}, b"x" * size)
    client.socket.sendall(send * count)
    assert cause in client.refusal()
