"""Requests, topics and loans between systems."""

import pytest

import ipcrt
from daemon.dispatcher.routing.asking import ask, echo, failure_of
from daemon.links import topologies
from support import PATIENCE, Background, wait_until
from support.traffic import assert_empty, mixed, noise, take

TOPOLOGY = topologies.diamond


def test_threads_get_their_own_replies_with_no_rule_for_them(network, shop, depot, till, clerk):
    shop.change(allow=[])
    depot.change(deny=[{"app": "clerk", "send": ["*"]}])
    for name in ("hub", "spare"):
        network.sites[name].set_transit({"from": "shop", "to": "depot", "queue": "orders"})
    echo(clerk, "orders")

    def ask_many(first):
        for number in range(first, first + 11):
            reply = till.request("orders@depot", mixed(number), timeout=PATIENCE)
            assert (reply.body, reply.sender, reply.to) == (mixed(number), "clerk@depot", "till")
            assert not reply.persistent

    for thread in [Background(ask_many, 100 * each) for each in range(4)]:
        thread.result()
    assert till.request("orders@depot", body := noise(5_000_000), timeout=PATIENCE).body == body
    assert till.late_replies == 0


def test_request_through_an_alias_at_the_hub(network, till, clerk):
    network.sites["hub"].change(alias={"mail": "clerk@depot"})
    answered = ask(till, "mail@hub")
    clerk.recv(timeout=PATIENCE).reply(b"!")
    assert answered.result().body == b"!"
    abandoned = ask(till, "mail@hub")
    clerk.recv(timeout=PATIENCE)
    clerk.close()
    assert failure_of(abandoned) == "receiver_gone"


def test_refused_request_fails(depot, till, clerk):
    assert failure_of(ask(till, "nobody@depot")) == "no_such_queue"
    depot.change(allow=[])
    assert failure_of(ask(till, "orders@depot")) == "denied"


def test_request_goes_to_the_next_worker_until_it_is_acked(depot, till, clerk):
    asking = ask(till, "orders@depot")
    with depot.connect() as quitter:
        quitter.recv("orders", timeout=PATIENCE)
    request = clerk.recv("orders", timeout=PATIENCE)
    request.ack()
    assert asking.still_running(0.05)
    clerk.close()
    assert failure_of(asking) == "receiver_gone"


def test_large_reply_is_not_overtaken_by_its_senders_leaving(till, clerk):
    asking = ask(till, "clerk@depot")
    clerk.recv(timeout=PATIENCE).reply(body := noise(5_000_000))
    clerk.close()
    assert asking.result().body == body


def test_stored_request_is_answered_after_a_restart_there(depot, till, clerk):
    asking = ask(till, "orders@depot")
    wait_until(lambda: list(clerk.browse("orders")))
    depot.kill_dispatcher()
    echo(clerk, "orders")
    assert asking.result().body == b"?"


def test_late_replies_are_counted_where_the_asker_was(shop, depot, till, clerk):
    before = shop.counters().late_replies
    with pytest.raises(ipcrt.Timeout) as late:
        till.request("clerk@depot", b"?", timeout=0.01, ttl=100)
    assert late.value.sent
    request = clerk.recv(timeout=PATIENCE)
    request.reply(b"late")
    wait_until(lambda: till.late_replies == 1)
    assert_empty(till)
    till.close()
    request.reply(b"later")
    wait_until(lambda: shop.counters().late_replies == before + 1)
    depot.settle()
    assert depot.dead_letters() == shop.dead_letters() == []


def test_aliases_subscribe_for_remote_queues(shop, till, clerk):
    targets = {"audit": "orders@depot", "live": "clerk@depot"}
    shop.change(alias={name: {"to": to, "topics": ["sale.*"]} for name, to in targets.items()})
    shop.change_link("hub", queue={"size": 5})
    till.subscribe("sale.*")
    bodies = [mixed(number) for number in range(200)]
    for body in bodies:
        till.publish("sale.made", body)
    assert take(till, 200) == take(clerk, 200) == take(clerk, 200, "orders") == bodies
    till.publish("sale.undone", b"")
    message = clerk.recv("orders", timeout=PATIENCE)
    assert (message.topic, message.sender, message.persistent) == ("sale.undone", "till@shop", True)


def test_loan_crosses_a_link(till, clerk):
    with till.loan("orders@depot", 1_000_000) as buffer:
        buffer[:] = noise(1_000_000)
    assert take(clerk, 1, "orders") == [noise(1_000_000)]


def test_reply_with_no_way_back_is_a_dead_letter_where_it_was_made(network, depot, till, clerk):
    network.sites["hub"].change(alias={"mail": "clerk@depot"})
    for name in ("hub", "spare"):
        network.sites[name].set_transit()
    ask(till, "mail@hub")
    clerk.recv(timeout=PATIENCE).reply(b"!")
    [letter] = wait_until(depot.dead_letters, "a dead letter")
    assert (letter.body, letter.dead.reason) == (b"!", "no_route")


def test_request_has_room_for_the_longest_names(shop, depot):
    echo(depot.connect(name := "w" * 200))
    reply = shop.connect("a" * 200).request(f"{name}@depot", b"?", type="t" * 200, timeout=PATIENCE)
    assert reply.body == b"?"


def test_alias_with_no_route_fails_the_publication(shop, till):
    shop.change(alias={"audit": {"to": "log@atlantis", "topics": ["sale"]}})
    with pytest.raises(ipcrt.NoSuchQueue, match="atlantis"):
        till.publish("sale", b"")
