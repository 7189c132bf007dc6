"""A send to another system behaves as a local one does."""

import socket

import pytest

import ipcrt
from daemon.links.network import assert_one_dead_letter, deliver
from support import PATIENCE, Background
from support.traffic import assert_empty, drain, mixed, noise, numbered, take


def test_receiver_sees_no_difference_but_the_system(till, clerk):
    options = {"type": "order", "headers": {"n": [1, "é"]}, "correlation_id": "c7", "priority": 6}
    receipt = till.send("clerk@depot", b"two chairs", confirm="arrived", **options)
    message = clerk.recv(sender="till@shop", timeout=PATIENCE)
    assert {name: getattr(message, name) for name in options} == options
    assert (message.body, message.id, message.deliveries) == (b"two chairs", receipt.id, 1)
    assert (message.sender, message.sender.name, message.sender.system) == (
        "till@shop",
        "till",
        "shop",
    )
    assert (message.to, message.path, message.expires) == ("clerk", ("shop", "depot"), None)

    clerk.send(message.sender, b"on their way")
    answer = till.recv(timeout=PATIENCE)
    assert (answer.body, answer.sender) == (b"on their way", "clerk@depot")
    assert answer.path == ("depot", "shop")


def test_remote_app_is_not_taken_for_a_local_one_of_its_name(till, clerk, depot):
    deliver(till, "clerk@depot", b"remote")
    depot.connect("till").send("clerk", b"local")
    assert clerk.recv(sender="till", timeout=PATIENCE).body == b"local"
    assert clerk.recv(sender="till@*", timeout=0).body == b"remote"


@pytest.mark.parametrize("queue", ["clerk", "orders"])
def test_sizes_either_side_of_every_boundary_arrive_whole(till, clerk, queue):
    edges = [256, 2 << 10, 32 << 10, 64 << 10, 256 << 10, 512 << 10, 1 << 20]
    sizes = [0, *(edge + step for edge in edges for step in (-1, 0, 1))]
    for size in sizes:
        till.send(f"{queue}@depot", noise(size), headers={"size": size})
    for size in sizes:
        message = clerk.recv(queue, timeout=PATIENCE)
        assert message.headers == {"size": size}
        assert message.body == noise(size)


def test_both_directions_stream_at_once_and_in_order(till, clerk):
    def send(app, to):
        for number in range(2000):
            app.send(to, mixed(number))

    def receive(app):
        for number in range(2000):
            assert app.recv(timeout=PATIENCE).body == mixed(number)

    calls = [Background(send, till, "clerk@depot"), Background(send, clerk, "till@shop")]
    for call in [*calls, Background(receive, till), Background(receive, clerk)]:
        call.result()
    assert_empty(till)
    assert_empty(clerk)


def test_many_batches_are_in_flight_before_any_answer(till, clerk, wire):
    deliver(till, "clerk@depot")
    clerk.recv()
    wire.back.silence()
    for batch in range(10):
        bodies = [numbered(batch * 100 + number, 1024) for number in range(100)]
        till.send_many("clerk@depot", bodies)
        assert take(clerk, 100) == bodies


def test_priorities_order_the_remote_pool(till, clerk, shop):
    for priority in (1, 9, 4, 9):
        till.send("clerk@depot", bytes([priority]), priority=priority)
    till.flush()
    shop.settle()
    assert drain(clerk) == [b"\x09", b"\x09", b"\x04", b"\x01"]


def test_message_outlives_its_sender(shop, clerk, wire):
    wire.sever()
    with shop.connect("brief") as brief:
        brief.send("clerk@depot", b"last words")
    wire.mend()
    assert clerk.recv(sender="brief@shop", timeout=PATIENCE).body == b"last words"


def test_repeated_key_sends_nothing(till, clerk):
    for body in (b"first", b"again"):
        till.send("orders@depot", body, key="order 1")
    deliver(till, "orders@depot", b"next", key="order 2")
    assert drain(clerk, "orders") == [b"first", b"next"]


def test_transaction_sends_only_if_it_commits(till, clerk):
    with pytest.raises(KeyError), till.transaction() as transaction:
        transaction.send("orders@depot", b"undone")
        raise KeyError
    with till.transaction() as transaction:
        transaction.send("orders@depot", b"one")
        transaction.send("orders@depot", b"two")
    assert take(clerk, 2, "orders") == [b"one", b"two"]


def test_system_with_neither_link_nor_route_is_refused_at_once(till):
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        till.send("orders@nowhere", b"")


def test_policy_of_the_origin_refuses_in_the_call(shop, till, clerk):
    deliver(till, "orders@depot")
    shop.change(deny=[{"app": "till", "send": ["orders@depot"]}])
    with pytest.raises(ipcrt.Denied, match="number 1"):
        till.send("orders@depot", b"")
    deliver(till, "clerk@depot")


@pytest.mark.parametrize(
    "rules",
    [
        {"allow": []},
        {"allow": [{"system": "elsewhere", "send": ["*"]}]},
        {"allow": [{"system": "shop", "send": ["clerk"]}]},
        {"allow": [{"system": "shop", "app": "office", "send": ["*"]}]},
        {"allow": [{"system": "shop", "send": ["*"], "types": ["query"]}]},
        {"deny": [{"system": "shop", "app": "till", "send": ["orders"]}]},
    ],
    ids=["no rule", "system", "queue", "app", "type", "deny"],
)
def test_policy_of_the_destination_holds_from_its_reload(network, shop, depot, till, clerk, rules):
    deliver(till, "orders@depot", b"before", type="order")
    depot.change(**rules)
    receipt = till.send("orders@depot", b"after", type="order", confirm="arrived")
    assert_one_dead_letter(network, shop, receipt, "denied")
    assert drain(clerk, "orders") == [b"before"]


def test_receipts_need_no_rule_at_the_origin(shop, till, clerk):
    shop.change(allow=[])
    receipt = till.send("clerk@depot", b"", confirm="consumed", confirm_to="till")
    clerk.recv(timeout=PATIENCE)
    receipt.wait(PATIENCE)
    assert till.recv(timeout=PATIENCE).type == "ipcrt.consumed"


@pytest.mark.parametrize(("listens", "dials"), [("127.0.0.1", "localhost"), ("[::1]", "[::1]")])
def test_host_names_and_ipv6_work(shop, depot, wire, till, clerk, listens, dials):
    if listens == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    wire.sever()
    shop.wait_for_link("depot", "down")
    depot.change(bridge={"listen": f"{listens}:{depot.port}"})
    shop.change_link("depot", address=f"{dials}:{depot.port}")
    deliver(till, "orders@depot")


def test_ping_gives_the_path_and_link_shows_the_round_trip(shop, till, clerk):
    pong = shop.ping("depot")
    assert pong.path == ["shop", "depot"]
    assert pong.round_trip > 0
    deliver(till, "orders@depot")
    assert shop.link("depot").round_trip > 0


def test_a_dead_letter_is_not_retried_to_the_system_that_sent_it(till, clerk):
    clerk.declare("brittle", max_deliveries=1)
    till.send("brittle@depot", b"job")
    (message := clerk.recv("brittle", timeout=PATIENCE)).nack()
    letter = clerk.recv("ipcrt.dead", id=message.id, timeout=PATIENCE)
    with pytest.raises(ipcrt.Conflict, match="as a new message"):
        clerk.retry(letter, to="till@shop")
    clerk.retry(letter)
    clerk.recv("brittle", timeout=PATIENCE).ack()
    clerk.delete("brittle")
