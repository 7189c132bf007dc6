"""Origins as the core holds them: interned, and counted by reference."""

from ipcrt import _core
from ipcrt._core import ffi, lib
from ipcrt._protocol.origin import Origin

_size = ffi.new("size_t *")


def intern(origin: Origin) -> "_core.COrigin":
    """The caller releases the result with `ipcrt_origin_release`."""
    encoded = origin.encode()
    return lib.ipcrt_origin_intern(encoded, len(encoded))


def origin_bytes(interned: "_core.COrigin") -> bytes:
    return bytes(ffi.unpack(lib.ipcrt_origin_bytes(interned, _size), _size[0]))
