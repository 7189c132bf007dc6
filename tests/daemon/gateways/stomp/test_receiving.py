import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy
import pytest

from support import wait_until

NUMBERS = [b"%d" % number for number in range(10)]


def counts(app, queue):
    info = app.info(queue)
    return info.depth, info.unacked


def test_auto_mode_empties_the_queue_in_order(gateway, app, jobs):
    bodies = [b"%d" % number for number in range(2000)]
    app.send_many(jobs, bodies)
    client = gateway.connect()
    client.subscribe(jobs)
    assert [frame.body for frame in client.take(2000)] == bodies
    wait_until(lambda: counts(app, jobs) == (0, 0), "the acks")


@pytest.mark.parametrize(("mode", "acked"), [("client", 3), ("client-individual", 1)])
def test_an_ack_makes_room_in_the_window(gateway, app, jobs, mode, acked):
    app.send_many(jobs, NUMBERS)
    client = gateway.connect()
    client.subscribe(jobs, ack=mode, prefetch_count=4)
    held = client.take(4)
    assert counts(app, jobs) == (6, 4)
    more = client.do("ACK", id=held[2].headers["ack"])
    more += client.take(acked - len(more))
    assert [frame.body for frame in more] == NUMBERS[4 : 4 + acked]
    assert client.do("ACK", id=held[2].headers["ack"]) == []  # A repeat does nothing.
    assert counts(app, jobs) == (6 - acked, 4)


def test_a_nack_brings_it_again_and_at_last_makes_a_dead_letter(gateway, app, jobs):
    app.alter(jobs, max_deliveries=2)
    app.send(jobs, b"hard")
    client = gateway.connect()
    client.subscribe(jobs, ack="client-individual")
    for redelivered in (None, "true"):
        frame = client.expect("MESSAGE")
        assert frame.headers.get("redelivered") == redelivered
        client.write("NACK", id=frame.headers["ack"])
    with app.recv("ipcrt.dead", id=frame.headers["message-id"], timeout=10) as letter:
        assert letter.dead.reason == "too_many_deliveries"


@pytest.mark.parametrize("ending", ["drop", "DISCONNECT", "UNSUBSCRIBE", "NONSENSE"])
def test_what_was_sent_ahead_returns_and_is_not_worn_out(gateway, app, jobs, ending):
    app.alter(jobs, max_deliveries=2)
    app.send_many(jobs, NUMBERS[:5])
    for left in range(5, 0, -1):
        client = gateway.connect()
        client.subscribe(jobs, ack="client-individual")
        first = min(client.take(left), key=lambda frame: frame.body)
        client.write("ACK", id=first.headers["ack"])
        client.socket.close() if ending == "drop" else client.write(ending, id="0")
        wait_until(lambda left=left: counts(app, jobs) == (left - 1, 0), "the rest to return")


def test_a_message_that_keeps_killing_clients_dies_alone(gateway, app, jobs):
    app.alter(jobs, max_deliveries=2)
    app.send_many(jobs, [b"poison", b"innocent"])
    for _ in range(2):
        client = gateway.connect()
        client.subscribe(jobs, ack="client")
        client.take(2)
        client.socket.close()
        wait_until(lambda: not app.info(jobs).unacked, "them to return")
    assert [message.body for message in app.browse(jobs)] == [b"innocent"]


def test_auto_mode_loses_only_what_has_reached_the_client(gateway, app, jobs):
    app.alter(jobs, persistent=False)
    client, other = gateway.connect(), gateway.connect()
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.do("SUBSCRIBE", destination=jobs, id=0)
    app.send_many(jobs, [bytes(1 << 16)] * 200)
    client.expect("MESSAGE")
    for _ in range(50):
        other.do("SEND", destination=app.name)
    client.socket.close()
    wait_until(lambda: not app.info(jobs).consumers, "the client to go")
    assert app.info(jobs).depth > 190


def test_what_auto_mode_sends_before_a_disconnect_does_not_come_again(gateway, app, jobs):
    app.alter(jobs, persistent=False)
    app.send_many(jobs, [bytes(1 << 18)] * 100)
    client = gateway.connect()
    client.subscribe(jobs)
    got = client.take(1) + client.do("DISCONNECT")
    assert len(got) + app.info(jobs).depth == 100


def test_a_client_that_does_not_read_leaves_the_messages_in_the_queue(gateway, app, jobs):
    app.alter(jobs, persistent=False)
    client, other = gateway.connect(), gateway.connect()
    client.do("SUBSCRIBE", destination=jobs, id=0)
    app.send_many(jobs, [bytes(1 << 16)] * 1000)
    for _ in range(50):
        other.do("SEND", destination=app.name)
    assert app.info(jobs).depth > 500
    assert len(client.take(1000)) == 1000


def test_topics_reach_each_subscription_that_fits(gateway, app):
    client = gateway.connect()
    for id, pattern in enumerate(["news.*", "news.rain", "news.rain"]):
        client.do("SUBSCRIBE", destination=f"/topic/{pattern}", id=id)
    client.do("UNSUBSCRIBE", id=2)
    app.subscribe("news.sun")
    app.publish("news.rain", "wet")
    client.write("SEND", b"dry", destination="/topic/news.sun")
    seen = [(f.headers["subscription"], f.headers["destination"], f.body) for f in client.take(3)]
    assert sorted(seen) == [
        ("0", "/topic/news.rain", b"wet"),
        ("0", "/topic/news.sun", b"dry"),
        ("1", "/topic/news.rain", b"wet"),
    ]
    assert app.recv(timeout=10).topic == "news.sun"


