"""Telling apps that others have joined or left."""

from contextlib import suppress

from ipcrt._base import names
from ipcrt._daemon.dispatcher.apps.app import App
from ipcrt._daemon.dispatcher.apps.connection import Asked
from ipcrt._daemon.dispatcher.routing.resolver import Directory
from ipcrt._daemon.dispatcher.routing.system_messages import Post
from ipcrt._protocol import control
from ipcrt.errors import Denied, Full

MAX_WATCHES = 256


class Presence:
    def __init__(self, directory: Directory, post: Post) -> None:
        self._directory, self._post = directory, post
        self._watches: dict[App, set[str]] = {}

    def watch(self, asked: Asked, request: control.Watch) -> None:
        patterns = self._watches.setdefault(asked.peer.app, set())
        if len(patterns) >= MAX_WATCHES and request.pattern not in patterns:
            raise Full(f"an app watches at most {MAX_WATCHES} patterns")
        patterns.add(names.check_watch_pattern(request.pattern))
        asked.answer()

    def joined(self, app: App) -> None:
        self._tell(app, "ipcrt.joined", None)

    def left(self, app: App, orderly: bool) -> None:
        self._watches.pop(app, None)
        self._tell(app, "ipcrt.left", {"reason": "closed" if orderly else "died"})

    def _tell(self, app: App, type: str, headers: dict[str, str] | None) -> None:
        if app.name.startswith(names.RESERVED_PREFIX):
            return
        for watcher, patterns in self._watches.items():
            if any(names.matches(pattern, app.name) for pattern in patterns):
                with suppress(Denied):
                    self._directory.check_visible(watcher, [(app.name, self._directory.system)])
                    to, body = self._directory.steps_for(watcher, None), app.name.encode()
                    self._post.send(to, type, body, headers, persistent=False, sender=app.name)
