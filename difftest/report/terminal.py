"""What people see. Text from TVM or from a file is never read as markup, and carries no control codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from difftest.catalog.targets import HOST
from difftest.ir import frameworks
from difftest.report import change as change_report
from difftest.report.text import counted, percent, visible

if TYPE_CHECKING:
    from difftest.campaign.checking import Checked
    from difftest.campaign.results import Results
    from difftest.oracle.verdicts import Verdict
    from difftest.triage.findings import Finding

notes = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
output = Console(
    markup=False, highlight=False, emoji=False, soft_wrap=True, width=None if sys.stdout.isatty() else 200
)


def progress(line: str) -> None:
    """Rewrite the last line of a terminal. This needs no thread, so it is safe beside `fork`."""
    if notes.is_terminal:
        print(f"\r\x1b[K{line[: notes.width - 1]}", end="", file=notes.file, flush=True)


def say(text: str) -> None:
    progress("")
    notes.print(visible(text))


def show(text: str = "", style: str | None = None) -> None:
    output.print(visible(text), style=style)


def table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Columns of numbers are set to the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, heading in enumerate(headings):
        grid.add_column(
            heading, justify="right" if rows and isinstance(rows[0][i], int) else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(visible(str(cell)) for cell in row))
    output.print(grid, soft_wrap=False)


def _result(verdict: Verdict) -> str:
    if verdict.status != "compared":
        return verdict.describe()[:140]
    result = "agrees"
    if 2 * verdict.judged < verdict.elements:
        result = f"no difference, but only {percent(verdict.judged / verdict.elements)} of its elements were judged"
    if verdict.message:
        result += f" ({verdict.message})"
    if verdict.unreferenced:
        result += f"; {counted(verdict.unreferenced, 'op')} had no independent reference"
    return result


def show_verdicts(title: object, done: Sequence[Checked]) -> None:
    show(str(title), "bold")
    rows = [[checked.tvm.name, v.path, _result(v)] for checked in done for v in checked.verdicts]
    table(["install", "path", "result"], rows)
    show()


def announce(finding: Finding) -> None:
    if not finding.is_old:
        say(
            f"{'Only the other install has' if finding.fixed else 'New finding'} {finding.id} ({finding.tvm}): {finding.title}"
        )


def _describe(finding: Finding, results: Results) -> None:
    back = ", back again" if results.changes.get(finding.folder) == "back again" else ""
    show(f"{finding.id}  {finding.title}  ({finding.tvm}, hits: {finding.hits}{back})", "bold")
    lines = [*finding.message.splitlines()[:1], f"Fails on: {', '.join(finding.paths)}.", *finding.notes()]
    for line in (*lines, f"Repro: {results.out / finding.folder / 'repro.py'}"):
        show(f"    {line[:300]}")


def _warn(results: Results) -> None:
    totals = results.tally.totals
    for kind, text in (
        ("unconfirmed", "failures did not recur in a fresh stock worker, or came from torch"),
        ("harness_errors", "faults in difftest itself"),
    ):
        if totals[kind]:
            say(f"{totals[kind]} {text}: see {results.out / kind}")
    if totals["dropped"]:
        say(
            f"{totals['dropped']} failures like a finding already made were dropped, so that the search could go on."
        )
    if results.pending:
        how = (
            "--resume takes them up"
            if "run" in results.state
            else f"`difftest run {results.out / 'pending'}/*.json`"
        )
        say(f"{len(results.pending)} failures are saved but not yet explained: {how}")


def _show_paths(summary: dict[str, Any]) -> None:
    columns = ["compared", "failed", "inconclusive", "unsupported", "avoided"]
    table(["path", *columns], [[path, *(row[c] for c in columns)] for path, row in summary["paths"].items()])
    if summary["targets"].keys() - {HOST.name}:
        show()
        columns.append("built")
        table(
            ["target", *columns],
            [[name, *(row[c] for c in columns)] for name, row in summary["targets"].items()],
        )
    parts = [f"{counted(summary['programs'], 'program')}, {summary['cpu_seconds']:g} CPU-seconds"]
    if summary["judged_share"] is not None:
        parts.append(f"{percent(summary['judged_share'])} of output elements judged")
    if summary["unreferenced_ops"]:
        parts.append(f"{counted(summary['unreferenced_ops'], 'op')} had no independent reference")
    if summary["unsettled"]:
        parts.append(f"{summary['unsettled']} results differ where TVM has fixed no rule")
    show(f"\n{'; '.join(parts)}.")


def _show_coverage(summary: dict[str, Any]) -> None:
    features = summary["features"]
    changed = sum(bool(counts["changed"]) for counts in summary["passes"].values())
    show(
        f"Seed {summary['seed']}. {counted(len(summary['ops']), 'op')} and "
        f"{sum(map(bool, features.values()))} of {len(features)} "
        f"structural features used; {changed} of the {len(summary['passes'])} passes run changed a module.\n"
        f"{counted(summary['stock'], 'program')} took the stock route, and {summary['optimized']} the optimized one; "
        f"{summary['ill_typed']} failed TVM's type check; "
        f"{summary['steered']} had a known bug cut out for some path."
    )


def _show_findings(results: Results) -> None:
    if old := [finding for finding in results.findings.values() if finding.known]:
        show(f"Known bugs met: {', '.join(sorted(str(finding.known) for finding in old))}.")
    if inherited := [finding for finding in results.findings.values() if finding.inherited]:
        show(f"\nInherited, since the pinned release fails in the same way: {len(inherited)}", "bold")
        for finding in inherited:
            show(f"{finding.id}  {finding.title}  ({results.out / finding.folder})")
    for change in ("still there", "fixed"):
        if folders := sorted(folder for folder, its in results.changes.items() if its == change):
            show(f"\n{change.capitalize()}: {len(folders)}", "bold")
        for finding in filter(None, map(results.find, folders)):
            show(f"{finding.id}  {finding.title}  ({finding.tvm})")
    show(f"\nNew findings: {len(results.new_findings()) or 'none'}. Results are in {results.out}", "bold")
    for finding in results.new_findings():
        _describe(finding, results)


def _never_compared(results: Results) -> list[str]:
    """Of the ops that a fuzzing run was asked for, or made."""
    counts = results.tally.counts
    compared = {op for group, ops in counts.items() if group.startswith("op:") for op in ops}
    if results.state.get("seed") is None or not compared:
        return []
    compared |= {
        op.rpartition(".")[0] for op in compared if frameworks.of_op(op)
    }  # `aten.mean` is any overload.
    asked = [op.removeprefix("relax.") for op in results.state.get("options", {}).get("op", ())]
    made = [op for op in sorted(counts.get("ops", ())) if not frameworks.of_op(op)]
    return [op for op in dict.fromkeys([*asked, *made]) if op not in compared]


def conclude(results: Results, as_json: bool, **extra: Any) -> None:
    """The closing summary of a command."""
    results.finish()
    summary = results.to_json() | extra
    _warn(results)
    if missed := _never_compared(results):
        summary["never_compared"] = missed
        say(
            f"Never compared on any path: {', '.join(missed[:20])}{', and more' if len(missed) > 20 else ''}."
        )
    if not results.tally.compared_anything() and "reduced" not in extra:
        say("Nothing was compared.")
    if as_json:
        if "changed" in summary and not summary["changed"]["reached"]:
            say(change_report.NOT_REACHED)
        print(json.dumps(summary))
        return
    if summary["paths"]:
        _show_paths(summary)
    if summary["seed"] is not None:
        _show_coverage(summary)
    if "changed" in summary:
        show()
        for line in change_report.closing(summary["changed"]):
            show(line)
    _show_findings(results)
