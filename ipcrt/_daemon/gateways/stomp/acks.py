"""Settling a client's messages. One that went to several subscriptions may be settled already."""

from collections.abc import Iterable

from ipcrt import _glue
from ipcrt._client.sending import WORD
from ipcrt._core import lib
from ipcrt._glue import Message


def ack_all(messages: Iterable[Message]) -> None:
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message.ack()


def nack_all(messages: Iterable[Message]) -> None:
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message.nack()


def return_unused(messages: Iterable[Message]) -> None:
    """These deliveries do not count against `max_deliveries`."""
    for message in messages:
        if message._settlement == _glue.UNSETTLED:
            message._settle(lib.IPCRT_NACK, b"", lib.IPCRT_UNUSED)


def nack_as_suspect(message: Message) -> None:
    """The delivery counts, and isolation.py will send the message alone next time."""
    if message._settlement == _glue.UNSETTLED:
        message._settle(lib.IPCRT_NACK, WORD.pack(0), lib.IPCRT_SUSPECT)
