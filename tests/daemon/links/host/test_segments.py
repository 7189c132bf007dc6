"""Large messages travel in pieces, among other traffic."""

import pytest

from daemon.links.network import assert_one_dead_letter, deliver
from support import PATIENCE
from support.traffic import assert_empty, noise

MIB = 1 << 20
HUGE = 48 * MIB


@pytest.mark.parametrize("queue", ["clerk", "orders"])
def test_cut_transfer_shows_no_fragment_and_resumes(wire, till, clerk, queue):
    body, start = noise(HUGE), wire.out.carried
    wire.out.allow(HUGE * 3 // 4)
    till.send(f"{queue}@depot", body)
    wire.out.wait_until_used_up()
    assert_empty(clerk, queue)
    assert clerk.info(queue).depth == 0
    wire.cut()
    wire.mend()
    assert clerk.recv(queue, timeout=PATIENCE).body == body
    assert wire.out.carried - start < HUGE * 1.25


def test_small_messages_overtake_a_huge_one(shop, wire, till, clerk):
    wire.out.allow(MIB)
    till.send("clerk@depot", noise(HUGE), persistent=False)
    wire.out.wait_until_used_up()
    till.send("orders@depot", b"other queue")
    shop.connect().send("clerk@depot", b"other sender")
    till.send("clerk@depot", b"behind", persistent=False)
    wire.out.allow(HUGE - 2 * MIB)
    assert clerk.recv("orders", timeout=PATIENCE).body == b"other queue"
    assert clerk.recv(timeout=PATIENCE).body == b"other sender"
    assert_empty(clerk)
    wire.mend()
    assert clerk.recv(timeout=PATIENCE).body == noise(HUGE)
    assert clerk.recv(timeout=PATIENCE).body == b"behind"


@pytest.mark.parametrize("victim", ["shop", "depot"])
def test_persistent_transfer_survives_a_crash(network, shop, wire, till, clerk, victim):
    body = noise(8 * MIB)
    wire.out.allow(4 * MIB)
    till.send("orders@depot", body)
    wire.out.wait_until_used_up()
    network.sites[victim].kill_dispatcher()
    wire.cut()
    wire.mend()
    assert clerk.recv("orders", timeout=PATIENCE).body == body
    shop.settle()
    assert_empty(clerk, "orders")


def test_smallest_segments_carry_large_headers_and_bodies(shop, till, clerk):
    shop.change_link("depot", segment_size="1KiB")
    headers = {"note": noise(60_000)}
    for size in (0, 1023, 1024, 1025, MIB):
        deliver(till, "clerk@depot", noise(size), headers=headers)
        message = clerk.recv(timeout=0)
        assert (message.headers, message.body) == (headers, noise(size))


def test_refused_large_message_is_one_whole_dead_letter(network, shop, till):
    receipt = till.send("missing@depot", noise(3 * MIB), confirm="arrived")
    assert assert_one_dead_letter(network, shop, receipt, "no_such_queue").body == noise(3 * MIB)
