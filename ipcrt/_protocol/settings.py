"""The settings of a queue, as given in Python and in the configuration."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ipcrt._base import names

Strategy = Literal["block", "drop_oldest", "drop_newest", "reject"]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]

MAX_LIMITS = 256
MAX_SECONDS = 100 * 365 * 86400
_BYTE_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{infix}b": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for infix, base in (("", 1000), ("i", 1024))
}
_TIME_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _quantity(value: float | str, units: dict[str, Any], example: str) -> float:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(
        r"\s*((?:\d[\d_]*\.?\d*|\.\d+)(?:e-?\d{1,2})?)\s*([a-z]*)\s*", value.lower()
    )
    if not found or found[2] not in units:
        raise ValueError(f"{value!r} is not a number with a unit, such as {example!r}")
    return float(float(found[1]) * units[found[2]])


def parse_bytes(value: int | str) -> int:
    """Read a size such as `4096` or `"64MiB"`."""
    size = _quantity(value, _BYTE_UNITS, "64MiB")
    if not 1 <= size < 2**62:
        raise ValueError(f"{value!r} is not a size between 1 byte and 4 EiB")
    return int(size)


def parse_seconds(value: float | str) -> float:
    """Read a time such as `1.5` or `"7d"`."""
    seconds = _quantity(value, _TIME_UNITS, "30s")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{value!r} is not a time between 0 and 100 years")
    return float(seconds)


class Table(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Settings in which a misspelt key is an error."""


class Match(Table, kw_only=True):
    """One alternative of `any_of`: a sender, a type, or both."""

    sender: str | None = None
    type: str | None = None

    def __post_init__(self) -> None:
        if self.sender is not None:
            names.check_pattern(self.sender, "sender")
        if self.type is not None:
            names.check_text(self.type, "type")


class Limit(Match, kw_only=True):
    """At most `max` messages in the pool, of a sender, of a type, or of a type from a sender."""

    max: Count
    when_full: Strategy | None = None
    victim_type: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.victim_type is not None:
            names.check_type(self.victim_type)
        _check_zero(self.max, self.when_full)


class Trigger(Table, kw_only=True):
    """Runs a program, or notifies a queue, when messages are waiting."""

    on: Literal["first", "every", "depth"] = "first"
    depth: Positive | None = None
    min_priority: Annotated[int, Meta(ge=0, le=9)] = 0
    run: Annotated[list[str], Meta(min_length=1)] | None = None
    notify: str | None = None
    max_running: Positive = 1

    def __post_init__(self) -> None:
        if (self.run is None) == (self.notify is None):
            raise ValueError("a trigger needs one of `run` and `notify`")
        if (self.on == "depth") != (self.depth is not None):
            raise ValueError('`depth` and on = "depth" go together')
        if self.notify is not None:
            names.split_address(self.notify)


