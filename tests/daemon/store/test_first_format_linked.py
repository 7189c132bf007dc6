"""The data of two linked systems that version 0.1.0 wrote, after a kill and after a stop.

Never regenerate formats/1-linked.tar.xz. `write_sample`, run by that version, is how it was made.
"""

import contextlib
import struct
import tarfile
import time
from pathlib import Path

import pytest

import ipcrt
from daemon.links.network import Network
from daemon.store import kill_points
from daemon.store.helpers import DEAD, bodies, dead_letters, drain
from ipcrt._base.home import Home
from ipcrt._daemon.store.backup import back_up
from support import PATIENCE, clocks, wait_until

SAMPLE = Path(__file__).parent / "formats" / "1-linked.tar.xz"
IN_DOUBT = [b"in doubt %d" % number for number in range(6)]
WAITING = [b"waiting", bytes(range(256)) * 100]


def link_pair(network, **options):
    shop, depot = network.add("shop", **options), network.add("depot", **options)
    return shop, depot, network.link(shop, depot)


def write_sample():
    def save(ending):
        for site in (shop, depot):
            for path in (site.home / "data").glob("store.db*"):
                sample.add(path, f"{ending}/{site.name}/{path.name}")

    with contextlib.closing(Network()) as network, tarfile.open(SAMPLE, "w:xz") as sample:
        shop, depot, wire = link_pair(network)
        network.start()
        with shop.connect("till") as till, depot.connect("clerk") as clerk:
            clerk.declare("orders", size=70)
            clerk.declare("payments", max_deliveries=1)
            clerk.send("payments", b"refused")
            clerk.recv("payments").nack()
            clerk.send("payments", b"paid", key="order 17")
            dead_letters(clerk, 1)
            wire.back.silence()
            till.send_many("orders@depot", IN_DOUBT)
            for _ in range(3):  # Only the link's marks remember these.
                clerk.recv("orders", timeout=PATIENCE).ack()
            wait_until(lambda: clerk.info("orders").depth == 3)
            wire.sever()
            shop.wait_for_link("depot", "down")
            till.send_many("orders@depot", WAITING)
        for site in (shop, depot):
            site.kill()
        save("killed")
        for site in (shop, depot):
            site.start().stop()
        save("stopped")


def unpack(ending, name, home):
    (home / "data").mkdir(0o700, parents=True, exist_ok=True)
    with tarfile.open(SAMPLE) as sample:
        for member in sample:
            if member.name.startswith(f"{ending}/{name}/"):
                target = home / "data" / Path(member.name).name
                target.write_bytes(sample.extractfile(member).read())
    return Home(home)


@pytest.fixture
def on_the_day(tmp_path):
    """An environment in which the sample is a minute old, since keys and waiting mail expire."""
    env, shift = clocks.shiftable(tmp_path)
    with tarfile.open(SAMPLE) as sample:
        written = max(member.mtime for member in sample)
    shift.write_bytes(struct.pack("=q", int(written + 60 - time.time())))
    return env


@pytest.mark.parametrize("ending", ["killed", "stopped"])
def test_linked_homes_of_the_first_format_open_whole(ending, on_the_day):
    with contextlib.closing(Network()) as network:
        shop, depot, _ = link_pair(network, env=on_the_day)
        for site in (shop, depot):
            unpack(ending, site.name, site.home)
        network.start()
        shop.settle()
        clerk = depot.connect()
        assert clerk.info("orders").settings.size == 70
        orders = drain(clerk, "orders")
        assert [each.body for each in orders] == IN_DOUBT[3:] + WAITING
        assert {each.sender for each in orders} == {"till@shop"}
        clerk.send("payments", b"paid again", key="order 17")
        assert bodies(clerk, "payments") == [b"paid"]
        [letter] = clerk.browse(DEAD)
        assert (letter.body, letter.dead.reason) == (b"refused", "too_many_deliveries")
        assert shop.dead_letters() == []
        assert not [word for word in ("wiped", "restored") if word in shop.log + depot.log]


@pytest.mark.parametrize("ending", ["killed", "stopped"])
def test_the_migration_survives_a_kill_at_any_step(ending, tmp_path):
    home = unpack(ending, "depot", tmp_path / "home")
    homes = kill_points.homes_after_kills(kill_points.start_and_stop, home.path, tmp_path / "kills")
    before = kill_points.rows(home)
    assert all(before.values())
    assert len(homes) > 20
    for killed in homes:
        assert kill_points.rows(killed) == before, killed
        kill_points.start_and_stop(killed, lambda: None)
        assert kill_points.rows(killed) == before, killed
        assert Path(killed.store_path).read_bytes()[60:64] == (2).to_bytes(4), killed


@pytest.mark.parametrize("index_survives", [True, False])
def test_a_damaged_log_of_the_first_format_is_refused(tmp_path, index_survives):
    home = unpack("killed", "depot", tmp_path / "home")
    log = Path(f"{home.store_path}-wal")
    content = bytearray(log.read_bytes())
    content[-100 if index_survives else len(content) // 3] ^= 1
    log.write_bytes(content)
    if not index_survives:
        Path(f"{home.store_path}-shm").unlink()
    for _ in range(2):
        with pytest.raises(ipcrt.StoreError, match="ipcrt accept-loss"):
            back_up(home, tmp_path / "copy")


def test_a_backup_of_the_first_format_can_be_restored_over_a_newer_store(system):
    system.stop()
    (system.home / "data").rename(system.home / "data.old")
    unpack("stopped", "depot", system.home)
    assert bodies(system.start().connect(), "payments") == [b"paid"]
