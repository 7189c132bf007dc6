"""The kinds of queue. csrc/shared/constants.h says what each is for."""

from enum import IntEnum

from msgspec import Struct

from ipcrt._base import names
from ipcrt._core import lib
from ipcrt._protocol.settings import OWN_DEFAULTS, STANDING_DEFAULTS, QueueSettings


class Kind(IntEnum):
    OWN = lib.IPCRT_OWN_QUEUE
    STANDING = lib.IPCRT_STANDING_QUEUE
    DEAD = lib.IPCRT_DEAD_QUEUE
    TEMPORARY = lib.IPCRT_TEMPORARY_QUEUE
    REPLIES = lib.IPCRT_REPLIES_QUEUE
    LATE = lib.IPCRT_LATE_QUEUE
    TRANSMISSION = lib.IPCRT_TRANSMISSION_QUEUE
    RECEIPTS = lib.IPCRT_RECEIPTS_QUEUE
    INBOUND = lib.IPCRT_INBOUND_QUEUE
    TO_LINK = lib.IPCRT_TO_LINK_QUEUE
    OUTGOING = lib.IPCRT_OUTGOING_QUEUE
    REPLICATED = lib.IPCRT_REPLICATED_QUEUE


class Traits(Struct):
    defaults: QueueSettings
    hidden: bool = False  # No app can address such a queue, and lists leave it out.
    on_broker: bool = False
    send_prefix: str = ""  # Sends go to the queue that has this before the same name.


_UNBOUNDED = QueueSettings(size="unlimited", max_bytes=2**61)
TRAITS = {
    Kind.OWN: Traits(OWN_DEFAULTS),
    Kind.STANDING: Traits(STANDING_DEFAULTS),
    Kind.DEAD: Traits(QueueSettings(retry_delay=0).over(_UNBOUNDED.over(STANDING_DEFAULTS))),
    Kind.TEMPORARY: Traits(QueueSettings(max_bytes=2**61).over(OWN_DEFAULTS)),
    Kind.REPLIES: Traits(QueueSettings(persistent=False).over(STANDING_DEFAULTS), hidden=True),
    Kind.LATE: Traits(QueueSettings(when_full="drop_oldest").over(OWN_DEFAULTS), hidden=True),
    Kind.TRANSMISSION: Traits(STANDING_DEFAULTS),
    Kind.RECEIPTS: Traits(STANDING_DEFAULTS, hidden=True),
    Kind.INBOUND: Traits(QueueSettings(max_bytes="32MiB").over(OWN_DEFAULTS), hidden=True),
    Kind.TO_LINK: Traits(_UNBOUNDED.over(OWN_DEFAULTS), hidden=True),
    Kind.OUTGOING: Traits(
        QueueSettings(max_deliveries=65_000).over(STANDING_DEFAULTS), on_broker=True
    ),
    Kind.REPLICATED: Traits(
        _UNBOUNDED.over(STANDING_DEFAULTS), on_broker=True, send_prefix=names.OUTGOING_PREFIX
    ),
}


def stored_kind(name: str) -> Kind:
    if name.startswith(names.TRANSMISSION_PREFIX):
        return Kind.TRANSMISSION
    return Kind.OUTGOING if name.startswith(names.OUTGOING_PREFIX) else Kind.STANDING


def filled_in(kind: Kind, asked: QueueSettings) -> QueueSettings:
    """Raises ValueError if that kind of queue cannot have the settings."""
    if kind is Kind.OWN and (asked.persistent or asked.triggers or asked.topics):
        raise ValueError(
            "`persistent`, `triggers` and `topics` need a standing queue; use `declare`"
        )
    if asked.broker is not None and not TRAITS[kind].on_broker:
        raise ValueError("only a [queue] in ipcrt.toml can have a `broker`")
    return asked.over(TRAITS[kind].defaults)
