"""Words for what a run was aimed at, and for what it reached of a change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from difftest.report.text import counted

_MOST_NAMES, _MOST_FILES = 12, 40

NOT_REACHED = "Nothing that changed was reached, so this run says nothing about the change."


def _some(names: Iterable[object]) -> str:
    listed = list(map(str, names))
    more = f" and {len(listed) - _MOST_NAMES} more" if len(listed) > _MOST_NAMES else ""
    return ", ".join(listed[:_MOST_NAMES]) + more


def opening(account: dict[str, Any], since: str) -> Iterator[str]:
    """`account` is what `--json` gives under `changed`."""
    files = counted(len(account["files"]), "file")
    yield f"{account['tree']} has {files} changed since {since} ({account['base'][:10]})."
    for sort, counts in account["aims"].items():
        if counts:
            yield f"Aiming at the {sort} {_some(counts)}."
    yield from warnings(account)


def warnings(account: dict[str, Any]) -> Iterator[str]:
    if account["unbuilt"]:
        yield f"Edited after TVM's libraries were built, so perhaps not in them: {_some(account['unbuilt'])}."


def _of_function(function: dict[str, Any]) -> str:
    programs = counted(function["programs"], "program")
    line = f"ran in {programs}" if function["observed"] else f"{programs} used what it implements"
    if not function["programs"]:
        line = "not reached"
    elif function["lines_not_run"]:
        line += f"; edited lines that never ran: {_some(function['lines_not_run'])}"
    return f"  {function['name']}: {line}"


def closing(account: dict[str, Any]) -> Iterator[str]:
    for sort, counts in account["aims"].items():
        if counts:
            exercised = (f"{name} ({count})" for name, count in counts.items())
            yield f"Aimed at the {sort} (programs compared): {_some(exercised)}."
    reached = [row for row in account["files"] if row["programs"]]
    unreached = [row for row in account["files"] if not row["programs"]]
    for row in reached[:_MOST_FILES]:
        yield f"Reached: {row['file']}"
        yield from map(_of_function, row["functions"][:_MOST_NAMES])
    for row in unreached[:_MOST_FILES]:
        yield f"Not reached: {row['file']}: {row['why_unreached']}"
    has_more = any(len(row["functions"]) > _MOST_NAMES for row in reached)
    if has_more or max(len(reached), len(unreached)) > _MOST_FILES:
        yield "--json lists every file and function."
    if not account["reached"]:
        yield NOT_REACHED
