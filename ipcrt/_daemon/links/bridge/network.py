"""Looking up hosts, dialling and listening, none of which holds up the loop."""

import errno
import os
import select
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ipcrt._client.operation import FOREVER, Operation
from ipcrt._config.links import split_host_port
from ipcrt._daemon.links.bridge.loop import ready

CONNECT_SECONDS = 5.0
_BACKLOG = 1024

SocketAddress = tuple[socket.AddressFamily, Any]


def explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or str(error)
        return f"TLS failed: {reason.lower().replace('_', ' ')}"
    return str(getattr(error, "strerror", None) or error)


def _resolve(address: str, flags: int = 0) -> list[SocketAddress]:
    found = socket.getaddrinfo(*split_host_port(address), type=socket.SOCK_STREAM, flags=flags)
    return list(dict.fromkeys((family, sockaddr) for family, *_, sockaddr in found))


def look_up(address: str) -> Operation[list[SocketAddress]]:
    with suppress(socket.gaierror):
        return _resolve(address, socket.AI_NUMERICHOST)
    answer: Future[list[SocketAddress]] = Future()
    waiting, answering = socket.socketpair()

    def ask() -> None:
        with answering:  # Closing it wakes the task.
            try:
                answer.set_result(_resolve(address))
            except OSError as error:
                answer.set_exception(error)

    with waiting:
        threading.Thread(target=ask, daemon=True).start()
        while not answer.done():
            yield from ready(waiting, FOREVER)
    return answer.result()


def dial(address: str) -> Operation[socket.socket]:
    """Tries each of the host's addresses in turn."""
    *others, last = yield from look_up(address)
    for each in others:
        with suppress(OSError):
            return (yield from _connect(*each))
    return (yield from _connect(*last))


def _connect(family: socket.AddressFamily, sockaddr: Any) -> Operation[socket.socket]:
    dialling = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    # A port that the kernel picks for dialling must not keep a listener from binding it.
    dialling.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    deadline = time.monotonic() + CONNECT_SECONDS
    try:
        while (code := dialling.connect_ex(sockaddr)) in (errno.EINPROGRESS, errno.EALREADY):
            yield from ready(dialling, deadline, select.EPOLLOUT)
        if code not in (0, errno.EISCONN):
            raise OSError(code, os.strerror(code))
    except BaseException:
        dialling.close()
        raise
    return dialling


def listen(address: str) -> Operation[list[socket.socket]]:
    """On each of the host's addresses that this machine has. `[::]` takes IPv4 as well."""
    listeners: list[socket.socket] = []
    failures: list[OSError] = []
    for family, sockaddr in (yield from look_up(address)):
        try:
            options = {"backlog": _BACKLOG, "dualstack_ipv6": sockaddr[0] == "::"}
            listeners.append(socket.create_server(sockaddr, family=family, **options))
        except OSError as error:
            failures.append(error)
        except ValueError:
            failures.append(OSError(errno.EAFNOSUPPORT, "this machine has no IPv6"))
    taken = [error for error in failures if error.errno == errno.EADDRINUSE]
    if taken or not listeners:
        for listener in listeners:
            listener.close()
        code = (taken or failures)[0].errno or errno.EINVAL
        raise OSError(code, os.strerror(code))
    return listeners
