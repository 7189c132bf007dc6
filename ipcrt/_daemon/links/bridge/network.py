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

Place = tuple[socket.AddressFamily, Any]


def explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or str(error)
        return f"TLS failed: {reason.lower().replace('_', ' ')}"
    return str(getattr(error, "strerror", None) or error)


def _places(address: str, flags: int = 0) -> list[Place]:
    found = socket.getaddrinfo(*split_host_port(address), type=socket.SOCK_STREAM, flags=flags)
    return list(dict.fromkeys((family, place) for family, _, _, _, place in found))


def look_up(address: str) -> Operation[list[Place]]:
    with suppress(socket.gaierror):
        return _places(address, socket.AI_NUMERICHOST)
    answer: Future[list[Place]] = Future()
    waiting, answering = socket.socketpair()

    def ask() -> None:
        with answering:  # Closing it wakes the task.
            try:
                answer.set_result(_places(address))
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
    for place in others:
        with suppress(OSError):
            return (yield from _connect(*place))
    return (yield from _connect(*last))


def _connect(family: socket.AddressFamily, place: Any) -> Operation[socket.socket]:
    channel = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    # A port that the kernel lends for dialling must not keep a listener from binding it.
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    deadline = time.monotonic() + CONNECT_SECONDS
    try:
        while (code := channel.connect_ex(place)) in (errno.EINPROGRESS, errno.EALREADY):
            yield from ready(channel, deadline, select.EPOLLOUT)
        if code not in (0, errno.EISCONN):
            raise OSError(code, os.strerror(code))
    except BaseException:
        channel.close()
        raise
    return channel


def listen(address: str) -> Operation[list[socket.socket]]:
    """On each of the host's addresses that this machine has. `[::]` takes IPv4 as well."""
    listeners: list[socket.socket] = []
    failures: list[OSError] = []
    for family, place in (yield from look_up(address)):
        try:
            options = {"backlog": _BACKLOG, "dualstack_ipv6": place[0] == "::"}
            listeners.append(socket.create_server(place, family=family, **options))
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
