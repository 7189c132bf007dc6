"""`ipcrt id`, `ipcrt link` and `ipcrt ping`."""

import json
import os
import re
import stat
from pathlib import Path

import pytest

from daemon.links.network import deliver
from ipcrt import _config as config
from ipcrt._base.home import Home
from ipcrt._config.editing import Editor, locked
from support import PATIENCE, Background, wait_until

FIRST, SECOND = "sha256:" + "1" * 64, "sha256:" + "2" * 64

COMMENTED = f"""\
# Où: the till room.
system = "shop"  # not the host's name

[link.hub]
fingerprint = "{FIRST}"

# Only for the night shift.
[queue.jobs]

[route]
plant = ["hub"]

[[allow]]
system = "hub"
send = ["*"]

# The web server.
[[allow]]
user = 0
"""
INLINE = f"""\
system = "shop"
link = {{ hub = {{ fingerprint = "{FIRST}" }} }}
route.plant = ["hub"]
allow = [{{ system = "hub", send = ["*"] }}, {{ user = 0 }}]"""


def report(system, *args):
    return json.loads(system.cli(*args, "--json", check=True).stdout)


def test_racing_first_uses_make_one_private_key(make_system):
    system = make_system()
    racers = [Background(system.cli, "id", check=True) for _ in range(3)]
    [printed] = {racer.result().stdout for racer in racers}
    assert re.fullmatch(r"sha256:[0-9a-f]{64}\n", printed)
    assert stat.S_IMODE((system.home / "data" / "key.pem").stat().st_mode) == 0o600


def test_commands_that_run_at_once_lose_no_edit(system):
    def add(number):
        return system.cli("link", "add", f"s{number}", "--fingerprint", f"sha256:{number:064x}")

    add(0).check_returncode()
    commands = [Background(add, number) for number in range(1, 6)]
    commands.append(Background(system.cli, "link", "rm", "s0"))
    assert [command.result().returncode for command in commands] == [0] * 6
    for name in "ipcrt.toml", "data/accepted.toml":
        assert sorted(config.load(system.home / name).link) == ["s1", "s2", "s3", "s4", "s5"]


def test_commands_wait_for_an_edit_and_then_see_its_result(make_system):
    system = make_system(COMMENTED)
    announced = system.cli("id", "--next", check=True).stdout
    with locked(Home(system.home)):
        commands = [
            Background(system.cli, *arguments)
            for arguments in (["id", "--switch"], ["id", "--switch"], ["link", "rm", "hub"])
        ]
        lock = f":{(system.home / 'data' / 'edit.lock').stat().st_ino} "
        wait_until(lambda: Path("/proc/locks").read_text().count(lock) == 1 + len(commands))
        system.configure(COMMENTED + "[queue.added]\n")
    assert sorted(command.result().returncode for command in commands) == [0, 0, 1]
    assert system.cli("id").stdout == announced
    after = config.load(system.home / "ipcrt.toml")
    assert (after.link, list(after.queue)) == ({}, ["jobs", "added"])


def test_damaged_key_is_reported_and_not_replaced(make_system):
    system = make_system()
    (system.home / "data").mkdir()
    (key := system.home / "data" / "key.pem").write_text("oops")
    result = system.cli("id")
    assert (result.returncode, key.read_text()) == (os.EX_CONFIG, "oops")
    assert "key.pem is damaged" in result.stderr


