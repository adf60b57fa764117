"""The geometry of the page's plots and of its coverage map."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from difftest.ops.registry import FAMILY, OPS
from difftest.report.reading import Report

LEFT, RIGHT, TOP, BOTTOM = 40, 268, 10, 118  # The frame of a plot, in a box of 280 by 140.
SHADES = 5
_SERIES = {"findings": "Findings", "ops": "Ops used", "passes": "Passes fired", "programs": "Programs"}
_MOST_POINTS = 240
_ROWS_IN_ONE_BLOCK = 24


@dataclass(frozen=True)
class Plot:
    """line: an SVG path. The ticks are positions and their labels."""

    title: str
    last: float
    line: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _step(span: float) -> float:
    """A round whole step that cuts the span into four parts at most."""
    power = 10 ** math.floor(math.log10(max(span / 4, 1)))
    return float(next(power * n for n in (1, 2, 5, 10) if span <= 4 * power * n))


def _short(number: float) -> str:
    size, suffix = next((s for s in ((1e6, "M"), (1e3, "k")) if number >= s[0]), (1, ""))
    return f"{number / size:g}{suffix}"


def _plot(title: str, points: Sequence[tuple[float, float]], stepped: bool) -> Plot:
    end, most = max(1, *(t for t, _ in points)), max(1, *(value for _, value in points))
    unit, name = next((u for u in ((3600, "h"), (60, "min")) if end >= 2 * u[0]), (1, "s"))
    across, up = _step(end / unit), _step(most)
    top = math.ceil(most / up) * up

    def x(seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / end, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)

    moves = (f"H{x(t)}V{y(value)}" if stepped else f"L{x(t)} {y(value)}" for t, value in points)
    times = (i * across for i in range(int(end / unit / across) + 1))
    return Plot(
        title,
        points[-1][1],
        f"M{LEFT} {BOTTOM}{''.join(moves)}",
        [(x(t * unit), f"{t:g} {name}" if t else "0") for t in times],
        [(y(i * up), _short(i * up)) for i in range(round(top / up) + 1)],
    )


def plots(timeline: Sequence[Mapping[str, float]]) -> list[Plot]:
    if len(timeline) < 2:
        return []
    kept = [*timeline[: -1 : math.ceil(len(timeline) / _MOST_POINTS)], timeline[-1]]
    return [
        _plot(title, [(point.get("seconds", 0), point.get(key, 0)) for point in kept], key == "findings")
        for key, title in _SERIES.items()
    ]


@dataclass(frozen=True)
class Row:
    """family: set on the first row of each. cells: each path, with its count, shade and findings."""

    op: str
    family: str
    programs: int
    cells: list[tuple[str, int, int, int]]


@dataclass(frozen=True)
class Map:
    """blocks: the rows, cut so that they can stand side by side. floors: the least count of each shade."""

    paths: list[str]
    blocks: list[list[Row]]
    floors: list[int]

    @property
    def ranges(self) -> list[str]:
        """The counts that each shade stands for."""
        labels = []
        for floor, above in pairwise(self.floors):
            labels.append(f"{floor:,}" if above == floor + 1 else f"{floor:,} to {above - 1:,}")
        return [*labels, f"{self.floors[-1]:,} or more"]


def _family(op: str) -> str:
    return FAMILY.get(op, "other")


def _cut(ops: Sequence[str]) -> list[list[str]]:
    """Up to three blocks of one height. A family's heading takes the room of two rows."""
    ends = list(accumulate(1 if i and _family(ops[i - 1]) == _family(op) else 3 for i, op in enumerate(ops)))
    height = max(_ROWS_IN_ONE_BLOCK, *(end / 3 for end in ends), 0)
    placed = groupby(zip(ops, ends), lambda item: (item[1] - 0.5) // height)
    return [[op for op, _ in block] for _, block in placed]


def coverage_map(report: Report) -> Map:
    used, table = report.summary["ops"], report.op_paths
    most = max((count for ops in table.values() for count in ops.values()), default=1)
    ratio = next((r for r in (2, 3, 5) if r**SHADES > most), 10)
    floors = [ratio**n for n in range(SHADES) if ratio**n <= max(most, 1)]
    open_findings = [entry.finding for entry in report.entries if entry.group not in ("known", "fixed")]
    failing = Counter((op, path) for f in open_findings for op in set(f.ops) for path in f.paths)

    def cell(op: str, path: str) -> tuple[str, int, int, int]:
        count = table[path].get(op, 0)
        return path, count, sum(count >= floor for floor in floors), failing[op, path]

    ordered = [op for op in dict.fromkeys([*OPS, *used]) if op in used]
    blocks = [
        [
            Row(op, "" if i else family, used[op], [cell(op, path) for path in table])
            for family, ops in groupby(block, _family)
            for i, op in enumerate(ops)
        ]
        for block in _cut(ordered)
    ]
    return Map(list(table), blocks, floors)
