"""Fitting a reading to the terminal. Cells are Text, so no name is taken for markup."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from ipcrt._base.text import printable
from ipcrt._cli import output
from ipcrt._cli.top import tables
from ipcrt._cli.top.activity import HISTORY, Reading, Row
from ipcrt._cli.top.tables import COLUMNS, GRAPHS, Column

_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " _.-:=+*#"
_ALARM = "bold red"
_NUMBER_WIDTH = 6
_MIN_TEXT_WIDTH = 12
_MIN_GRAPH_WIDTH = 8
_GOOD_GRAPH_WIDTH = 14
_FRAME_LINES = 3  # two above the tables and one below
_TABLE_LINES = 2  # a gap and the titles


@dataclass
class View:
    """What the user has chosen to look at."""

    table: str | None = None  # None for all of them
    offset: int = 0

    def next_table(self) -> None:
        order = [None, *COLUMNS, None]
        self.table, self.offset = order[order.index(self.table) + 1], 0

    def scroll(self, rows: int) -> None:
        self.table = self.table or "queues"
        self.offset = max(self.offset + rows, 0)


class Screen:
    def __init__(self, width: int, height: int, ascii_only: bool = False) -> None:
        self._width, self._height = width, height
        self._bars = _ASCII_BARS if ascii_only else _BARS

    def draw(self, reading: Reading, view: View, problem: str = "") -> Text:
        """`problem` says why there is no newer reading."""
        chosen = {
            name: rows
            for name, rows in reading.tables.items()
            if name == view.table or (rows and view.table is None)
        }
        room = self._height - _FRAME_LINES - _TABLE_LINES * len(chosen)
        lines, places = list(_heading(reading, problem)), []
        for name, count in _share(room, {n: len(rows) for n, rows in chosen.items()}).items():
            rows = chosen[name]
            first = view.offset = min(view.offset, len(rows) - count)
            lines += [Text(), *self._table(name, rows[first : first + count])]
            part = f"{first + 1}-{first + count} of " if count < len(rows) else ""
            places.append(f"{name} {part}{len(rows):,}")
        lines += [Text()] * (self._height - 1 - len(lines))
        lines.append(Text(f"q quit, Tab table, arrows scroll | {', '.join(places)}", "dim"))
        for line in lines:
            line.truncate(self._width, overflow="crop")
        return Text("\n", no_wrap=True).join(lines)

    def _table(self, name: str, rows: list[Row]) -> Iterator[Text]:
        columns = [column for column in COLUMNS[name] if column.from_width <= self._width]
        cells = [[Text(column.title.upper()) for column in columns]]
        cells += [[_cell(column, row) for column in columns] for row in rows]
        widths = self._widths(columns, cells)
        spare = self._width - sum(widths) - len(widths) + 1
        graphs = GRAPHS[name][: max(spare // _GOOD_GRAPH_WIDTH, 1)]
        if (span := min(spare // len(graphs) - 2, HISTORY)) < _MIN_GRAPH_WIDTH:
            graphs = ()
        for line in cells:
            for column, cell, width in zip(columns, line, widths, strict=True):
                cell.truncate(width, overflow="crop" if self._bars.isascii() else "ellipsis")
                cell.align("right" if column.show else "left", width)
        titles, *body = cells
        titles += [Text(f" {title.upper():>{span}}") for title, _ in graphs]
        yield Text(" ", "reverse").join(titles)
        for line, row in zip(body, rows, strict=True):
            drawn = (self._graph(row.history.get(key, ())[-span:]) for _, key in graphs)
            yield Text(" ").join([*line, *(Text(f" {bars:>{span}}", "cyan") for bars in drawn)])

    def _widths(self, columns: list[Column], cells: list[list[Text]]) -> list[int]:
        """Numbers are never cut. The longest text gives way until a graph fits too."""
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        texts = [index for index, column in enumerate(columns) if not column.show]
        widths = [w if i in texts else max(w, _NUMBER_WIDTH) for i, w in enumerate(widths)]
        for _ in range(sum(widths) + len(widths) + _MIN_GRAPH_WIDTH + 1 - self._width):
            if widths[longest := max(texts, key=widths.__getitem__)] > _MIN_TEXT_WIDTH:
                widths[longest] -= 1
        return widths

    def _graph(self, values: Sequence[float]) -> str:
        peak, steps = max(values, default=0) or 1, len(self._bars) - 1
        return "".join(self._bars[math.ceil(value / peak * steps)] for value in values)


def _heading(reading: Reading, problem: str) -> Iterator[Text]:
    if problem:
        yield Text(printable(f"Not current: {problem}"), _ALARM)
    else:
        yield (headline := Text(printable(tables.headline(reading))))
        headline.highlight_regex(r"(?<=\d, )stopped(?=,)", _ALARM)
    yield Text(", ").join(
        Text(output.counted(count, noun), _ALARM if count else "")
        for noun, count in tables.totals(reading).items()
    )


def _cell(column: Column, row: Row) -> Text:
    if (value := row.values[column.key]) is None:
        return Text("-")
    is_alarm = (column.is_alarm and value) or (column.key, value) == ("state", "down")
    return Text(column.show(value) if column.show else printable(value), _ALARM if is_alarm else "")


def _share(room: int, wanted: dict[str, int]) -> dict[str, int]:
    """Equal shares of the lines, with what a short table leaves going to the others."""
    given = dict.fromkeys(wanted, 0)
    for done, name in enumerate(sorted(wanted, key=wanted.__getitem__)):
        given[name] = min(wanted[name], max(room, 0) // (len(wanted) - done))
        room -= given[name]
    return given
