"""What each user, and all of them together, may take: connections, memory and descriptors."""

import errno
import os
import resource
from typing import Any

from ipcrt._base import kernel
from ipcrt._config import Config
from ipcrt._config.accounts import user_name
from ipcrt._core import ffi
from ipcrt.errors import Error, Full

_SPARE_DESCRIPTORS = 24  # for the store, triggers and copies; arenas may use as many again


class Account:
    def __init__(self, uid: int) -> None:
        self.uid = uid
        self.connections = self.most_connections = 0
        self.memory: Any = ffi.new("struct ipcrt_account *")

    def charge(self, size: int, purpose: str, spare: int = 0) -> None:
        if self.memory.used + size + spare > self.memory.limit:
            raise Full(
                f"{purpose} needs {size + spare:,} bytes, and user {user_name(self.uid)!r} is "
                f"using {self.memory.used:,} of its quota of memory, which is "
                f"{self.memory.limit:,}; raise `memory` under [quota] in ipcrt.toml"
            )
        self.memory.used += size

    def refund(self, size: int) -> None:
        self.memory.used -= size

    def check_connections(self) -> None:
        if self.connections >= self.most_connections:
            raise Full(
                f"user {user_name(self.uid)!r} is at its quota of {self.most_connections:,} "
                "connections; raise `connections` under [quota] in ipcrt.toml"
            )


class Quotas:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._accounts: dict[int, Account] = {}  # The core refers to them, so they stay.
        kernel.allow_most_descriptors()
        self.descriptors = len(os.listdir("/proc/self/fd"))

    def account(self, uid: int) -> Account:
        if uid not in self._accounts:
            self._accounts[uid] = Account(uid)
            self._apply(self._accounts[uid])
        return self._accounts[uid]

    def reconfigure(self, config: Config) -> None:
        self._config = config
        for account in self._accounts.values():
            self._apply(account)

    def _apply(self, account: Account) -> None:
        account.most_connections, account.memory.limit = self._config.quota.of(account.uid)

    def check_descriptors(self, newcomer: bool) -> None:
        """Newcomers are turned away first, so that those who are connected can go on."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = min(_SPARE_DESCRIPTORS, limit // 8) * (2 if newcomer else 1)
        if self.descriptors + spare > limit:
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
