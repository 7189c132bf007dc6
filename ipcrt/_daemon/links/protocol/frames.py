"""What one dispatcher says to another, as MessagePack arrays."""

import functools
import struct
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from ipcrt._base import names
from ipcrt._core import lib
from ipcrt._protocol.origin import Origin

HOP_LIMIT = 16
Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=lib.IPCRT_MAX_NAME)]
Address = Annotated[str, Meta(min_length=3, max_length=2 * lib.IPCRT_MAX_NAME + 1)]
Path = Annotated[list[Name], Meta(min_length=1, max_length=HOP_LIMIT + 1)]
Outcome = Annotated[int, Meta(ge=lib.IPCRT_EXPIRED, le=lib.IPCRT_CORRUPT)]
EncodedOrigin = Annotated[bytes, Meta(max_length=lib.IPCRT_MAX_ORIGIN)]
Refused = tuple[Number, Number, Outcome]  # the first and last number of a run of messages, and why
SpoolKey = tuple[str, str, int]  # sender, to, priority: a stream without its epoch
Reason = Literal["down", "no_route", "forbidden"]
StoreChange = Literal["", "wiped", "restored"]


class BadFrame(Exception):
    """A frame that cannot have come from a working ipcrt."""


class Stream(Struct, array_like=True, frozen=True):
    """Messages that must stay in order. The epoch is that of the source when they were sent."""

    sender: Address
    to: Address
    priority: Annotated[int, Meta(ge=0, lt=lib.IPCRT_PRIORITIES)]
    epoch: Number

    @property
    def spool_key(self) -> SpoolKey:
        return self.sender, self.to, self.priority


class Body(Struct, array_like=True, tag_field="kind"):
    pass


class Greeting(Body, tag=0):
    """Tests a path. The answer is another, sent back along it."""

    probe: Number
    token: tuple[Number, Number]  # what data for the greeting's sender must carry
    store: Number
    history: Annotated[list[tuple[Number, Number]], Meta(max_length=64)]  # epochs and their ticks
    your_store: StoreChange = ""  # what the sender has just found out about the target's


class Data(Body, tag=1):
    """With no origins it withdraws its messages: those that have not arrived are to be refused."""

    stream: Stream
    token: tuple[Number, Number]
    round: Number
    after: Number  # the message before `first`; 0 if all before it are acknowledged
    first: Number
    last: Number
    settled: Number  # refusals up to here are on the source's disk
    urgent: bool  # someone is waiting for the answer
    large: Annotated[int, Meta(ge=0, le=lib.IPCRT_MAX_BODY + (1 << 17))]  # bytes in segments
    origins: Annotated[list[EncodedOrigin], Meta(max_length=lib.IPCRT_BATCH_ORIGINS)]
    records: memoryview


class Segment(Body, tag=2):
    stream: Stream
    round: Number
    number: Number
    offset: Number
    data: memoryview


class Poll(Body, tag=3):
    """Says how far the source has sent, and asks for an Ack."""

    stream: Stream
    round: Number
    last: Number
    offset: Number | None  # within `last`, if its segments are still going
    settled: Number


class Ack(Body, tag=4):
    stream: Stream
    through: Number  # every message up to here has arrived or is among `refused`
    refused: list[Refused]
    received: Number  # the destination holds every message up to here, whole
    partial: tuple[Number, Number]  # a message that it holds in part, and how many bytes
    gap: Number | None  # the round in which something went missing
    idle: bool  # the destination asks to retire the stream
    persistent: bool | None  # the default of the queue


class Retire(Body, tag=5):
    """Nothing of the stream up to `through` will be sent again."""

    stream: Stream
    through: Number


class Refusal(Body, tag=6):
    """From a system on the way, in the name of the one that the frame was for."""

    by: Name
    reason: Reason
    probe: Number = 0
    stream: Stream | None = None
    round: Number = 0
    first: Number = 0
    last: Number = 0
    types: Annotated[list[str], Meta(max_length=lib.IPCRT_BATCH_ORIGINS)] = []  # the forbidden


AnyBody = Greeting | Data | Segment | Poll | Ack | Retire | Refusal


class Frame(Struct, array_like=True):
    """`path` is the systems passed, from the source on. An answer retraces a path: `back`."""

    target: Name
    path: Path
    back: Annotated[list[Name], Meta(max_length=HOP_LIMIT + 1)] | None
    body: AnyBody


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Frame).decode
_NOTHING = memoryview(b"")
_EMPTY_BIN_BYTES, _BIN_32 = 2, b"\xc6"
_MIN_TAIL = 4096
# number, serial, created, lifetime; sizes of body, headers, correlation id; content, origin, flags
RECORD = struct.Struct("<4QIH4B")  # as in csrc/dispatcher/link/wire.h


def encode_parts(frame: Frame) -> tuple[bytes, bytes | memoryview]:
    """A head and a tail, so that a large payload, which ends its frame, is not copied here."""
    body = frame.body
    if type(body) is Data and len(tail := body.records) >= _MIN_TAIL:
        body = structs.replace(body, records=_NOTHING)
    elif type(body) is Segment and len(tail := body.data) >= _MIN_TAIL:
        body = structs.replace(body, data=_NOTHING)
    else:
        return encode(frame), b""
    head = encode(Frame(frame.target, frame.path, frame.back, body))
    return head[:-_EMPTY_BIN_BYTES] + _BIN_32 + len(tail).to_bytes(4, "big"), tail


def decode(data: bytes | memoryview) -> Frame:
    try:
        return _decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise BadFrame(str(error)) from None


def walk(records: memoryview) -> Iterator[tuple[int, int, int]]:
    """Each record's number, the index of its origin, and where it ends."""
    at = 0
    while at < len(records):
        number, _, _, _, body, headers, correlation, _, origin, _ = RECORD.unpack_from(records, at)
        at += RECORD.size + body + headers + correlation
        yield number, origin, at


@functools.lru_cache(4096)
def decode_origin(encoded: bytes) -> Origin:
    try:
        return Origin.decode(encoded).checked()
    except (ValueError, TypeError) as error:
        raise BadFrame(f"a malformed origin: {error}") from None


@functools.lru_cache(4096)
def check_systems(*systems: str) -> None:
    try:
        for system in systems:
            names.check_name(system, "system")
    except ValueError as error:
        raise BadFrame(str(error)) from None
