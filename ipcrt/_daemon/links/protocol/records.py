"""The rare look that Python takes inside a batch. csrc/dispatcher/wire.h defines the records."""

import struct
from collections.abc import Iterator

# number, serial, created, lifetime; sizes of body, headers, correlation id; content, origin, flags
RECORD = struct.Struct("<4QIH4B")


def walk(records: memoryview) -> Iterator[tuple[int, int, int]]:
    """Each record's number, the index of its origin, and where it ends."""
    at = 0
    while at < len(records):
        number, _, _, _, body, headers, correlation, _, origin, _ = RECORD.unpack_from(records, at)
        at += RECORD.size + body + headers + correlation
        yield number, origin, at
