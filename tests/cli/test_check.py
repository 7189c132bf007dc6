"""`ipcrt check`, and `ipcrt reload` of what it refuses."""

import os

import pytest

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


def test_check_explains_a_send_by_a_stomp_login(make_system):
    rules = '[[allow]]\nlogin = "shop"\nsend = ["orders"]'
    system = make_system(f'[stomp.login.shop]\npassword_file = "word"\n{rules}')
    assert (
        "[[allow]] number 1" in system.cli("check", "--explain", "orders", "--login", "shop").stdout
    )
    assert system.cli("check", "--explain", "vault", "--login", "shop").returncode == 77
    assert "no [stomp.login]" in system.cli("check", "--explain", "x", "--login", "shpo").stderr
