"""Messaging between processes at shared-memory speed, with the guarantees of a message queue."""

from ipcrt import signals  # noqa: F401 - first, to block signals if this is `ipcrt serve`

# isort: split
from typing import TYPE_CHECKING, Any

from ipcrt._glue import Loan
from ipcrt.client.app import App, connect
from ipcrt.client.message import Death, Message
from ipcrt.client.receipt import Receipt
from ipcrt.client.transaction import Transaction
from ipcrt.control import QueueInfo, Waiter
from ipcrt.errors import (
    Closed,
    ConfigError,
    Conflict,
    Denied,
    Error,
    Full,
    MessagesLost,
    NameTaken,
    NoRuntime,
    NoSuchQueue,
    OutcomeUnknown,
    StoreError,
    Timeout,
    TooLarge,
    Undeliverable,
)
from ipcrt.names import Address
from ipcrt.settings import Limit, Match, Trigger

if TYPE_CHECKING:
    from ipcrt import aio as aio
    from ipcrt.queue.joinable import JoinableQueue
    from ipcrt.queue.plain import Queue
    from ipcrt.runtime import Runtime

__all__ = [
    "Address",
    "App",
    "Closed",
    "ConfigError",
    "Conflict",
    "Death",
    "Denied",
    "Error",
    "Full",
    "JoinableQueue",
    "Limit",
    "Loan",
    "Match",
    "Message",
    "MessagesLost",
    "NameTaken",
    "NoRuntime",
    "NoSuchQueue",
    "OutcomeUnknown",
    "Queue",
    "QueueInfo",
    "Receipt",
    "Runtime",
    "StoreError",
    "Timeout",
    "TooLarge",
    "Transaction",
    "Trigger",
    "Undeliverable",
    "Waiter",
    "connect",
]

# Loaded on first use, to keep `import ipcrt` quick.
_LATE = {
    "JoinableQueue": "ipcrt.queue.joinable",
    "Queue": "ipcrt.queue.plain",
    "Runtime": "ipcrt.runtime",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE and name != "aio":
        raise AttributeError(f"module 'ipcrt' has no attribute {name!r}")
    from importlib import import_module

    return (
        getattr(import_module(_LATE[name]), name) if name in _LATE else import_module("ipcrt.aio")
    )
