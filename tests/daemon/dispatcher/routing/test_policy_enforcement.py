"""The policy, as real apps of real users meet it."""

import grp
import os
import secrets

import pytest

import ipcrt
from support import PATIENCE, Background, needs_root, tell
from support.memory import shared_mappings, written_part
from support.traffic import assert_empty, assert_works, drain, mixed, take, wait_for_blocked

NO_GUESTS = """
[[deny]]
app = "guest"
send = ["orders"]
"""
TWO_OF_THREE = """
[queue.orders]
persistent = false

[[allow]]
user = "daemon"
names = ["web-*"]
send = ["orders"]

[[allow]]
user = "bin"
names = ["clerk"]
recv = ["orders"]
"""


@pytest.mark.config(NO_GUESTS + '[alias]\nshortcut = "orders"')
def test_denial_is_raised_at_the_sender_and_logged_with_its_rule(system):
    orders, guest = system.connect("orders"), system.connect("guest")
    for address in ("orders", "shortcut", f"orders@{guest.system}"):
        with pytest.raises(ipcrt.Denied, match=r"\[\[deny\]\] number 1"):
            guest.send(address, b"forbidden")
    with pytest.raises(ipcrt.Denied):
        guest.send_many("orders", [b"forbidden"])
    system.wait_for_log("guest", "orders", "[[deny]] number 1")
    system.connect("member").send("shortcut", b"welcome")
    assert drain(orders) == [b"welcome"]
    assert_works(guest)


@pytest.mark.config(NO_GUESTS + 'types = ["refund"]')
def test_open_route_for_one_type_does_not_admit_another(system):
    orders, guest = system.connect("orders"), system.connect("guest")
    guest.send("orders", b"bought", type="purchase")
    with pytest.raises(ipcrt.Denied, match="refund"):
        guest.send("orders", b"refunded", type="refund")
    assert drain(orders) == [b"bought"]


def test_reload_closes_and_reopens_an_open_route(system):
    orders, guest = system.connect("orders"), system.connect("guest")
    guest.send("orders", b"before")
    system.reload(NO_GUESTS)
    with pytest.raises(ipcrt.Denied):
        guest.send("orders", b"during")
    system.reload("")
    guest.send("orders", b"after")
    assert drain(orders) == [b"before", b"after"]


def test_reload_in_mid_stream_delivers_exactly_the_sends_that_returned(system, children):
    def stream():
        app, count = system.connect("guest"), 0
        with pytest.raises(ipcrt.Denied):
            while True:
                app.send("orders", b"%d" % count)
                count += 1
        return count

    orders = system.connect("orders", size="unlimited")
    child = children.fork(stream)
    received = take(orders, 100)
    system.reload(NO_GUESTS)
    count = child.result()
    assert received + drain(orders) == [b"%d" % number for number in range(count)]


def test_reload_refuses_a_send_that_was_blocked(system):
    orders, guest = system.connect("orders", size=1), system.connect("guest")
    guest.send("orders", b"stored")
    sending = Background(guest.send, "orders", b"blocked")
    wait_for_blocked(orders, "orders")
    system.reload(NO_GUESTS)
    with pytest.raises(ipcrt.Denied):
        sending.result()
    assert drain(orders) == [b"stored"]


def test_reload_takes_away_a_readers_right_and_its_prefetched_messages(system):
    reader, other = system.connect("reader"), system.connect()
    other.declare("jobs", persistent=False)
    other.send_many("jobs", [mixed(number) for number in range(22)])
    reader.recv("jobs", timeout=0).ack()
    system.reload('[[deny]]\napp = "reader"\nrecv = ["jobs"]')
    with pytest.raises(ipcrt.Denied):
        reader.recv("jobs", timeout=0)
    assert drain(other, "jobs") == [mixed(number) for number in range(1, 22)]


@pytest.mark.config(NO_GUESTS)
def test_bad_file_leaves_the_old_rules_in_force(system):
    orders, guest = system.connect("orders"), system.connect("guest")
    for config, culprit in (('\n\n[[deny]\napp = "x"', "line 3"), ("[[deny]]\nsned = []", "sned")):
        with pytest.raises(ipcrt.ConfigError, match=culprit):
            system.reload(config)
        with pytest.raises(ipcrt.Denied):
            guest.send("orders", b"")
    assert_works(orders)


