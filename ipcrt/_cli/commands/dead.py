"""`ipcrt dead ...`: listing, showing, retrying and dropping dead letters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import typer

import ipcrt
from ipcrt._base import exit_codes, names
from ipcrt._base.names import DEAD_QUEUE
from ipcrt._cli import output, records
from ipcrt._cli.options import CountOption, ForceOption, HomeOption, JsonOption, confirm, group

_SHOWN_BODY_BYTES = 4096

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="From `ipcrt dead ls`.")]
Reason = Annotated[
    str | None, typer.Option("--reason", metavar="REASON", help="Only for this, such as expired.")
]
Queue = Annotated[
    str | None, typer.Option("--queue", metavar="PATTERN", help="Only those meant for this queue.")
]
All = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


@dataclass
class Selection:
    ids: list[str] | None
    reason: str | None
    queue: str | None
    everything: bool

    def __post_init__(self) -> None:
        if not (self.ids or self.reason or self.queue or self.everything):
            raise ValueError("say which dead letters: by id, --reason, --queue or --all")
        if self.queue is not None:
            names.check_pattern(self.queue, "--queue pattern")

    def letters(self, app: ipcrt.App) -> Iterator[ipcrt.Message]:
        ids = dict.fromkeys(self.ids or ())
        found = (_letter(app, id) for id in ids) if ids else app.browse(DEAD_QUEUE)
        return (letter for letter in found if self._fits(letter, app.system))

    def _fits(self, letter: ipcrt.Message, system: str) -> bool:
        assert letter.dead
        wanted = names.full_pattern("*" if self.queue is None else self.queue, system)
        destination = names.full_pattern(letter.dead.destination, system)
        return self.reason in (None, letter.dead.reason) and names.matches(wanted, destination)


def _letter(app: ipcrt.App, id: str) -> ipcrt.Message:
    for letter in app.browse(DEAD_QUEUE, id=id):
        return letter
    raise ipcrt.Error(f"no dead letter has the id {id}; `ipcrt dead ls` lists them")


def ls(
    ids: Ids = None,
    reason: Reason = None,
    queue: Queue = None,
    all: Annotated[bool, typer.Option("--all", hidden=True)] = True,
    count: CountOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """List the messages that could not be delivered.

    ipcrt dead ls
    ipcrt dead ls --reason expired --queue orders
    """
    with ipcrt.connect(home=home) as app:
        letters = islice(Selection(ids, reason, queue, all).letters(app), count)
        if json:
            records.say_records(letters)
            return
        output.say_table(("id", "time", "reason", "queue", "sender", "body"), map(_row, letters))


def _row(letter: ipcrt.Message) -> tuple[object, ...]:
    assert letter.dead
    death = output.moment(letter.dead.time), letter.dead.reason, letter.dead.destination
    return letter.id, *death, letter.sender, records.preview(letter)


def show(
    ids: Ids = None,
    reason: Reason = None,
    queue: Queue = None,
    all: All = False,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Show dead letters in full.

    ipcrt dead show ID
    ipcrt dead show --queue orders --json
    """
    selection = Selection(ids, reason, queue, all)
    with ipcrt.connect(home=home) as app:
        if json:
            records.say_records(selection.letters(app))
            return
        for letter in selection.letters(app):
            fields = records.record(letter)
            fields |= fields.pop("dead")
            fields |= {key: output.moment(fields[key]) for key in ("created", "expires", "time")}
            fields["path"] = " -> ".join(letter.path)
            for form in ("body", "body_base64", "value", "array"):
                fields.pop(form, None)
            body = records.preview(letter, _SHOWN_BODY_BYTES)
            output.say_fields(fields | {"body": body})
            output.say("")


def retry(
    ids: Ids = None,
    reason: Reason = None,
    queue: Queue = None,
    all: All = False,
    to: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send them here instead.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Send dead letters again, as from their first senders.

    One that cannot be sent stays where it is.

      ipcrt dead retry --queue orders
      ipcrt dead retry ID --to orders-by-hand
    """
    selection = Selection(ids, reason, queue, all)
    with ipcrt.connect(home=home) as app:
        # Listed first, since a letter that fails again would otherwise be retried for ever.
        chosen = [letter.id for letter in selection.letters(app)]
        _apply(app, chosen, "Retried", lambda id: app.retry(_letter(app, id), to))


def drop(
    ids: Ids = None,
    reason: Reason = None,
    queue: Queue = None,
    all: All = False,
    force: ForceOption = False,
    home: HomeOption = None,
) -> None:
    """Discard dead letters for good.

    ipcrt dead drop ID
    ipcrt dead drop --reason expired --force
    """
    selection = Selection(ids, reason, queue, all)
    with ipcrt.connect(home=home) as app:
        chosen = [letter.id for letter in selection.letters(app)]
        if chosen:
            confirm(f"discard {output.counted(len(chosen), 'dead letter')}", force)
        _apply(app, chosen, "Dropped", lambda id: app.recv(DEAD_QUEUE, id=id, timeout=0).ack())


def _apply(app: ipcrt.App, ids: list[str], verb: str, action: Callable[[str], object]) -> None:
    """Act on each letter, and carry on past those that fail for reasons of their own."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    failures = 0
    for id in track(ids, verb, console=console, transient=True, disable=not console.is_terminal):
        try:
            action(id)
        except (ipcrt.NoRuntime, ipcrt.StoreError, ipcrt.OutcomeUnknown):
            raise
        except ipcrt.Error as error:
            failures += 1
            output.note(f"{id}: {error}")
    app.flush()
    output.say(f"{verb} {output.counted(len(ids) - failures, 'dead letter')}.")
    if failures:
        raise typer.Exit(exit_codes.FAILURE)


program = group("Inspect, retry and drop dead letters.", ls, show, retry, drop)
