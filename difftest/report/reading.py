"""Reads an output folder, which may be in use, and works out what a report says about it."""

from __future__ import annotations

import fcntl
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.campaign.results import Results
from difftest.catalog.paths import Kind, named
from difftest.ops.registry import OPS
from difftest.report.entries import GROUPS, Entry
from difftest.report.text import clipped, counted, duration, percent

VERSION = 1


@dataclass(frozen=True)
class Report:
    """reduced: what `reduce --check` left, by file name."""

    results: Results
    running: bool
    reduced: dict[str, str]

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.results.to_json()

    @property
    def name(self) -> str:
        return self.results.out.resolve().name

    @cached_property
    def saved(self) -> str:
        file = self.results.out / "campaign.json"
        when = (file if file.exists() else self.results.out).stat().st_mtime
        return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(when))

    @property
    def has_baseline(self) -> bool:
        state = self.results.state
        return bool(self.results.changes or state.get("against")) or "baseline" in state

    @cached_property
    def entries(self) -> list[Entry]:
        """Within a group, compiled code comes before the Python converters, and silent failures before loud ones."""
        results, retried = self.results, set(map(str, self.results.state.get("standing", ())))
        entries = [
            Entry(f, "known" if f.known else results.changes.get(folder, "new"), folder, f.id in retried)
            for folder, f in results.findings.items()
        ]
        entries += [
            Entry(f, "fixed", folder) for folder, f in results.fixed.items() if folder in results.changes
        ]

        def order(entry: Entry) -> tuple[Any, ...]:
            loud = not entry.finding.symptom.startswith("wrong")
            return (
                GROUPS.index(entry.group),
                named(entry.finding.paths[0]).kind is Kind.CONVERTER,
                loud,
                -entry.finding.hits,
                entry.name,
            )

        return sorted(entries, key=order)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The size of each group that this run can have."""
        sizes = Counter(entry.group for entry in self.entries)
        usual = ("new", "fixed", "known") if self.results.state.get("against") else ("new", "known")
        return {g: sizes[g] for g in GROUPS if g in usual or sizes[g] or "baseline" in self.results.state}

    @property
    def meanings(self) -> dict[str, str]:
        """What each group stands for in this run."""
        usual = {
            "new": "not in the baseline" if self.has_baseline else "not on the known-bug list",
            "back again": "had been fixed",
            "fixed": "no longer fail",
            "still there": "in the baseline too",
            "known": "on the known-bug list",
        }
        other = self.results.state.get("against")
        if other and "baseline" not in self.results.state:
            return usual | {"new": f"not on {other}", "fixed": f"only on {other}"}
        return usual

    @cached_property
    def verdict(self) -> tuple[str, str]:
        """`bad`, `unsure` or `good`, and the headline."""
        counts, totals = self.counts, self.results.tally.totals
        news = []
        if counts["new"]:
            news.append(counted(counts["new"], "new finding"))
        if counts.get("back again"):
            news.append(f"{counts['back again']:,} back again")
        fixed = [f"{counts['fixed']:,} fixed"] if counts.get("fixed") else []
        if news:
            return "bad", ", ".join(news + fixed)
        if totals["harness_errors"]:
            return "unsure", counted(totals["harness_errors"], "fault") + " in difftest itself"
        if self.results.pending:
            return "unsure", counted(len(self.results.pending), "failure") + " not yet explained"
        if not self.results.tally.compared_anything():
            return "unsure", "A reduced file" if self.reduced else "Nothing was compared"
        return "good", ", ".join(["Nothing new so far" if self.running else "Nothing new", *fixed])

    def _cut_short(self) -> str | None:
        """A run that was killed leaves no word of it, but has not used its time."""
        state = self.results.state
        spent, given = state.get("seconds"), state.get("until")
        if self.running:
            return None
        if isinstance(spent, int | float) and isinstance(given, int | float) and spent < 0.9 * given - 5:
            return f"This run stopped after {duration(spent)} of its {duration(given)}."
        return "This run was interrupted." if self.results.interrupted else None

    @cached_property
    def notices(self) -> list[str]:
        """What a reader must know before trusting the rest."""
        totals, pending = self.results.tally.totals, len(self.results.pending)
        idle = [path for path, row in self.summary["paths"].items() if not row["compared"]]
        unchecked = sum(entry.is_unchecked for entry in self.entries)
        notices = [
            self.running and "This run is still going. The report shows what it has saved so far.",
            self._cut_short(),
            totals["harness_errors"]
            and f"{counted(totals['harness_errors'], 'fault')} in difftest itself: see harness_errors/.",
            pending
            and f"{counted(pending, 'failure')} in pending/ not yet explained. `difftest run` takes those files.",
            totals["unconfirmed"]
            and f"{counted(totals['unconfirmed'], 'failure')} did not recur in a fresh worker, or came from torch: see unconfirmed/.",
            totals["dropped"]
            and f"{counted(totals['dropped'], 'failure')} like a finding already made went unexplained, to let the search go on.",
            unchecked
            and f"{counted(unchecked, 'finding')} of the baseline not run again, and so listed as still there.",
            idle and f"Nothing was compared on {', '.join(idle)}.",
        ]
        return [str(notice) for notice in notices if notice]

    @cached_property
    def op_paths(self) -> dict[str, dict[str, int]]:
        """For each path, the programs in which it compared each op. Early releases did not count these."""
        counts = self.results.tally.counts
        table = {path: dict(counts.get(f"op:{path}", {})) for path in self.summary["paths"]}
        return table if any(table.values()) else {}

    @cached_property
    def missed_ops(self) -> dict[str, list[str]]:
        """The ops that a fuzzing run did not test, by the reason."""
        used = self.summary["ops"]
        compared = {op for ops in self.op_paths.values() for op in ops} if self.op_paths else used
        missed = {
            "In a program, but never compared": [op for op in used if op not in compared],
            "In no program": [op for op in OPS if op not in used and self.summary["seed"] is not None],
        }
        return {reason: ops for reason, ops in missed.items() if ops}

    @cached_property
    def figures(self) -> list[tuple[str, str]]:
        """What was covered, as numbers and what each counts."""
        summary, timeline = self.summary, self.results.timeline
        ops = {op for ops in self.op_paths.values() for op in ops} or summary["ops"]
        passes, paths = summary["passes"].values(), summary["paths"].values()
        spent = f" in {duration(timeline[-1]['seconds'])}" if timeline else ""
        noun = "program" if summary["programs"] == 1 else "programs"
        figures = [(f"{summary['programs']:,}", noun + spent)]
        if ops:
            total = len({*OPS, *summary["ops"]})
            figures.append((f"{len(ops)} of {total}", "ops compared" if self.op_paths else "ops used"))
        if paths:
            figures.append(
                (f"{sum(bool(row['compared']) for row in paths)} of {len(paths)}", "paths compared")
            )
        if passes:
            figures.append(
                (f"{sum(bool(row['changed']) for row in passes)} of {len(passes)}", "passes fired")
            )
        if (share := summary["judged_share"]) is not None:
            figures.append((percent(share), "of output elements judged"))
        return figures

    @cached_property
    def byline(self) -> list[str]:
        summary = self.summary
        seed = [] if summary["seed"] is None else [f"seed {summary['seed']}"]
        cpu = [f"{duration(summary['cpu_seconds'])} of CPU"] if summary["cpu_seconds"] else []
        builds = self.results.state.get("builds", {})
        tvms = [
            f"{name} {str(build).partition(',')[0]}" for name, build in builds.items() if name != "difftest"
        ]
        return [f"saved {self.saved}", *(tvm.replace("'", "") for tvm in tvms), *seed, *cpu]

    def to_json(self) -> dict[str, Any]:
        groups = {group: [e.folder for e in self.entries if e.group == group] for group in self.counts}
        return {
            "format": "difftest-report",
            "version": VERSION,
            "headline": self.verdict[1],
            "exit_code": self.results.exit_code(),
            "running": self.running,
            **self.summary,
            "groups": groups,
            "op_paths": self.op_paths,
            "timeline": self.results.timeline,
        }


def _is_running(folder: Path) -> bool:
    """A run holds the folder's lock. This makes no file, so that a read-only folder can be reported on."""
    try:
        with (folder / ".lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _reduced(folder: Path) -> dict[str, str]:
    files = (folder / "reduced" / name for name in ("case.json", "module.py", "module.relay"))
    return {
        f"reduced/{file.name}": clipped(documents.read_text(file), 100_000)
        for file in files
        if file.is_file()
    }


def read(folder: Path) -> Report:
    if not folder.is_dir():
        raise BadInput(
            f"{folder}: {'this is not a folder' if folder.exists() else 'there is no such folder'}"
        )
    running, results = _is_running(folder), Results(folder)
    if (folder / "campaign.json").exists():
        try:
            results.load()
        except (TypeError, ValueError, AttributeError) as error:
            raise BadInput(f"{folder / 'campaign.json'}: the record is damaged ({error})") from None
    elif running and not _reduced(folder):
        raise BadInput(f"{folder}: the run in this folder has not saved its record yet")
    elif not _reduced(folder):
        runs = sorted(folder.glob("*/campaign.json"))
        hint = f"; did you mean {runs[-1].parent}?" if runs else ""
        raise BadInput(
            f"{folder}: it has no campaign.json, so it is not from `fuzz`, `run` or `reduce`{hint}"
        )
    return Report(results, running, {} if results.findings else _reduced(folder))
