"""`ipcrt send`: from an argument or standard input to a queue, with the bodies unchanged."""

import os
import select
import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated, Any

import typer

import ipcrt
from ipcrt._cli import output, records
from ipcrt._cli.options import HomeOption, NameOption, key_values, seconds
from ipcrt._cli.stopping import ReaderWatch

MAX_BODY_BYTES = 2**30
_CHUNK_BYTES = 2**16
_STDIN = 0


class Confirmation(StrEnum):
    arrived = "arrived"
    consumed = "consumed"


def send(
    to: Annotated[str, typer.Argument(metavar="TO", help="The address.")],
    body: Annotated[
        str | None, typer.Argument(metavar="BODY", help="Without it, standard input.")
    ] = None,
    lines: Annotated[bool, typer.Option("--lines", help="Send each line as a message.")] = False,
    topic: Annotated[bool, typer.Option("--topic", help="Publish to the topic TO.")] = False,
    request: Annotated[bool, typer.Option("--request", help="Wait, and write the reply.")] = False,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, metavar="N", help="Send each so many times.")
    ] = 1,
    type: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Its type.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A header; may be repeated.")
    ] = None,
    correlation_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Ties it to another.")
    ] = None,
    priority: Annotated[int, typer.Option(min=0, max=9, metavar="N", help="9 goes first.")] = 4,
    ttl: Annotated[str | None, typer.Option(metavar="SECONDS", help="Its lifetime.")] = None,
    persistent: Annotated[bool | None, typer.Option(help="Override the queue's default.")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Send nothing if this key was seen.")
    ] = None,
    confirm: Annotated[Confirmation | None, typer.Option(help="Wait until it is so.")] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="Give up on a wait this long.")
    ] = None,
    name: NameOption = None,
    home: HomeOption = None,
) -> None:
    """Send a message.

    When it exits with 0, every message has a place in its queue.

      ipcrt send printer "invoice 17" --type invoice
      ipcrt send photos < cat.jpg
      seq 1000 | ipcrt send jobs --lines
      ipcrt send prices lamp --request --timeout 5
    """
    if topic + request + (confirm is not None) > 1 or (request and key is not None):
        raise ValueError("choose one of --topic, --request and --confirm; a request has no --key")
    if key is not None and (lines or count > 1):
        raise ValueError("a --key stands for one message, so it cannot go with --lines or --count")
    options: dict[str, Any] = {
        "type": type,
        "headers": key_values(header or [], "--header") or None,
        "correlation_id": correlation_id,
        "priority": priority,
        "ttl": seconds(ttl),
        "persistent": persistent,
        "timeout": seconds(timeout),
    }
    if key is not None:
        options["key"] = key
    if confirm is not None:
        options["confirm"] = confirm.value
    with ipcrt.connect(name, home=home) as app:
        if body is None and sys.stdin.isatty():
            output.note("reading from the terminal; end with Ctrl-D")
        source = _standard_input() if body is None else [os.fsencode(body)]
        batches = _lines(source) if lines else [[_whole(source)]]
        batches = _repeated(batches, count)
        if topic:
            for each in chain.from_iterable(batches):
                app.publish(to, each, **options)
        elif request:
            render, reader = records.renderer(lines, json=False), ReaderWatch()
            for each in chain.from_iterable(batches):
                with reader:
                    reply = app.request(to, each, **options)
                output.write(render(reply))
        else:
            _send_batches(app, to, batches, options)


def _standard_input() -> Iterator[bytes]:
    """Not by `sys.stdin`, which takes a pause in a non-blocking stream for its end."""
    while True:
        try:
            if not (chunk := os.read(_STDIN, _CHUNK_BYTES)):
                return
            yield chunk
        except BlockingIOError:
            select.select([_STDIN], [], [])


def _whole(source: Iterable[bytes]) -> bytes | bytearray:
    body = bytearray()
    for chunk in source:
        _extend(body, chunk)
    return body


def _lines(source: Iterable[bytes]) -> Iterator[list[bytes | bytearray]]:
    """The lines that have come so far: a file goes in batches, a slow pipe line by line."""
    unfinished = bytearray()
    for chunk in source:
        first, *rest = chunk.split(b"\n")
        _extend(unfinished, first)
        if rest:
            yield [unfinished, *rest[:-1]]
            unfinished = bytearray(rest[-1])
    if unfinished:
        yield [unfinished]


def _extend(body: bytearray, chunk: bytes) -> None:
    body += chunk
    if len(body) > MAX_BODY_BYTES:
        raise ipcrt.TooLarge("the input passes the limit of 1 GiB for a body; split it")


def _repeated(batches: Iterable[list[Any]], count: int) -> Iterator[list[Any]]:
    for batch in batches:
        bodies = (body for body in batch for _ in range(count))
        while part := list(islice(bodies, 1024)):
            yield part


def _send_batches(
    app: ipcrt.App, to: str, batches: Iterable[list[Any]], options: dict[str, Any]
) -> None:
    sent = 0
    try:
        for batch in batches:
            if "confirm" not in options and "key" not in options:
                app.send_many(to, batch, **options)
                sent += len(batch)
                continue
            for body in batch:
                receipt = app.send(to, body, **options)
                sent += 1
                if receipt is not None:
                    receipt.wait(options["timeout"])
    except ipcrt.Error as error:
        if sent := sent + error.sent:
            error.add_note(f"{output.counted(sent, 'message')} had been sent")
        raise