def test_what_is_sent_to_its_name_waits_for_a_subscription_to_that(gateway, app):
    client = gateway.connect(client_id=f"phone-{app.name}")
    client.do("SUBSCRIBE", destination="/topic/pings", id="topic")
    app.send(f"phone-{app.name}", b"direct")
    app.publish("pings", b"ping")
    assert client.expect("MESSAGE").body == b"ping"
    client.subscribe(client.name, id="own")
    frame = client.expect("MESSAGE")
    assert (frame.body, frame.headers["subscription"]) == (b"direct", "own")


@pytest.mark.parametrize("subscribes_to_its_name", [False, True])
def test_what_is_sent_to_its_name_and_never_acknowledged_is_a_dead_letter(
    gateway, app, subscribes_to_its_name
):
    client = gateway.connect()
    client.do("SUBSCRIBE", destination=f"/topic/{app.name}", id="topic", ack="client")
    if subscribes_to_its_name:
        client.do("SUBSCRIBE", destination=client.name, id="own", ack="client")
    receipt = app.send(client.name, b"direct", confirm="consumed")
    app.publish(app.name, b"news")
    assert client.take(1 + subscribes_to_its_name)[-1].body == b"news"
    client.socket.close()
    with app.recv("ipcrt.dead", id=receipt.id, timeout=10) as letter:
        assert (letter.body, letter.dead.reason) == (b"direct", "receiver_gone")


def test_a_client_answers_a_request(gateway, app, jobs):
    client = gateway.connect()
    client.subscribe(jobs)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(app.request, jobs, b"ping", timeout=10)
        request = client.expect("MESSAGE")
        client.do("SEND", b"pong", destination=request.headers["reply-to"])
        assert asking.result().body == b"pong"


def test_text_values_and_arrays_are_labelled(gateway, app, jobs):
    client = gateway.connect()
    client.subscribe(jobs)
    app.send_many(jobs, [b"raw", "é", {"a": [1]}, numpy.array([[1, 2]], "<u2")])
    raw, text, value, array = client.take(4)
    assert "content-type" not in raw.headers
    assert (text.headers["content-type"], text.body) == ("text/plain;charset=utf-8", "é".encode())
    assert value.headers["content-type"] == "application/msgpack"
    assert msgspec.msgpack.decode(value.body) == {"a": [1]}
    assert json.loads(array.headers["ipcrt-array"]) == ["<u2", [1, 2]]
    assert array.body == struct.pack("<2H", 1, 2)


def test_values_come_as_json_on_request_if_json_can_hold_them(gateway, app, jobs):
    client = gateway.connect()
    client.subscribe(jobs, accept="application/json")
    app.send(jobs, {"a": [1]}, headers={"content-type": "application/msgpack"})
    app.send(jobs, {"a": numpy.zeros(1)})
    plain, other = client.take(2)
    assert (plain.headers["content-type"], plain.body) == ("application/json", b'{"a":[1]}')
    assert other.headers["content-type"] == "application/msgpack"


def test_a_senders_headers_stay_text_and_pass_for_nothing_else(gateway, app, jobs):
    tricky = "a:b\\c\r\nack:1\n\nMESSAGE\n"
    given = {tricky: tricky, "nul": "a\0b", "n": 1, "list": [None, True], "": "nameless"}
    forged = {"ack": "9", "content-length": "0", "ipcrt-sender": "root", "user-ack": "8"}
    app.send(jobs, b"body", headers=given | forged, type="t", correlation_id="c\n", priority=9)
    client = gateway.connect()
    client.subscribe(jobs, ack="client")
    headers = client.expect("MESSAGE").headers
    assert len(headers.pop("message-id")) == 32
    assert headers == {
        tricky: tricky,
        "nul": r'"a\u0000b"',
        "n": "1",
        "list": "[null,true]",
        "user-": "nameless",
        "user-ack": "9",
        "user-user-ack": "8",
        "user-content-length": "0",
        "user-ipcrt-sender": "root",
        "ack": "1",
        "content-length": "4",
        "ipcrt-sender": app.name,
        "type": "t",
        "correlation-id": "c\n",
        "priority": "9",
        "persistent": "true",
        "destination": jobs,
        "subscription": "0",
    }


@pytest.mark.parametrize(
    ("command", "headers", "cause"),
    [
        ("SUBSCRIBE", {"id": "1", "destination": "nowhere"}, "nowhere"),
        ("SUBSCRIBE", {"id": "1", "destination": "ipcrt.dead"}, "may not receive"),
        ("SUBSCRIBE", {"id": "1", "destination": "/topic/a@b"}, "cannot contain"),
        ("SUBSCRIBE", {"id": "0", "destination": "/topic/a"}, "already"),
        ("SUBSCRIBE", {"destination": "/topic/a"}, "`id`"),
        ("SUBSCRIBE", {"id": "1", "destination": "/topic/a", "ack": "x"}, "client-individual"),
        ("SUBSCRIBE", {"id": "1", "destination": "/topic/a", "selector": "a=1"}, "selector"),
        ("UNSUBSCRIBE", {"id": "1"}, "no subscription"),
        ("ACK", {"id": "7"}, "`ack` header"),
        ("COMMIT", {"transaction": "t"}, "no open transaction"),
        ("BEGIN", {"transaction": "t" * 256}, "255 characters"),
        ("CONNECT", {}, "already"),
        ("send", {}, "not a command"),
    ],
)
def test_a_bad_frame_is_named(gateway, jobs, command, headers, cause):
    client = gateway.connect()
    client.subscribe(jobs)
    client.write(command, **headers, receipt="r")
    assert cause in client.refusal()
