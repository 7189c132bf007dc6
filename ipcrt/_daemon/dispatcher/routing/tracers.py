"""The administrators who are tracing. The core keeps their events."""

from ipcrt import _core
from ipcrt._base import names
from ipcrt._core import ffi, lib
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.connection import Call, Connection
from ipcrt._daemon.dispatcher.base.origins import intern
from ipcrt._protocol import control
from ipcrt._protocol.origin import Origin
from ipcrt.errors import Denied, Error, Full


class Tracers:
    def __init__(self, system: str, handlers: Handlers) -> None:
        self._system = system
        self._cores: dict[Connection, _core.CTracer] = {}
        handlers.for_admins(control.Trace, self._collect)

    def _start(self, connection: Connection, request: control.Trace) -> None:
        addresses = names.full_pattern(names.check_pattern(request.pattern), self._system).encode()
        core = lib.ipcrt_tracer_open(addresses, request.pattern.encode(), request.body_bytes)
        if not core:
            raise Full(f"{lib.IPCRT_TRACERS} traces are running, which is the limit")
        self._cores[connection] = core
        connection.keep_open()
        connection.on_end.append(lambda _: lib.ipcrt_tracer_close(self._cores.pop(connection)))

    def _collect(self, call: Call, request: control.Trace) -> None:
        if call.connection not in self._cores:
            self._start(call.connection, request)
        size, missed = ffi.new("size_t *"), ffi.new("uint64_t *")
        log = lib.ipcrt_tracer_collect(self._cores[call.connection], size, missed)
        call.answer(control.Traced(self._system, ffi.unpack(log, size[0]), missed[0]))

    def refused(self, origin: Origin, error: Error) -> None:
        """A send that was turned away before it became a message."""
        if self._cores:
            step = lib.IPCRT_TRACE_DENIED if isinstance(error, Denied) else lib.IPCRT_TRACE_REFUSED
            lib.ipcrt_trace_refusal(interned := intern(origin), step, str(error).encode())
            lib.ipcrt_origin_release(interned)
