"""The runtime's own messages never wait for room, so something else has to bound them."""

import pytest

import ipcrt
from support import wait_until

MAX_OVER_SIZE = 100_000


def notifying(queue):
    return [ipcrt.Trigger(on="every", notify=queue)]


def test_triggers_that_would_notify_each_other_for_ever_are_refused(system):
    app = system.connect()
    with pytest.raises(ipcrt.Conflict, match="for ever"):
        app.declare("a", triggers=notifying("a"))
    app.declare("a", triggers=notifying("b"))
    app.declare("b", triggers=notifying("c"))
    with pytest.raises(ipcrt.Conflict, match="for ever"):
        app.alter("b", triggers=notifying("a"))
    with pytest.raises(ipcrt.ConfigError, match="for ever"):
        system.reload('[alias]\nc = "a"')
    with pytest.raises(ipcrt.Conflict, match="for ever"):
        app.declare("c", triggers=notifying("a"))
    app.declare("c", triggers=[ipcrt.Trigger(on="first", notify="a")])
    app.declare("d", triggers=notifying("a") + notifying("b"))  # Two ways to "b" are no cycle.


def test_answers_that_nobody_reads_become_dead_letters(system):
    app = system.connect("asker", size=10)
    app.declare("sink", persistent=False, size=1, when_full="drop_oldest")
    app.send_many("sink", [b""] * (MAX_OVER_SIZE + 15), confirm_to="asker")
    wait_until(lambda: app.info("ipcrt.dead").depth == 5)
    assert app.info().depth == MAX_OVER_SIZE + 10
    assert {letter.dead.reason for letter in app.browse("ipcrt.dead")} == {"evicted"}
