"""Aliases, routes, detours and transit, among four systems."""

import time

import pytest

import ipcrt
from daemon.links import topologies
from daemon.links.network import assert_one_dead_letter, deliver, reason_of
from support import PATIENCE, wait_until
from support.traffic import assert_empty, drain, noise, numbered, take

TOPOLOGY = topologies.diamond
BY_HUB, BY_SPARE = ("shop", "hub", "depot"), ("shop", "spare", "depot")


@pytest.fixture
def hub(network):
    return network.sites["hub"]


@pytest.fixture
def hub_only(shop, depot, hub):
    shop.change(route={"depot": ["hub"]})
    depot.change(route={"shop": ["hub"]})
    return hub


@pytest.fixture
def path(till, clerk):
    """`path()` is the way that a message takes now."""

    def probe():
        till.send("clerk@depot", b"", type="probe")
        return clerk.recv(type="probe", timeout=PATIENCE).path

    wait_until(lambda: probe() == BY_HUB, "the preferred route")
    return probe


def test_message_passes_through_the_preferred_neighbour(shop, till, clerk, path):
    receipt = till.send("orders@depot", noise(3 << 20), confirm="consumed")
    with clerk.recv("orders", timeout=PATIENCE) as message:
        assert (message.sender, message.path) == ("till@shop", BY_HUB)
        assert message.body == noise(3 << 20)
    receipt.wait(PATIENCE)
    assert shop.ping("depot").path == list(BY_HUB)
    assert (shop.link("depot").neighbour, shop.link("depot").via) == (False, "hub")


def test_remote_queue_definitions_and_system_aliases(shop, depot, till, clerk):
    shop.change(alias={"shipping": "parcels@warehouse"}, system_alias={"warehouse": "depot"})
    depot.change(alias={"parcels": "orders"})
    for to in ("shipping", "orders@warehouse", "parcels@depot"):
        deliver(till, to, to)
        message = clerk.recv("orders", timeout=0)
        assert (message.body.decode(), message.to, message.sender) == (to, "orders", "till@shop")


@pytest.mark.parametrize("end", ["shop", "depot"])
def test_detour_round_a_failed_link_and_return(network, path, end):
    wire = network.wires[end, "hub"]
    wire.sever()
    assert path() == BY_SPARE
    wire.mend()
    wait_until(lambda: path() == BY_HUB, "the return to the hub")


def test_detour_round_a_failed_system_and_return(hub, path):
    hub.kill()
    assert path() == BY_SPARE
    hub.start()
    wait_until(lambda: path() == BY_HUB, "the return to the hub")


def test_detour_round_a_link_that_falls_silent(network, till, clerk, path):
    wire = network.wires["depot", "hub"]
    wire.out.silence()
    wire.back.silence()
    till.send("clerk@depot", b"")
    assert clerk.recv(timeout=30).path == BY_SPARE


def test_detour_doubles_nothing_that_was_in_doubt(network, shop, till, clerk, path):
    bodies = [numbered(number) for number in range(200)]
    wire = network.wires["shop", "hub"]
    wire.back.silence()
    till.send_many("orders@depot", bodies[:100])
    wait_until(lambda: clerk.info("orders").depth == 100, "the first half to arrive")
    wire.out.silence()
    till.send_many("orders@depot", bodies[100:])
    wire.sever()
    shop.settle()
    assert drain(clerk, "orders") == bodies


def test_messages_wait_at_the_origin_while_every_route_is_down(network, shop, hub, till, clerk):
    wires = [network.wires["depot", name] for name in ("hub", "spare")]
    for wire in wires:
        wire.sever()
    hub.wait_for_link("depot", "down")
    receipt = till.send("orders@depot", b"patient", confirm="arrived")
    with pytest.raises(ipcrt.Timeout):
        receipt.wait(0.3)
    assert hub.link("depot").backlog == 0
    wires[1].mend()
    receipt.wait(PATIENCE)
    assert clerk.recv("orders", timeout=0).path == BY_SPARE


def test_patterns_route_and_an_exact_name_overrides_them(shop, depot, till, clerk):
    depot.change(route={"*": ["hub", "spare"]})
    shop.change(route={"*": ["spare"]})
    deliver(till, "clerk@depot")
    assert clerk.recv(timeout=0).path == BY_SPARE
    shop.change(route={"*": ["spare"], "depot": ["hub"]})
    deliver(till, "clerk@depot")
    assert clerk.recv(timeout=0).path == BY_HUB


def assert_silence(network):
    def carried():
        return sum(wire.out.carried + wire.back.carried for wire in network.wires.values())

    before = carried()
    time.sleep(0.3)
    assert carried() - before < 2000, "more than keep-alives"


