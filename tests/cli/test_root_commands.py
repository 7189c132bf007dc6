"""Commands that root runs in the home of another user."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import ipcrt
from ipcrt import _config as config
from support import needs_root, wait_until
from support.children import popen
from support.namespaces import contained

pytestmark = needs_root

OWNER = 61007
FINGERPRINT = "sha256:" + "1" * 64
ADD_LINK = "link", "add", "depot", "--fingerprint", FINGERPRINT


@pytest.fixture
def folder():
    """Root's, and open to others, as pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o755)
        yield Path(path)


def give(*paths):
    for path in paths:
        os.chown(path, OWNER, OWNER, follow_symlinks=False)


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def fresh(make_system, folder):
    """A system whose home is empty, and belongs to the owner."""
    system = make_system(home=folder / "home")
    (system.home / "ipcrt.toml").unlink()
    give(system.home)
    return system


def test_first_commands_leave_only_the_owners_files(fresh):
    for command in ["id"], ["id", "--next"], ["id", "--switch"], ADD_LINK, ["check"], ["doctor"]:
        assert "ipcrt:" not in fresh.cli(*command).stderr.replace("ipcrt: 'depot' cannot be", "")
    assert list(config.load(fresh.home / "ipcrt.toml").link) == ["depot"]
    fresh.cli("link", "rm", "depot", check=True)
    assert owners(fresh.home) == {(OWNER, OWNER)}


def test_backup_leaves_the_home_and_the_copy_to_the_owner(system, make_system, folder):
    app = system.connect()
    app.declare("jobs")
    app.send("jobs", b"saved")
    system.close_apps()
    system.stop()
    give(system.home, *system.home.rglob("*"))
    system.cli("backup", copy := folder / "backups" / "monday", check=True)
    assert owners(system.home) == owners(copy) == {(OWNER, OWNER)}

    (roots := folder / "roots").mkdir()
    (system.home / "out").symlink_to(roots)
    refusal = system.cli("backup", system.home / "out" / "copy").stderr
    assert "Permission denied" in refusal
    assert f"acts as the home's owner, user {OWNER}" in refusal
    assert (owners(roots), list(roots.iterdir())) == ({(0, 0)}, [])


@pytest.mark.parametrize("name", ["ipcrt.toml", "data"])
def test_owners_links_lead_nowhere_that_the_owner_cannot_write(fresh, folder, name):
    (roots := folder / "roots").mkdir()
    (roots / "data").mkdir()
    (roots / "ipcrt.toml").write_text("# root's\n")
    (fresh.home / name).symlink_to(roots / name)
    give(fresh.home / name)
    assert fresh.cli(*ADD_LINK).returncode == os.EX_NOPERM
    assert sorted(path.name for path in roots.rglob("*")) == ["data", "ipcrt.toml"]
    assert (roots / "ipcrt.toml").read_text() == "# root's\n"
    assert stat.S_IMODE((roots / "data").stat().st_mode) & 0o055 == 0o055


@pytest.mark.parametrize("home_owner", [OWNER, 0])
def test_edit_keeps_a_file_that_is_roots(fresh, home_owner):
    fresh.configure("# root's\n")
    os.chown(path := fresh.home / "ipcrt.toml", 0, OWNER)
    path.chmod(0o640)
    for name in "data", "run":
        (fresh.home / name).mkdir()
        give(fresh.home / name)
    os.chown(fresh.home, home_owner, home_owner)
    fresh.cli(*ADD_LINK, check=True)
    found = path.stat()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (0, OWNER, 0o640)
    assert list(config.load(path).link) == ["depot"]
    assert owners(fresh.home / "data") == {(OWNER, OWNER)}


def test_check_reads_roots_own_file_and_explains_for_root(fresh, tmp_path):
    (draft := tmp_path / "draft.toml").write_text('[[allow]]\nuser = "root"\nsend = ["jobs"]')
    draft.chmod(0o600)
    assert "[[allow]] number 1" in fresh.cli("check", draft, "--explain", "jobs").stdout


def readable_python(folder):
    """A command prefix for a view in which others can reach this Python and this ipcrt."""
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, ipcrt.__path__[0])}
    closed = {top for path in needed for top in path.parents if not top.stat().st_mode & 0o001}
    steps = ["true"]
    for number, top in enumerate(sorted(closed)):
        (aside := folder / f"view-{number}").mkdir()
        steps += [f"mount --rbind '{top}' '{aside}'", f"mount -t tmpfs -o mode=755 none '{top}'"]
        for name in {path.relative_to(top).parts[0] for path in needed if top in path.parents}:
            steps += [f"mkdir '{top / name}'", f"mount --rbind '{aside / name}' '{top / name}'"]
    return contained(" && ".join(steps))


def test_system_that_root_serves_is_the_owners_and_root_is_under_its_rules(fresh, folder):
    fresh.configure(
        '[queue.jobs]\ntriggers = [{ on = "first", run = ["sh", "-c", "grep ^[UG]id '
        '/proc/self/status > ids; mv ids ran"] }]\n'
        '[queue.wages]\n[[allow]]\nuser = "root"\nsend = ["jobs"]\n'
    )
    command = [*readable_python(folder), sys.executable, "-m", "ipcrt", "serve"]
    with popen([*command, "--home", fresh.home], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("serving" in line for line in server.stderr)
            fresh.cli("send", "jobs", "x", check=True)
            for denied in ["send", "wages", "x"], ["reload"], ["stop"]:
                assert fresh.cli(*denied).returncode == os.EX_NOPERM
            assert "not running" not in fresh.cli(*ADD_LINK, check=True).stdout
            wait_until((fresh.home / "ran").exists)
        finally:
            for supervisor in psutil.Process(server.pid).children():
                supervisor.terminate()
    assert set((fresh.home / "ran").read_text().split()) == {"Uid:", "Gid:", str(OWNER)}
    assert owners(fresh.home / "data") == {(OWNER, OWNER)}


def test_accept_loss_leaves_the_store_to_the_owner(system):
    system.connect().declare("jobs")
    system.kill()
    (system.home / "data" / "store.db-wal").unlink()
    give(system.home, *system.home.rglob("*"))
    assert "damaged files" in system.cli("accept-loss", check=True).stdout
    assert owners(system.home) == {(OWNER, OWNER)}
