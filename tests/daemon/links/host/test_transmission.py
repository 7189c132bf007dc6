"""Messages that wait for another system: where, how many and for how long."""

import json
import sys
import time

import pytest

import ipcrt
from daemon.links.network import assert_one_dead_letter, deliver, reason_of
from support import PATIENCE, Background, clocks, wait_until
from support.traffic import assert_empty, drain, numbered, take, wait_for_blocked

TO_DEPOT = "ipcrt.to.depot"
DAY = 86_400


@pytest.fixture
def severed(shop, wire):
    wire.sever()
    shop.wait_for_link("depot", "down")
    return wire


def test_waiting_messages_show_in_the_reports(shop, till, clerk, severed):
    till.send_many("orders@depot", [b"x"] * 3)
    rows = json.loads(shop.cli("queue", "ls", "--json", check=True).stdout)
    [row] = [row for row in rows if row["name"] == TO_DEPOT]
    assert (row["kind"], row["depth"], row["unacked"]) == ("transmission", 3, 0)
    assert (shop.link("depot").backlog, shop.link("depot").in_doubt) == (3, 0)
    severed.mend()
    assert take(clerk, 3, "orders") == [b"x"] * 3
    shop.settle()


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_backlog_arrives_unprompted_after_both_systems_restart(shop, depot, till, clerk, kill):
    bodies = [numbered(number, 1024) for number in range(500)]
    depot.stop()
    till.send_many("orders@depot", bodies)
    till.close()
    shop.restart(kill=kill)
    depot.start()
    messages = [clerk.recv("orders", timeout=PATIENCE) for _ in bodies]
    assert [message.body for message in messages] == bodies
    assert {message.sender for message in messages} == {"till@shop"}
    shop.settle()
    assert_empty(clerk, "orders")


def test_order_holds_from_before_a_restart_to_after_it(shop, till, clerk, severed):
    clerk.declare("small", size=1)
    bodies = [numbered(number) for number in range(20)]
    till.send_many("small@depot", bodies[:10], persistent=True)
    shop.kill_dispatcher()
    till.send_many("small@depot", bodies[10:])
    severed.mend()
    for body in bodies:
        with clerk.recv("small", timeout=PATIENCE) as message:
            assert message.body == body


def test_full_transmission_queue_blocks_and_loses_nothing(shop, till, clerk, severed):
    shop.change_link("depot", queue={"size": 5})
    bodies = [numbered(number) for number in range(8)]
    with pytest.raises(ipcrt.Timeout) as full:
        till.send_many("orders@depot", bodies, timeout=0.1)
    assert full.value.sent == 5
    rest = Background(till.send_many, "orders@depot", bodies[5:])
    wait_until(lambda: shop.queue(TO_DEPOT).waiting, "the sender to block")
    severed.mend()
    rest.result()
    shop.settle()
    assert drain(clerk, "orders") == bodies


def test_purge_takes_what_waits_and_leaves_what_is_in_doubt(shop, wire, till, clerk):
    deliver(till, "orders@depot", b"first")
    wire.out.silence()
    doubtful = till.send("orders@depot", b"in doubt", confirm="arrived")
    wait_until(lambda: shop.link("depot").in_doubt, "a message in doubt")
    wire.sever()
    shop.wait_for_link("depot", "down")
    waiting = till.send("orders@depot", b"waiting", confirm="arrived")
    assert till.purge(TO_DEPOT) == 1
    assert reason_of(waiting) == "deleted"
    wire.mend()
    doubtful.wait(PATIENCE)
    assert [message.body for message in clerk.browse("orders")] == [b"first", b"in doubt"]


def test_backlog_becomes_dead_letters_when_its_link_is_removed(network, shop, till, severed):
    receipt = till.send("orders@depot", b"stranded", confirm="arrived")
    shop.change(link={})
    with pytest.raises(ipcrt.NoSuchQueue):
        till.send("orders@depot", b"")
    assert assert_one_dead_letter(network, shop, receipt, "no_route").body == b"stranded"


