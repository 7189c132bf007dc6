"""The options that several commands share, and how a function becomes a command."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from ipcrt._base import owner
from ipcrt._base.home import Home
from ipcrt._protocol.settings import parse_seconds

HomeOption = Annotated[
    str | None,
    typer.Option(
        "--home", metavar="FOLDER", help="The system's home; else IPCRT_HOME, else your default."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON, for scripts.")]
ForceOption = Annotated[bool, typer.Option("--force", "-f", help="Do not ask first.")]
QueueArgument = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]
NameOption = Annotated[
    str | None, typer.Option("--name", metavar="APP", help="Connect under this name.")
]
SenderFilter = Annotated[
    str | None, typer.Option("--sender", metavar="PATTERN", help="Only messages from this app.")
]
TypeFilter = Annotated[
    str | None, typer.Option("--type", metavar="PATTERN", help="Only messages of this type.")
]
CountOption = Annotated[
    int | None, typer.Option("--count", "-n", min=1, metavar="N", help="Stop after so many.")
]


Command = Callable[..., None]
_AS_OWNER: set[Command] = set()


def as_owner(command: Command) -> Command:
    """Mark a command that opens a home's files: run by root, it acts as the home's owner.

    In the others, which only ask a running system, root stays root for the policy to judge.
    """
    _AS_OWNER.add(command)
    return command


def _with_right_user(command: Command) -> Command:
    @functools.wraps(command)
    def run(home: str | None, **options: Any) -> None:
        located = Home.locate(home)
        if command in _AS_OWNER or located.is_default:  # Connecting starts the default home.
            owner.become(located)
        command(home=None if located.is_default else located.path, **options)

    return run


def group(summary: str, *commands: Command) -> typer.Typer:
    """A command for each function. Its docstring is its help, ending in an example or more."""
    program = typer.Typer(
        help=summary,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in commands:
        text, _, examples = (inspect.getdoc(command) or "").rpartition("\n\n")
        program.command(help=text, epilog=f"\b\nExamples:\n{examples}")(_with_right_user(command))
    return program


def seconds(text: str | None) -> float | None:
    return None if text is None else parse_seconds(text)


def key_values(pairs: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for pair in pairs:
        key, equals, found[key] = pair.partition("=")
        if not (key and equals):
            raise ValueError(f"{option} takes KEY=VALUE, not {pair!r}")
    return found


def confirm(action: str, force: bool) -> None:
    """Return only if the user agrees to `action`, at the terminal or with --force."""
    if force:
        return
    if not sys.stdin.isatty():
        raise ValueError(f"this would {action}; add --force to go ahead")
    typer.confirm(f"This will {action}. Go ahead?", abort=True, err=True)
