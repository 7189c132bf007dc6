"""Lost answers, crashes and replaced stores need no operator, and double nothing."""

import time

import pytest

from daemon.links.network import deliver
from ipcrt._base.home import Home
from ipcrt._daemon.store.backup import back_up
from support import PATIENCE, wait_until
from support.traffic import assert_empty, drain, numbered, take

BODIES = [numbered(number) for number in range(30)]
FIRST, SECOND, THIRD = BODIES[:10], BODIES[10:20], BODIES[20:]


def deliver_all(app, bodies):
    for receipt in app.send_many("orders@depot", bodies, confirm="arrived"):
        receipt.wait(PATIENCE)


def let_the_systems_compare_notes():
    """They tell each other the state of their stores every 0.1 s, and nothing shows when."""
    time.sleep(0.5)


def wait_for_warning(site, since, *words):
    def logged():
        lines = site.log[since:].splitlines()
        return any(all(word in line for word in words) for line in lines)

    wait_until(logged, f"{site.name} to log {words}")


@pytest.mark.parametrize("queue", ["clerk", "orders"])
@pytest.mark.parametrize("lost", ["out", "back"])
def test_lost_message_or_confirmation_neither_stalls_nor_doubles(wire, till, clerk, queue, lost):
    to = f"{queue}@depot"
    deliver(till, to, FIRST[0])
    getattr(wire, lost).silence()
    receipt = till.send(to, FIRST[1], confirm="arrived")
    if lost == "back":
        wait_until(lambda: clerk.info(queue).depth == 2, "the message to arrive")
    wire.cut()
    wire.mend()
    receipt.wait(PATIENCE)
    deliver(till, to, FIRST[2])
    assert drain(clerk, queue) == FIRST[:3]


@pytest.mark.parametrize("victims", [["depot"], ["shop"], ["depot", "shop"]], ids=" and ".join)
def test_kill_between_commit_and_confirmation_doubles_nothing(network, wire, till, clerk, victims):
    wire.back.silence()
    till.send_many("orders@depot", FIRST)
    for body in FIRST[:5]:  # consumed, so that only the duplicate marks remember them
        with clerk.recv("orders", timeout=PATIENCE) as message:
            assert message.body == body
    clerk.flush()
    for name in victims:
        network.sites[name].kill()
    wire.cut()
    wire.mend()
    network.start()
    deliver_all(till, SECOND)
    assert drain(clerk, "orders") == FIRST[5:] + SECOND


def test_bridge_managers_are_restarted_and_lose_nothing(shop, depot, till, clerk):
    bodies = [numbered(number, 4096) for number in range(4000)]
    for site in (shop, depot):
        till.send_many("clerk@depot", bodies, persistent=False)
        site.kill_bridge_manager()
        assert take(clerk, len(bodies)) == bodies
    till.flush()
    shop.settle()
    assert_empty(clerk)


def test_wiped_origin_loses_nothing_new(network, shop, depot, till, clerk):
    deliver_all(till, FIRST)
    let_the_systems_compare_notes()
    shop.stop()
    shop.replace_store()
    logged = len(depot.log)
    network.start()
    deliver_all(till, SECOND)
    assert drain(clerk, "orders") == FIRST + SECOND
    wait_for_warning(depot, logged, "shop", "wiped")


def test_restored_origin_loses_nothing_new(network, shop, depot, wire, till, clerk, tmp_path):
    wire.sever()
    till.send_many("orders@depot", FIRST)
    back_up(Home(shop.home), tmp_path / "backup")
    wire.mend()
    deliver_all(till, SECOND)
    let_the_systems_compare_notes()
    shop.stop()
    shop.replace_store(tmp_path / "backup")
    logged = len(depot.log)
    network.start()
    deliver_all(till, THIRD)
    shop.settle()
    assert drain(clerk, "orders") in (BODIES, FIRST + SECOND + FIRST + THIRD)
    wait_for_warning(depot, logged, "shop", "restored")


def test_wiped_destination_is_logged_and_traffic_goes_on(network, shop, depot, wire, till, clerk):
    deliver_all(till, FIRST)
    let_the_systems_compare_notes()
    depot.stop()
    depot.replace_store()
    receipts = till.send_many("orders@depot", SECOND, confirm="arrived")
    logged = len(shop.log)
    wire.sever()
    depot.start()
    clerk.declare("orders")
    wire.mend()
    receipts[-1].wait(PATIENCE)
    assert drain(clerk, "orders") == SECOND
    wait_for_warning(shop, logged, "depot", "wiped")


def test_restored_destination_reports_it_and_traffic_goes_on(
    network, shop, depot, till, clerk, tmp_path
):
    deliver_all(till, FIRST)
    back_up(Home(depot.home), tmp_path / "backup")
    deliver_all(till, SECOND)
    let_the_systems_compare_notes()
    depot.stop()
    depot.replace_store(tmp_path / "backup")
    logged = {site: len(site.log) for site in (shop, depot)}
    network.start()
    deliver_all(till, THIRD)
    assert drain(clerk, "orders") == FIRST + THIRD
    wait_for_warning(shop, logged[shop], "depot", "restored", "lost")
    wait_for_warning(depot, logged[depot], "shop", "restored", "lost")


def test_past_connections_do_not_pile_up_in_the_bridge_manager(shop, wire, till, clerk):
    for body in FIRST:
        deliver(till, "orders@depot", body)
        wire.cut()
    (bridge,) = (
        each for each in shop.processes() if "ipcrt._daemon.links.bridge" in each.cmdline()
    )

    def lanes():
        return sum("ipcrt-lanes" in each.path for each in bridge.memory_maps(grouped=False))

    wait_until(lambda: lanes() <= 3, "the lanes of all but the latest connections to go")
