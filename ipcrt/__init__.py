"""Messaging between processes at shared-memory speed, with the guarantees of a message queue."""

from ipcrt._base import signals as _signals  # noqa: F401 - first, for `ipcrt serve`

# isort: split
from typing import TYPE_CHECKING, Any

from ipcrt._base.names import Address
from ipcrt._client.app import App, connect
from ipcrt._client.messaging.message import Death
from ipcrt._client.messaging.receipt import Receipt
from ipcrt._client.messaging.transaction import Transaction
from ipcrt._glue import Loan, Message
from ipcrt._protocol.control import QueueInfo, Waiter
from ipcrt._protocol.settings import Limit, Match, Trigger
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

if TYPE_CHECKING:
    from ipcrt import aio as aio
    from ipcrt._client.queue.joinable import JoinableQueue
    from ipcrt._client.queue.plain import Queue
    from ipcrt._client.runtime import Runtime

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
    "JoinableQueue": "ipcrt._client.queue.joinable",
    "Queue": "ipcrt._client.queue.plain",
    "Runtime": "ipcrt._client.runtime",
}

for _name in {*__all__} - {*_LATE}:
    globals()[_name].__module__ = __name__  # for reprs and tracebacks


def __getattr__(name: str) -> Any:
    if name not in _LATE and name != "aio":
        raise AttributeError(f"module 'ipcrt' has no attribute {name!r}")
    from importlib import import_module

    return (
        getattr(import_module(_LATE[name]), name) if name in _LATE else import_module("ipcrt.aio")
    )
