"""Gives each path the part of a program that it can take, so that one op does not cost the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from difftest.bugs import cures
from difftest.bugs.matchers import Matcher
from difftest.catalog import targets
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.languages import support
from difftest.runner.obstacles import offered
from difftest.runner.probing import ProbedInstall

_ROUNDS = 4  # Cutting changes the facts of what is left, which can bring up another trigger.


def _unwanted(
    case: Case, tvm: ProbedInstall, path: str, avoid: Sequence[Matcher]
) -> tuple[frozenset[str], bool]:
    """The top-level names to cut for this path, and whether a known bug is among the reasons."""
    program, target = case.program, targets.named(case.spec.target)
    blocked = (
        support.obstacles(program, path, tvm.abilities).keys()
        | support.target_obstacles(program, target).keys()
    )
    known = {name for matcher in avoid for name in matcher.culprits(case)}
    if not blocked and not known:
        return frozenset(), False
    names = edits.enclosing(program, blocked | known) | (blocked & {p.name for p in program.main.params})
    return frozenset(names), bool(known - blocked)


def variants(
    case: Case, tvm: ProbedInstall, paths: Sequence[str], avoid: Sequence[Matcher]
) -> list[tuple[Case | None, dict[str, bool]]]:
    """Each version of the case, with its paths and whether each was steered. None: no work is left."""
    cuts: dict[tuple[Case, frozenset[str]], Case | None] = {}
    groups: dict[Case | None, dict[str, bool]] = {}
    ops = {"tuple", *(b.op for b in case.program.walk())}  # A cut brings in no other op.
    avoid = [m for m in avoid if not m.broad and (m.ops is None or not ops.isdisjoint(m.ops))]
    if (spec := offered(case.spec, tvm)) != case.spec:
        case = replace(case, spec=spec)
    for path in paths:
        # Whether a matcher applies depends on the spec alone, which no cure or cut changes.
        applying = [matcher for matcher in avoid if matcher.applies(case, path)]
        current: Case | None = reduce(cures.cured, applying, case)
        steered = current is not case
        for _ in range(_ROUNDS):
            if current is None:
                break
            names, known = _unwanted(current, tvm, path, applying)
            if not names:
                break
            if (current, names) not in cuts:
                cut = edits.without(current, names)
                cuts[current, names] = cut if cut and edits.steps(cut.program.main) else None
            current, steered = cuts[current, names], steered or known
        groups.setdefault(current, {})[path] = steered
    return list(groups.items())
