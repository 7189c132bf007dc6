"""How a link comes up, stays up and comes back."""

import socket
import threading
import time

import psutil
import pytest

from daemon.links.network import deliver
from ipcrt._cli.status import bridge_manager_pid
from ipcrt._daemon.links.bridge import network as dialling
from ipcrt._daemon.links.bridge import relay
from ipcrt._daemon.links.bridge.loop import Loop, Task
from support import PATIENCE, wait_until


def bridge_manager(site):
    return psutil.Process(wait_until(lambda: bridge_manager_pid(site.process.pid)))


def connections(site):
    every = bridge_manager(site).net_connections("tcp")
    return {(each.laddr, each.raddr) for each in every if each.status == psutil.CONN_ESTABLISHED}


def test_silent_link_is_noticed_while_an_idle_one_stays_up(empty_network):
    shop, depot, hub = (empty_network.add(name) for name in ("shop", "depot", "hub"))
    wire = empty_network.link(shop, depot)
    empty_network.link(shop, hub)
    empty_network.start()
    idle, switches = connections(hub), sum(bridge_manager(hub).num_ctx_switches())
    started = time.monotonic()
    wire.out.silence()
    wire.back.silence()
    for site, other in ((shop, "depot"), (depot, "shop")):
        site.wait_for_link(other, "down")
        wait_until(lambda s=site, o=other: "nothing was heard" in (s.link(o).last_error or ""))
    beats = (time.monotonic() - started) / relay.HEARTBEAT_SECONDS
    assert connections(hub) == idle
    assert sum(bridge_manager(hub).num_ctx_switches()) - switches < 50 + 20 * beats
    wire.mend()
    shop.wait_for_link("depot")
    wait_until(lambda: not shop.link("depot").last_error, "the error to be cleared")


@pytest.mark.parametrize("restarted", [False, True])
def test_new_connection_takes_over_from_a_half_open_one(shop, depot, wire, till, clerk, restarted):
    logged = len(depot.log)
    wire.out.allow(1)  # Stuck on the rest, the wire will not pass on that the shop has hung up.
    wire.back.silence()
    receipt = till.send("orders@depot", b"caught in the wire", confirm="arrived")
    wire.out.wait_until_used_up()
    if restarted:
        bridge_manager(shop).suspend()
    shop.change_link("depot", address=f"127.0.0.1:{depot.port}")
    if restarted:
        shop.kill_bridge_manager()
    receipt.wait(PATIENCE)
    assert "on a new connection" in depot.log[logged:]
    assert (len(connections(depot)), depot.queue("orders").depth) == (1, 1)


def test_both_dialling_at_once_makes_one_link(empty_network):
    shop, depot = empty_network.add("shop"), empty_network.add("depot")
    out = empty_network.link(shop, depot)
    dialled = shop.settings["link"]["depot"]
    back = empty_network.link(depot, shop)
    shop.settings["link"]["depot"] = dialled
    empty_network.start()
    depot.connect().declare("orders")
    till = shop.connect()
    for _ in range(10):
        out.sever()
        back.sever()
        shop.wait_for_link("depot", "down")
        depot.wait_for_link("shop", "down")
        wait_until(lambda: connections(shop) and connections(depot), "both to dial")
        out.mend()
        back.mend()
        deliver(till, "orders@depot")
        wait_until(lambda: len(connections(shop)) == len(connections(depot)) == 1, "one link")
    settled = connections(shop)
    deliver(till, "orders@depot")
    assert (connections(shop), depot.queue("orders").depth) == (settled, 11)


def test_reload_keeps_the_connection(shop, depot, till, clerk):
    before = connections(shop)
    shop.change_link("depot", segment_size="64KiB")
    other = {"fingerprint": "sha256:" + "0" * 64, "address": f"127.0.0.1:{shop.port}"}
    shop.change(link=shop.settings["link"] | {"other": other})
    wait_until(lambda: "refused" in (shop.link("other").last_error or ""), "the new link's error")
    deliver(till, "orders@depot")
    assert connections(shop) == before


def test_taken_port_is_reported_and_taken_up_when_it_is_free(empty_network):
    shop, depot = empty_network.add("shop"), empty_network.add("depot")
    empty_network.link(shop, depot)
    depot.write_settings()
    with socket.create_server(("127.0.0.1", depot.port)):
        depot.start()
        wait_until(lambda: "already in use" in (depot.link("shop").last_error or ""))
    empty_network.start()


def test_slow_look_up_holds_up_no_other_task(monkeypatch):
    loop, release, finished = Loop(), threading.Event(), []
    real = socket.getaddrinfo

    def slow(host, port, **options):
        if host == "slow.invalid" and not options["flags"]:
            release.wait(PATIENCE)
            host = "127.0.0.1"
        return real(host, port, **options)

    def look_up(address, then):
        yield from dialling.look_up(address)
        finished.append(address)
        then()

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    Task(loop, look_up("slow.invalid:1", loop.stop))
    Task(loop, look_up("localhost:1", release.set))
    loop.run()
    assert finished == ["localhost:1", "slow.invalid:1"]


def test_a_link_that_waits_to_be_dialled_says_so(start_system):
    system = start_system(f'[link.shop]\nfingerprint = "sha256:{"1" * 64}"')
    (link,) = system.counters().links
    assert (link.state, link.last_error) == ("down", "it has not dialled yet")
