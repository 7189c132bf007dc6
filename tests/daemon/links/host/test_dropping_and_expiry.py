"""Dropping limits and expiry, for messages that cross a link."""

import pytest

import ipcrt
from bench import slow_disk
from support import PATIENCE, wait_until


def test_a_request_that_times_out_at_its_destination_leaves_no_letter(shop, depot, till, clerk):
    def expired_there():
        with pytest.raises(ipcrt.Timeout):
            till.request("orders@depot", b"", timeout=0.1)
        return depot.queue("orders").expired

    wait_until(expired_there)
    shop.settle()
    assert shop.dead_letters() == depot.dead_letters() == []


def test_a_confirmation_from_another_system_evicts_nothing(shop, depot, till):
    panel = depot.connect("panel", size=1, when_full="drop_oldest")
    panel.send("panel", b"", type="mine")
    panel.flush()
    till.send("till", b"", confirm_to="panel@depot")
    wait_until(lambda: panel.info().depth == 2)
    assert [message.type for message in panel.browse()] == ["mine", "ipcrt.arrived"]


def test_a_dropping_transmission_queue_on_a_slow_disk_feeds_its_link(empty_network, children):
    shop = empty_network.add("shop", env=slow_disk.environment(20, 30))
    depot = empty_network.add("depot")
    empty_network.link(shop, depot, queue={"size": 1, "when_full": "drop_oldest"})
    empty_network.start()
    clerk = depot.connect()
    clerk.declare("orders")

    def flood():
        app = shop.connect()
        while True:
            app.send("orders@depot", b"order", persistent=True)

    for _ in range(4):
        children.fork(flood)
    assert [clerk.recv("orders", timeout=PATIENCE).body for _ in range(8)] == [b"order"] * 8
