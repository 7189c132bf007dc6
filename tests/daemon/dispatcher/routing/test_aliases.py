"""Other names for queues."""

import pytest

import ipcrt
from daemon.store.helpers import bodies
from ipcrt.errors import ConfigError
from support import PATIENCE, Background


def aliased(**aliases):
    lines = [f'{name} = "{target}"' for name, target in aliases.items()]
    return "\n".join(["[queue.blue]", "[queue.green]", "[alias]", *lines])


@pytest.mark.config(aliased(work="live", live="blue"))
def test_a_reload_moves_an_alias_under_a_running_sender(system):
    app = system.connect()
    app.send("work", b"1")
    app.send("work", b"2", persistent=False)
    system.reload(aliased(work="live", live="green"))
    app.send("work", b"3", persistent=False)
    app.send("work", b"4")
    assert (bodies(app, "blue"), bodies(app, "green")) == ([b"1", b"2"], [b"3", b"4"])
    system.reload(aliased())
    with pytest.raises(ipcrt.NoSuchQueue, match="work"):
        app.send("work", b"5")


@pytest.mark.config(aliased(work="blue"))
def test_a_reload_moves_an_alias_under_a_waiting_receiver(system):
    sender, receiver = system.connect(), system.connect()
    sender.send("blue", b"old")
    held = receiver.recv("work", timeout=0)
    waiting = Background(receiver.recv, "work", timeout=PATIENCE)
    assert waiting.still_running(0.05)
    system.reload(aliased(work="green"))
    sender.send("blue", b"left behind")
    sender.send("green", b"new")
    assert waiting.result().body == b"new"
    held.ack()
    receiver.close()
    assert bodies(sender, "blue") == [b"left behind"]


@pytest.mark.config(aliased(work="blue"))
def test_a_cycle_is_refused_and_the_old_aliases_stay(system):
    with pytest.raises(ConfigError, match="cycle"):
        system.reload(aliased(work="a", a="b", b="work"))
    app = system.connect()
    app.send("work", b"1")
    assert bodies(app, "blue") == [b"1"]
    with pytest.raises((ipcrt.Conflict, ipcrt.NameTaken), match="alias"):
        system.connect("work")
    with pytest.raises(ipcrt.Conflict, match="alias"):
        app.declare("work")
