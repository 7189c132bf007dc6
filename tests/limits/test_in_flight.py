"""Limits on what is under way: replies that nobody has read, and messages on a link."""

import contextlib

import pytest

import ipcrt
from daemon.links.network import Network
from support import PATIENCE, wait_until

MIB = 1 << 20


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("size", "most"), [(0, 1_000_000), (MIB - 32, 1024)], ids=["count", "bytes"]
)
def test_unread_replies(system, size, most):
    """A reply counts with its correlation id, of 32 bytes."""
    asker, worker, body = system.connect(), system.connect(), bytes(size)
    with pytest.raises(ipcrt.Timeout):
        asker.request(worker.name, b"", timeout=0, ttl=1000)
    request = worker.recv(timeout=PATIENCE)
    for _ in range(most):
        request.reply(body, timeout=PATIENCE)
    with pytest.raises(ipcrt.Timeout, match="max_bytes" if size else "size"):
        request.reply(b"", timeout=0.1)

    def has_read_them():
        asker.flush()
        return asker.late_replies == most

    wait_until(has_read_them)
    request.reply(b"room again", timeout=PATIENCE)


def test_bytes_in_flight_on_a_link():
    """Each is a batch, and counts with a header of 42 bytes, 256 more, and 768 for the batch."""
    body = bytes((128 << 10) - 42 - 256 - 768)
    with contextlib.closing(Network()) as network:
        shop, depot = network.add("shop"), network.add("depot")
        network.link(shop, depot, segment_size="128KiB")
        network.start()
        till, clerk = shop.connect(), depot.connect("clerk", size=1)
        clerk.send("clerk", b"in the way")  # so that nothing is answered

        def assert_in_flight(count, waiting):
            wait_until(lambda: shop.link("depot").in_doubt >= count)
            shop.ping("depot")
            link = shop.link("depot")
            assert (link.in_doubt, link.backlog) == (count, count + waiting)

        def send(bodies, priority):
            till.send_many("clerk@depot", bodies, priority=priority, persistent=False)

        send([body] * 128, priority=4)
        assert_in_flight(128, waiting=0)
        send([b"past the limit"], priority=4)
        assert_in_flight(128, waiting=1)
        send([body] * 127 + [body[1:]], priority=5)  # A window of its own, left a byte short.
        assert_in_flight(256, waiting=1)
        send([b"within it"], priority=5)
        assert_in_flight(257, waiting=1)
        clerk.alter("clerk", size=1000)
        shop.settle()
        assert clerk.info().depth == 1 + 258
