"""Finding out that an answer from another system will never come.

A restart there can lose a request, an app's open request or the reply, and a reply may have no
way back. So while an app awaits a reply or a "consumed" receipt, its system asks after the message.
The inquiry follows the message's aliases, and a report of what is missing retraces them.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.origins import origin_bytes
from ipcrt._daemon.dispatcher.base.signer import SIGNATURE_DIGITS, Signer
from ipcrt._daemon.dispatcher.queues.queue import Queues
from ipcrt._daemon.dispatcher.routing.system_messages import MessageId, SystemMessages
from ipcrt._daemon.links.protocol.frames import HOP_LIMIT
from ipcrt._daemon.links.protocol.paths import PathState
from ipcrt._protocol import packets
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Error

_INQUIRY, _MISSING = "ipcrt.inquiry", "ipcrt.missing"
_ROUND_SECONDS = 1.0
_IDS_A_ROUND = 4096


class _Search(Struct, array_like=True):
    to: str
    ids: Annotated[list[MessageId], Meta(max_length=_IDS_A_ROUND)]
    # Each system that has passed it on adds, signed, the one that asked it.
    back: Annotated[list[Annotated[str, Meta(max_length=256)]], Meta(max_length=HOP_LIMIT)]


_decode_search = msgspec.msgpack.Decoder(_Search).decode
_decode_origin = functools.lru_cache(256)(Origin.decode)


class Inquiries:
    def __init__(
        self,
        loop: Loop,
        current: CurrentConfig,
        queues: Queues,
        messages: SystemMessages,
        signer: Signer,
        reach: Callable[[str], PathState],
    ) -> None:
        self._loop, self._current, self._messages = loop, current, messages
        self._signer, self._reach = signer, reach
        self._round_is_due = False
        for queue in queues.by_name.values():
            lib.ipcrt_queue_follow_restored(queue.core)

    def start(self) -> None:
        """Call it after traffic. The rounds go on for as long as an answer is awaited."""
        if not self._round_is_due and lib.ipcrt_any_awaited_answers():
            self._round_is_due = True
            self._loop.call_later(_ROUND_SECONDS, self._ask_round)

    def _ask_round(self) -> None:
        self._round_is_due = False
        awaited = ffi.new("struct ipcrt_awaited_answer[]", _IDS_A_ROUND)
        by_address: dict[str, list[str]] = defaultdict(list)
        for each in awaited[0 : lib.ipcrt_awaited_answers_next(awaited, _IDS_A_ROUND)]:
            to = _decode_origin(origin_bytes(each.origin)).to
            by_address[to].append(ffi.string(each.id).decode())
        for to, ids in by_address.items():
            self._ask(_Search(to, ids, []))
        self.start()

    def _ask(self, search: _Search) -> None:
        """Nothing is sent to a system that is out of reach, where inquiries would pile up."""
        system = search.to.partition("@")[2]
        if system == self._current.system or (reach := self._reach(system)) == "no_route":
            self._report(search)
        elif reach == "open":
            self._send(system, _INQUIRY, search)

    def _report(self, missing: _Search) -> None:
        if not missing.back:
            for id in missing.ids:
                lib.ipcrt_awaited_answer_missing(id.encode())
            return
        asker = missing.back.pop()
        if self._signer.signed(asker[:SIGNATURE_DIGITS], _INQUIRY, asker[SIGNATURE_DIGITS:]):
            self._send(asker[SIGNATURE_DIGITS:], _MISSING, missing)

    def _send(self, system: str, type: str, search: _Search) -> None:
        to = [(names.RECEIPTS_QUEUE, system)]
        self._messages.send(to, type, packets.encode(search), persistent=False)

    def receive(self, encoded_origin: bytes, payload: bytes) -> bool:
        """Returns whether this message to `ipcrt.receipts` was an inquiry or its report."""
        origin = _decode_origin(encoded_origin)
        if origin.type not in (_INQUIRY, _MISSING):
            return False
        with suppress(msgspec.MsgspecError, ValueError, Error):
            if origin.type == _INQUIRY:
                self._look_for(_decode_search(payload), origin.sender.partition("@")[2])
            else:
                self._report(_decode_search(payload))
        return True

    def _look_for(self, search: _Search, asker: str) -> None:
        ids = [id for id in search.ids if not lib.ipcrt_owes_answer(id.encode())]
        if ids and search.to.partition("@")[2] == self._current.system:
            to = "@".join(self._current.steps(search.to)[-1])
            self._ask(_Search(to, ids, [*search.back, self._signer.sign(_INQUIRY, asker) + asker]))
