"""The hidden fields of a message, and the further ways in which a gateway can answer one."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from ipcrt._client.messaging.message import finish_ack
from ipcrt._core import lib
from ipcrt._glue import FINAL, UNACKED, Message

content: Callable[[Message], int] = attrgetter("_content")  # enum ipcrt_content
flags: Callable[[Message], int] = attrgetter("_flags")  # enum ipcrt_record_flag
reply_address: Callable[[Message], str | None] = attrgetter("_reply_to")
all_headers: Callable[[Message], dict[str, Any]] = attrgetter("_all_headers")  # with ARRAY_HEADER


def is_unacked(message: Message) -> bool:
    return message._ack_state == UNACKED


def ack_as_final(message: Message) -> None:
    """Acknowledge the message, which then behaves as one that never needed an ack."""
    message.ack()
    message._change_ack_state(message._ack_state, FINAL)


def nack_unused(message: Message) -> None:
    """Give it back at once, without counting a delivery."""
    finish_ack(message, lib.IPCRT_NACK, b"", lib.IPCRT_UNUSED)


def nack_suspect(message: Message) -> None:
    """Give it back at once, marked as one that a consumer died holding."""
    finish_ack(message, lib.IPCRT_NACK, bytes(8), lib.IPCRT_SUSPECT)


def dead_letter_as_too_large(message: Message) -> None:
    finish_ack(message, lib.IPCRT_DEAD_LETTER)
