"""Bulk from a link goes in an arena of the dispatcher's, under the same rules as a sender's."""

from daemon.links.network import deliver
from support import PATIENCE
from support.traffic import noise

MIB = 1 << 20


def readable_by(app):
    return b"".join(bytes(mapping) for mapping in app._connection.mappings.values())


def test_held_views_outlast_later_traffic_and_a_full_arena(till, clerk):
    body, held = noise(MIB), []
    for number in range(70):
        till.send("clerk@depot", bytes([number]) + body, persistent=False)
        held.append(clerk.recv(timeout=PATIENCE).view)
    assert clerk._connection.mappings
    assert [(view[0], view[1:] == body) for view in held] == [(n, True) for n in range(70)]


def test_a_reader_maps_nothing_of_another_queue(depot, till, clerk):
    depot.connect("rival")
    deliver(till, "rival@depot", b"secret" * 10_000)
    deliver(till, "clerk@depot", b"public" * 10_000)
    assert clerk.recv(timeout=0).body == b"public" * 10_000
    seen = readable_by(clerk)
    assert (b"public" in seen, b"secret" in seen) == (True, False)


def test_an_arena_takes_nothing_new_after_a_change_of_rules(depot, till, clerk):
    deliver(till, "clerk@depot", b"before" * 10_000)
    held = clerk.recv(timeout=0).view
    (mapping,) = clerk._connection.mappings.values()
    depot.change(allow=[{"system": "shop", "send": ["clerk"]}])
    deliver(till, "clerk@depot", b"later!" * 10_000)
    assert clerk.recv(timeout=0).body == b"later!" * 10_000
    assert (held == b"before" * 10_000, b"later!" in bytes(mapping)) == (True, False)
