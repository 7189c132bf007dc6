"""Telling apps that others have joined or left."""

from ipcrt._base import names
from ipcrt._daemon.dispatcher.apps.app import App, Apps
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._daemon.dispatcher.routing.system_messages import SystemMessages
from ipcrt._protocol import control
from ipcrt.errors import Full

MAX_WATCHES = 256


class Presence:
    def __init__(
        self,
        loop: Loop,
        apps: Apps,
        resolver: Resolver,
        messages: SystemMessages,
        handlers: Handlers,
    ) -> None:
        self._loop, self._resolver, self._messages = loop, resolver, messages
        self._watches: dict[App, set[str]] = {}
        apps.on_connected.append(lambda app: self._tell(app, "ipcrt.joined", None))
        apps.on_left.append(self._left)
        handlers.for_apps(control.Watch, self._watch)

    def _watch(self, app: App, call: Call, request: control.Watch) -> None:
        patterns = self._watches.setdefault(app, set())
        if len(patterns) >= MAX_WATCHES and request.pattern not in patterns:
            raise Full(f"an app watches at most {MAX_WATCHES} patterns")
        patterns.add(names.check_watch_pattern(request.pattern))
        call.answer()

    def _left(self, app: App, orderly: bool) -> None:
        self._watches.pop(app, None)
        if not self._loop.stopping:
            self._tell(app, "ipcrt.left", {"reason": "closed" if orderly else "died"})

    def _tell(self, app: App, type: str, headers: dict[str, str] | None) -> None:
        if app.name.startswith(names.RESERVED_PREFIX):
            return
        for watcher, patterns in self._watches.items():
            watched = any(names.matches(pattern, app.name) for pattern in patterns)
            if watched and self._resolver.is_visible(watcher, app.name):
                to, body = self._resolver.steps_for(watcher, None), app.name.encode()
                self._messages.send(to, type, body, headers, persistent=False, sender=app.name)
