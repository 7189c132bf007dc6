"""How links and brokers attach to the path that every app takes.

A *transport* moves messages to and from somewhere else, through a process of the runtime's own.
That process connects as an app for each link or replicated queue, under the transport's prefix.
"""

# ruff: noqa: B027

from abc import ABC, abstractmethod

from ipcrt._config import Config
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.queues.queue import Queue, Target
from ipcrt._protocol import control


class Transport(ABC):
    """The methods that are not abstract do nothing unless they are overridden."""

    prefix: str

    @abstractmethod
    def serves(self, name: str) -> bool:
        """Whether the configuration calls for an app with this name after the prefix."""

    def connected(self, app: App) -> None:
        """One of its apps has connected, and has an outbound queue as its own."""

    def disconnected(self, app: App) -> None:
        """One of its apps has gone. The app's queue is deleted next."""

    @abstractmethod
    def target(self, app: App, request: control.OpenRoute) -> Target:
        """Where a route of one of its apps leads."""

    @abstractmethod
    def source(self, app: App) -> Queue:
        """What a feed of one of its apps reads."""

    def check_source(self, queue: Queue) -> None:
        """Raise Denied if only this transport may take from the queue."""

    def check_config(self, config: Config) -> None:
        """Raise ConfigError to keep the old configuration in force."""

    def apply_config(self, config: Config) -> None:
        """At a start or a reload, before standing queues, apps and routes are brought into line."""

    def config_applied(self, rules_changed: bool) -> None:
        """After they have been. `rules_changed` is about rules, aliases and routes."""


class Transports(list[Transport]):
    def of(self, app_name: str) -> Transport | None:
        return next((each for each in self if app_name.startswith(each.prefix)), None)
