"""Frames from a neighbour, to a node on the simulation's host. They may raise only BadFrame."""

import contextlib
import logging
import sys

import atheris
from msgspec import inspect

from fuzz.arbitrary import Arbitrary

with atheris.instrument_imports(
    include=["ipcrt._daemon.links.protocol", "ipcrt._protocol.origin", "ipcrt._base.names"]
):
    from daemon.links.protocol import network
    from daemon.links.protocol.spool import Message
    from daemon.links.protocol.world import World
    from ipcrt._daemon.links.protocol import frames
    from ipcrt._daemon.links.protocol.host import Progress
    from ipcrt._protocol.origin import Origin

*ROUTE, BODY = (field.type for field in inspect.type_info(frames.Frame).fields)
ROUTES = [("b", ["a"], None), ("b", ["a"], ["b"]), ("d", ["a"], None), ("a", ["d"], ["a", "b"])]
OUTBOUND = "app@b", "roomy@a", 0


class Unchecked:
    """A forged answer may acknowledge a message that never arrived, so nothing is checked."""

    def __init__(self, messages):
        self.messages = messages

    def __getattr__(self, name):
        return lambda *_: None


def listener(source):
    """System b, with its links up and some messages on their way to a."""
    world = World(0)
    system = world.systems["b"]
    system.node.reconfigure(network.router("b", source.choice(list(network.TRANSIT))))
    world.run_for(0.5)
    world.ledger = Unchecked(world.ledger.messages)
    for wire in world.wires.values():
        wire.carry = lambda frame: None
    for number, size in enumerate([0, 300, 3000], 1):
        payload = bytes(size)
        system.send(Message(number, "b", "a", OUTBOUND, "plain", False, payload, system.epoch, 0))
    system.pump()

    def admit(arrival, admitted, saving, on_verdict):
        if source.below(2):
            admitted.progress = Progress.PAUSED
        else:
            admitted.through = max(admitted.through, arrival.data.last)

    system.admit, system.learn_default = admit, lambda to, persistent: None
    return world, system


def receive(data):
    known = {
        str: ["a", "b", "c", "d", "app@a", "roomy@b", "plain"],
        bytes: [Origin(1, "app@a", "plain", "roomy@b", path="a").encode(), b"", b"x"],
    }
    source = Arbitrary(data, known)
    world, system = listener(source)
    known[frames.Stream] = [
        frames.Stream("app@a", "roomy@b", 0, world.systems["a"].epoch),
        frames.Stream(*OUTBOUND, system.epoch),
    ]
    while source:
        body = source.value(BODY)
        if body[0] == frames.Data.__struct_config__.tag and source.below(8) < 7:
            body[2] = system.epoch, 1  # the token
        route = source.choice([*ROUTES, None]) or [source.value(kind) for kind in ROUTE]
        with contextlib.suppress(frames.BadFrame):
            neighbour = "d" if route[1][-1] == "d" else "a"
            system.node.receive(neighbour, source.packet([*route, body]))
        system.pump()
        world.run_for(source.choice([0, 0, 0.01, 2]))
        assert system.node.receiver.buffered.total >= 0


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv, receive)
    atheris.Fuzz()
