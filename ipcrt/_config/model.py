"""What the configuration holds. Each table is a struct, and a new table is a new field."""

import socket
from functools import cached_property
from typing import Literal

from msgspec import field

from ipcrt._base import cgroups, names
from ipcrt._config import accounts
from ipcrt._config.brokers import Broker, check_brokers
from ipcrt._config.links import Bridge, Link, check_links, check_routes, split_host_port
from ipcrt._config.rules import Allow, Deny
from ipcrt._config.stomp import Stomp
from ipcrt._protocol.settings import DeadSettings, Positive, QueueSettings, Table, parse_bytes
from ipcrt.errors import ConfigError

DEFAULT_CONNECTIONS = 4096
MAX_ALIAS_STEPS = 16


class LogSettings(Table, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class MetricsSettings(Table, kw_only=True):
    listen: str | None = None
    public: bool = False

    def __post_init__(self) -> None:
        if self.listen is not None:
            split_host_port(self.listen)
            if not self.listen.partition("]" if "]" in self.listen else ":")[2]:
                raise ValueError('`listen` needs a port, as in "127.0.0.1:9740"')


def default_memory_quota(memory_limit: int) -> int:
    return memory_limit // 2


class UserQuota(Table, kw_only=True):
    connections: Positive | None = None
    memory: int | str | None = None

    def __post_init__(self) -> None:
        if self.memory is not None:
            self.memory = parse_bytes(self.memory)


class Quota(UserQuota, kw_only=True, dict=True):
    """What each user may hold, with exceptions under `user`."""

    user: dict[str, UserQuota] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._by_uid = {accounts.user_id(name): quota for name, quota in self.user.items()}

    def of(self, uid: int) -> tuple[int, int]:
        """How many connections, and how many bytes of memory, the user may have."""
        own = self._by_uid.get(uid, self)
        return (
            own.connections or self.connections or DEFAULT_CONNECTIONS,
            int(own.memory or self.memory or self._default_memory),
        )

    @cached_property
    def _default_memory(self) -> int:
        return default_memory_quota(cgroups.memory_limit())


class Alias(Table, kw_only=True):
    """The long form, for an alias that subscribes to topics."""

    to: str
    topics: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for pattern in self.topics:
            names.check_topic_pattern(pattern)


class Config(Table, kw_only=True, dict=True):
    system: str | None = None
    queue: dict[str, QueueSettings] = field(default_factory=dict)
    dead: DeadSettings = field(default_factory=DeadSettings)
    alias: dict[str, str | Alias] = field(default_factory=dict)
    system_alias: dict[str, str] = field(default_factory=dict)
    bridge: Bridge = field(default_factory=Bridge)
    link: dict[str, Link] = field(default_factory=dict)
    route: dict[str, list[str]] = field(default_factory=dict)
    broker: dict[str, Broker] = field(default_factory=dict)
    allow: list[Allow] = field(default_factory=list)
    deny: list[Deny] = field(default_factory=list)
    quota: Quota = field(default_factory=Quota)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    stomp: Stomp = field(default_factory=Stomp)
    log: LogSettings = field(default_factory=LogSettings)

    def __post_init__(self) -> None:
        # The dispatcher asks for these once for each queue.
        self._replicated = {name: q for name, q in self.queue.items() if q.broker is not None}
        self._alias_topics = {
            name: each.topics for name, each in self.alias.items() if isinstance(each, Alias)
        }
        if self.system is not None:
            names.check_name(self.system, "`system` name")
        for name in self.queue:
            names.check_own_name(name, "[queue] name")
        for name in self.replicated():
            names.check_name(names.OUTGOING_PREFIX + name, "name of the transmission queue")
        for name in self.alias:
            names.check_own_name(name, "[alias] name")
            names.split_address(self._target(name), f"target of the alias {name!r}")
            if name in self.queue:
                raise ValueError(f"{name!r} is both a [queue] and an [alias]; rename one")
        check_brokers(self.broker, {name: str(q.broker) for name, q in self.replicated().items()})
        check_links(self.link, self.system)
        check_routes(self.route, self.link)
        for name, target in self.system_alias.items():
            names.check_name(name, "[system_alias] name")
            names.check_name(target, f"target of the system alias {name!r}")
            if name in self.link or name == self.system:
                raise ValueError(f"{name!r} is both a system and a [system_alias]; rename one")
        for address in [*self.alias, *(f"ipcrt.any@{system}" for system in self.system_alias)]:
            try:
                self.resolve(address, self.system or socket.gethostname())
            except ConfigError as error:
                raise ValueError(str(error)) from None

    @property
    def needs_bridge_manager(self) -> bool:
        return bool(self.link or self.bridge.listen)

    def replicated(self) -> dict[str, QueueSettings]:
        return self._replicated

    def alias_topics(self) -> dict[str, list[str]]:
        return self._alias_topics

    def _target(self, name: str) -> str:
        return alias if isinstance(alias := self.alias[name], str) else alias.to

    def resolve(self, address: str, local_system: str) -> list[tuple[str, str]]:
        """The name and system of `address`, then of each alias step. The last is the target."""
        steps: list[tuple[str, str]] = []
        while True:
            name, system = names.split_address(address)
            step = name, system or local_system
            if step in steps or len(steps) > MAX_ALIAS_STEPS:
                raise _endless([*steps, step])
            steps.append(step)
            if step[1] == local_system and name in self.alias:
                address = self._target(name)
            elif step[1] != local_system and step[1] in self.system_alias:
                address = f"{name}@{self.system_alias[step[1]]}"
            else:
                return steps


def _endless(steps: list[tuple[str, str]]) -> ConfigError:
    fault = "a cycle" if steps[-1] in steps[:-1] else f"more than {MAX_ALIAS_STEPS} steps"
    queues, systems = zip(*steps, strict=True)
    of_systems = len(set(queues)) == 1 and queues[0].startswith(names.RESERVED_PREFIX)
    table, chain = ("system_alias", systems) if of_systems else ("alias", queues)
    return ConfigError(f"[{table}] has {fault}: {' -> '.join(chain)}")
