"""`ipcrt queue ...`: listing, declaring, changing and emptying queues."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import msgspec
import typer

import ipcrt
from ipcrt._cli import output, records
from ipcrt._cli.options import (
    Command,
    CountOption,
    ForceOption,
    HomeOption,
    JsonOption,
    QueueArgument,
    SenderFilter,
    TypeFilter,
    confirm,
    group,
    key_values,
)
from ipcrt._config.mistakes import describe_mistake
from ipcrt._protocol.settings import QueueSettings


def ls(home: HomeOption = None, json: JsonOption = False) -> None:
    """List the queues.

    ipcrt queue ls
    """
    with ipcrt.connect(home=home) as app:
        queues = list(_visible_queues(app))
    if json:
        output.say_json_list(queues)
        return
    output.say_table(
        ("queue", "kind", "depth", "size", "unacked", "consumers", "blocked"),
        (
            (q.name, q.kind, q.depth, q.settings.size, q.unacked, q.consumers, len(q.waiting))
            for q in queues
        ),
    )


def _visible_queues(app: ipcrt.App) -> Iterator[ipcrt.QueueInfo]:
    for name in sorted(set(app.queues()) - {app.name}):
        with suppress(ipcrt.NoSuchQueue, ipcrt.Denied, ipcrt.Conflict):  # A broker's has no info.
            yield app.info(name)


def info(queue: QueueArgument, home: HomeOption = None, json: JsonOption = False) -> None:
    """Show a queue, and which limit is holding up which sender.

    ipcrt queue info jobs
    """
    with ipcrt.connect(home=home) as app:
        state = app.info(queue)
    if json:
        output.say_json(state)
        return
    fields = msgspec.structs.asdict(state) | state.settings.given()
    del fields["settings"], fields["waiting"]
    output.say_fields(fields | {key: output.size(fields[key]) for key in ("bytes", "max_bytes")})
    if state.waiting:
        output.say("")
        rows = ((waiter.sender, waiter.type, waiter.limit) for waiter in state.waiting)
        output.say_table(("blocked sender", "type", "held up by"), rows)


def _option(kind: Any, help: str, metavar: str | None = None, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=help)]


# The options of `add` and `alter`, each under the name of its field in QueueSettings.
_SETTINGS = {
    "size": _option(str, 'How many messages it holds, or "unlimited".', "N"),
    "max_bytes": _option(str, "How many bytes it holds, such as 64MiB.", "SIZE"),
    "when_full": _option(str, "block, drop_oldest, drop_newest or reject.", "STRATEGY"),
    "limits": _option(list[str], "A narrower limit; may be repeated.", "KEY=VALUE,...", "--limit"),
    "persistent": _option(bool, "Keep messages on disk (yes)."),
    "ttl": _option(str, "A message's lifetime.", "SECONDS"),
    "on_expiry": _option(str, "dead_letter (the default) or discard.", "ACTION"),
    "keep_dropped": _option(bool, "Dead-letter drops (no)."),
    "max_deliveries": _option(int, "Deliveries before a message is dead-lettered.", "N"),
    "retry_delay": _option(str, "The first wait after a nack.", "SECONDS"),
}


def _with_settings(command: Command) -> Command:
    """Show typer the `_SETTINGS` in place of the command's `**options`."""
    queue, *others, _ = inspect.signature(command).parameters.values()
    options = [queue.replace(name=k, annotation=v, default=None) for k, v in _SETTINGS.items()]
    vars(command)["__signature__"] = inspect.Signature([queue, *options, *others])
    return command


@_with_settings
def add(queue: QueueArgument, home: HomeOption = None, **options: Any) -> None:
    """Declare a standing queue.

    It does nothing if the queue exists with these settings, and fails if they differ.

      ipcrt queue add jobs
      ipcrt queue add readings --size 100 --when-full drop_oldest --no-persistent
      ipcrt queue add orders --limit 'sender=*,max=1000'
    """
    given = _settings_given(options)
    with ipcrt.connect(home=home) as app:
        app.declare(queue, **given)
    output.say(f"Declared {queue!r}.")


@_with_settings
def alter(
    queue: QueueArgument,
    reset: Annotated[
        list[str] | None,
        typer.Option(metavar="SETTING", help="Put it back to its default; may be repeated."),
    ] = None,
    home: HomeOption = None,
    **options: Any,
) -> None:
    """Change a queue's settings, and keep its messages.

    The settings not given stay. --limit replaces all the limits.

      ipcrt queue alter jobs --size 5000
      ipcrt queue alter jobs --reset ttl --reset limits
    """
    given = _settings_given(options)
    defaults = dict.fromkeys(setting.replace("-", "_") for setting in reset or ())
    if mistake := describe_mistake(defaults, QueueSettings):
        raise ValueError(f"--reset: {mistake}")
    if both := given.keys() & defaults.keys():
        raise ValueError(f"{min(both)!r} is both given and reset")
    if not (given or defaults):
        raise ValueError("give a setting to change, such as --size; --help lists them")
    with ipcrt.connect(home=home) as app:
        app.alter(queue, **given, **defaults)
    output.say(f"Altered {queue!r}.")


def _settings_given(options: dict[str, Any]) -> dict[str, Any]:
    options["size"] = options["size"] and _number_if_any(options["size"])
    options["limits"] = [_parse_limit(text) for text in options["limits"] or ()] or None
    given = {key: value for key, value in options.items() if value is not None}
    if mistake := describe_mistake(given, QueueSettings):
        raise ValueError(mistake)
    return given


def _number_if_any(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def _parse_limit(text: str) -> dict[str, Any]:
    pairs = key_values(text.split(","), "--limit").items()
    return {key: _number_if_any(value) if key == "max" else value for key, value in pairs}


def rm(queue: QueueArgument, force: ForceOption = False, home: HomeOption = None) -> None:
    """Delete a standing queue.

    Its messages become dead letters.

      ipcrt queue rm jobs --force
    """
    with ipcrt.connect(home=home) as app:
        state = app.info(queue)
        held = output.counted(state.depth + state.unacked, "message")
        confirm(f"delete {queue!r}, which holds {held}", force)
        app.delete(queue)
    output.say(f"Deleted {queue!r}.")


def purge(queue: QueueArgument, force: ForceOption = False, home: HomeOption = None) -> None:
    """Discard the messages waiting in a queue.

    ipcrt queue purge jobs --force
    """
    with ipcrt.connect(home=home) as app:
        waiting = output.counted(app.info(queue).depth, "message")
        confirm(f"discard {waiting} from {queue!r}", force)
        purged = app.purge(queue)
    output.say(f"Discarded {output.counted(purged, 'message')} from {queue!r}.")


def browse(
    queue: QueueArgument,
    sender: SenderFilter = None,
    type: TypeFilter = None,
    count: CountOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """List a queue's messages without taking them.

    ipcrt queue browse jobs --count 10
    ipcrt queue browse orders --sender 'web-*' --json
    """
    with ipcrt.connect(home=home) as app:
        messages = islice(app.browse(queue, sender=sender, type=type), count)
        if json:
            records.say_records(messages)
            return
        rows = ((m.id, m.sender, m.type, m.priority, records.preview(m)) for m in messages)
        output.say_table(("id", "sender", "type", "priority", "body"), rows)


program = group("Manage queues.", ls, info, add, alter, rm, purge, browse)
