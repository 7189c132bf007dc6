"""Requests and records that the client library would not send, or not so many of."""

import select
import struct

import pytest

import ipcrt
from ipcrt._base.home import Home
from ipcrt._core import lib
from ipcrt._protocol import control, packets
from ipcrt._protocol.settings import QueueSettings
from support import PATIENCE
from support.traffic import assert_works


class Raw:
    """An app that speaks the control protocol itself."""

    def __init__(self, system):
        self.channel = Home.locate(system.home).connect()
        self.ask(control.Hello(lib.IPCRT_PROTOCOL, None, QueueSettings()))
        self.reply()

    def ask(self, request):
        packets.send(self.channel, packets.encode((1, request)))

    def ask_until_refused(self, request, most):
        """How many went before the socket stayed full."""
        for count in range(most):
            if not select.select([], [self.channel], [], 0.3)[1]:
                return count
            self.ask(request)
        return most

    def reply(self):
        assert select.select([self.channel], [], [], PATIENCE)[0]
        packet, fds = packets.receive(self.channel, memoryview(bytearray(packets.MAX_REPLY)))
        reply = packets.decode_reply(packet, fds)
        packets.close_all(fds)
        return reply


@pytest.fixture
def raw(system):
    dispatcher, raw = system.dispatcher, Raw(system)
    with raw.channel:
        yield raw
    assert_works(system.connect())
    assert system.dispatcher == dispatcher
    assert "Traceback" not in system.log


def test_an_answer_asked_for_with_nowhere_to_send_it_is_ignored(system, raw):
    app, sink = system.connect(), system.connect("sink")
    app.send("sink", b"opens the route")
    flags = lib.IPCRT_CONFIRM_ARRIVED | lib.IPCRT_CONFIRM_BY_MESSAGE
    empty_send = struct.pack("=IHBBQIHH", 0, 0, 0, 0, 0, 0, 0, 4)
    app._connection.post(lib.IPCRT_SEND, flags, 0, empty_send)
    app.flush()
    assert [sink.recv(timeout=PATIENCE).body for _ in range(2)] == [b"opens the route", b""]


@pytest.mark.config("[queue.big]\npersistent = false")
@pytest.mark.parametrize("size", [40_000, 1_100_000], ids=["copied_at_once", "by_a_worker"])
def test_a_client_that_reads_no_replies_is_made_to_wait(system, raw, size):
    system.connect().send("big", bytes(size))
    everything = bytes(24)
    asked = raw.ask_until_refused(control.Browse("big", everything, control.Place()), most=3000)
    assert asked < 3000
    assert all(raw.reply().error is None for _ in range(asked))


def test_a_client_with_endless_requests_open_is_refused_more(raw):
    for _ in range(20_001):
        assert select.select([], [raw.channel], [], PATIENCE)[1]
        raw.ask(control.WaitFor("never", 60))
    assert raw.reply().error == ("Full", "an app has at most 20,000 calls open at once")


def test_well_formed_requests_with_odd_values_are_all_answered(raw, rng):
    texts = ["", "q", "q@", "@", "*", "a\0b", "é" * 100, "x" * 999, "ipcrt.dead", "q@far", " "]
    numbers = [0, 1, 7, 255]

    def text():
        return rng.choice(texts)

    def number():
        return rng.choice(numbers)

    def settings():
        limit = {"max": number(), "sender": "é" * 100 + "@" + "é" * 100, "type": "t" * 200}
        choices = {"size": number(), "max_bytes": 2**61, "ttl": 1e-12, "limits": [limit] * 256}
        return dict(rng.sample(sorted(choices.items()), 2))

    requests = [
        lambda: control.OpenRoute(number(), text(), rng.choice([None, text()]), None),
        lambda: control.OpenRoute(number(), "q", None, text()),
        lambda: control.OpenArena(number(), 2**64 - 1),
        lambda: control.OpenFeed(number(), text()),
        lambda: control.Fetch(number(), 2**32 - 1, number()),
        lambda: control.Browse(text(), rng.randbytes(number()), control.Place(0, 5, 2**31)),
        lambda: control.WaitFor(text(), 0.0),
        lambda: control.Declare(text(), settings()),
        lambda: control.Alter(text(), settings(), [text(), "size"]),
        lambda: rng.choice([control.Delete, control.Purge, control.Info])(text()),
    ]
    for _ in range(600):
        raw.ask(rng.choice(requests)())
        while not raw.reply().number:
            pass


def test_a_bad_file_in_a_home_whose_path_is_not_text_is_reported(start_system, tmp_path):
    system = start_system(home=tmp_path / "caf\udce9")
    dispatcher = system.dispatcher
    with pytest.raises(ipcrt.ConfigError, match="sytsem"):
        system.reload('sytsem = "shop"')
    assert system.dispatcher == dispatcher
