"""A stream of persistent messages through random faults at either end and in between.

`IPCRT_TEST_FAULTS` sets how many faults, with 1,000 messages to each. `make test-links` runs 100.
`IPCRT_TEST_DISTANT` adds delay and loss.
"""

import contextlib
import itertools
import os
import queue
import time
from functools import partial

import pytest

import ipcrt
from daemon.links import topologies
from support import Background, wait_until
from support.traffic import numbered

TOPOLOGY = (
    topologies.distant_diamond if os.environ.get("IPCRT_TEST_DISTANT") else topologies.diamond
)
FAULTS = int(os.environ.get("IPCRT_TEST_FAULTS", 8))
PER_FAULT, PER_COMMIT = 1000, 20
RECOVERY_SECONDS = 60


def body_of(number):
    return numbered(number, 600_000 if number % 997 == 0 else 1024)


def send_surely(app, numbers):
    """Keys make it safe to send again whatever a crash of the shop left in doubt."""
    while True:
        with contextlib.suppress(ipcrt.OutcomeUnknown, ipcrt.NoRuntime):
            with app.transaction() as transaction:
                for number in numbers:
                    options = {"persistent": True, "key": f"{app.name} {number}"}
                    transaction.send("orders@depot", body_of(number), **options)
            return


def send_rounds(app, rounds):
    for first in iter(rounds.get, None):
        for start in range(first, first + PER_FAULT, PER_COMMIT):
            send_surely(app, range(start, start + PER_COMMIT))


def cut(wire):
    """Whatever enters the wire in its last moments is lost."""
    wire.back.silence()
    time.sleep(0.02)
    wire.cut()
    wire.mend()


def faults_of(network):
    faults = {f"cut {ends}": partial(cut, wire) for ends, wire in network.wires.items()}
    for name, site in network.sites.items():
        faults[f"kill {name}"] = partial(site.restart, kill=True)
        faults[f"kill the dispatcher of {name}"] = site.kill_dispatcher
        faults[f"kill the bridge manager of {name}"] = site.kill_bridge_manager
    return faults


def choose(rng, names):
    """Each fault comes once before any comes again."""
    chosen = []
    while len(chosen) < FAULTS:
        chosen += rng.sample(names, len(names))
    return chosen[:FAULTS]


@pytest.mark.timeout(90 + 10 * FAULTS)
def test_nothing_is_lost_doubled_or_reordered(network, shop, clerk, rng):
    def wait_for_arrivals(count):
        def arrived():
            return clerk.info("orders").depth >= count or not sending.still_running()

        wait_until(arrived, f"{count} messages", RECOVERY_SECONDS)

    faults, rounds, total = faults_of(network), queue.SimpleQueue(), FAULTS * PER_FAULT
    sending = Background(send_rounds, shop.connect(), rounds)
    for first, name in zip(itertools.count(0, PER_FAULT), choose(rng, list(faults))):
        rounds.put(first)
        wait_for_arrivals(first + rng.randrange(1, PER_FAULT // 2))
        print(name)
        faults[name]()
    rounds.put(None)
    sending.result(RECOVERY_SECONDS)
    shop.settle(RECOVERY_SECONDS)

    # Nothing is consumed until now, since a crash may rightly deliver an unflushed ack again.
    assert clerk.info("orders").depth == total
    for number in range(total):
        with clerk.recv("orders", timeout=0) as message:
            assert message.body == body_of(number)
    assert [site.dead_letters() for site in network.sites.values()] == [[]] * 4
