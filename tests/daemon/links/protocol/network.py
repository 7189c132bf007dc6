"""Four systems in a diamond with a crossbar, and the wires between them."""

import functools
from collections import deque

from ipcrt import _config as config
from ipcrt._daemon.links.protocol.routing import Router

LINKS = [("a", "b"), ("a", "c"), ("b", "c"), ("b", "d"), ("c", "d")]
ROUTES = {
    "a": {"b": "bc", "c": "cb", "d": "bc"},
    "b": {"a": "ac", "d": "dc"},
    "c": {"a": "ab", "d": "db"},
    "d": {"a": "cb", "b": "bc", "c": "cb"},
}
TRANSIT = {
    "open": '[{from = "*", to = "*"}]',
    "narrow": '[{from = "*", to = "*", types = ["plain", "denied"]}]',
    "ends only": '[{from = "a", to = "d"}, {from = "d", to = "a"}]',
    "closed": "[]",
}
SEGMENT_SIZES = {"a": 1024, "b": 1024, "c": 4096, "d": 2048}  # of the links that lead to each
DEAD_LETTER_AFTER = {"a": '"never"', "b": '"never"', "c": "2", "d": "2"}


@functools.cache
def configuration(name, transit):
    lines = [f'system = "{name}"', "[bridge]", f"transit = {TRANSIT[transit]}", "[route]"]
    lines += [f"{target} = {list(hops)}" for target, hops in ROUTES[name].items()]
    for other in (one if two == name else two for one, two in LINKS if name in (one, two)):
        lines += [
            f"[link.{other}]",
            f'fingerprint = "sha256:{other * 64}"',
            f"segment_size = {SEGMENT_SIZES[other]}",
            f"dead_letter_after = {DEAD_LETTER_AFTER[name]}",
        ]
    return config.parse("\n".join(lines).encode(), "ipcrt.toml")


def router(name, transit):
    return Router(configuration(name, transit))


class Wire:
    """One direction of a link. Frames keep their order, and a cut loses those on the way."""

    ROOM = 6

    def __init__(self, world, source, target):
        self.world, self.source, self.target = world, source, target
        self.delay = world.random.choice([0.0002, 0.003, 0.03])
        self.frames = None  # while the link is down
        self.stalled_until = 0.0
        self.watched = False

    def has_room(self):
        room = len(self.frames) < self.ROOM
        self.watched |= not room
        return room

    def carry(self, frame):
        if (frames := self.frames) is not None:
            frames.append((self.world.now + self.delay, frame))
            if len(frames) == 1:
                self.world.later(self.delay, lambda: self._deliver(frames))

    def _deliver(self, frames):
        if frames is not self.frames:
            return
        world, target = self.world, self.world.systems[self.target]
        while frames and max(frames[0][0], self.stalled_until) <= world.now + 1e-9:
            frame = frames.popleft()[1]
            world.log(self.source, self.target, frame)
            target.node.receive(self.source, frame)
        if frames:
            due = max(frames[0][0], self.stalled_until)
            world.later(due - world.now, lambda: self._deliver(frames))
        target.pump()
        if self.watched and len(frames) < self.ROOM:
            self.watched = False
            world.systems[self.source].pump()

    def switch(self, up):
        self.frames = deque() if up else None
