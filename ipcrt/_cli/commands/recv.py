"""`ipcrt recv`: from a queue to standard output, with the bodies unchanged."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated

import typer

import ipcrt
from ipcrt._cli import output, records
from ipcrt._cli.acked_output import AckedOutput, open_output
from ipcrt._cli.options import (
    CountOption,
    HomeOption,
    NameOption,
    QueueArgument,
    SenderFilter,
    TypeFilter,
    seconds,
)
from ipcrt._cli.stopping import ReaderWatch, StopSignals
from ipcrt._client.extended import blocking

_RECONNECT_SECONDS = 30


def recv(
    queue: QueueArgument,
    lines: Annotated[bool, typer.Option("--lines", help="End each body with a newline.")] = False,
    topic: Annotated[
        bool, typer.Option("--topic", help="Subscribe to the topics that fit QUEUE.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Write each whole message as a line of JSON.")
    ] = False,
    count: CountOption = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="Stop after so long with no message.")
    ] = None,
    sender: SenderFilter = None,
    type: TypeFilter = None,
    name: NameOption = None,
    home: HomeOption = None,
) -> None:
    """Write the bodies of messages to standard output.

    Each is acknowledged once it has been read. If no queue has the name, this listens under it.
    Exits with 75 if the time runs out before the first message, or before --count of them.

      ipcrt recv printer
      ipcrt recv photos --count 1 > cat.jpg
      ipcrt recv jobs --lines --timeout 0
      ipcrt recv 'orders.*' --topic --json
    """
    if lines and json:
        raise ValueError("choose one of --lines and --json")
    wait = seconds(timeout)
    out = open_output(records.renderer(lines, json))
    app = _connect(name, home) if topic else _connect_to_queue(queue, name, home)
    with (signals := StopSignals()).handling(), ExitStack() as at_the_end:
        # Not `app.close`, which would count a failure of the output against the messages held.
        at_the_end.callback(blocking.close_in_order, app)
        if topic:
            app.subscribe(queue)
            output.note(f"subscribed to {queue!r}")
        take = partial(
            app.recv_many, None if topic else queue, sender=sender, type=type, timeout=wait
        )
        _copy_messages(take, count, out, signals)


def _connect(name: str | None, home: str | None) -> ipcrt.App:
    """An app whose own queue, too, keeps each message until it is acknowledged."""
    return blocking.connect(name, home, _RECONNECT_SECONDS, acks=True)


def _connect_to_queue(queue: str, name: str | None, home: str | None) -> ipcrt.App:
    with ExitStack() as unless_found:
        app = unless_found.enter_context(_connect(name, home))
        try:
            with suppress(ipcrt.Conflict):  # It is on a broker.
                app.info(queue)
        except ipcrt.NoSuchQueue:
            if name is not None or "@" in queue:  # An app's name has no system.
                raise
        else:
            unless_found.pop_all()
            return app
    listener = _connect(queue, home)
    output.note(f"there was no queue {queue!r}, so listening under that name")
    return listener


def _copy_messages(
    take: Callable[..., list[ipcrt.Message]],
    count: int | None,
    out: AckedOutput,
    signals: StopSignals,
) -> None:
    reader = ReaderWatch()
    while out.delivered != count:
        limit = out.batch_size if count is None else min(out.batch_size, count - out.delivered)
        try:
            with signals, reader:
                batch = take(max=limit)
        except ipcrt.Timeout as error:
            if out.delivered and count is None:
                return
            if out.delivered:
                error.add_note(f"{out.delivered} of {count} came")
            raise
        out.deliver(batch)
