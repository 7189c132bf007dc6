"""Memfds and pidfds, which some builds of Python lack, and other things asked of the kernel."""

import fcntl
import os
import resource
import select
import socket
import struct

from ipcrt._core import ffi, lib

# From <linux/memfd.h> and <linux/fcntl.h>.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_SEAL_SEAL, _SEAL_SHRINK, _SEAL_GROW, _SEAL_FUTURE_WRITE = 1, 2, 4, 16

FIXED_SIZE = _SEAL_SEAL | _SEAL_SHRINK | _SEAL_GROW
ONE_WRITER = FIXED_SIZE | _SEAL_FUTURE_WRITE  # Only the mappings made before it can write.


def last_error() -> OSError:
    """The error of this thread's last call to the core."""
    return OSError(ffi.errno, os.strerror(ffi.errno))


def _checked(fd: int) -> int:
    if fd < 0:
        raise last_error()
    return fd


def memfd(purpose: str) -> int:
    name = f"ipcrt-{purpose}".encode()
    return _checked(lib.ipcrt_memfd_create(name, _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def memfd_of(data: bytes | memoryview) -> int:
    fd = memfd("copy")
    try:
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
    except OSError:
        os.close(fd)
        raise
    return fd


def read_and_close(fd: int) -> bytes:
    """Read all of a memfd, from its start."""
    with open(fd, "rb") as file:
        file.seek(0)
        return file.read()


def seal(fd: int, seals: int) -> None:
    fcntl.fcntl(fd, _F_ADD_SEALS, seals)


def is_sealed(fd: int, seals: int) -> bool:
    """Whether the memfd has at least these seals: `vm.memfd_noexec` adds one."""
    return fcntl.fcntl(fd, _F_GET_SEALS) & seals == seals


def pidfd(pid: int) -> int:
    return _checked(lib.ipcrt_pidfd_open(pid))


def is_readable(fd: int, timeout: float = 0) -> bool:
    """Waits up to `timeout`. A pidfd is readable once its process has ended."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout * 1000))


def credentials(channel: socket.socket) -> tuple[int, int, int]:
    """The pid, uid and gid of the other end."""
    return struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def raise_descriptor_limit() -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
