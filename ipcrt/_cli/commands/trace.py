"""`ipcrt trace`: what becomes of messages, as it happens."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
import typer

from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._cli import output, records
from ipcrt._cli.options import CountOption, HomeOption, JsonOption, seconds
from ipcrt._client.values import decode_headers
from ipcrt._core import ffi, lib
from ipcrt._protocol import admin, control
from ipcrt._protocol.origin import REASONS, Origin, message_id

_POLL_SECONDS = 0.05
_STEPS = {
    lib.IPCRT_TRACE_QUEUED: "queued",
    lib.IPCRT_TRACE_DELIVERED: "delivered",
    lib.IPCRT_TRACE_ACKED: "acked",
    lib.IPCRT_TRACE_RETURNED: "returned",
    lib.IPCRT_TRACE_FORWARDED: "forwarded",
    lib.IPCRT_TRACE_BLOCKED: "blocked",
    lib.IPCRT_TRACE_DROPPED: "dropped",
    lib.IPCRT_TRACE_DEAD: "dead-lettered",
    lib.IPCRT_TRACE_REFUSED: "refused",
    lib.IPCRT_TRACE_DENIED: "denied",
}
_STATUSES = {
    lib.IPCRT_REJECTED: "a limit rejected it",
    lib.IPCRT_WITHDRAWN: "its sender gave up waiting",
    lib.IPCRT_NEVER_FITS: "it can never fit",
    lib.IPCRT_OVER_QUOTA: "its sender's quota is used up",
    lib.IPCRT_NOT_STORED: "the store is full, failing or gone",
}
_BY_APP = lib.IPCRT_TRACE_DELIVERED, lib.IPCRT_TRACE_ACKED, lib.IPCRT_TRACE_RETURNED


def trace(
    pattern: Annotated[
        str, typer.Argument(metavar="[PATTERN]", help="Only this sender, destination or topic.")
    ] = "*",
    bodies: Annotated[
        bool, typer.Option("--bodies", help="Show the first KiB of each body too.")
    ] = False,
    count: CountOption = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="Stop after so long.")
    ] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Show what becomes of messages, as it happens.

    For admins. It never holds up traffic: what it cannot keep up with is skipped and counted.

      ipcrt trace
      ipcrt trace 'orders*' --bodies --json
    """
    request = control.Trace(names.check_pattern(pattern), control.MAX_TRACED_BODY if bodies else 0)
    limit = seconds(timeout)
    deadline = math.inf if limit is None else time.monotonic() + limit
    for event in itertools.islice(_events(Home.locate(home), request, deadline), count):
        output.say(output.as_json(event) if json else _line(event))


def _events(home: Home, request: control.Trace, deadline: float) -> Iterator[dict[str, Any]]:
    with admin.connect(home) as channel:
        admin.exchange(home, channel, request, control.Traced)
        output.note(f"tracing {request.pattern!r}; Ctrl-C ends it")
        while time.monotonic() < deadline:
            output.pause(_POLL_SECONDS)
            traced: control.Traced = admin.exchange(home, channel, request, control.Traced)
            yield from _parse(traced, bool(request.body_bytes))
            if traced.missed:
                output.note(f"skipped {output.counted(traced.missed, 'event')}; narrow the pattern")


def _parse(traced: control.Traced, with_body: bool) -> Iterator[dict[str, Any]]:
    head, at = ffi.new("struct ipcrt_traced *"), 0

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        return traced.log[at - size : at]

    def short(address: str) -> str:
        return address.removesuffix(f"@{traced.system}")

    while at < len(traced.log):
        ffi.buffer(head)[:] = take(ffi.sizeof("struct ipcrt_traced"))
        origin, note = Origin.decode(take(head.origin_size)), take(head.note_size).decode()
        excerpt, headers = take(head.excerpt_size), take(head.headers_size)
        event: dict[str, Any] = {
            "time": head.time_ns / 1e9,
            "event": _STEPS[head.step],
            "sender": short(origin.sender),
            "to": "(reply)" if origin.to.startswith(names.REPLY_PREFIX) else short(origin.to),
            "topic": origin.topic or None,
            "type": origin.type or None,
            "app": note if head.step in _BY_APP else None,
            "reason": _reason(head, note),
        }
        if not _is_unsent(head):
            event |= {
                "id": message_id(origin.id_prefix, head.serial),
                "size": head.body_size,
                "priority": head.priority,
                "persistent": bool(head.persistent),
                "correlation_id": take(head.correlation_size).decode(errors="replace") or None,
                "headers": _headers(headers),
            } | (records.body_field(excerpt) if with_body else {})
        yield event


def _is_unsent(head: Any) -> bool:
    """The send was refused for its address and type, before the dispatcher had seen the rest."""
    return head.step in (lib.IPCRT_TRACE_DENIED, lib.IPCRT_TRACE_REFUSED) and not head.code


def _reason(head: Any, note: str) -> str | None:
    if _is_unsent(head):
        return note
    return (_STATUSES if head.step == lib.IPCRT_TRACE_REFUSED else REASONS).get(head.code)


def _headers(encoded: bytes) -> Any:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):  # They are the sender's bytes.
        return decode_headers(encoded) if encoded else {}
    return None


def _line(event: dict[str, Any]) -> str:
    clock = datetime.fromtimestamp(event["time"]).time().isoformat("milliseconds")
    words = [f"{clock}  {event['event']:13}  {event['sender']} -> {event['to']}"]
    if "id" in event:
        words += [output.size(event["size"]), event["id"]]
    shown = "app", "topic", "type", "correlation_id", "headers", "body", "body_base64"
    words += [f"{name}={output.as_json(event[name])}" for name in shown if event.get(name)]
    return "  ".join([*words, event["reason"]] if event["reason"] else words)
