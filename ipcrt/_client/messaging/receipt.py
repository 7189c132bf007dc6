"""Receipts: learning what became of a message."""

from ipcrt import _glue
from ipcrt._client.connection import Lost
from ipcrt._client.operation import Operation, run
from ipcrt._core import lib
from ipcrt._protocol.origin import REASONS, message_id
from ipcrt.errors import Closed, Conflict, OutcomeUnknown, Timeout, Undeliverable


def untraceable(what: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{what} arrived and may have taken effect, but no answer will come: the runtime there has "
        "restarted, or the answer has no way back; see that system's log and `ipcrt dead ls`"
    )


class BaseReceipt(_glue.Receipt):
    __slots__ = ()

    @property
    def id(self) -> str:
        """The id of the message."""
        return message_id(self._connection.id_prefix, self._completion.serial)

    def _wait(self, timeout: float | None) -> Operation[None]:
        completion, connection = self._completion, self._connection
        deadline = _glue.deadline(timeout)
        try:
            if not (yield from connection.until(lambda: completion.outcome, deadline, completion)):
                raise Timeout(f"the message to {self._to!r} was not confirmed within {timeout} s")
        except Lost:
            if connection.closed_by_app:
                raise Closed("the app was closed before the message was confirmed") from None
            raise OutcomeUnknown(
                f"the runtime stopped before the message to {self._to!r} was confirmed"
            ) from None
        if completion.outcome == lib.IPCRT_UNTRACEABLE:
            raise untraceable(f"the message to {self._to!r}")
        if completion.outcome == lib.IPCRT_REPEATED:
            raise Conflict(
                f"the message to {self._to!r} repeated a key, so only the original is on its way "
                "or there; give that one a `confirm_to`, whose answer outlasts a restart"
            )
        if completion.outcome != lib.IPCRT_CONFIRMED:
            reason = REASONS[completion.outcome]
            raise Undeliverable(f"the message to {self._to!r} was not received: {reason}", reason)


class Receipt(BaseReceipt):
    """What `send` returns when it is asked to confirm."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> None:
        """Return once the message is confirmed, or raise Undeliverable with the reason."""
        if self._completion.outcome != lib.IPCRT_CONFIRMED:
            run(self._wait(timeout))
