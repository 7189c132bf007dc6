"""The folder in which a system lives, and the socket by which apps reach it."""

import errno
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ipcrt.errors import StoreError

_MAX_SOCKET_PATH = 107
_BACKLOG = 65_535  # The kernel lowers it to net.core.somaxconn.
_BACKLOG_SECONDS = 10.0


class Home:
    """`ipcrt.toml`, `run/` (open to other users) and `data/` (private)."""

    def __init__(self, path: str | os.PathLike[str], is_default: bool = False) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.is_default = is_default
        self.config_path = os.path.join(self.path, "ipcrt.toml")
        self.run_path = os.path.join(self.path, "run")
        self.data_path = os.path.join(self.path, "data")
        self.accepted_path = os.path.join(self.data_path, "accepted.toml")  # the one in force
        self.log_path = os.path.join(self.data_path, "ipcrt.log")  # if started on demand
        self.store_path = os.path.join(self.data_path, "store.db")
        self.last_commit_path = os.path.join(self.data_path, "last-commit")
        self.store_id_path = os.path.join(self.path, "store-id")  # It outlasts data/.
        self.socket_path = os.path.join(self.run_path, "socket")

    def __repr__(self) -> str:
        return f"Home({self.path!r})"

    @classmethod
    def locate(cls, home: str | os.PathLike[str] | None = None) -> "Home":
        """The home given, else the one in `IPCRT_HOME`, else the user's default."""
        if home is not None:
            if not os.fspath(home):
                raise ValueError("the home cannot be an empty path")
            return cls(home)
        if named := os.environ.get("IPCRT_HOME"):
            return cls(named)
        import platformdirs

        return cls(platformdirs.user_data_dir("ipcrt"), is_default=True)

    @property
    def accept_loss_command(self) -> str:
        import shlex

        return f"`ipcrt accept-loss --home {shlex.quote(self.path)}`"

    def check_store_in_reach(self) -> None:
        """Raises StoreError if the store is not there, and the home shows that it had one."""
        try:
            os.stat(self.store_path)
        except PermissionError:  # Whoever goes on to open it says so.
            return
        except OSError as error:
            traces = self.store_id_path, self.last_commit_path, f"{self.store_path}-wal"
            is_dead_link = os.path.islink(self.data_path) and not os.path.exists(self.data_path)
            if is_dead_link or any(map(os.path.lexists, (self.store_path, *traces))):
                raise StoreError(
                    f"the store {self.store_path} has gone ({error.strerror}). Mount its volume, "
                    "put it back or restore a backup. To start with no messages instead, stop "
                    f"the system and run {self.accept_loss_command}"
                ) from None

    def prepare(self) -> None:
        """Make the folders that are missing, but none in place of a store that has gone."""
        self.check_store_in_reach()
        os.makedirs(self.data_path, 0o700, exist_ok=True)
        os.chmod(self.data_path, 0o700)
        if not os.path.isdir(self.run_path):
            os.makedirs(self.run_path, 0o755, exist_ok=True)
            os.chmod(self.run_path, 0o755)  # The policy, not the umask, says who may connect.

    def resolve(self, path: str) -> str:
        """Where a file that the configuration names is."""
        return os.path.join(self.path, os.path.expanduser(path))

    def open_private(self, name: str) -> int:
        """Open a lock or a token in `data/` for reading and writing; make it if need be."""
        return os.open(os.path.join(self.data_path, name), os.O_RDWR | os.O_CREAT, 0o600)

    def connect(self, wait: bool = True) -> socket.socket:
        """A blocking connection. Raises OSError; TimeoutError if the runtime's backlog is full."""
        return self._open(partial(_connect, timeout=_BACKLOG_SECONDS if wait else 0))

    def is_served(self) -> bool:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            with suppress(TimeoutError):
                self.connect(wait=False).close()
            return True
        return False

    def listen(self) -> socket.socket:
        """The listening socket. It replaces a stale one, so hold the home's lock first."""
        self.remove_socket()
        listener = self._open(socket.socket.bind)
        os.chmod(self.socket_path, 0o666)
        listener.listen(_BACKLOG)
        return listener

    def remove_socket(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.socket_path)

    def _open(self, attach: Callable[[socket.socket, str], None]) -> socket.socket:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            channel.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            if len(os.fsencode(self.socket_path)) <= _MAX_SOCKET_PATH:
                attach(channel, self.socket_path)
                return channel
            folder = os.open(self.run_path, os.O_PATH | os.O_DIRECTORY)
            try:
                attach(channel, f"/proc/self/fd/{folder}/socket")
            finally:
                os.close(folder)
            return channel
        except BaseException:
            channel.close()
            raise


def _connect(channel: socket.socket, path: str, timeout: float) -> None:
    """A blocking connect would wait for ever on the full backlog of a stopped dispatcher."""
    deadline = time.monotonic() + timeout
    channel.setblocking(False)
    while (code := channel.connect_ex(path)) == errno.EAGAIN:
        if time.monotonic() >= deadline:
            raise TimeoutError(errno.ETIMEDOUT, "it accepts no connections; is it stopped?")
        time.sleep(0.005)
    if code:
        raise OSError(code, os.strerror(code))
    channel.setblocking(True)


def sync(path: str | os.PathLike[str]) -> None:
    """Put a file's contents, or a folder's names, on the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL or not os.path.isdir(path):  # Not all can sync a folder.
            raise
    finally:
        os.close(fd)


def sync_path_to(folder: str) -> None:
    """Sync a folder and those above it, any of which may be new."""
    folder = os.path.realpath(folder)
    sync(folder)
    while not os.path.ismount(folder):
        with suppress(PermissionError):  # Then it was not made just now.
            sync(folder := os.path.dirname(folder))