def test_route_that_leads_back_makes_one_dead_letter_then_silence(network, shop, hub, till):
    shop.change(route={"atlantis": ["hub"]})
    hub.change(route={"atlantis": ["shop"]})
    receipt = till.send("orders@atlantis", noise(5000), confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_route")
    assert_silence(network)


def test_route_in_a_circle_makes_one_dead_letter_then_silence(network, shop, till):
    circle = ["shop", "hub", "depot", "spare"]
    for place, name in enumerate(circle):
        site = network.sites[name]
        site.set_transit(topologies.ANYTHING)
        site.change(route={"atlantis": [circle[(place + 1) % 4]], "*": [circle[place - 1]]})
    receipt = till.send("orders@atlantis", noise(5000), confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_route")
    assert_silence(network)


def test_hop_limit_ends_a_circle_of_aliases(network, depot, hub, till):
    hub.change(alias={"ring": "ring@depot"}, route={"shop": ["shop", "depot"]})
    depot.change(alias={"ring": "ring@hub"})
    receipt = till.send("ring@hub", noise(5000), confirm="consumed")
    assert reason_of(receipt) == "no_route"
    for site in network.sites.values():
        site.settle()
    letters = [letter for site in network.sites.values() for letter in site.dead_letters()]
    assert [letter.id for letter in letters] == [receipt.id]
    assert_silence(network)


def test_system_that_the_hub_does_not_know_has_no_route(network, shop, till):
    shop.change(route={"*": ["hub"]})
    receipt = till.send("orders@atlantis", b"", confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_route")


def test_neighbour_speaks_only_for_systems_behind_it(shop, depot, till, clerk):
    shop.change(route={"depot": ["hub"]})
    depot.change(route={"shop": ["spare"]})
    receipt = till.send("orders@depot", b"", confirm="arrived")
    assert reason_of(receipt) in ("denied", "no_route")
    depot.wait_for_log("'hub'", "'shop'", "route")
    assert_empty(clerk, "orders")


def test_transit_is_off_by_default(network, shop, hub_only, till, clerk):
    hub_only.change(bridge={"listen": hub_only.settings["bridge"]["listen"]})
    refused, logged = hub_only.link("shop").transit_refused, len(hub_only.log)
    receipt = till.send("orders@depot", b"", confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "no_route")
    assert hub_only.link("shop").transit_refused > refused
    assert all(word in hub_only.log[logged:] for word in ("transit", "shop", "depot"))
    assert_empty(clerk, "orders")


def test_old_refusal_does_not_outlast_its_cause(shop, hub_only, till, clerk):
    hub_only.set_transit()
    assert reason_of(till.send("orders@depot", b"", confirm="arrived")) == "no_route"
    with pytest.raises(ipcrt.NoSuchQueue, match="no route"):
        shop.ping("depot")
    hub_only.set_transit(topologies.ANYTHING)
    deliver(till, "orders@depot")


def test_transit_rule_is_for_one_direction(network, depot, hub_only, till, clerk):
    hub_only.set_transit({"from": "shop", "to": "depot"})
    there = till.send("clerk@depot", b"", confirm="consumed")
    clerk.recv(timeout=PATIENCE)
    there.wait(PATIENCE)
    back = clerk.send("till@shop", b"", confirm="arrived")
    assert_one_dead_letter(network, depot, back, "no_route")
    assert_empty(till)


@pytest.mark.parametrize(
    "stray", [{"app": "office"}, {"queue": "clerk"}, {"type": "refund"}, {"type": None}], ids=str
)
def test_transit_rule_narrows_by_app_queue_and_type(network, shop, hub_only, clerk, stray):
    hub_only.set_transit(
        {"from": "sh*", "to": "depot", "app": "till*", "queue": "ord*", "types": ["order.*"]}
    )
    apps = {name: shop.connect(name) for name in ("till", "office")}

    def send(body, app="till", queue="orders", type="order.new"):
        return apps[app].send(f"{queue}@depot", body, type=type, confirm="arrived")

    _, refused, last = send(b"before"), send(b"stray", **stray), send(b"after")
    last.wait(PATIENCE)
    assert_one_dead_letter(network, shop, refused, "no_route")
    assert (drain(clerk, "orders"), drain(clerk)) == ([b"before", b"after"], [])


def test_refusal_on_the_way_does_not_settle_a_message_in_doubt(
    network, shop, hub_only, till, clerk
):
    wire = network.wires["shop", "hub"]
    deliver(till, "clerk@depot")
    wire.back.silence()
    receipt = till.send("orders@depot", b"arrived", confirm="arrived")
    wait_until(lambda: clerk.info("orders").depth, "the message to arrive")
    hub_only.set_transit()
    wire.cut()
    wire.mend()
    shop.wait_for_link("hub")
    with pytest.raises(ipcrt.Timeout):
        receipt.wait(0.5)
    hub_only.set_transit(topologies.ANYTHING)
    receipt.wait(PATIENCE)
    assert (drain(clerk, "orders"), shop.dead_letters()) == ([b"arrived"], [])


def test_hub_holds_mail_through_an_alias(network, shop, depot, hub, till, clerk):
    hub.change(alias={"mail": "orders@depot"})
    bodies = [numbered(number) for number in range(50)]
    wires = [network.wires["depot", name] for name in ("hub", "spare")]
    for wire in wires:
        wire.sever()
    for receipt in till.send_many("mail@hub", bodies, confirm="arrived"):
        receipt.wait(PATIENCE)
    shop.stop()
    hub.kill_dispatcher()
    wires[0].mend()
    first = clerk.recv("orders", timeout=PATIENCE)
    assert (first.sender, first.path, first.persistent) == ("till@shop", BY_HUB, True)
    assert [first.body, *take(clerk, 49, "orders")] == bodies
    hub.settle()
    assert_empty(clerk, "orders")


def test_a_message_crosses_sixteen_links_and_no_more(depot, hub, till):
    """Aliases send it to and fro between the hub and the depot."""
    forth = {f"a{n}": f"a{n + 1}@depot" for n in range(1, 16, 2)}
    hub.change(alias=forth, route={"shop": ["shop", "depot"]})
    depot.change(alias={f"a{n}": f"a{n + 1}@hub" for n in range(2, 16, 2)})
    last = depot.connect("a16")
    till.send("a1@hub", b"sixteen")
    assert len(last.recv(timeout=PATIENCE).path) == 17
    last.close()
    depot.change(alias={f"a{n}": f"a{n + 1}@hub" for n in range(2, 18, 2)})
    hub.connect("a17")
    assert reason_of(till.send("a1@hub", b"seventeen", confirm="consumed")) == "no_route"
