"""Mixed traffic among three linked systems, under every kind of fault, in rounds.

`IPCRT_SOAK_SECONDS` sets how long; `make soak DURATION=1800` runs it for half an hour.
"""

import collections
import contextlib
import os
import statistics
import time

import pytest

from soak.ledger import Ledger, broken_promises
from soak.world import World

SECONDS = float(os.environ.get("IPCRT_SOAK_SECONDS", 0))
ROUND_SECONDS = 8
MIN_ROUNDS_FOR_A_TREND = 30
SLACK = {"MiB of memory": 16, "descriptors": 8, "MiB of disk": 16}


@pytest.mark.skipif(not SECONDS, reason="`make soak` runs it")
@pytest.mark.timeout(SECONDS + 300)
def test_every_message_is_accounted_for_and_nothing_grows(tmp_path, rng):
    totals, footprints, end = collections.Counter(), [], time.monotonic() + SECONDS
    with contextlib.ExitStack() as stack:
        world = World(tmp_path, rng, stack)
        while time.monotonic() < end:
            events = world.play_round(ROUND_SECONDS)
            assert broken_promises(events) == {}, f"see {tmp_path / 'ledger'}"
            totals.update(
                {event: len(names) for event, names in events.items() if event != "fault"}
            )
            totals.update({name: len(times) for name, times in events["fault"].items()})
            footprints.append(world.footprint())
            print(f"round {len(footprints)}: {len(events['sent']):,} sent; hub {footprints[-1]}")
        for site in world.sites.values():
            assert "Traceback" not in site.log and "exited with status" not in site.log
    print(dict(totals))
    assert totals["got"] and totals["dead"] and totals["refused"]
    if len(footprints) >= MIN_ROUNDS_FOR_A_TREND:
        third = len(footprints) // 3
        for figure, slack in SLACK.items():
            middle, last = (
                statistics.median(each[figure] for each in part)
                for part in (footprints[third:-third], footprints[-third:])
            )
            print(f"{figure}: {middle} in the middle third, {last} in the last")
            assert last <= middle + slack


GOT = {"id": "a", "deliveries": 1, "priority": 4, "asked": 0}


@pytest.mark.parametrize(
    ("promise", "entries"),
    [
        ("lost", [("sent", "s/1", {})]),
        ("refused but there", [("refused", "s/1", {}), ("dead", "s/1", GOT)]),
        ("doubled", [("got", "s/1", GOT), ("got", "s/1", GOT)]),
        ("doubled", [("got", "s/1", GOT), ("got", "s/1", GOT | {"id": "b", "deliveries": 2})]),
        (
            "back after a flushed ack",
            [("flushed", "s/1", {}), ("got", "s/1", GOT | {"asked": 1e99})],
        ),
        ("out of order", [("got", "s/2", GOT), ("got", "s/1", GOT)]),
    ],
)
def test_checker_catches_each_broken_promise(tmp_path, promise, entries):
    ledger = Ledger(tmp_path / "ledger")
    for name in ("s/1", "s/2"):
        ledger.note("sending", name, to="ordered@hub", persistent=True, systems=["hub"])
    for event, name, fields in entries:
        ledger.note(event, name, **fields)
    assert broken_promises(ledger.read()) == {promise: ["s/1"]}
