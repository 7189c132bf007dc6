"""Nobody waits for ever for an answer that another system has lost, or cannot send."""

import pytest

import ipcrt
from daemon.dispatcher.routing.asking import ask, echo
from daemon.links import topologies
from support import PATIENCE, wait_until

TOPOLOGY = topologies.diamond


def assert_unknown(wait, *arguments):
    with pytest.raises(ipcrt.OutcomeUnknown, match="no answer will come"):
        wait(*arguments)


def test_restart_there_ends_the_waits_for_what_it_lost_and_no_others(network, depot, till, clerk):
    network.sites["hub"].change(alias={"mail": "clerk@depot", "archive": "orders@depot"})
    lost = [ask(till, to) for to in ("clerk@depot", "mail@hub", "orders@depot")]
    for queue in ("clerk", "clerk", "orders"):
        clerk.recv(queue, timeout=PATIENCE).ack()
    clerk.flush()
    stored = [ask(till, to) for to in ("orders@depot", "archive@hub")]
    stored_receipt = till.send("orders@depot", b"", type="plain", confirm="consumed")
    lost_receipt = till.send("clerk@depot", b"", confirm="consumed")
    wait_until(lambda: (clerk.info().depth, len(list(clerk.browse("orders")))) == (1, 3))
    for site in network.sites.values():
        site.settle()

    depot.kill_dispatcher()
    for asking in lost:
        assert_unknown(asking.result)
    assert_unknown(lost_receipt.wait, PATIENCE)
    clerk.recv("orders", type="plain", timeout=PATIENCE).ack()
    stored_receipt.wait(PATIENCE)
    echo(clerk, "orders")
    assert [asking.result().body for asking in stored] == [b"?", b"?"]


def test_answer_with_no_way_back_ends_its_wait_and_no_others(network, shop, depot, till, clerk):
    network.sites["hub"].change(alias={"mail": "clerk@depot"})
    slow, answered = (ask(till, "mail@hub", type=type) for type in ("slow", "quick"))
    direct = ask(till, "clerk@depot", type="direct")
    taken = {(request := clerk.recv(timeout=PATIENCE)).type: request for _ in range(3)}
    shop.settle()
    for name in ("hub", "spare"):
        network.sites[name].set_transit()
    taken["quick"].reply(b"!")
    assert_unknown(direct.result)
    assert_unknown(answered.result)
    network.sites["hub"].set_transit(topologies.ANYTHING)
    taken["slow"].reply(b"at last")
    assert slow.result().body == b"at last"
