"""Dropping limits ignore the runtime's confirmations and notifications."""

import pytest

import ipcrt
from daemon.store.helpers import restarted
from support import wait_until

POOLS = [
    {"size": 1, "when_full": "drop_oldest"},
    {"size": 1, "when_full": "drop_newest"},
    {"max_bytes": 40, "when_full": "drop_oldest"},
    {"limits": [ipcrt.Limit(max=1, type="*", when_full="drop_oldest")]},
]
BODY = bytes(30)


def types_in(app, queue=None):
    return [message.type for message in app.browse(queue)]


@pytest.mark.parametrize("settings", POOLS, ids=["oldest", "newest", "bytes", "limit"])
def test_confirmations_neither_evict_nor_are_evicted(tidy, settings):
    app = tidy.connect(**settings)
    app.declare("other")
    app.send(app.name, BODY, type="mine")
    app.send_many("other", [b""] * 3, confirm_to=app.name)
    wait_until(lambda: app.info().depth == 4)
    for left in 3, 2, 1:
        app.send_many(app.name, [BODY] * 2, type="mine")
        assert types_in(app) == ["ipcrt.arrived"] * left + ["mine"]
        app.recv(type="ipcrt.arrived")
    assert app.info().dropped == 6


def test_news_of_an_app_is_not_evicted(tidy):
    app = tidy.connect(**POOLS[0])
    app.watch("visitor")
    tidy.connect("visitor").close()
    wait_until(lambda: app.info().depth == 2)
    app.send(app.name, b"", type="mine")
    assert types_in(app) == ["ipcrt.joined", "ipcrt.left", "mine"]


def test_a_stored_confirmation_is_not_evicted_after_a_restart(system):
    app = system.connect()
    app.declare("pool", **POOLS[0])
    app.declare("other")
    app.send("other", b"", confirm_to="pool")
    app = restarted(system)
    app.send_many("pool", [b""] * 2, type="mine")
    assert types_in(app, "pool") == ["ipcrt.arrived", "mine"]
