"""The administrators who are tracing. csrc/dispatcher/trace.c keeps their events."""

from typing import Any

from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.app import intern
from ipcrt._daemon.dispatcher.apps.connection import Asked, Peer
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, Error, Full


class Tracers:
    def __init__(self, system: str) -> None:
        self._system = system
        self._cores: dict[Peer, Any] = {}

    def __contains__(self, peer: Peer) -> bool:
        return peer in self._cores

    def collect(self, asked: Asked, request: control.Trace) -> None:
        """A connection's first request starts its tracer."""
        if asked.peer not in self._cores:
            addresses = names.full_pattern(names.check_pattern(request.pattern), self._system)
            patterns = addresses.encode(), request.pattern.encode()
            if not (core := lib.ipcrt_tracer_open(*patterns, request.body_bytes)):
                raise Full(f"{lib.IPCRT_TRACERS} traces are running, which is the limit")
            self._cores[asked.peer] = core
        size, missed = ffi.new("size_t *"), ffi.new("uint64_t *")
        log = lib.ipcrt_tracer_collect(self._cores[asked.peer], size, missed)
        asked.answer(control.Traced(self._system, ffi.unpack(log, size[0]), missed[0]))

    def forget(self, peer: Peer) -> None:
        if core := self._cores.pop(peer, None):
            lib.ipcrt_tracer_close(core)

    def refused(self, origin: Origin, error: Error) -> None:
        """A send that was turned away before it became a message."""
        if self._cores:
            step = lib.IPCRT_TRACE_DENIED if isinstance(error, Denied) else lib.IPCRT_TRACE_REFUSED
            lib.ipcrt_trace_refusal(interned := intern(origin), step, str(error).encode())
            lib.ipcrt_origin_release(interned)
