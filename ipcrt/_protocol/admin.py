"""Requests that an administrator makes of a running system, without connecting as an app."""

import os
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any

from ipcrt._base import kernel
from ipcrt._base.home import Home
from ipcrt._protocol import control, packets
from ipcrt.errors import NoRuntime, Timeout

_TIMEOUT_SECONDS = 30


def no_runtime(home: Home, error: OSError | None = None) -> NoRuntime:
    if error and not isinstance(error, FileNotFoundError | ConnectionError):
        return NoRuntime(f"cannot reach the runtime at {home.socket_path}: {error.strerror}")
    return NoRuntime(f"nothing is serving {home.path}; run `ipcrt serve --home {home.path}`")


def connect(home: Home) -> socket.socket:
    try:
        return home.connect()
    except OSError as error:
        raise no_runtime(home, error) from None


def ask(home: Home, request: control.Request, kind: Any = None) -> Any:
    """Raises NoRuntime if the dispatcher goes without an answer."""
    with connect(home) as channel:
        return exchange(home, channel, request, kind)


def exchange(home: Home, channel: socket.socket, request: control.Request, kind: Any) -> Any:
    """As `ask`, on a connection that stays open."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not packets.send_first(channel, packets.encode((1, request))):
        if time.monotonic() >= deadline:
            break
        time.sleep(packets.RETRY_SECONDS)
    kernel.is_readable(channel.fileno(), max(deadline - time.monotonic(), 0))
    try:
        received = packets.receive(channel, memoryview(bytearray(packets.MAX_REPLY)))
    except EOFError:
        raise no_runtime(home) from None
    if received is None:
        raise Timeout(f"the dispatcher did not answer within {_TIMEOUT_SECONDS} s; is it stopped?")
    return packets.result_of(packets.decode_reply(*received), kind)


def reload(home: Home) -> None:
    ask(home, control.Reload())


def stop(home: Home) -> None:
    """Returns once the supervisor has gone; from another PID namespace, the dispatcher."""
    with connect(home) as channel, ExitStack() as closing:
        supervisor = None
        with suppress(OSError):
            supervisor = kernel.pidfd(kernel.credentials(channel)[0])
            closing.callback(os.close, supervisor)
        with suppress(NoRuntime):  # The answer is that the connection closes.
            exchange(home, channel, control.Stop(), None)
        if supervisor is not None and not kernel.is_readable(supervisor, 2 * _TIMEOUT_SECONDS):
            raise Timeout("the dispatcher has gone, but not its supervisor; is that stopped?")
