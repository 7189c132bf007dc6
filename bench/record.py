"""Writes a case's figures into the manual, in place of those that stood there."""

import re
from collections.abc import Mapping
from pathlib import Path

from bench import report
from bench.cases import RATE, Case, Sample, Target

DOCS = Path(__file__).parent.parent / "docs"
CHARTED = "stream-64"
# Rows that show what the machine can do, and carry no messages between processes.
_NOT_PEERS = {"memcpy", "sqlite"}
_WIDTH, _LABELS, _LINE = 640, 120, 26


def record(case: Case, samples: Mapping[str, Sample]) -> None:
    """The page chooses its cases, and words them: a row there starts `| Work | `name` |`."""
    page = DOCS / "performance.md"
    old_row = rf"(?m)^(\|[^|]+\| `{re.escape(case.name)}` \|).*"
    text = re.sub(old_row, lambda row: f"{row[1]} {_cells(case, samples)} |", page.read_text())
    page.write_text(text)
    if case.name == CHARTED:
        rates = {label: sample[RATE] for label, sample in samples.items()}
        (DOCS / "stream.svg").write_text(_chart(rates))


def _cells(case: Case, samples: Mapping[str, Sample]) -> str:
    """ipcrt's figure; and if the case has other rows, the best of them and the ratio."""
    ours, *others = (row.label for row in case.rows)
    race = Target(case.targets[0].figure, against=[o for o in others if o not in _NOT_PEERS])
    cells = [f"{_rounded(samples[ours][race.figure])} {race.figure.unit}"]
    if rival := race.rival(samples):
        cells.append(f"{rival.removeprefix('ipcrt, ')}: {_rounded(samples[rival][race.figure])}")
        cells.append(f"{_rounded(race.ratio(samples[ours], samples[rival]), digits=2)}x")
    return " | ".join(cells)


def _rounded(value: float, digits: int = 3) -> str:
    return report.number(float(f"{value:.{digits}g}"))


def _chart(rates: dict[str, float]) -> str:
    parts = ['<text x="10" y="22" font-weight="bold">Millions of 64 B messages a second</text>']
    for place, label in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        top, length = 36 + place * _LINE, rates[label] / max(rates.values()) * (_WIDTH - 180)
        colour = "#1f6feb" if label == "ipcrt" else "#afb8c1"
        parts += [
            f'<text x="{_LABELS - 8}" y="{top + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6:.0f}" y="{top + 14}">{rates[label] / 1e6:.2f}</text>',
        ]
    size = f'width="{_WIDTH}" height="{44 + len(rates) * _LINE}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
