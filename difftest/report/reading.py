"""Reads an output folder, which may be in use, and works out what a report says about it."""

from __future__ import annotations

import fcntl
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.campaign.results import Results
from difftest.catalog.paths import PROGRAMS, Kind, named
from difftest.catalog.targets import HOST
from difftest.ir import frameworks
from difftest.ops.registry import OPS
from difftest.report import ending, passes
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
    def unfinished(self) -> list[str]:
        return ending.why_unfinished(self.results, self.running)

    @cached_property
    def passes(self) -> dict[str, dict[str, int]]:
        return passes.table(self.summary, self.results.state)

    @cached_property
    def installs(self) -> dict[str, str]:
        """The version of TVM in each install of a campaign, by its name."""
        versions = {}
        for label, build in self.results.state.get("builds", {}).items():
            if label != "difftest":
                versions[label.removeprefix("TVM ").strip("'\"")] = build.partition(",")[0]
        return versions

    @property
    def has_baseline(self) -> bool:
        state = self.results.state
        return bool(self.results.changes or state.get("against")) or "baseline" in state

    @cached_property
    def entries(self) -> list[Entry]:
        """Within a group, crashes come first and the Python converters last. Wrong results go before errors."""
        results, retried = self.results, set(map(str, self.results.state.get("standing", ())))
        entries = []
        for folder, finding in results.findings.items():
            group = results.changes.get(folder, "new")
            if finding.is_old:
                group = "known" if finding.known else "inherited"
            entries.append(Entry(finding, group, folder, finding.id in retried))
        entries += [
            Entry(f, "fixed", folder) for folder, f in results.fixed.items() if folder in results.changes
        ]

        def order(entry: Entry) -> tuple[Any, ...]:
            finding = entry.finding
            return (
                GROUPS.index(entry.group),
                finding.symptom != "crash",
                named(finding.paths[0]).kind is Kind.CONVERTER,
                not finding.symptom.startswith("wrong"),
                -finding.hits,
                entry.name,
            )

        return sorted(entries, key=order)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The size of each group that this run can have."""
        sizes = Counter(entry.group for entry in self.entries)
        usual = ("new", "fixed", "known") if self.results.state.get("against") else ("new", "known")
        if "baseline" in self.results.state:
            return {g: sizes[g] for g in GROUPS if g != "inherited" or sizes[g]}
        return {g: sizes[g] for g in GROUPS if g in usual or sizes[g]}

    @property
    def meanings(self) -> dict[str, str]:
        """What each group stands for in this run."""
        usual = {
            "new": "not in the baseline" if self.has_baseline else "not on the known-bug list",
            "back again": "had been fixed",
            "fixed": "no longer fail",
            "still there": "in the baseline too",
            "inherited": "in the pinned release too",
            "known": "on the known-bug list",
        }
        state = self.results.state
        if state.get("no_known") or state.get("options", {}).get("no-known"):
            usual["known"] = "the list was not used"
            if not self.has_baseline:
                usual["new"] = "may include known bugs"
        other = state.get("against")
        if other and "baseline" not in state:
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
        if self.running:
            return "unsure", ", ".join(["Nothing new so far", *fixed])
        if self.unfinished:
            return "unsure", ", ".join(["Nothing new in the part that ran", *fixed])
        return "good", ", ".join(["Nothing new", *fixed])

    @cached_property
    def notices(self) -> list[str]:
        """What a reader must know before trusting the rest."""
        totals, pending = self.results.tally.totals, len(self.results.pending)
        idle = [path for path, row in self.summary["paths"].items() if not row["compared"]]
        for target, row in self.summary["targets"].items():
            if not row["compared"] and not row["built"] and target != HOST.name:
                idle.append(target)
        unchecked = sum(entry.is_unchecked for entry in self.entries)
        notices = list(self.unfinished)
        if faults := totals["harness_errors"]:
            notices.append(f"{counted(faults, 'fault')} in difftest itself: see harness_errors/.")
        if pending:
            notices.append(
                f"{counted(pending, 'failure')} in pending/ not yet explained. `difftest run` takes those files."
            )
        if unconfirmed := totals["unconfirmed"]:
            notices.append(
                f"{counted(unconfirmed, 'failure')} did not recur in a fresh worker, or came from torch: see unconfirmed/."
            )
        if dropped := totals["dropped"]:
            notices.append(
                f"{counted(dropped, 'failure')} like a finding already made went unexplained, to let the search go on."
            )
        if unchecked:
            notices.append(
                f"{counted(unchecked, 'finding')} of the baseline not run again, and so listed as still there."
            )
        if idle:
            notices.append(f"Nothing was compared on {', '.join(idle)}.")
        return notices

    @cached_property
    def op_paths(self) -> dict[str, dict[str, int]]:
        """For each path, the programs in which it compared each op. Early releases did not count these."""
        counts = self.results.tally.counts
        table = {path: dict(counts.get(f"op:{path}", {})) for path in self.summary["paths"]}
        return table if any(table.values()) else {}

    @cached_property
    def importers(self) -> dict[str, dict[str, list[str]]]:
        """For each importer, the ops that it compared, those that it only refused, and the rest of those that it lists."""
        counts, table = self.results.tally.counts, {}
        awaited = [entry.partition(" ") for entry in self.results.state.get("importer_ops", ())]
        for path in self.summary["paths"]:
            if named(path).kind is Kind.IMPORTER:
                compared = set(counts.get(f"op:{path}", ()))
                refused = set(counts.get(f"refused:{path}", ())) - compared
                # Relay lists a torch op without its overloads.
                met = {name for op in compared | refused for name in (op, op.rpartition(".")[0])}
                untried = [op for own, _, op in awaited if own == path and op not in met]
                table[path] = {
                    "compared": sorted(compared),
                    "refused": sorted(refused),
                    "never tried": untried,
                }
        return table

    @cached_property
    def missed_ops(self) -> dict[str, list[str]]:
        """The ops that a fuzzing run did not test, by the reason."""
        used = self.summary["ops"]
        compared = {op for ops in self.op_paths.values() for op in ops} if self.op_paths else used
        made_programs = any(named(path).takes == PROGRAMS for path in self.summary["paths"])
        is_fuzzing = self.summary["seed"] is not None
        missed = {
            "In a program, but never compared": [
                op for op in used if op not in compared and not frameworks.of_op(op)
            ],
            "In no program": [op for op in OPS if op not in used and is_fuzzing and made_programs],
        }
        for path, states in self.importers.items():
            missed[f"Refused by {path}"], missed[f"Never compared on {path}"] = (
                states["refused"],
                states["never tried"],
            )
        return {reason: ops for reason, ops in missed.items() if ops}

    @cached_property
    def missed_passes(self) -> dict[str, list[str]]:
        """The passes that a run did not test, by the reason."""
        missed: dict[str, list[str]] = {}
        for name, row in self.passes.items():
            if not row["changed"]:
                reason = "Passes that changed no module" if row["ran"] else "Passes that never ran"
                missed.setdefault(reason, []).append(name)
        return missed

    @cached_property
    def figures(self) -> list[tuple[str, str]]:
        """What was covered, as numbers and what each counts."""
        summary, timeline = self.summary, self.results.timeline
        ops = {op for ops in self.op_paths.values() for op in ops} or summary["ops"]
        fired, paths = [bool(row["changed"]) for row in self.passes.values()], summary["paths"].values()
        spent = f" in {duration(timeline[-1]['seconds'])}" if timeline else ""
        noun = "program" if summary["programs"] == 1 else "programs"
        figures = [(f"{summary['programs']:,}", noun + spent)]
        if ops:
            total = len({*summary["ops"], *(op for missed in self.missed_ops.values() for op in missed)})
            if summary["seed"] is None and not self.importers:
                total = len({*OPS, *summary["ops"]})
            figures.append((f"{len(ops)} of {total}", "ops compared" if self.op_paths else "ops used"))
        if paths:
            figures.append(
                (f"{sum(bool(row['compared']) for row in paths)} of {len(paths)}", "paths compared")
            )
        if fired:
            figures.append((f"{sum(fired)} of {len(fired)}", "passes fired"))
        if (share := summary["judged_share"]) is not None:
            figures.append((percent(share), "of output elements judged"))
        return figures

    @cached_property
    def byline(self) -> list[str]:
        summary, parts = self.summary, []
        if saved := ending.when(self.results.state):
            parts.append(saved)
        parts += [f"TVM {name} {version}" for name, version in self.installs.items()]
        if summary["seed"] is not None:
            parts.append(f"seed {summary['seed']}")
        if summary["cpu_seconds"]:
            parts.append(f"{duration(summary['cpu_seconds'])} of CPU")
        return parts

    def to_json(self) -> dict[str, Any]:
        groups = {group: [e.folder for e in self.entries if e.group == group] for group in self.counts}
        code = self.results.exit_code()
        if code == 0 and not self.running and ending.was_killed(self.results.state):
            code = 130  # It never exited 0, so it counts as interrupted.
        return {
            "format": "difftest-report",
            "version": VERSION,
            "headline": self.verdict[1],
            "exit_code": code,
            "running": self.running,
            "finished": not self.unfinished,
            **self.summary,
            "groups": groups,
            "op_paths": self.op_paths,
            "importers": self.importers,
            "passes_never_run": [name for name, row in self.passes.items() if not row["ran"]],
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
