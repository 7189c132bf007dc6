"""`ipcrt dead`."""

import json

import pytest

from support import wait_until


@pytest.fixture
def clerk(system):
    """An app with three dead letters: one expired in "jobs", and two were left behind by "gone"."""
    app = system.connect("clerk")
    app.declare("jobs")
    app.send("jobs", b"stale", ttl=0.001)
    wait_until(lambda: app.info("ipcrt.dead").depth == 1)
    with system.connect("gone"):
        app.send_many("gone", [b"one", b"two"])
        app.flush()
    wait_until(lambda: app.info("ipcrt.dead").depth == 3)
    return app


def test_dead_letters_are_listed_shown_and_dropped(system, clerk):
    listed = system.cli("dead", "ls", "--reason", "expired", "--json", check=True)
    (stale,) = json.loads(listed.stdout)
    assert (stale["body"], stale["dead"]["destination"]) == ("stale", "jobs")
    assert system.cli("dead", "ls").stdout.count("receiver_gone") == 2
    shown = system.cli("dead", "show", stale["id"]).stdout.split()
    assert {"expired", "clerk", "stale"} <= set(shown)

    assert system.cli("dead", "drop", "--force").returncode == 2
    assert system.cli("dead", "drop", "--all", input="").returncode == 2
    assert "Dropped 2" in system.cli("dead", "drop", "--queue", "gone", "--force").stdout
    assert [letter.body for letter in clerk.browse("ipcrt.dead")] == [b"stale"]


def test_retry_sends_what_it_can_and_keeps_the_rest(system, clerk):
    partly = system.cli("dead", "retry", "--all")
    assert (partly.returncode, partly.stdout) == (1, "Retried 1 dead letter.\n")
    assert clerk.info("ipcrt.dead").depth == 2
    system.cli("dead", "retry", "--reason", "receiver_gone", "--to", "jobs", check=True)
    retried = [(message.sender, message.body) for message in clerk.browse("jobs")]
    assert retried == [("clerk", b"stale"), ("clerk", b"one"), ("clerk", b"two")]
    assert clerk.info("ipcrt.dead").depth == 0