@needs_root
def test_system_is_closed_to_other_users_by_default(system, children):
    owner = system.connect("owner")
    with pytest.raises(ipcrt.Denied, match="nobody"):
        children.fork(lambda: system.connect().send("owner", b""), user="nobody").result()
    system.wait_for_log("nobody", "[[allow]]")
    assert_empty(owner)


@needs_root
@pytest.mark.config(TWO_OF_THREE)
def test_third_user_can_neither_send_nor_take_a_name_nor_read(system, children):
    def order():
        secret = secrets.token_bytes(32)
        with system.connect("web-1") as app:
            app.send_many("orders", [secret, secret * 10_000])
        return secret

    def read():
        return drain(system.connect("clerk"), "orders")

    secret = children.fork(order, user="daemon").result()
    for attempt in (
        lambda: system.connect().send("orders", b"forged"),
        lambda: system.connect("web-2"),
        lambda: system.connect("clerk"),
        lambda: system.connect().recv("orders", timeout=0),
        lambda: list(system.connect().browse("orders")),
    ):
        with pytest.raises(ipcrt.Denied):
            children.fork(attempt, user="nobody").result()
    with pytest.raises(PermissionError):
        children.fork(os.listdir, system.home / "data", user="nobody").result()
    assert children.fork(read, user="bin").result() == [secret, secret * 10_000]


@needs_root
@pytest.mark.config(TWO_OF_THREE)
def test_allowed_user_gets_only_what_its_rule_grants(system, children):
    def overreach():
        with pytest.raises(ipcrt.Denied):
            system.connect("clerk")
        app = system.connect("web-1")
        for call in (
            lambda: app.send("owner", b""),
            lambda: app.recv("orders", timeout=0),
            lambda: app.recv("owner", timeout=0),
            lambda: list(app.browse("owner")),
            lambda: app.recv("ipcrt.dead", timeout=0),
            lambda: app.declare("mine"),
            lambda: app.purge("orders"),
            lambda: app.delete("orders"),
        ):
            with pytest.raises(ipcrt.Denied):
                call()
        tell()
        return take(app, 1)

    owner = system.connect("owner")
    child = children.fork(overreach, user="daemon")
    child.hear()
    owner.send("web-1", b"its own queue", confirm="consumed").wait(PATIENCE)
    assert child.result() == [b"its own queue"]


def test_receiver_maps_no_bytes_that_its_sender_sent_elsewhere(shared, children):
    def send():
        ours, theirs = secrets.token_bytes(32), secrets.token_bytes(32)
        app = shared.connect()
        for repeats in (1, 100, 10_000) * 20:
            app.send("confidant", theirs * repeats)
            app.send("curious", ours * repeats)
        tell((ours, theirs))
        app.wait_for("never")

    def confide():
        shared.connect("confidant").wait_for("never")

    children.fork(confide)
    curious = shared.connect("curious")
    curious.wait_for("confidant", timeout=PATIENCE)
    ours, theirs = children.fork(send).hear()
    held = [curious.recv(timeout=PATIENCE) for _ in range(60)]
    visible = b"".join(map(written_part, shared_mappings("ipcrt")))
    assert (ours in visible, theirs in visible) == (True, False)
    assert held[-1].body == ours * 10_000


@needs_root
@pytest.mark.config('[[allow]]\ngroup = "daemon"\nsend = ["owner"]')
def test_group_comes_from_the_kernel(system, children):
    def send(groups):
        os.setgroups(groups)
        os.setgid(54_321)
        os.setuid(54_321)  # no such user, as is common in a container
        system.connect().send("owner", b"%d groups" % len(groups))

    owner = system.connect("owner")
    with pytest.raises(ipcrt.Denied):
        children.fork(send, []).result()
    children.fork(send, [grp.getgrnam("daemon").gr_gid]).result()
    assert drain(owner) == [b"1 groups"]
