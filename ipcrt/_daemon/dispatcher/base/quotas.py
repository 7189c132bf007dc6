"""What each user, and all of them together, may take: connections, memory and descriptors."""

import errno
import os
import resource

from ipcrt._base import kernel
from ipcrt._config import Config
from ipcrt._config.accounts import user_name
from ipcrt._core import ffi
from ipcrt.errors import Error, Full

_SPARE_DESCRIPTORS = 24  # for the store, triggers and copies; arenas may use as many again


class Account:
    """What one user has taken. The core charges messages to `memory` too."""

    def __init__(self, uid: int, max_connections: int, max_memory: int) -> None:
        self.uid, self._connections = uid, 0
        self.memory = ffi.new("struct ipcrt_account *")
        self.limit(max_connections, max_memory)

    def limit(self, max_connections: int, max_memory: int) -> None:
        self._max_connections, self.memory.limit = max_connections, max_memory

    def charge(self, size: int, purpose: str, spare: int = 0) -> None:
        if self.memory.used + size + spare > self.memory.limit:
            raise Full(
                f"{purpose} needs {size + spare:,} bytes, and user {user_name(self.uid)!r} is "
                f"using {self.memory.used:,} of its quota of memory, which is "
                f"{self.memory.limit:,}; raise `memory` under [quota] in ipcrt.toml"
            )
        self.memory.used += size

    def count(self, memory: int, connections: int = 0) -> None:
        """Add to what is in use whatever the quota says, or with negative numbers give back."""
        self.memory.used += memory
        self._connections += connections

    def check_connections(self) -> None:
        if self._connections >= self._max_connections:
            raise Full(
                f"user {user_name(self.uid)!r} is at its quota of {self._max_connections:,} "
                "connections; raise `connections` under [quota] in ipcrt.toml"
            )


class Quotas:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._accounts: dict[int, Account] = {}  # The core refers to them, so they stay.
        kernel.raise_descriptor_limit()
        self._descriptors = len(os.listdir("/proc/self/fd"))

    def account(self, uid: int) -> Account:
        if uid not in self._accounts:
            self._accounts[uid] = Account(uid, *self._config.quota.of(uid))
        return self._accounts[uid]

    def reconfigure(self, config: Config) -> None:
        self._config = config
        for account in self._accounts.values():
            account.limit(*self._config.quota.of(account.uid))

    def count_descriptors(self, change: int) -> None:
        self._descriptors += change

    def check_descriptors(self, newcomer: bool) -> None:
        """Newcomers are turned away first, so that those who are connected can go on."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = min(_SPARE_DESCRIPTORS, limit // 8) * (2 if newcomer else 1)
        if self._descriptors + spare > limit:
            raise out_of_descriptors()


def out_of_descriptors() -> Full:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Full(
        f"the dispatcher is at its limit of {limit:,} file descriptors; raise it with "
        "`ulimit -n` or LimitNOFILE, or close some apps"
    )


def refusal_for(error: OSError) -> Error:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return out_of_descriptors()
    return Full(f"the dispatcher is short of memory or mappings: {error.strerror}")