def test_unsent_message_is_dead_lettered_as_unreachable(network, shop, till, clerk, severed):
    shop.change_link("depot", dead_letter_after="0.3s")
    start = time.monotonic()
    receipt = till.send("orders@depot", b"too late", confirm="arrived")
    assert reason_of(receipt) == "unreachable"
    assert time.monotonic() - start >= 0.3
    assert_one_dead_letter(network, shop, receipt, "unreachable")
    shop.change_link("depot", dead_letter_after="never")
    severed.mend()
    deliver(till, "orders@depot", b"in time")
    assert drain(clerk, "orders") == [b"in time"]


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_message_in_doubt_waits_for_the_answer(shop, wire, till, clerk, restart):
    shop.change_link("depot", dead_letter_after="0.3s")
    shop.ping("depot")
    wire.back.silence()
    till.send("orders@depot", b"in doubt")
    wait_until(lambda: clerk.info("orders").depth, "the message to arrive")
    wire.sever()
    shop.wait_for_link("depot", "down")
    if restart:
        shop.kill_dispatcher()

    unsent = till.send("orders@depot", b"unsent", confirm="arrived")
    assert reason_of(unsent) == "unreachable"
    assert shop.link("depot").in_doubt == 1
    wire.mend()
    shop.settle()
    assert [letter.id for letter in shop.dead_letters()] == [unsent.id]
    assert drain(clerk, "orders") == [b"in doubt"]


def test_message_blocked_by_a_full_pool_is_not_unreachable(shop, depot, till):
    shop.change_link("depot", dead_letter_after="0.2s")
    narrow = depot.connect("narrow", size=1)
    bodies = [numbered(number, 1 << 20) for number in range(40)]
    receipts = till.send_many("narrow@depot", bodies, persistent=False, confirm="arrived")
    with pytest.raises(ipcrt.Timeout):
        receipts[-1].wait(0.6)
    assert take(narrow, len(bodies)) == bodies


def test_message_expires_in_the_transmission_queue(network, shop, till, clerk, severed):
    receipt = till.send("orders@depot", b"stale", ttl=0.1, confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "expired")
    severed.mend()
    deliver(till, "orders@depot", b"fresh")
    assert drain(clerk, "orders") == [b"fresh"]


def test_lifetime_runs_down_while_a_full_pool_blocks_it(shop, depot, till):
    narrow = depot.connect("narrow", size=1)
    narrow.send("narrow", b"plug")
    stale = till.send_many("narrow@depot", [b"in line", b"behind"], ttl=0.2, confirm="consumed")
    till.send("narrow@depot", b"fresh")
    wait_for_blocked(narrow, "narrow")
    time.sleep(0.3)
    assert take(narrow, 2) == [b"plug", b"fresh"]
    assert [reason_of(receipt) for receipt in stale] == ["expired"] * 2
    letters = shop.dead_letters() + depot.dead_letters()
    assert sorted(letter.body for letter in letters) == [b"behind", b"in line"]


def test_lifetime_runs_down_on_the_way(till, clerk, severed):
    till.send("orders@depot", b"", ttl=60)
    deadline = time.time() + 60
    assert reason_of(till.send("orders@depot", b"", ttl=1, confirm="arrived")) == "expired"
    severed.mend()
    assert clerk.recv("orders", timeout=PATIENCE).expires == pytest.approx(deadline, abs=0.7)


def test_lifetime_of_the_remote_queue_applies(till, clerk):
    clerk.declare("brief", ttl=0.1)
    assert reason_of(till.send("brief@depot", b"", confirm="consumed")) == "expired"


def test_clocks_that_differ_by_a_day_change_nothing(empty_network, tmp_path):
    env, shift = clocks.shiftable(tmp_path)
    shift.write_bytes((-DAY).to_bytes(8, sys.byteorder, signed=True))
    today, yesterday = empty_network.add("today"), empty_network.add("yesterday", env=env)
    empty_network.link(today, yesterday)
    empty_network.start()
    assert time.time() - yesterday.counters().started == pytest.approx(DAY, abs=60)

    for origin, destination in ((today, yesterday), (yesterday, today)):
        sender, receiver = origin.connect(), destination.connect()
        receiver.declare("inbox")
        to = f"inbox@{destination.name}"
        deliver(sender, to, b"lasting", ttl=60)
        assert reason_of(sender.send(to, b"brief", ttl=0.2, confirm="consumed")) == "expired"
        assert drain(receiver, "inbox") == [b"lasting"]
