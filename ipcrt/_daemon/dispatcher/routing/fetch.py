"""Getting payloads to apps other than in an offer: fetches and pages of a browse."""

import mmap
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from ipcrt import _core
from ipcrt._base import kernel
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.arenas import Arenas
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.base.origins import origin_bytes
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.store.reader import Reader, read_payload
from ipcrt._protocol import control

T = TypeVar("T")
Pieces = Callable[[int], Iterable[bytes]]  # reads a pack from the store
_PAGE_MESSAGES = 256
_PAGE_BYTES = 4 << 20
_QUICK_BYTES = 1 << 20  # A copy from memory this small is not worth another thread.


class Payload:
    """One message's payload, pinned so that another thread can read it."""

    def __init__(self, message: "_core.CMessage") -> None:
        self.size, self.pack, self._slot = message.size, message.pack, message.pack_slot
        self.handle, self.order = message.handle, message.order
        self._body, self._unchecked = message.body, message.unchecked
        self._bytes = ffi.buffer(lib.ipcrt_body_pin(self._body), self.size) if self._body else None
        self.sound = True

    @property
    def on_disk(self) -> bool:
        return self._bytes is None

    def read(self, pieces: Pieces) -> bytes:
        if self._bytes is not None:
            return bytes(self._bytes)
        self._read_from_disk(pieces, data := bytearray(self.size))
        return bytes(data)

    def copy_to_memfd(self, pieces: Pieces) -> int:
        if self._bytes is not None:
            return kernel.memfd_of(self._bytes)
        fd = kernel.memfd("copy")
        try:
            os.posix_fallocate(fd, 0, self.size)
            with mmap.mmap(fd, self.size) as memory:
                self._read_from_disk(pieces, memory)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def _read_from_disk(self, pieces: Pieces, into: bytearray | mmap.mmap) -> None:
        self.sound = read_payload(pieces(self.pack), self.pack, self._slot, into) or self._unchecked

    def release(self) -> None:
        """A payload that was not sound is either damaged or gone; the core knows which."""
        if self._body:
            lib.ipcrt_body_unpin(self._body)
        if not self.sound:
            lib.ipcrt_set_aside(self.handle, self.order)


class Fetcher:
    def __init__(
        self, loop: Loop, reader: Reader, arenas: Arenas, resolver: Resolver, handlers: Handlers
    ) -> None:
        self._loop, self._reader, self._arenas, self._resolver = loop, reader, arenas, resolver
        handlers.for_apps(control.Fetch, self._fetch)
        handlers.for_apps(control.Browse, self._browse)

    def _copy(
        self, call: Call, payloads: list[Payload], work: Callable[[], T], then: Callable[[T], None]
    ) -> None:
        def finish(result: Callable[[], T]) -> None:
            try:
                copied = result()
            finally:
                for payload in payloads:
                    payload.release()
            then(copied)

        def worked(future: Future[T]) -> None:
            call.connection.count_copy(-1)
            call.serve(lambda: finish(future.result))

        if sum(p.size for p in payloads) > _QUICK_BYTES or any(p.on_disk for p in payloads):
            call.connection.count_copy(1)
            self._loop.in_worker(work, worked)
        else:
            finish(work)

    def _fetch(self, app: App, call: Call, request: control.Fetch) -> None:
        """Only what is on offer to the app can be fetched, so this needs no rule of its own."""
        feed, message = app.feeds.get(request.feed), ffi.new("struct ipcrt_message *")
        if not feed or not lib.ipcrt_describe_offer(
            feed.core, request.handle, request.serial, message
        ):
            call.answer(None)
            return
        if message.arena:
            arena = self._arenas.show(message.arena, app)
            call.answer(control.Fetched(arena.number, arena.size), [os.dup(arena.fd)])
            return
        if lib.ipcrt_feed_offer_anew(feed.core, request.handle):
            call.answer(None)  # Its arena has closed, and each offer from there would be fetched.
            return
        payload = Payload(message)

        def answer(fd: int) -> None:
            call.answer(control.Fetched(0, payload.size) if payload.sound else None, [fd])

        self._copy(call, [payload], lambda: payload.copy_to_memfd(self._reader.pieces), answer)

    def _browse(self, app: App, call: Call, request: control.Browse) -> None:
        queue = self._resolver.source(app, request.queue)
        queue.check_not_replicated("browse")
        lib.ipcrt_drain(ffi.NULL)
        messages, last = _find_page(queue, request)
        heads = [
            (ffi.buffer(message.offer)[:], origin_bytes(message.origin)) for message in messages
        ]
        payloads = [Payload(message) for message in messages]

        def answer_apart(fd: int) -> None:
            found = [(*heads[0], b"")] if payloads[0].sound else []
            call.answer(control.Page(found, last, apart=True), [fd])

        def read_all() -> control.Page:
            pack, pieces = 0, list[bytes]()

            def cached_pieces(wanted: int) -> list[bytes]:
                nonlocal pack, pieces
                if wanted != pack:
                    pack, pieces = wanted, list(self._reader.pieces(wanted))
                return pieces

            read = [
                (*head, payload.read(cached_pieces))
                for head, payload in zip(heads, payloads, strict=True)
            ]
            return control.Page(
                [m for m, payload in zip(read, payloads, strict=True) if payload.sound], last
            )

        if payloads and payloads[0].size > _PAGE_BYTES:  # Encoding it would hold the GIL.
            copy = partial(payloads[0].copy_to_memfd, self._reader.pieces)
            self._copy(call, payloads, copy, answer_apart)
        else:
            self._copy(call, payloads, read_all, call.answer)


def _find_page(
    queue: Queue, request: control.Browse
) -> tuple[list["_core.CMessage"], control.Place | None]:
    place, selector = request.after, request.selector
    after = ffi.new("struct ipcrt_message *")
    after.priority, after.order, after.handle = place.priority, place.order, place.handle
    count = lib.ipcrt_browse(queue.core, selector, len(selector), after, _found, _PAGE_MESSAGES)
    if count < 0:
        raise ValueError("the selector is malformed")
    messages: list[_core.CMessage] = []
    size = 0
    for message in _found[0:count]:
        if messages and size + message.size > _PAGE_BYTES:
            break
        messages.append(message)
        size += message.size
    if len(messages) == count < _PAGE_MESSAGES:
        return messages, None
    return messages, control.Place(messages[-1].priority, messages[-1].order, messages[-1].handle)


_found = ffi.new("struct ipcrt_message[]", _PAGE_MESSAGES)