@pytest.mark.parametrize(
    "saved",
    [COMMENTED, "\ufeff" + COMMENTED.replace("\n", "\r\n").rstrip(), INLINE],
    ids=["plain", "notepad", "inline"],
)
def test_edits_keep_the_rest_of_the_file(tmp_path, saved):
    (real := tmp_path / "real.toml").write_bytes(saved.encode())
    real.chmod(0o640)
    (path := tmp_path / "ipcrt.toml").symlink_to(real)
    editor = Editor(str(path))
    editor.set_link('eu."depot"', {"fingerprint": SECOND})
    editor.set_listen("[::1]:7401")
    editor.add_hop("plant", 'eu."depot"')
    editor.allow('eu."depot"', ["orders"])
    editor.save()
    editor = Editor(str(path))
    editor.remove_link("hub")
    editor.save()

    after, text = config.load(real), real.read_bytes().decode()
    assert (list(after.link), after.route) == (['eu."depot"'], {"plant": ['eu."depot"']})
    assert after.allow == [config.Allow(user=0), config.Allow(system='eu."depot"', send=["orders"])]
    assert (after.bridge.listen, after.queue) == ("[::1]:7401", editor.before.queue)
    assert re.findall(r"#[^\r\n]*", text) == re.findall(r"#[^\r\n]*", saved)
    assert (text[0], text.count("\r\n")) == (saved[0], text.count("\n") * ("\r" in saved))
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_rules_can_be_appended_after_the_last_one_is_removed(tmp_path):
    rule = '[[allow]]\nsystem = "hub"\nsend = ["*"]\n'
    (path := tmp_path / "ipcrt.toml").write_text(f'[link.hub]\nfingerprint = "{FIRST}"\n{rule}')
    editor = Editor(str(path))
    editor.remove_link("hub")
    editor.save()
    path.write_text(path.read_text() + rule)
    assert config.load(path).allow == [config.Allow(system="hub", send=["*"])]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("add depot", "needs --fingerprint"),
        ("add depot --fingerprint sha256:12", "is not a fingerprint"),
        (f"add depot --fingerprint {FIRST}", "have the same fingerprint"),
        (f"add depot --fingerprint {SECOND} --address ::1", "is not an address"),
        (f"add shop --fingerprint {SECOND}", "two systems cannot have one name"),
        ("rm depot", "has no link 'depot'"),
    ],
)
def test_mistake_changes_nothing(make_system, arguments, words):
    system = make_system(COMMENTED)
    result = system.cli("link", *arguments.split())
    assert result.returncode in (1, 2)
    assert words in result.stderr
    assert (system.home / "ipcrt.toml").read_text() == COMMENTED


def test_check_explains_which_links_a_message_would_take(make_system):
    system = make_system(COMMENTED + '[system_alias]\nworks = "plant"')
    explained = report(system, "check", "--explain", "jobs@works")
    assert (explained["route"], explained["via"]) == (["jobs@works", "jobs@plant"], ["hub"])
    unknown = system.cli("check", "--explain", "jobs@moon")
    assert unknown.returncode == 1
    assert "no [link] or [route] leads to 'moon'" in unknown.stdout


def test_running_systems_are_linked_and_parted_by_commands_alone(empty_network):
    shop, depot = (empty_network.add(name) for name in ("shop", "depot"))
    for site in (shop, depot):
        site.configure(f'system = "{site.name}"\n[queue.orders]\n[queue.wages]')
        site.start()
    assert report(shop, "status")["pids"]["bridge_manager"] is None

    address = f"127.0.0.1:{depot.port}"
    for site, other, *options in (
        (depot, shop, "--listen", address, "--allow", "ord*"),
        (shop, depot, "--address", address),
    ):
        site.cli(
            "link", "add", other.name, "--fingerprint", other.fingerprint, *options, check=True
        )
    deliver(till := shop.connect("till"), "orders@depot")
    received = report(depot, "recv", "orders", "--count", "1")
    assert (received["sender"], received["path"]) == ("till@shop", ["shop", "depot"])
    assert "is not on this system" in shop.cli("recv", "orders@depot").stderr
    assert shop.cli("send", "wages@depot", "x", "--confirm", "arrived").returncode != 0
    assert "shop -> depot" in shop.cli("ping", "depot", "--timeout", PATIENCE).stdout
    assert re.search(r"^depot +up ", shop.cli("link", "ls").stdout, re.MULTILINE)
    status = report(shop, "status")
    assert [(link["name"], link["state"]) for link in status["links"]] == [("depot", "up")]
    assert status["pids"]["bridge_manager"] in [process.pid for process in shop.processes()]

    depot.cli("link", "rm", "shop", check=True)
    shop.wait_for_link("depot", "down")
    assert shop.cli("ping", "depot", "--timeout", "50ms").returncode == os.EX_TEMPFAIL
    till.send("orders@depot", b"stranded")
    till.flush()
    assert "1 message waiting" in shop.cli("link", "rm", "depot", input="").stderr
    shop.cli("link", "rm", "depot", "--force", check=True)
    wait_until(lambda: len(shop.processes()) == 2, "the bridge manager to go")
    assert "error" not in shop.log
    assert "disconnected" not in depot.log
