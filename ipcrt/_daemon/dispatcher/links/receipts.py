"""Receipts for messages that were consumed, or died, on another system.

That system sends its answer as a message to this one's queue `ipcrt.receipts`. If the sender gave
a `confirm_to`, the address travels with the message, signed, and comes back in the answer; so a
linked system can answer only where it was asked to.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs

from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.base.origins import origin_bytes
from ipcrt._daemon.dispatcher.base.signer import SIGNATURE_DIGITS, Signer
from ipcrt._daemon.dispatcher.routing.system_messages import RemoteAnswer, SystemMessages
from ipcrt._protocol.origin import Origin

_decode_answer = msgspec.msgpack.Decoder(RemoteAnswer).decode


class Receipts:
    def __init__(
        self,
        system: str,
        post: SystemMessages,
        signer: Signer,
        find_app: Callable[[int], App | None],
    ) -> None:
        self._system, self._post, self._signer = system, post, signer
        self._find_app = find_app
        self._signed = functools.lru_cache(8192)(self._sign)

    def for_the_wire(self, interned: Any) -> bytes:
        return self._signed(origin_bytes(interned))

    def _sign(self, encoded: bytes) -> bytes:
        origin = Origin.decode(encoded)
        relay = origin.relay
        if origin.confirm_to and origin.sender.endswith(f"@{self._system}"):
            relay = self._signer.sign(origin.id_prefix, origin.confirm_to) + origin.confirm_to
        return structs.replace(origin, confirm_to="", epoch="", relay=relay).encode()

    def hear(self, payload: bytes, persistent: bool) -> None:
        with suppress(msgspec.MsgspecError, ValueError):
            answer = _decode_answer(payload)
            id_prefix = int(answer.id[:16], 16)
            signature, address = answer.relay[:SIGNATURE_DIGITS], answer.relay[SIGNATURE_DIGITS:]
            lib.ipcrt_awaited_answer_came(answer.id.encode())
            if app := self._find_app(id_prefix):
                lib.ipcrt_client_receipt(app.core, int(answer.id[16:], 16), answer.outcome)
            if self._signer.signed(signature, id_prefix, address):
                self._post.answer(address, answer.id, answer.outcome, False, persistent)


_popped = ffi.new("struct ipcrt_message *")


def pop(queue: Any) -> tuple[bytes, bytes, bool] | None:
    """Take the next message of one of the runtime's own queues: origin, payload and persistence."""
    if not lib.ipcrt_peek(queue, _popped):
        return None
    payload = ffi.unpack(lib.ipcrt_body_pin(_popped.body), _popped.size)
    lib.ipcrt_body_unpin(_popped.body)
    taken = origin_bytes(_popped.origin), payload, _popped.persistent
    lib.ipcrt_consume(_popped.handle)
    return taken
