"""The queues that each system has, and the messages that are sent to them."""

import itertools
import zlib
from dataclasses import dataclass

SYSTEMS = "shop", "depot", "hub"
FEEDS = "archive", "board"
_RETRIES = {"retry_delay": 0, "max_deliveries": 4}
_KEEP = {"keep_dropped": True} | _RETRIES  # so that each drop can be accounted for by name
QUEUES = {
    "jobs": {"size": 200} | _RETRIES,
    "ordered": {"size": 100, "max_deliveries": 1000},
    "stage": {"size": 50} | _RETRIES,
    "latest": {"size": 5, "when_full": "drop_oldest"} | _KEEP,
    "fair": {"limits": [{"sender": "*", "max": 3, "when_full": "drop_newest"}]} | _KEEP,
    "picky": {"size": 3, "when_full": "reject"} | _RETRIES,
    "handover": {"size": 0, "persistent": False} | _RETRIES,
} | {feed: {"topics": ["news.*"], "size": 100} | _RETRIES for feed in FEEDS}

_ADDRESSED = [queue for queue in QUEUES if queue not in FEEDS] + ["jobs", "listener"]
_SIZES = {0: 100, 100: 400, 1500: 300, 20_000: 150, 300_000: 20, 5_000_000: 1}
_NEVER_PERSISTENT = "handover", "listener"
_ALWAYS_PERSISTENT = "ordered", "stage"


def body_of(name, size):
    return (zlib.crc32(name.encode()).to_bytes(4) * (size // 4 + 1))[:size]


def name_of(message):
    """The ledger's name for it, which for a publication includes its queue."""
    name = message.headers["name"]
    assert message.view == body_of(name, message.headers["size"]), f"{name} is torn"
    return f"{name}/{message.to.name}" if message.topic else name


@dataclass
class Order:
    """One call for a sender to make."""

    call: str
    to: str
    body: bytes
    options: dict
    names: list


def orders(sender, here, dice, ledger):
    for number in itertools.count():
        name, (size,) = f"{sender}/{number}", dice.choices(list(_SIZES), _SIZES.values())
        call = dice.choice(["send"] * 12 + ["publish", "request", "loan", "transaction"])
        queue, there = dice.choice(_ADDRESSED), dice.choice(SYSTEMS)
        if call in ("request", "transaction"):
            queue = dice.choice(["jobs", "listener"]) if call == "request" else "jobs"
        persistent = queue in _ALWAYS_PERSISTENT or (
            queue not in _NEVER_PERSISTENT and dice.random() < 0.5
        )
        options = {
            "headers": {"name": name, "size": size},
            "type": dice.choice([None, "plain", "secret"]),
            "priority": dice.randrange(10),
            "ttl": dice.choice([None] * 18 + [0.002, 0.5]),
            "persistent": persistent,
            "timeout": dice.choice([0.1, 0.3] if call == "request" else [0, 0.01, 0.3]),
        }
        if call == "request":  # Without a ttl of its own, one that expires leaves no dead letter.
            options["ttl"] = options["ttl"] or options["timeout"]
        order = Order(call, f"{queue}@{there}", body_of(name, size), options, [name])
        if call == "publish":
            order.to, order.names = "news.today", [f"{name}/{feed}" for feed in FEEDS]
        systems = SYSTEMS if queue == "stage" else [here, there]
        for each in order.names:
            ledger.note("sending", each, to=order.to, persistent=persistent, systems=systems)
        yield order
