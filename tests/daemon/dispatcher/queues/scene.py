"""Drives one queue with labels: "A:x" is a message of type x from A; "A:x:2" is another."""

import contextlib

import pytest

import ipcrt
from support import PATIENCE, Background, wait_until


def label_of(message):
    return message.body.decode()


def labels(messages):
    return " ".join(map(label_of, messages))


class Scene:
    """A queue named "pool", its owner, and senders that connect when a label first names them."""

    def __init__(self, system, standing, settings):
        self.system = system
        self.standing = standing
        self._senders = {}
        if standing:
            self.owner = system.connect("owner")
            self.owner.declare("pool", **{"persistent": False} | settings)
        else:
            self.owner = system.connect("pool", **settings)

    def sender(self, name):
        if name not in self._senders:
            self._senders[name] = self.system.connect(name)
        return self._senders[name]

    def send(self, label, timeout=PATIENCE, **options):
        name, type = label.split(":")[:2]
        return self.sender(name).send("pool", label, type=type, timeout=timeout, **options)

    def put(self, text, **options):
        """Send messages that fit at once, each admitted before the next."""
        for label in text.split():
            receipt = self.send(label, timeout=0, **options)
            self.sender(label.split(":")[0]).flush()
        return receipt

    def block(self, label, **options):
        """Start a send, and return it once it is waiting for a place."""
        before = len(self.info.waiting)
        call = Background(self.send, label, **options)
        wait_until(lambda: len(self.info.waiting) > before or not call.still_running(), "a waiter")
        assert call.still_running(), f"{label} did not wait: {call.result()}"
        return call

    def offer(self, label, **options):
        """Start a synchronous send, and return it once the owner can see the message."""
        call = Background(self.send, label, **options)
        wait_until(lambda: label in self.contents.split() or not call.still_running(), label)
        assert call.still_running(), f"{label} did not wait: {call.result()}"
        return call

    def assert_no_room(self, label, **options):
        before = self.contents
        with pytest.raises(ipcrt.Timeout):
            self.send(label, timeout=0, **options)
        assert self.contents == before

    def hold(self, **selectors):
        """Receive without acknowledging."""
        return self.owner.recv("pool", timeout=0, **selectors)

    def take(self, **selectors):
        message = self.hold(**selectors)
        message.ack()
        self.owner.flush()
        return label_of(message)

    def drain(self, **selectors):
        taken = []
        with contextlib.suppress(ipcrt.Timeout):
            while True:
                taken.append(self.take(**selectors))
        return " ".join(taken)

    @property
    def contents(self):
        return labels(self.owner.browse("pool"))

    @property
    def info(self):
        return self.owner.info("pool")

    @property
    def waiting(self):
        return [waiter.sender for waiter in self.info.waiting]
