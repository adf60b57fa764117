"""The order of the reduction passes: big cuts first, and then polish."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from difftest.edit import edits
from difftest.ir.case import Case
from difftest.ir.types import tensors_in
from difftest.reduce import bisection, models, structure, tensors
from difftest.reduce.problem import Candidates, OutOfBudget, Problem

_CUTS = (structure.drop_outputs, structure.drop_steps, structure.bypass_bindings, structure.drop_settings)
_POLISH = (
    *models.PASSES,
    structure.replace_ops,
    structure.fold_steps,
    structure.drop_forms,
    tensors.reset_attrs,
    tensors.simplify_dtypes,
    tensors.simplify_values,
    tensors.shrink_shapes,
    tensors.simplify_symbols,
    tensors.shrink_attrs,
)
# Smaller tensors often let these succeed where they could not before.
_UNLOCKED = (structure.bypass_bindings, tensors.reset_attrs)


def _improves(problem: Problem, passes: Iterable[Callable[[Case], Candidates]]) -> bool:
    before = problem.best
    for candidates in passes:
        problem.exhaust(candidates)
    return problem.best is not before


def _focus(problem: Problem, place: tuple[int, int]) -> None:
    """Keep the one input set and the one output that were wrong."""
    case = problem.best
    types = case.program.types()
    owners = [name for name in edits.outputs(case.program.main) for _ in tensors_in(types[name])]
    alone = replace(case, inputs=(case.inputs[place[0]],))
    if not problem.consider(edits.pruned(edits.returning(alone, [owners[place[1]]]))):
        problem.consider(alone)


def _bisect(problem: Problem) -> None:
    case = problem.best
    reads = {b.name: list(b.uses()) for b in edits.steps(case.program.main)}
    failing = [set(reads)]

    def fails(kept: Collection[str]) -> bool:
        if set(kept) in failing:
            return True
        if problem.consider(edits.without(case, reads.keys() - set(kept), expose=False)):
            failing.append(set(kept))
            return True
        return False

    bisection.essential(list(reads), reads, fails)


def reduce_settings(problem: Problem) -> None:
    """For a program that must stay as it is."""
    with contextlib.suppress(OutOfBudget):
        problem.exhaust(structure.drop_input_sets)
        problem.exhaust(structure.drop_settings)


def reduce(problem: Problem, place: tuple[int, int] | None = None) -> None:
    """Improve `problem.best`, which is a valid result at any moment. `place` is that of a `Verdict`."""
    with contextlib.suppress(OutOfBudget):
        if place:
            _focus(problem, place)
        problem.exhaust(structure.drop_input_sets)
        _bisect(problem)
        if _improves(problem, [structure.drop_control_flow]):
            _bisect(problem)
        while True:
            _improves(problem, _CUTS)
            if not (_improves(problem, _POLISH) and _improves(problem, _UNLOCKED)):
                problem.consider(edits.pruned(problem.best))  # Polish can leave a parameter unused.
                problem.exhaust(models.decompose)
                return
