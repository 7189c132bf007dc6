"""The app that stands for one STOMP client, with sends that do not wait for the disk."""

import asyncio
from typing import Any

from ipcrt import aio
from ipcrt._base.home import Home
from ipcrt._client import sending
from ipcrt._client.aio.driver import drive
from ipcrt._client.aio.spin_wait import Lingering
from ipcrt._client.app import new_lifeline
from ipcrt._client.connection import Call, Lost
from ipcrt._client.lifeline import Line
from ipcrt._client.operation import FOREVER
from ipcrt._core import lib
from ipcrt._glue import Draft, Endpoint, Ticket
from ipcrt.errors import Error, NoRuntime, StoreError

_QUICK_COMMIT_SECONDS = 0.00025


class _Starter(Endpoint):
    """Its `send` and `publish` return None if they are done, and otherwise the draft."""

    def _finish_send(self, draft: Draft, line: Line, error: BaseException | None) -> Draft:
        if error:
            raise error
        line.pump()
        return draft


class Client(aio.App):
    """It lives for one connection to the dispatcher: what it holds means nothing to the next."""

    def __init__(self, home: Home, login: str, name: str | None) -> None:
        super().__init__(new_lifeline(name, home.path, 0, {}))
        self._lifeline.login, self._lifeline.reconnects = login, False
        self._lifeline.acks = True  # What never reaches the client becomes a dead letter.
        self._starter: Any = _Starter()
        self._for_statuses = Lingering(_QUICK_COMMIT_SECONDS)
        self.send_waits = asyncio.Event()

    async def open(self) -> None:
        await drive(self._lifeline.open(self._endpoint))
        self._line = self._starter._connection = self._lifeline.line

    async def watch_runtime(self) -> None:
        """Raise when the dispatcher ends the connection."""
        try:
            await drive(self._line.until(lambda: False, FOREVER, Call(None, None)))
        except Lost:
            raise cut_off() from None

    async def place(
        self, publish: bool, to: str, body: Any, options: dict[str, Any]
    ) -> Ticket | None:
        """Return once the message has its place; with a ticket, if the disk is yet to answer."""
        draft = (self._starter.publish if publish else self._starter.send)(to, body, **options)
        if draft is None:
            return None
        ticket: Ticket | None = draft.ticket
        if not (ticket and ticket.placed):
            self.send_waits.set()
            _, ticket = await drive(
                sending.send(self._lifeline, draft, self._line, placed_will_do=True)
            )
            self.send_waits.clear()
        return None if ticket and ticket.status == lib.IPCRT_DONE else ticket

    async def start_flush(self) -> Ticket:
        """The ticket is answered when all earlier acks have taken effect."""
        ticket: Ticket = await drive(self._line.record(lib.IPCRT_FLUSH, ticket=True))
        return ticket

    async def confirm(self, ticket: Ticket) -> None:
        if not ticket.status:
            waiting = sending.await_status(self._lifeline, self._line, ticket, FOREVER)
            await drive(waiting, self._for_statuses)
        if ticket.status == lib.IPCRT_DONE:
            return
        if ticket.route:
            raise sending.refusal(ticket, ticket.route, None)
        raise StoreError("the acks could not be written to the store")

    async def check_readable(self, queue: str) -> None:
        """Raise what `recv` would, and take nothing."""
        feed = await drive(self._line.inlets.acquire(queue, (None,) * 5, FOREVER))
        feed.users -= 1


def cut_off() -> Error:
    return NoRuntime("the runtime has stopped or restarted, or the login has lost its rights")
