"""The importers' part of `difftest ops`: what each makes of each op of its framework."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.campaign import importing
from difftest.catalog.paths import PATHS
from difftest.generate.models import batches
from difftest.inputs import op_tests
from difftest.report import terminal
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session

# From the most telling. An op is never tried if no model of it can be judged.
STATES = ("compared", "fails", "refused", "never tried")
_TRIES = 4


def _state(session: Session, tvm: ProbedInstall, path: str, op: str) -> str:
    seen = {"never tried"}
    for case in batches.plain(op_tests.of(PATHS[path].takes), op, _TRIES):
        (verdict,) = session.check(tvm, case, [path], "fast")
        if verdict.status == "compared":
            return "compared"
        if verdict.failed:
            seen.add("fails")
        elif verdict.status == "unsupported":
            seen.add("refused")
    return min(seen, key=STATES.index)


def measure(session: Session, tvm: ProbedInstall, path: str, asked: Sequence[str]) -> dict[str, list[str]]:
    """The ops in each state: those asked for, or else all that the importer lists or the framework tests."""
    framework = PATHS[path].takes
    ops = [op for op in asked if op in importing.all_ops(framework)]
    if not asked:
        ops = sorted({*importing.listed({tvm: [path]}, framework), *op_tests.of(framework)})
    table: dict[str, list[str]] = {state: [] for state in STATES}
    for count, op in enumerate(ops):
        terminal.progress(f"{path}: {count} of {len(ops)} ops")
        table[_state(session, tvm, path, op)].append(op)
    return table
