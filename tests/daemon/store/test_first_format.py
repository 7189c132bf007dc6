"""A store written by version 0.1.0, which every later version must open whole.

Never regenerate formats/1.db.gz: a new format gets a new file. `write_sample` is how it was made.
"""

import gzip
from pathlib import Path

import ipcrt
from daemon.store.helpers import DEAD, bodies, dead_letters, drain

SAMPLE = Path(__file__).parent / "formats" / "1.db.gz"
CONFIG = 'system = "shop"'
LARGE = bytes(range(256)) * 5000
LIMITS = [ipcrt.Limit(sender="*", type="status", max=1, when_full="drop_oldest")]
DETAILS = {"type": "invoice", "headers": {"total": 17, "to": "Zoë"}, "correlation_id": "order 9"}
CENTURY = 99 * 365 * 86400


def write_sample(system):
    with system.connect("billing") as app:
        app.declare("jobs", size=50, limits=LIMITS, retry_delay=0)
        app.declare("answers")
        app.send_many("jobs", [b"acked", b"nacked twice", b""])
        app.recv("jobs").ack()
        for _ in range(2):
            app.recv("jobs").nack()
            app.flush()
        app.send("jobs", b"detailed", priority=9, ttl=CENTURY, key="k", **DETAILS)
        app.send("jobs", LARGE, priority=0, confirm="consumed", confirm_to="answers")
        app.send("jobs", b"expired", ttl=0.01)
        dead_letters(app, 1)
    system.stop()
    SAMPLE.write_bytes(gzip.compress((system.home / "data" / "store.db").read_bytes(), mtime=0))


def test_a_store_of_the_first_format_opens_whole(make_system):
    system = make_system(CONFIG)
    (system.home / "data").mkdir(mode=0o700)
    (system.home / "data" / "store.db").write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    app = system.start().connect()
    settings = app.info("jobs").settings
    assert (settings.size, settings.limits) == (50, LIMITS)

    detailed, nacked, empty, large = messages = drain(app, "jobs")
    assert [each.body for each in messages] == [b"detailed", b"nacked twice", b"", LARGE]
    assert {(each.sender, each.to, each.persistent) for each in messages} == {
        ("billing", "jobs", True)
    }
    assert {name: getattr(detailed, name) for name in DETAILS} == DETAILS
    assert (detailed.priority, round(detailed.expires - detailed.created)) == (9, CENTURY)
    assert (nacked.deliveries, empty.deliveries) == (3, 1)
    assert [answer.correlation_id for answer in app.browse("answers")] == [large.id]

    [letter] = app.browse(DEAD)
    assert (letter.dead.reason, letter.dead.destination) == ("expired", "jobs")
    app.retry(letter)
    assert bodies(app, "jobs") == [b"expired"]
