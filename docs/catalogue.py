"""Writes docs/known-bugs.md from corpora/known. Run it after changing the list."""

from __future__ import annotations

from pathlib import Path

from difftest.bugs import known
from difftest.bugs.known import KnownBug
from difftest.catalog import paths, releases

FILE = Path(__file__).with_name("known-bugs.md")
CURRENT = releases.LATEST.name
INTRODUCTION = """\
# Known bugs

This page is generated from `corpora/known/` by `docs/catalogue.py`. To see one, run
`difftest run --no-known corpora/known/NAME.json`.
"""
NOTES = f"""\
A `defect` is clearly wrong. `unimplemented` is a feature that TVM's source, docs or message declares
missing or approximate. `unsettled` is behaviour for which TVM fixes no rule, or a program that breaks a
precondition which TVM states.

Entries that one change in TVM would fix are one cause and share a row, with the main entry first. In the
converter, a missing mechanism is one cause, and so is each wrong row of its op map and each op whose
attributes it does not read. Ops whose attributes one new branch would read, such as argmax and
argmin, share a cause.

Each reproducer was run on every release that has its path and its target. The causes, kinds and sources are model-written, from the
reduced case, TVM's message and its source; they are not TVM's maintainers' diagnoses, and no fix was tried.
A source is the file in TVM's tree and the function that would have to change. Python names are those of
{CURRENT}, and C++ names those of TVM's main branch on 2026-08-22. An empty source means that the place is not known.

An issue number is that of a report of the same failure in apache/tvm. For a cause in {CURRENT}, a report of a
related failure that {CURRENT} has fixed does not count. "no report found" means that a search of a stored copy
of the tracker found none. An empty issue means that the tracker has not been searched.
"""

Cause = list[KnownBug]  # The main entry, and then those that are the same as it.


def _causes(bugs: list[KnownBug]) -> list[Cause]:
    return [[main, *(b for b in bugs if b.same_as == main.name)] for main in bugs if not main.same_as]


def _versions(cause: Cause) -> list[str]:
    return sorted({version for bug in cause for version in bug.versions})


def _in_converter(cause: Cause) -> bool:
    return paths.named(cause[0].matcher.paths[0]).in_torch


def _section(cause: Cause) -> str:
    if _in_converter(cause):
        return "The Relax converter"
    if paths.named(cause[0].matcher.paths[0]).kind is paths.Kind.IMPORTER:
        return "The importers"
    if CURRENT in _versions(cause):
        return "In the current release"
    return "Only in earlier releases, Relay among them"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def _summary(causes: list[Cause]) -> str:
    current = [cause for cause in causes if CURRENT in _versions(cause)]
    groups = {f"`{kind}`": [c for c in current if c[0].kind == kind] for kind in known.CLASSES}
    groups["All causes"] = current
    groups["Of these, with a report"] = [c for c in current if c[0].upstream.isdigit()]
    groups["Entries"] = [[bug] for cause in current for bug in cause if CURRENT in bug.versions]
    rows = []
    for title, own in groups.items():
        inside = sum(map(_in_converter, own))
        rows.append([title, str(len(own) - inside), str(inside), str(len(own))])
    return _table([f"Distinct causes in {CURRENT}", "Outside the converter", "In the converter", "All"], rows)


def _row(cause: Cause) -> list[str]:
    main = cause[0]
    names = ", ".join(bug.name for bug in cause)
    source = main.source and f"`{main.source}`"
    return [names, " ".join(_versions(cause)), main.kind, main.cause, source, main.upstream]


def render() -> str:
    bugs = [bug for bug in map(known.read, sorted((known.corpora_dir() / "known").glob("*.json"))) if bug]
    causes = _causes(bugs)
    parts = [INTRODUCTION, _summary(causes), NOTES]
    for title in sorted(set(map(_section, causes))):
        rows = [_row(cause) for cause in causes if _section(cause) == title]
        parts.append(f"## {title} ({len(rows)})\n")
        parts.append(_table(["Name", "Releases", "Kind", "Cause", "Source", "Issue"], rows))
    return "\n".join(parts)


if __name__ == "__main__":
    FILE.write_text(render(), encoding="utf-8")
