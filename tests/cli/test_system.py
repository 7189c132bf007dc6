"""The commands about the whole system, and the manners that all commands share."""

import json
import os
import re
import subprocess
import sys

import pytest
import typer.main

from ipcrt._cli.commands import program
from support import PATIENCE, Background, wait_until
from support.children import freeze
from support.paths import CHECKOUT

RULES = """
system = "shop"
[alias]
till = "cash"
[[allow]]
user = 61001
names = ["web"]
send = ["till"]
[[deny]]
app = "guest"
send = ["cash"]
"""


def leaf_commands(command=None, words=()):
    command = command or typer.main.get_command(program)
    if not hasattr(command, "commands"):
        yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaf_commands(inner, (*words, name))


def test_every_command_has_examples_takes_a_home_and_is_in_the_reference():
    reference = (CHECKOUT / "docs" / "commands.md").read_text()
    for name, command in leaf_commands():
        options = {word for option in command.params for word in option.opts if word[0] == "-"}
        assert f"ipcrt {name}" in command.epilog
        assert "--home" in options
        assert [word for word in (f"`{name}", *options) if word not in reference] == []


def test_shell_completion_offers_commands():
    request = {"_IPCRT_COMPLETE": "complete_bash", "COMP_WORDS": "ipcrt queue p", "COMP_CWORD": "2"}
    offered = subprocess.check_output([sys.executable, "-m", "ipcrt"], env=os.environ | request)
    assert offered.split() == [b"purge"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("send nobody hi", 1, "'nobody'"),
        ("send a*b hi", 2, "cannot contain '*'"),
        ("send x hi --header oops", 2, "KEY=VALUE"),
        ("recv x --timeout soon", 2, "'soon'"),
        ("queue add x --when-full drop-oldest", 2, "did you mean 'drop_oldest'?"),
        ("dead show " + "0" * 32, 1, "no dead letter"),
        ("status --jsno", 2, "--json"),
    ],
)
def test_mistake_gets_an_exit_code_and_no_traceback(shared, arguments, code, words):
    result = shared.cli(*arguments.split())
    assert (result.returncode, result.stdout) == (code, "")
    assert words in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("arguments", ["status", "stop", "send a b"])
def test_no_runtime_says_what_to_run(make_system, arguments):
    result = make_system().cli(*arguments.split())
    assert result.returncode == os.EX_UNAVAILABLE
    assert "ipcrt serve" in result.stderr


def test_serve_status_and_stop(make_system):
    system = make_system('system = "shop"')
    serving = Background(system.cli, "serve")
    try:
        status = json.loads(system.cli("status", "--wait", PATIENCE, "--json").stdout)
    finally:
        stopped = system.cli("stop")
    running = {name for name, pid in status["pids"].items() if pid}
    assert (status["system"], running) == ("shop", {"supervisor", "dispatcher"})
    assert (stopped.returncode, serving.result().returncode) == (0, 0)


def test_status_shows_apps_while_the_dispatcher_is_stuck(system):
    system.connect("printer")
    wait_until(lambda: "printer" in [app.name for app in system.counters().apps])
    dispatcher = system.dispatcher
    freeze(dispatcher.pid)
    try:
        shown = system.cli("status").stdout
    finally:
        dispatcher.resume()
    assert f"pid {dispatcher.pid}, stopped" in shown
    assert re.search(rf"^printer +{os.getpid()} ", shown, re.MULTILINE)


def test_status_does_without_the_slow_libraries(shared):
    imports = shared.cli("status", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "ipcrt._protocol.counters" in imports
    assert not re.search(r"typer|rich\.console|ipcrt\.dispatcher", imports)


def test_reload_of_a_bad_file_leaves_the_rules_in_force(system):
    system.connect("cash")
    system.configure(RULES.replace('system = "shop"', ""))
    system.cli("reload", check=True)
    system.configure("[[denny]]")
    for command in ("reload", "check"):
        result = system.cli(command)
        assert result.returncode == os.EX_CONFIG
        assert "did you mean 'deny'?" in result.stderr
    denied = system.cli("send", "till", "hi", "--name", "guest")
    assert denied.returncode == os.EX_NOPERM
    assert "[[deny]] number 1" in denied.stderr


@pytest.mark.parametrize(
    ("sender", "code", "words"),
    [
        ("--user 61001 --app web", 0, "Allowed: [[allow]] number 1"),
        ("--user 61001 --app other", os.EX_NOPERM, "may not connect under that name"),
        ("--app guest", os.EX_NOPERM, "[[deny]] number 1"),
        ("", 0, "runs the system"),
    ],
)
def test_check_explains_a_send_with_nothing_running(make_system, sender, code, words):
    result = make_system(RULES).cli("check", "--explain", "till", *sender.split())
    assert result.returncode == code
    assert words in result.stdout
    assert "Route: till -> cash" in result.stdout


def test_backup_can_be_restored(system, make_system, tmp_path):
    app = system.connect()
    app.declare("jobs")
    app.send("jobs", b"saved")
    system.cli("backup", "copy", cwd=tmp_path, check=True)
    restored = make_system(home=tmp_path / "copy")
    assert restored.start().connect().recv("jobs", timeout=PATIENCE).body == b"saved"


def test_demo_shows_an_exchange_a_refusal_and_a_rate(make_system):
    demo = make_system().cli("demo", timeout=60)
    assert (demo.returncode, demo.stderr) == (0, "")
    parts = "printed invoice 17", "[[deny]] number 1", "water the", "messages a second"
    for words in (*parts, "b'5 barrels' from kiosk@demo, by demo -> depot"):
        assert words in demo.stdout


def test_check_explains_a_send_by_a_stomp_login(make_system):
    rules = '[[allow]]\nlogin = "shop"\nsend = ["orders"]'
    system = make_system(f'[stomp.login.shop]\npassword_file = "word"\n{rules}')
    assert (
        "[[allow]] number 1" in system.cli("check", "--explain", "orders", "--login", "shop").stdout
    )
    assert system.cli("check", "--explain", "vault", "--login", "shop").returncode == 77
    assert "no [stomp.login]" in system.cli("check", "--explain", "x", "--login", "shpo").stderr
