"""Opening feeds: which queue an app's `recv` takes from, if it may."""

import itertools
from collections.abc import Callable
from contextlib import suppress

from ipcrt._base import names
from ipcrt._daemon.dispatcher.apps.app import App, Feed
from ipcrt._daemon.dispatcher.apps.handlers import Handlers
from ipcrt._daemon.dispatcher.apps.transport import Transports
from ipcrt._daemon.dispatcher.base.connection import Call
from ipcrt._daemon.dispatcher.queues.kinds import Kind
from ipcrt._daemon.dispatcher.queues.queue import Queue
from ipcrt._daemon.dispatcher.routing.replies import Replies
from ipcrt._daemon.dispatcher.routing.resolver import Resolver
from ipcrt._protocol import control
from ipcrt.errors import Denied, Error


class Feeds:
    def __init__(
        self, resolver: Resolver, replies: Replies, transports: Transports, handlers: Handlers
    ) -> None:
        self._resolver, self._replies, self._transports = resolver, replies, transports
        self._numbers = itertools.count(1)
        self.on_closed: list[Callable[[Queue], None]] = []
        handlers.for_apps(control.OpenFeed, self._open)

    def _open(self, app: App, call: Call, request: control.OpenFeed) -> None:
        if replaced := app.feeds.get(request.slot):
            replaced.close()
        queue = self._source(app, request.queue)
        feed = Feed(app, request, queue, next(self._numbers), self.on_closed)
        call.answer(control.FeedOpened(feed.number, queue.kind is Kind.REPLICATED))

    def _source(self, app: App, address: str | None) -> Queue:
        if address == names.REPLY_PREFIX:
            return self._replies.queue_of(app.id_prefix)
        if transport := self._transports.of(app.name):
            return transport.source(app)
        queue = self._resolver.source(app, address)
        for transport in self._transports:
            transport.check_source(queue)
        if queue.kind is Kind.OWN and queue is not app.own_queue:
            raise Denied(
                f"only the app {queue.name!r} takes from its own queue; `browse` it instead"
            )
        return queue

    def review(self, app: App) -> None:
        """Close the feeds that would not be opened on the same queue now."""
        for feed in list(app.feeds.values()):
            with suppress(Error):
                if self._source(app, feed.request.queue) is feed.queue:
                    continue
            feed.close()
