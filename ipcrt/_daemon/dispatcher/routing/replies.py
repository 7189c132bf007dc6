"""Reply addresses. A reply needs no rule, so the address itself is the permission.

It is `ipcrt.reply.` and four numbers of 16 digits: the asker's connection; a secret for the address
that it asked; a signature of the asker's system, which lets the reply in there; and a signature of
the system that the request reached, which lets the reply out from there.
"""

from ipcrt._base.names import REPLY_PREFIX
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import Apps
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.signer import SIGNATURE_DIGITS, Signer
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue, Queues
from ipcrt._protocol.settings import QueueSettings
from ipcrt.errors import Denied

_QUEUE_END = len(REPLY_PREFIX) + 16
_SECRET_END = _QUEUE_END + SIGNATURE_DIGITS
_ASKER_END = _SECRET_END + SIGNATURE_DIGITS


class Replies:
    def __init__(self, system: str, loop: Loop, queues: Queues, signer: Signer, apps: Apps) -> None:
        self._system, self._queues, self._signer = system, queues, signer
        loop.on_queue_changed[queues.late.number] = self._discard_late
        lib.ipcrt_queue_watch(queues.late.core)
        apps.on_leaving.append(lambda app, _: self._forget(app.id_prefix))

    def queue_of(self, id_prefix: int) -> Queue:
        name = _queue_name(id_prefix)
        return self._queues.by_name.get(name) or self._queues.create(
            name, Kind.REPLIES, QueueSettings()
        )

    def _forget(self, id_prefix: int) -> None:
        if queue := self._queues.by_name.get(_queue_name(id_prefix)):
            self._queues.delete(queue, 0)

    def address_for(self, id_prefix: int, to: str) -> str:
        """For the requests of one connection to one address."""
        name = _queue_name(id_prefix) + self._signer.sign("asked", id_prefix, to)
        return self.countersigned(name + self._signer.sign("in", name), self._system)

    def countersigned(self, address: str, askers_system: str) -> str:
        name = address.partition("@")[0][:_ASKER_END]
        return f"{name}{self._signer.sign('out', name, askers_system)}@{askers_system}"

    def check_invited(self, name: str, system: str) -> None:
        if not self._signer.signed(name[_ASKER_END:], "out", name[:_ASKER_END], system):
            raise _uninvited()

    def destination(self, name: str) -> Queue:
        """The asker's queue of replies, or if it has gone, the one that counts them."""
        if not self._signer.signed(name[_SECRET_END:_ASKER_END], "in", name[:_SECRET_END]):
            raise _uninvited()
        return self._queues.by_name.get(name[:_QUEUE_END], self._queues.late)

    def _discard_late(self) -> None:
        lib.ipcrt_queue_purge(self._queues.late.core)
        lib.ipcrt_drain(ffi.NULL)
        lib.ipcrt_queue_watch(self._queues.late.core)


def reply_prefix(address: str) -> str:
    """What a reply's address still starts with when it gets back."""
    return address[:_ASKER_END]


def _queue_name(id_prefix: int) -> str:
    return f"{REPLY_PREFIX}{id_prefix:016x}"


def _uninvited() -> Denied:
    return Denied("that reply address did not come with a request; use `msg.reply`")