class QueueSettings(Table, kw_only=True):
    """What was asked for; `None` leaves a setting at its default."""

    size: Count | Literal["unlimited"] | None = None
    max_bytes: int | str | None = None
    when_full: Strategy | None = None
    limits: Annotated[list[Limit], Meta(max_length=MAX_LIMITS)] | None = None
    persistent: bool | None = None
    ttl: float | str | None = None
    on_expiry: Literal["dead_letter", "discard"] | None = None
    keep_dropped: bool | None = None
    max_deliveries: Annotated[int, Meta(ge=1, le=65_000)] | None = None
    retry_delay: float | str | None = None
    triggers: Annotated[list[Trigger], Meta(max_length=16)] | None = None
    topics: Annotated[list[str], Meta(max_length=256)] | None = None
    broker: str | None = None

    def __post_init__(self) -> None:
        if self.max_bytes is not None:
            self.max_bytes = parse_bytes(self.max_bytes)
        if self.ttl is not None:
            self.ttl = parse_seconds(self.ttl)
            if not self.ttl:
                raise ValueError("a `ttl` of 0 would expire every message; leave it out for none")
        if self.retry_delay is not None:
            self.retry_delay = parse_seconds(self.retry_delay)
        _check_zero(self.size, self.when_full)
        for limit in self.limits or ():
            strategy = limit.when_full or self.when_full or "block"
            _check_zero(limit.max, strategy)
            if limit.victim_type is not None and not strategy.startswith("drop"):
                raise ValueError(f"`victim_type` needs a dropping strategy, not {strategy!r}")
        for topic in self.topics or ():
            names.check_topic_pattern(topic)
        if self.topics:
            self.check_can_subscribe()
        if self.broker is not None:
            self._check_replicable()

    def _check_replicable(self) -> None:
        for key in ("limits", "triggers", "topics", "keep_dropped"):
            if getattr(self, key):
                raise ValueError(f"a queue on a `broker` cannot have `{key}`")
        if self.size == 0 or (self.when_full or "").startswith("drop"):
            raise ValueError("a queue on a `broker` can neither drop messages nor have size 0")

    def check_can_subscribe(self) -> None:
        if self.size == 0 or any(limit.max == 0 for limit in self.limits or ()):
            raise ValueError(
                "a queue that subscribes to topics cannot have a limit of 0, since a publication "
                "reaches all its subscribers in one step"
            )

    def given(self) -> dict[str, Any]:
        """The settings that are not left at their defaults."""
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}

    def altered(self, changes: "QueueSettings", reset: list[str]) -> "QueueSettings":
        kept = {key: value for key, value in self.given().items() if key not in reset}
        return QueueSettings(**kept | changes.given())

    def describe_limits(self) -> list[str]:
        """In the order of enum ipcrt_limit_number; all settings must be filled in."""
        described = [f"max_bytes = {self.max_bytes}", f"size = {self.size}"]
        for limit in self.limits or ():
            scope = (("sender", limit.sender), ("type", limit.type))
            words = " and ".join(f"{key} {value!r}" for key, value in scope if value is not None)
            described.append(f"the limit of {limit.max} for {words or 'the whole pool'}")
        return described

    def over(self, base: "QueueSettings") -> "QueueSettings":
        """These settings, with the gaps filled from `base`."""
        return QueueSettings(**base.given() | self.given())


class DeadSettings(Table, kw_only=True):
    """The bound on persistent dead letters whose reason is `expired`."""

    size: Count | Literal["unlimited"] = 100_000
    max_bytes: int | str = 256 << 20

    def __post_init__(self) -> None:
        if self.max_bytes != "unlimited":
            self.max_bytes = parse_bytes(self.max_bytes)


def _check_zero(maximum: int | str | None, strategy: str | None) -> None:
    if maximum == 0 and strategy in ("drop_oldest", "drop_newest"):
        raise ValueError(f'a limit of 0 stores nothing for {strategy!r} to drop; use "block"')


OWN_DEFAULTS = QueueSettings(
    size=65_536,
    max_bytes="64MiB",
    when_full="block",
    limits=[],
    persistent=False,
    on_expiry="dead_letter",
    keep_dropped=False,
    max_deliveries=10,
    retry_delay=1.0,
    triggers=[],
    topics=[],
)
STANDING_DEFAULTS = QueueSettings(size=1_000_000, max_bytes="1GiB", persistent=True).over(
    OWN_DEFAULTS
)


def from_keywords(keywords: dict[str, Any]) -> QueueSettings:
    """Check the settings of a call such as `declare`."""
    for key in keywords.keys() - QueueSettings.__struct_fields__:
        known = ", ".join(QueueSettings.__struct_fields__)
        raise TypeError(f"{key!r} is not a queue setting; they are {known}")
    try:
        return msgspec.convert(msgspec.to_builtins(keywords), QueueSettings)
    except msgspec.ValidationError as error:
        raise ValueError(f"bad queue setting: {error}") from None
