"""What all commands share: help, completion and exit codes."""

import os
import subprocess
import sys

import pytest
import typer.main

from ipcrt._cli.program import program
from support.paths import CHECKOUT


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
