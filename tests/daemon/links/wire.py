"""A TCP proxy that stands for the network between two systems."""

import contextlib
import math
import socket
import threading

from bench.peers.linked import Host
from support import wait_until

LOOPBACK = "127.0.0.1"
HERE = Host(LOOPBACK)


class Direction:
    """One way through a wire. What it does not let pass waits, and is lost at the next cut."""

    def __init__(self):
        self.carried = 0
        self._limit = math.inf
        self._changed = threading.Condition()

    def allow(self, count=math.inf):
        """Let only `count` more bytes pass."""
        with self._changed:
            self._limit = self.carried + count
            self._changed.notify_all()

    def silence(self):
        self.allow(0)

    def wait_until_used_up(self):
        wait_until(lambda: self.carried >= self._limit, "the allowed bytes to pass")

    def wake(self):
        with self._changed:
            self._changed.notify_all()

    def carry(self, source, sink, was_cut):
        while data := memoryview(source.recv(1 << 18)):
            while data:
                with self._changed:
                    self._changed.wait_for(lambda: self.carried < self._limit or was_cut.is_set())
                    if was_cut.is_set():
                        return
                    count = min(len(data), self._limit - self.carried)
                    self.carried += count
                sink.sendall(data[:count])
                data = data[count:]


class Wire:
    """Listens at `address`, on `host`, and leads to `port` on loopback.

    `out` runs from the dialler, and `back` to it.
    """

    def __init__(self, port, host=HERE):
        self.out, self.back = Direction(), Direction()
        self._port = port
        self._whole = threading.Event()
        self._whole.set()
        self._cuts = []
        with host.entered():
            self._listener = socket.create_server((host.address, 0))
        self.address = f"{host.address}:{self._listener.getsockname()[1]}"
        _spawn(self._accept)

    def cut(self):
        """End the connections that are open."""
        while self._cuts:
            self._cuts.pop()()

    def sever(self):
        """Cut, and leave new connections unanswered until `mend`."""
        self._whole.clear()
        self.cut()

    def mend(self):
        self.out.allow()
        self.back.allow()
        self._whole.set()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        self.mend()

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                _spawn(self._join, self._listener.accept()[0])

    def _join(self, near):
        was_cut = threading.Event()
        self._whole.wait()
        with near, socket.socket() as far:

            def cut():
                was_cut.set()
                for end in (near, far):
                    with contextlib.suppress(OSError):
                        end.shutdown(socket.SHUT_RDWR)
                self.out.wake()
                self.back.wake()

            def carry(direction, source, sink):
                with contextlib.suppress(OSError):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    direction.carry(source, sink, was_cut)
                cut()

            self._cuts.append(cut)
            if self._whole.is_set() and far.connect_ex((LOOPBACK, self._port)) == 0:
                answering = _spawn(carry, self.back, far, near)
                carry(self.out, near, far)
                answering.join()


def _spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
