"""The real link protocol among four simulated systems.

IPCRT_SEED=N replays one seed and prints all that happens. IPCRT_SEEDS=N sets how many are run.
"""

import os
from collections import Counter

import pytest
from msgspec import structs

from ipcrt._daemon.links.protocol import inbound, outbound

from .intake import Intake
from .world import World

REPLAY = os.environ.get("IPCRT_SEED")
SEEDS = [int(REPLAY)] if REPLAY else range(int(os.environ.get("IPCRT_SEEDS", 1000)))
SHARES = 4


def play(seed):
    with pytest.MonkeyPatch.context() as patch:
        if seed % 3 == 0:  # So that this little traffic meets the limits.
            patch.setattr(outbound, "WINDOW_BYTES", 5000)
            patch.setattr(inbound, "MAX_BUFFERED", 6000)
            patch.setattr(inbound, "_MAX_REFUSALS", 2)
        try:
            world = World(seed, verbose=bool(REPLAY))
            world.play()
        except Exception as error:
            error.add_note(f"Replay it with: IPCRT_SEED={seed} pytest {__file__} -k nothing_is")
            raise
    return world.seen


@pytest.mark.parametrize("share", range(min(SHARES, len(SEEDS))))
def test_nothing_is_lost_doubled_or_reordered_and_every_backlog_drains(share):
    assert sum(play(seed)["arrived"] for seed in SEEDS[share::SHARES]) or REPLAY


def test_the_seeds_reach_every_kind_of_trouble():
    seen = sum(map(play, range(60)), Counter())
    outcomes = {"arrived", "denied", "no_such_queue", "no_route", "unreachable"}
    trouble = {"restart", "failed commit", "full pool", "large", "path of 3", "mark retired"}
    assert outcomes | trouble <= set(seen)


def test_a_seed_replays_exactly(capsys):
    def story():
        World(7, verbose=True).play()
        return [line.split("<memory")[0] for line in capsys.readouterr().out.splitlines()]

    assert story() == story()


def test_it_fails_without_duplicate_detection(monkeypatch):
    def forgetful(self, data, path):
        self.mark = structs.replace(self.mark, through=min(self.mark.through, data.first - 1))
        on_data(self, data, path)

    on_data = inbound.InboundStream._on_data
    monkeypatch.setattr(inbound.InboundStream, "_on_data", forgetful)
    with pytest.raises(AssertionError, match="doubled"):
        for seed in range(100):
            play(seed)


def test_it_fails_without_duplicate_detection_inside_a_batch(monkeypatch):
    monkeypatch.setattr(Intake, "is_duplicate", staticmethod(lambda number, through: False))
    with pytest.raises(AssertionError, match="doubled"):
        for seed in range(100):
            play(seed)
