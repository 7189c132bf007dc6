"""The table of control requests. Each part adds handlers for its own, and says who may ask."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ipcrt._core import lib
from ipcrt._daemon.dispatcher.apps.app import App, Apps
from ipcrt._daemon.dispatcher.base.configuration import CurrentConfig
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._protocol import control

R = TypeVar("R", bound=control.Request)


class Handlers:
    """A handler answers its call, at once or later, or raises an error as the answer."""

    def __init__(self, loop: Loop, current: CurrentConfig, apps: Apps) -> None:
        self._loop, self._current, self._apps = loop, current, apps
        self._for_anyone: dict[type, Callable[[Call, Any], None]] = {}
        self._for_apps: dict[type, Callable[[App, Call, Any], None]] = {}

    def for_anyone(self, kind: type[R], handler: Callable[[Call, R], None]) -> None:
        self._for_anyone[kind] = handler

    def for_apps(self, kind: type[R], handler: Callable[[App, Call, R], None]) -> None:
        self._for_apps[kind] = handler

    def for_admins(self, kind: type[R], handler: Callable[[Call, R], None]) -> None:
        def checked(call: Call, request: R) -> None:
            self._current.policy.check_admin(call.connection.who)
            handler(call, request)

        self.for_anyone(kind, checked)

    def handle(self, call: Call, request: control.Request) -> None:
        app, kind = self._apps.by_connection.get(call.connection), type(request)
        if self._loop.stopping and kind is not control.Goodbye:
            return  # The app asks again when it has reconnected.
        if app:
            lib.ipcrt_drain(app.core)  # What it published before asking comes first.
        if kind in self._for_anyone:
            call.serve(partial(self._for_anyone[kind], call, request))
        elif app:
            call.serve(partial(self._for_apps[kind], app, call, request))
        else:
            call.connection.expel("a request before its hello")
