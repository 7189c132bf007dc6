"""Receipts for messages that were consumed, or dead-lettered, on another system.

That system sends its answer as a message to this one's queue `ipcrt.receipts`. If the sender gave
a `confirm_to`, the address travels with the message, signed, and comes back in the answer; so a
linked system can answer only where it was asked to.
"""

import functools
from contextlib import suppress

import msgspec
from msgspec import structs

from ipcrt import _core
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import Apps
from ipcrt._daemon.dispatcher.base.origins import origin_bytes
from ipcrt._daemon.dispatcher.base.signer import SIGNATURE_DIGITS, Signer
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.dispatcher.routing.system_messages import RemoteAnswer, SystemMessages
from ipcrt._protocol.origin import Origin

_decode_answer = msgspec.msgpack.Decoder(RemoteAnswer).decode
_message = ffi.new("struct ipcrt_message *")


class Receipts:
    def __init__(self, system: str, messages: SystemMessages, signer: Signer, apps: Apps) -> None:
        self._system, self._messages, self._signer, self._apps = system, messages, signer, apps
        self._signed = functools.lru_cache(8192)(self._sign)

    def for_the_wire(self, interned: "_core.COrigin") -> bytes:
        return self._signed(origin_bytes(interned))

    def _sign(self, encoded: bytes) -> bytes:
        origin = Origin.decode(encoded)
        relay = origin.relay
        if origin.confirm_to and origin.sender.endswith(f"@{self._system}"):
            relay = self._signer.sign(origin.id_prefix, origin.confirm_to) + origin.confirm_to
        return structs.replace(origin, confirm_to="", epoch="", relay=relay).encode()

    def receive(self, payload: bytes, persistent: bool) -> None:
        with suppress(msgspec.MsgspecError, ValueError):
            answer = _decode_answer(payload)
            id_prefix = int(answer.id[:16], 16)
            signature, address = answer.relay[:SIGNATURE_DIGITS], answer.relay[SIGNATURE_DIGITS:]
            lib.ipcrt_awaited_answer_came(answer.id.encode())
            if app := self._apps.by_id_prefix.get(id_prefix):
                lib.ipcrt_client_receipt(app.core, int(answer.id[16:], 16), answer.outcome)
            if self._signer.signed(signature, id_prefix, address):
                self._messages.answer(address, answer.id, answer.outcome, False, persistent)


def take(queue: Queue) -> tuple[bytes, bytes, bool] | None:
    """The next message's origin, payload and persistence. An empty queue is watched instead."""
    if not lib.ipcrt_peek(queue.core, _message):
        lib.ipcrt_queue_watch(queue.core)
        return None
    payload = ffi.unpack(lib.ipcrt_body_pin(_message.body), _message.size)
    lib.ipcrt_body_unpin(_message.body)
    taken = origin_bytes(_message.origin), payload, _message.persistent
    lib.ipcrt_consume(_message.handle)
    return taken
