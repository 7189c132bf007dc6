"""Names, addresses and the patterns that match them."""

from typing import Self

from ipcrt._core import lib

RESERVED_PREFIX = "ipcrt."
DEAD_QUEUE = "ipcrt.dead"
INBOUND_QUEUE = "ipcrt.inbound"  # frames from the bridge manager
RECEIPTS_QUEUE = "ipcrt.receipts"  # answers from other systems
LATE_QUEUE = "ipcrt.late"  # replies whose requesters have gone
REPLY_PREFIX = "ipcrt.reply."  # alone, it names an app's own queue of replies
RUNTIME_APP = "ipcrt.runtime"
LINK_PREFIX = "ipcrt.link."
TRANSMISSION_PREFIX = "ipcrt.to."
OUTGOING_PREFIX = "ipcrt.out."  # what waits to go to a broker
BROKER_PORT_PREFIX = "ipcrt.for."  # a gateway's app for one replicated queue
MAX_NAME_BYTES: int = lib.IPCRT_MAX_NAME


class Address(str):
    """Reads `name` for a local app or queue and `name@system` for a remote one."""

    name: str
    system: str

    def __new__(cls, name: str, system: str, local: bool = False) -> Self:
        address = super().__new__(cls, name if local else f"{name}@{system}")
        address.name, address.system = name, system
        return address

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, bool]]:
        return type(self), (self.name, self.system, self == self.name)


def check_text(text: str, what: str = "name", forbidden: str = "") -> str:
    """Return `text` if it is short, printable and free of the `forbidden` characters."""
    if not isinstance(text, str):
        raise TypeError(f"a {what} must be a str, not {type(text).__name__}")
    if not text:
        raise ValueError(f"a {what} cannot be empty")
    if len(text) > MAX_NAME_BYTES or len(text.encode(errors="replace")) > MAX_NAME_BYTES:
        raise ValueError(f"the {what} {text[:40]!r}... is longer than {MAX_NAME_BYTES} bytes")
    if not text.isprintable() or text != text.strip():
        raise ValueError(f"the {what} {text!r} has an unprintable character or an outer space")
    for character in forbidden:
        if character in text:
            raise ValueError(f"the {what} {text!r} cannot contain {character!r}")
    return text


def check_name(name: str, what: str = "name") -> str:
    """Return `name` if it can name an app, queue, topic or system."""
    return check_text(name, what, "@*")


def check_own_name(name: str, what: str = "name") -> str:
    """Return `name` if a user may give it to an app or a queue."""
    if check_name(name, what).startswith(RESERVED_PREFIX):
        raise ValueError(f"the {what} {name!r} starts with {RESERVED_PREFIX!r}, which is reserved")
    return name


def check_type(type: str) -> str:
    """Return `type` if it can be the type of a message."""
    return check_text(type, "type", "*")


def check_topic_pattern(pattern: str) -> str:
    """Return `pattern` if it is a topic, with or without `*`."""
    return check_text(pattern, "topic pattern", "@")


def check_watch_pattern(pattern: str) -> str:
    """Return `pattern` if it is the name of a local app, with or without `*`."""
    return check_text(pattern, "pattern of local apps", "@")


def split_address(
    address: str, what: str = "address", forbidden: str = "@*"
) -> tuple[str, str | None]:
    """Return the name and the system, if one is given, of a well-formed address."""
    if not isinstance(address, str):
        raise TypeError(f"the {what} must be a str, not {type(address).__name__}")
    name, at, system = address.partition("@")
    check_text(name, f"name in the {what}", forbidden)
    return name, check_text(system, f"system in the {what}", forbidden) if at else None


def check_pattern(pattern: str, what: str = "pattern") -> str:
    """Return `pattern` if it is a name or an address, with or without `*`."""
    split_address(pattern, what, "@")
    return pattern


def matches(pattern: str, text: str) -> bool:
    """Whether `text` fits `pattern`, in which `*` stands for any run of characters."""
    return bool(lib.ipcrt_pattern_match(pattern.encode(), text.encode()))


def overlap(one: str, other: str) -> bool:
    """Whether some text fits both patterns."""
    if "*" not in one or "*" not in other:
        return matches(one, other) or matches(other, one)
    (head, *_, tail), (other_head, *_, other_tail) = one.split("*"), other.split("*")
    return (head.startswith(other_head) or other_head.startswith(head)) and (
        tail.endswith(other_tail) or other_tail.endswith(tail)
    )


def full_pattern(pattern: str, local_system: str) -> str:
    """Spell an address pattern so that it can be matched against `name@system`."""
    return pattern if pattern == "*" or "@" in pattern else f"{pattern}@{local_system}"
