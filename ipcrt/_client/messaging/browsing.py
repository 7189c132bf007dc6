"""Reading a queue a page at a time, in the order of delivery, without taking from it."""

from ipcrt import _glue
from ipcrt._base import kernel, names
from ipcrt._client.connection import Reconnector, selector
from ipcrt._client.messaging.receiving import Queues, as_list
from ipcrt._client.operation import Operation
from ipcrt._protocol import control, packets
from ipcrt.errors import Full


class Browser:
    def __init__(
        self, reconnector: Reconnector, queue: Queues, selectors: selector.Selectors
    ) -> None:
        self._reconnector = reconnector
        self._queues = as_list(queue)
        for name in filter(None, self._queues):
            names.split_address(name, "queue")
        self._selector = selector.encode(selectors, reconnector.connection.system)
        self._after = control.Place()

    def next_page(self) -> Operation[list[_glue.Message] | None]:
        if not self._queues:
            return None
        queue = self._queues[0]
        request = control.Browse(queue and str(queue), self._selector, self._after)
        page: control.Page = yield from self._reconnector.attempt(
            lambda connection: connection.call(request, control.Page, apply=_with_payload)
        )
        self._after = page.last or control.Place()
        if page.last is None:
            del self._queues[0]
        return [_glue.browsed(self._reconnector.connection, *message) for message in page.messages]


def _with_payload(page: control.Page, fds: list[int]) -> control.Page:
    if page.apart and page.messages:
        if not fds:
            raise Full(packets.OUT_OF_DESCRIPTORS)
        offer, origin, _ = page.messages[0]
        page.messages[0] = offer, origin, kernel.read_and_close(fds.pop())
    return page
