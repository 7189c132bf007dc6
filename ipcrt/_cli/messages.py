"""`ipcrt send` and `ipcrt recv`: bodies between queues and the standard streams, unchanged."""

import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import typer

import ipcrt
from ipcrt._cli import output, records, sinks
from ipcrt._cli.options import (
    CountOption,
    HomeOption,
    QueueArgument,
    SenderFilter,
    TypeFilter,
    key_values,
    seconds,
)
from ipcrt._cli.stopping import ReaderWatch, StopSignals
from ipcrt._client.extended import blocking

MAX_BODY_BYTES = 2**30
_CHUNK_BYTES = 2**16
_STDIN = 0
_RECONNECT_SECONDS = 30

NameOption = Annotated[
    str | None, typer.Option("--name", metavar="APP", help="Connect under this name.")
]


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
            render, reader = _renderer(lines, json=False), ReaderWatch()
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
    patience = seconds(timeout)
    sink = sinks.open_sink(_renderer(lines, json))
    app = _connect(name, home) if topic else _connect_to_read(queue, name, home)
    with (signals := StopSignals()).handling(), ExitStack() as at_the_end:
        # Not `app.close`, which would count a failure of the output against the messages in hand.
        at_the_end.callback(blocking.close_in_order, app)
        if topic:
            app.subscribe(queue)
            output.note(f"subscribed to {queue!r}")
        take = partial(
            app.recv_many, None if topic else queue, sender=sender, type=type, timeout=patience
        )
        _copy_messages(take, count, sink, signals)


def _connect(name: str | None, home: str | None) -> ipcrt.App:
    """An app whose own queue, too, keeps each message until it is acknowledged."""
    return blocking.connect(name, home, _RECONNECT_SECONDS, acks=True)


def _connect_to_read(queue: str, name: str | None, home: str | None) -> ipcrt.App:
    with ExitStack() as unless_it_serves:
        app = unless_it_serves.enter_context(_connect(name, home))
        try:
            with suppress(ipcrt.Conflict):  # It is on a broker.
                app.info(queue)
        except ipcrt.NoSuchQueue:
            if name is not None or "@" in queue:  # An app's name has no system.
                raise
        else:
            unless_it_serves.pop_all()
            return app
    listener = _connect(queue, home)
    output.note(f"there was no queue {queue!r}, so listening under that name")
    return listener


def _copy_messages(
    take: Callable[..., list[ipcrt.Message]],
    count: int | None,
    sink: sinks.Sink,
    signals: StopSignals,
) -> None:
    reader = ReaderWatch()
    while sink.delivered != count:
        most = sink.batch_size if count is None else min(sink.batch_size, count - sink.delivered)
        try:
            with signals, reader:
                batch = take(max=most)
        except ipcrt.Timeout as error:
            if sink.delivered and count is None:
                return
            if sink.delivered:
                error.add_note(f"{sink.delivered} of {count} came")
            raise
        sink.deliver(batch)


def _renderer(lines: bool, json: bool) -> sinks.Render:
    if json:
        return lambda message: output.encode_lines(output.as_json(records.record(message)))
    if output.is_terminal():
        return _for_terminal
    end = b"\n" if lines else b""
    return lambda message: message.body + end


def _for_terminal(message: ipcrt.Message) -> bytes:
    text = records.body_text(records.readable(message))
    return output.encode_lines(*text.removesuffix("\n").split("\n"))
