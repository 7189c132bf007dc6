"""The handshake inside TLS: the dialler's hello, then the listener's, which may be a refusal."""

import struct
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ipcrt._base import names
from ipcrt._client.operation import Operation
from ipcrt._daemon.links.bridge.tls import TlsConnection

VERSION = 1
_SIZE = struct.Struct("!H")

_Name = Annotated[str, Meta(max_length=names.MAX_NAME_BYTES)]


class Hello(Struct, omit_defaults=True):
    version: int
    system: _Name = ""
    expects: _Name = ""  # the name that the sender has for the receiver
    instance: _Name = ""  # new at each start, to tell a system from a copy of it
    refusal: Annotated[str, Meta(max_length=2000)] = ""


class Refused(Exception):
    """A connection is not accepted. The text is worded to be shown on either side."""


class AlreadyLinked(Refused):
    """Both sides dialled at once, which is no fault."""


def send(connection: TlsConnection, hello: Hello) -> Operation[None]:
    encoded = msgspec.json.encode(hello)
    return connection.write(_SIZE.pack(len(encoded)) + encoded)


def receive(connection: TlsConnection) -> Operation[Hello]:
    (size,) = _SIZE.unpack((yield from connection.read(_SIZE.size)))
    try:
        hello = msgspec.json.decode((yield from connection.read(size)), type=Hello)
    except (msgspec.DecodeError, RecursionError):
        raise ConnectionError("its hello cannot be read") from None
    if hello.refusal:
        raise ConnectionError(f"refused: {hello.refusal}")
    if hello.version != VERSION:
        raise Refused(
            f"the systems speak versions {VERSION} and {hello.version} of the link protocol; "
            "upgrade the older one"
        )
    return hello


def check_names(theirs: Hello, local_system: str, link: str) -> None:
    """`link` is the name that the peer's key is bound to."""
    if theirs.system == local_system:
        raise Refused(
            f"two systems are both named {local_system!r}; set another `system` in the "
            "ipcrt.toml of one, and restart it"
        )
    for owner, bound, real in (
        (local_system, link, theirs.system),
        (theirs.system, theirs.expects, local_system),
    ):
        if bound != real:
            raise Refused(
                f"the link {bound!r} of {owner!r} has the key of a system named {real!r}; "
                "a link must have the name of the system at its other end"
            )
