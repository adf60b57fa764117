"""The summary for a CI job's page, in GitHub's Markdown. Text from a folder appears only as code."""

from __future__ import annotations

from collections.abc import Iterator

from difftest.report.entries import FAILING, Entry
from difftest.report.reading import Report
from difftest.report.text import clipped, visible
from difftest.triage.findings import fenced, ticks

LIMIT = 2**20  # GitHub drops a step's summary if it has more bytes than this.

# These keep it short enough to read, and under the limit whatever the findings hold.
_LISTED, _UNFOLDED, _LONGEST_BLOCK = 50, 10, 6000
_MARKS = {"bad": "❌", "unsure": "⚠️", "good": "✅"}


def _code(text: str, most: int = 160) -> str:
    line = clipped(" ".join(visible(text).split()), most) or "?"
    pad = " " if "`" in line else ""
    return f"{ticks(line, 1)}{pad}{line}{pad}{ticks(line, 1)}"


def _block(text: str, language: str = "text") -> str:
    return fenced(clipped(visible(text).rstrip(), _LONGEST_BLOCK), language)


def _line(entry: Entry) -> str:
    finding = entry.finding
    what = f"{_code(entry.culprits)}: {_code(finding.symptom, 20)} on {_code(finding.paths[0], 40)}"
    line = f"- **{_code(entry.name, 60)}** {what} ({_code(finding.tvm, 40)}, {entry.evidence})"
    return line + (f"\\\n  {_code(entry.gist)}" if entry.gist and entry.group != "fixed" else "")


def _folded(title: str, *parts: str) -> str:
    return "\n\n".join([f"<details><summary>{title}</summary>", *parts, "</details>"])


def _listing(entries: list[Entry]) -> str:
    rest = [f"- and {len(entries) - _LISTED:,} more, in report.html"] * (len(entries) > _LISTED)
    return "\n".join([*map(_line, entries[:_LISTED]), *rest])


def _repros(entries: list[Entry]) -> Iterator[str]:
    for entry in entries[:_UNFOLDED]:
        yield f"{_code(entry.folder + '/repro.py')}:"
        script = entry.repro
        yield (
            _block(script, "python")
            if script and len(visible(script)) <= _LONGEST_BLOCK
            else _block(entry.program)
        )


def _table(headings: list[str], rows: list[list[str]], align: str) -> str:
    rule = [":--" if side == "l" else "--:" for side in align]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def _parts(report: Report) -> Iterator[str]:
    summary, (tone, headline) = report.summary, report.verdict
    label = " (unfinished)" if report.unfinished else ""
    yield f"## {_MARKS[tone]} difftest: {headline}{label}"
    if report.has_baseline:
        counts = report.counts
        yield _table([*map(str.capitalize, counts)], [[f"{n:,}" for n in counts.values()]], "r" * len(counts))
    yield ", ".join(f"**{number}** {meaning}" for number, meaning in report.figures) + "."
    yield from (f"> {notice}" for notice in report.notices)
    for group, count in report.counts.items():
        title, entries = f"{group.capitalize()} ({count:,})", [e for e in report.entries if e.group == group]
        if entries and group in (*FAILING, "fixed"):
            yield from (f"### {title}", _listing(entries))
        elif entries:
            yield _folded(title, _listing(entries))
    if failing := [entry for entry in report.entries if entry.group in FAILING]:
        yield _folded(
            "Repro scripts" + f" of the first {_UNFOLDED}" * (len(failing) > _UNFOLDED), *_repros(failing)
        )
    for name, text in report.reduced.items():
        yield from (_code(name) + ":", _block(text))
    if summary["paths"]:
        columns = ["compared", "failed", "inconclusive", "unsupported", "avoided"]
        rows = [[f"`{path}`", *(f"{row[c]:,}" for c in columns)] for path, row in summary["paths"].items()]
        gaps = report.missed_ops | report.missed_passes
        lines = (f"{reason}: {_code(', '.join(names), 3000)}" for reason, names in gaps.items())
        yield _folded("Coverage", _table(["path", *columns], rows, "lrrrrr"), *lines)
    yield _code(", ".join([report.name, *report.byline]))


def render(report: Report) -> str:
    return "\n\n".join(_parts(report)) + "\n"
