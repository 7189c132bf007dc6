"""Frames from a neighbour are input: they raise only BadFrame, and cost bounded memory."""

import random

import msgspec
import pytest

from ipcrt._daemon.links.protocol import frames, inbound, neighbours
from ipcrt._daemon.links.protocol.frames import (
    Ack,
    BadFrame,
    Data,
    Frame,
    Greeting,
    Segment,
    Stream,
)
from ipcrt._daemon.links.protocol.host import Admitted, Progress
from ipcrt._daemon.links.protocol.outbound import WINDOW_BYTES
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._protocol.origin import Origin

from . import network
from .world import World

STREAM = Stream("app@a", "roomy@b", 0, 1)
ORIGIN = Origin(1, "app@a", "plain", "roomy@b", path="a").encode()
ODD_VALUES = [0, 1, 2**63 - 1, -1, None, True, "", "a", "b", "c", "d", "x\0y", b"", b"\xff" * 9, []]


def idle_world(transit="open"):
    world = World(0)
    world.systems["b"].node.reconfigure(network.router("b", transit))
    world.run_for(2)
    return world


def receive(world, body, target="b", path=("a",), back=None):
    frame = frames.encode(Frame(target, list(path), back, body))
    world.systems["b"].node.receive(path[-1], frame)


def batch(world, number, large=0, origin=ORIGIN):
    token = world.systems["b"].epoch, 1
    records = memoryview(b"")
    return Data(STREAM, token, 0, number - 1, number, number, 0, False, large, [origin], records)


def pause(arrival, admitted, saving, on_verdict):
    admitted.progress = Progress.PAUSED


def changed(value, chance):
    if isinstance(value, list) and value and chance.random() < 0.9:
        index = chance.randrange(len(value))
        return [*value[:index], changed(value[index], chance), *value[index + 1 :]]
    return chance.choice(ODD_VALUES)


@pytest.mark.parametrize("seed", range(8))
def test_altered_frames_raise_nothing_but_bad_frame(seed):
    world, chance, carried = World(seed), random.Random(seed), []
    world.log = lambda *what: carried.append(what) if isinstance(what[-1], bytes) else None
    world.play()
    world.log = lambda *_: None
    for wire in world.wires.values():
        wire.carry = lambda frame: None
    for system in world.systems.values():
        system.admit = pause
    refused = 0
    for source, target, frame in chance.choices(carried, k=2000):
        altered = msgspec.msgpack.encode(changed(msgspec.msgpack.decode(frame), chance))
        try:
            world.systems[target].node.receive(source, altered)
        except BadFrame:
            refused += 1
        world.systems[target].pump()
        world.run_for(0.01)
    assert 200 < refused < 1900


def test_deep_nesting_is_a_bad_frame():
    frame = frames.encode(Frame("b", ["a"], None, Greeting(0, (1, 1), 1, [])))
    with pytest.raises(BadFrame):
        frames.decode(b"\x95" + frame[1:] + b"\x91" * 500_000 + b"\0")


def test_a_path_holds_only_names():
    world = idle_world()
    with pytest.raises(BadFrame, match="unprintable"):
        receive(world, batch(world, 1), path=("a", "x\0y", "c"))


def test_messages_cannot_pass_the_transit_rules_as_an_answer():
    world = idle_world("narrow")
    with pytest.raises(BadFrame, match="answer"):
        receive(world, batch(world, 1), target="d", back=["d", "b"])


def test_segments_of_a_forbidden_message_go_no_further():
    world = idle_world("narrow")
    secret = Origin(1, "app@a", "secret", "roomy@d", path="a").encode()
    receive(world, batch(world, 1, large=10, origin=secret), target="d")
    receive(world, Segment(STREAM, 0, 1, 0, memoryview(b"classified")), target="d")
    assert not any(b"classified" in frame for _, frame in world.wires["b", "d"].frames)
    receive(world, Segment(STREAM, 0, 2, 0, memoryview(b"permitted")), target="d")
    assert any(b"permitted" in frame for _, frame in world.wires["b", "d"].frames)


def test_batches_that_wait_keep_nothing_of_their_frames():
    world = idle_world()
    world.systems["b"].admit = pause
    node = world.systems["b"].node
    frame = bytearray(frames.encode(Frame("b", ["a"], None, batch(world, 1))))
    node.receive("a", frame)
    assert node.receiver.buffered.total
    frame.clear()  # A view of it would make this raise.


def test_batches_that_wait_count_for_their_origins():
    world = idle_world()
    world.systems["b"].admit = pause
    node = world.systems["b"].node
    for number in range(1, 1000):
        data = msgspec.structs.replace(batch(world, number), origins=[bytes(4000)] * 16)
        node.receive("a", frames.encode(Frame("b", ["a"], None, data)))
    assert WINDOW_BYTES < node.receiver.buffered.total < 3 * WINDOW_BYTES < inbound.MAX_BUFFERED


@pytest.mark.parametrize("size", [0, 4095, 4096, 65535, 65536, 256 << 10])
def test_a_frame_in_two_parts_reads_as_the_whole(size):
    payload, data = memoryview(bytes(range(256)) * 1024)[:size], batch(idle_world(), 1)
    for body in (
        msgspec.structs.replace(data, records=payload),
        frames.Segment(data.stream, 1, 2, 3, payload),
    ):
        frame = Frame("b", ["a"], None, body)
        assert frames.decode(b"".join(frames.encode_parts(frame))) == frame


def test_a_batch_found_malformed_later_raises_nothing():
    def malformed(*_):
        raise BadFrame("malformed messages")

    def waiting(arrival, admitted, saving, on_verdict):
        verdicts.append(on_verdict)
        admitted.progress, admitted.cancel_wait = Progress.WAITING, lambda: None

    world, verdicts = idle_world(), []
    world.systems["b"].admit = waiting
    receive(world, batch(world, 1))
    receive(world, batch(world, 2))
    world.systems["b"].admit = malformed
    verdicts[0](Admitted(1, [], False))
    assert world.systems["b"].node.receiver.buffered.total == 0


def test_invented_systems_cost_bounded_memory(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_SYSTEMS", 50)
    monkeypatch.setattr("ipcrt._daemon.links.protocol.transit.MAX_SYSTEMS", 50)
    world = idle_world()
    node, config = world.systems["b"].node, network.configuration("b", "open")
    routes = {"x*": ["a"], "y*": ["c", "d"]}
    node.reconfigure(Router(msgspec.structs.replace(config, route=routes)))
    for number in range(300):
        path = f"x{number}", "a"
        receive(world, Greeting(0, (1, 1), 1, [(1, 1)]), path=path)
        receive(world, Greeting(0, (1, 1), 1, []), target=f"y{number}", path=path)
        receive(world, Ack(STREAM, 1, [], 1, (0, 0), None, True, True), path=path)
    lineage = node.greetings.lineage
    tables = [node.channels.by_system, node.neighbours.return_paths]
    tables += lineage._state.others, lineage._to_tell, lineage._ended
    assert max(map(len, tables)) == 50
