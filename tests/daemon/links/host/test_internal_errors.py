"""An exception in the link code cuts a link, and costs neither the dispatcher nor a message."""

import os

import pytest

from daemon.store.helpers import numbered
from support import PATIENCE, wait_until

# A file named after a method makes that method raise once, before or after it has done its work.
SABOTAGE = """
import os, pkgutil, sys

def sabotage(name):
    path, _, method = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, method)

    def raise_if_asked(when):
        try:
            os.unlink(os.path.join(os.path.dirname(__file__), f"{name} {when}"))
        except FileNotFoundError:
            return
        raise RuntimeError(f"sabotaged {name}")

    def replacement(*arguments):
        raise_if_asked("before")
        result = original(*arguments)
        raise_if_asked("after")
        return result

    setattr(owner, method, replacement)

if "ipcrt._daemon.dispatcher" in sys.orig_argv:
    for name in os.environ["SABOTAGED"].split():
        sabotage(name)
"""
FAULTS = [
    ("ipcrt._daemon.links.protocol.node:Node.receive", "before"),
    ("ipcrt._daemon.links.protocol.node:Node.receive", "after"),
    ("ipcrt._daemon.links.protocol.channels:Channel.schedule", "before"),
    ("ipcrt._daemon.links.protocol.node:Node.pump", "before"),
    ("ipcrt._daemon.links.protocol.outbound:OutboundStream.next_body", "after"),
    ("ipcrt._daemon.links.protocol.outbound:OutboundStream.on_ack", "before"),
    ("ipcrt._daemon.links.protocol.inbound:InboundStream.ack", "after"),
    ("ipcrt._daemon.dispatcher.links.intake:Intake._decide", "after"),
    ("ipcrt._daemon.dispatcher.links.spools:CoreSpool.pack", "after"),
]
BEFORE_THE_MARK_IS_SAVED = [
    ("ipcrt._daemon.dispatcher.links.intake:Intake.admit", "after"),
    ("ipcrt._daemon.dispatcher.links.host:LinkHost.save_mark", "before"),
    ("ipcrt._daemon.dispatcher.links.host:LinkHost.save_mark", "after"),
]


@pytest.fixture
def sabotaged(empty_network, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": paths, "SABOTAGED": " ".join(dict(FAULTS + BEFORE_THE_MARK_IS_SAVED))}
    empty_network.link(empty_network.add("shop", env=env), empty_network.add("depot", env=env))
    return empty_network.start().sites.values()


def test_every_message_arrives_once_and_in_order_whatever_raises(sabotaged, tmp_path):
    shop, depot = sabotaged
    dispatchers = shop.dispatcher, depot.dispatcher
    till, clerk = shop.connect("till"), depot.connect("clerk")
    clerk.declare("orders")
    for name, when in FAULTS:
        (order := tmp_path / f"{name} {when}").touch()
        till.send_many("orders@depot", numbered(20), persistent=False)
        wait_until(lambda order=order: not order.exists(), f"a call of {name}")
        for body in numbered(20):
            with clerk.recv("orders", timeout=PATIENCE) as message:
                assert message.body == body
        shop.settle()
        assert f"sabotaged {name}" in shop.log + depot.log
    assert clerk.info("orders").depth == 0
    assert (shop.dispatcher, depot.dispatcher) == dispatchers


@pytest.mark.parametrize(("name", "when"), BEFORE_THE_MARK_IS_SAVED)
def test_an_admitted_batch_is_acknowledged_and_not_repeated(sabotaged, tmp_path, name, when):
    """Only one message is sent, since the mark of a later batch would cover for the fault."""
    shop, depot = sabotaged
    depot.connect("clerk").declare("orders")
    (tmp_path / f"{name} {when}").touch()
    shop.connect("till").send("orders@depot", b"only", persistent=True)
    shop.settle()
    assert f"sabotaged {name}" in depot.log
    assert depot.queue("orders").depth == 1
