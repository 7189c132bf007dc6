"""Sends a message on its own if a consumer has died holding it.

When a client dies, its oldest message is counted. That may be a slow job, and the cause one that
came after it. So next time nothing follows it, and a second death is counted against the right one.
"""

import asyncio
from collections.abc import Callable

from ipcrt._client.extended import messages
from ipcrt._glue import Message

# The pause has an end, since a client may acknowledge nothing until it has a whole batch.
PAUSES_SECONDS = 1, 4, 16, 64, 256  # for a second delivery, a third, and so on


class Isolation:
    def __init__(self, on_resume: Callable[[], None]) -> None:
        self._on_resume = on_resume
        self._suspect: Message | None = None
        self.pause: asyncio.TimerHandle | None = None

    def begin(self, suspect: Message) -> None:
        if self._suspect is None:  # Otherwise this client has had a pause, and wants more.
            earlier = min(max(suspect.deliveries - 2, 0), len(PAUSES_SECONDS) - 1)
            self._suspect = suspect
            self.pause = asyncio.get_running_loop().call_later(PAUSES_SECONDS[earlier], self.end)

    def end_if_settled(self) -> None:
        if self._suspect is not None and not messages.is_unacked(self._suspect):
            self._suspect = None
            self.end()

    def end(self) -> None:
        if self.pause:
            self.pause.cancel()
            self.pause = None
            self._on_resume()
