"""A campaign's running totals over time, in a list that stays short however long it runs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from difftest.campaign.results import POINT, Results

_MOST_POINTS = 240
_SUMMED = ("cpu_seconds", "programs", "memory_mib")

Point = dict[str, float]


def point(results: Results, seconds: float, memory_mib: float) -> Point:
    totals, counts = results.tally.totals, results.tally.counts
    findings = sum(not finding.is_old for finding in results.findings.values())
    numbers = (seconds, totals["cpu_seconds"], totals["programs"], findings)
    coverage = (len(counts["ops"]), len(counts["passes_changed"]))
    return {key: round(n, 1) for key, n in zip(POINT, (*numbers, *coverage, memory_mib))}


def complete(points: Sequence[Point]) -> list[Point]:
    """Stored points may lack a key."""
    return [dict.fromkeys(POINT, 0.0) | point for point in points]


def extend(points: list[Point], new: Point) -> None:
    """The last point is always the latest. Those before it are about evenly spaced."""
    if len(points) > 1 and points[-1]["seconds"] - points[-2]["seconds"] < new["seconds"] / _MOST_POINTS:
        points.pop()
    points.append(new)
    if len(points) > _MOST_POINTS:
        kept = {int(p["seconds"] * _MOST_POINTS / 2 / (new["seconds"] or 1)): p for p in points}
        points[:] = kept.values()


def side_by_side(timelines: Sequence[Sequence[Point]]) -> list[Point]:
    """Of campaigns that began together. What they found overlaps, so for that the largest count stands in."""
    timelines = [complete(points) for points in timelines]
    clocks = [[p["seconds"] for p in points] for points in timelines]
    merged: list[Point] = []
    for moment in sorted({seconds for clock in clocks for seconds in clock}):
        ends = [bisect_right(clock, moment) for clock in clocks]
        latest = [points[end - 1] for points, end in zip(timelines, ends) if end]
        combined = {}
        for key in POINT:
            numbers = [point[key] for point in latest]
            combined[key] = round(sum(numbers) if key in _SUMMED else max(numbers), 1)
        extend(merged, combined)
    return merged
