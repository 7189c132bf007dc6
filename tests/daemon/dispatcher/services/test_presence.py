"""Hearing of apps that join and leave."""

import pytest

import ipcrt
from daemon.dispatcher.routing.asking import take_and_hang
from support import PATIENCE
from support.traffic import assert_empty


def news(app):
    message = app.recv(timeout=PATIENCE)
    assert message.body.decode() == message.sender
    return message.type, message.sender, message.headers


def test_changes_are_reported_once_and_in_order(shared, children, worker):
    early = shared.connect("till-0")
    worker.watch("till-*"), worker.watch("till-1")
    shared.connect("other").close()
    with shared.connect("till-1") as till:
        till.send("worker", b"till-1", type="last words")
    early.close()
    doomed = children.fork(take_and_hang, shared, "till-2")
    doomed.hear(), doomed.kill()
    assert [news(worker) for _ in range(6)] == [
        ("ipcrt.joined", "till-1", {}),
        ("last words", "till-1", {}),
        ("ipcrt.left", "till-1", {"reason": "closed"}),
        ("ipcrt.left", "till-0", {"reason": "closed"}),
        ("ipcrt.joined", "till-2", {}),
        ("ipcrt.left", "till-2", {"reason": "died"}),
    ]
    assert_empty(worker)


@pytest.mark.parametrize("size", [0, 1])
def test_full_watcher_holds_up_nobody_and_misses_nothing(shared, size):
    watcher = shared.connect(size=size)
    watcher.watch("till")
    for _ in range(2):
        shared.connect("till").close()
    assert [news(watcher)[0] for _ in range(4)] == ["ipcrt.joined", "ipcrt.left"] * 2


def test_watches_are_checked_and_bounded(worker):
    with pytest.raises(ValueError, match="local"):
        worker.watch("till@depot")
    for number in (*range(256), 0):
        worker.watch(f"till-{number}")
    with pytest.raises(ipcrt.Full, match="256"):
        worker.watch("one more")


HIDDEN = """
[[deny]]
app = "watcher"
send = ["till-secret"]
recv = ["till-secret"]
declare = ["till-secret"]
admin = true
"""


@pytest.mark.config(HIDDEN)
def test_watch_keeps_to_the_rules_and_survives_a_restart(system):
    watcher = system.connect("watcher")
    watcher.watch("till-*")
    system.kill_dispatcher()
    watcher.info()
    system.connect("till-secret").close()
    system.connect("till-open")
    assert news(watcher) == ("ipcrt.joined", "till-open", {})


def test_alias_that_hides_the_watcher_does_not_divert_its_news(system):
    watcher, other = system.connect("watcher"), system.connect("other")
    watcher.watch("till")
    system.reload('[alias]\nwatcher = "other"')
    system.connect("till")
    assert_empty(other)
    assert news(watcher)[1] == "till"
