"""`ipcrt queue`."""

import json
import pty

import pytest

from support import PATIENCE, Background, wait_until


def report(system, *args):
    return json.loads(system.cli(*args, "--json", check=True).stdout)


def test_queue_is_added_listed_browsed_purged_and_removed(system):
    options = "--size 50 --max-bytes 1MiB --no-persistent --limit sender=*,max=5"
    system.cli("queue", "add", "注文", *options.split(), check=True)
    app = system.connect("clerk")
    settings = app.info("注文").settings
    assert (settings.size, settings.max_bytes, settings.persistent) == (50, 2**20, False)
    assert [(limit.sender, limit.max) for limit in settings.limits] == [("*", 5)]

    app.send("注文", b"\x1b[2J[bold]", type="a")
    app.send("注文", b"second", type="b")
    depths = {queue["name"]: queue["depth"] for queue in report(system, "queue", "ls")}
    assert depths == {"clerk": 0, "ipcrt.dead": 0, "注文": 2}
    assert r"\x1b[2J[bold]" in system.cli("queue", "browse", "注文").stdout
    assert [m["body"] for m in report(system, "queue", "browse", "注文", "--type", "b")] == [
        "second"
    ]

    assert "2 messages" in system.cli("queue", "purge", "注文", "--force").stdout
    assert app.info("注文").depth == 0
    system.cli("queue", "rm", "注文", "--force", check=True)
    assert "注文" not in app.queues()


def test_alter_changes_only_what_it_is_given(system):
    app = system.connect()
    app.declare("jobs", size=5, ttl=60, max_deliveries=3)
    app.send("jobs", b"kept")
    system.cli("queue", "alter", "jobs", "--size", "unlimited", "--reset", "ttl", check=True)
    for mistake in ("", "--reset tll", "--ttl 5 --reset ttl"):
        assert system.cli("queue", "alter", "jobs", *mistake.split()).returncode == 2
    now = app.info("jobs")
    assert (now.settings.size, now.settings.ttl) == ("unlimited", None)
    assert (now.settings.max_deliveries, now.depth) == (3, 1)


@pytest.mark.config("[queue.jobs]")
def test_nothing_is_destroyed_without_consent(system):
    app = system.connect()
    app.send("jobs", b"precious")
    for verb in ("rm", "purge"):
        refused = system.cli("queue", verb, "jobs", input="y\n")
        assert refused.returncode == 2
        assert "--force" in refused.stderr
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        for answer, depth in ((b"n\n", 1), (b"y\n", 0)):
            keys.write(answer)
            assert "discard 1 message" in system.cli("queue", "purge", "jobs", stdin=stdin).stderr
            assert app.info("jobs").depth == depth


def test_status_and_info_say_who_is_held_up_by_what(system):
    sink = system.connect("sink", limits=[{"type": "bulk", "max": 1}])
    sender = system.connect("eager")
    sender.send("sink", b"1", type="bulk")
    blocked = Background(sender.send, "sink", b"2", type="bulk")
    (waiter,) = wait_until(lambda: sink.info("sink").waiting)
    last_line = system.cli("queue", "info", "sink").stdout.splitlines()[-1]
    assert last_line.split(maxsplit=2) == ["eager", "bulk", waiter.limit]
    wait_until(lambda: "'sink' is holding up 1 send" in system.cli("status").stdout)
    sink.recv(timeout=PATIENCE)
    blocked.result()
