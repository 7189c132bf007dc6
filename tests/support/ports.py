"""Ports that a test may dial, because no other program can be given them."""

import errno
import socket
from contextlib import ExitStack

_NO_IPV6 = errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL


class HeldPort(ExitStack):
    """Bound on both addresses of `localhost` until it is closed, and never listening.

    A dial is refused, unless the test starts a server there, which needs SO_REUSEADDR.
    """

    def __init__(self):
        super().__init__()
        while not self._hold():
            self.close()

    def _hold(self):
        self.number = self._bind(socket.AF_INET, "127.0.0.1", 0)
        try:
            self._bind(socket.AF_INET6, "::1", self.number)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            if error.errno not in _NO_IPV6:
                raise
        return True

    def _bind(self, family, host, port):
        holder = self.enter_context(socket.socket(family))
        holder.bind((host, port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        return holder.getsockname()[1]
