"""Answering a client's messages. One that went to several subscriptions may be acked already."""

from collections.abc import Iterable

from ipcrt._client.extended.messages import is_unacked, nack_unused
from ipcrt._glue import Message


def ack_all(messages: Iterable[Message]) -> None:
    for message in filter(is_unacked, messages):
        message.ack()


def nack_all(messages: Iterable[Message]) -> None:
    for message in filter(is_unacked, messages):
        message.nack()


def return_unused(messages: Iterable[Message]) -> None:
    """These deliveries do not count against `max_deliveries`."""
    for message in filter(is_unacked, messages):
        nack_unused(message)
