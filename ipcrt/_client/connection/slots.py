"""Slots: the numbers by which an app and the dispatcher name its routes, arenas and feeds."""


class Slots:
    """Numbers below a bound, the last freed first."""

    def __init__(self, count: int) -> None:
        self._unused = iter(range(count))
        self._freed: list[int] = []

    def take(self) -> int | None:
        return self._freed.pop() if self._freed else next(self._unused, None)

    def free(self, slot: int) -> None:
        self._freed.append(slot)
