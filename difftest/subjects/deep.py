"""A second look at a deep program: each op is judged on the operands that TVM really gave it.

Error bounds grow from op to op, so only this can show a slightly wrong op in a real model. What it finds is only a
suspect: a small subject, which is then checked as any other is.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from difftest.base.errors import BadInput
from difftest.edit import edits, isolation
from difftest.ir import frameworks
from difftest.ir.case import Case, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.types import is_data, tensors_in
from difftest.ops import bounds
from difftest.ops.values import SURE, Value, exact
from difftest.oracle import precision, reference
from difftest.oracle.frameworks import evaluation
from difftest.oracle.frameworks.answers import mapped
from difftest.oracle.verdicts import Verdict, mismatch
from difftest.reduce import bisection
from difftest.runner import obstacles
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject

# One op with a long sum stays below this many roundings of its result's size. Half a percent is for the halves.
_MOST_ROUNDINGS, _MOST_SHARE = 2000, 0.005
_MANY_OPS = 12  # In a program of more, the first wrong op is found sooner here than by reduction.
_NEIGHBOURHOODS = (2, 4, 8)  # How many steps up to a wrong op are tried, if it is right alone.


@dataclass
class Inspection:
    """How many ops there are, and how many were judged. `verdict` counts their elements."""

    verdict: Verdict
    ops: int = 0
    judged_ops: int = 0
    suspects: list[Subject] = field(default_factory=list)


def _is_loose(value: Value) -> bool:
    if not value.is_float or not value.data.size:
        return False
    size = np.abs(value.data[np.isfinite(value.data)]).max(initial=0)
    allowed = min(_MOST_ROUNDINGS * bounds.eps(value.dtype), _MOST_SHARE) * size
    return bool(value.doubt.any() or value.error.max() > allowed)


def is_called_for(subject: Subject, verdict: Verdict) -> bool:
    """`verdict` is that of the subject as a whole."""
    case, count = subject.case, len(subject.case.program.tensor_ops())
    has_reference = any(not b.opaque or b.opaque.independent for b in case.program.tensor_ops())
    if count < 2 or not has_reference or precision.lowers_precision(case.spec):
        return False
    if verdict.status.startswith("wrong"):
        return count > _MANY_OPS
    if verdict.status not in ("compared", "inconclusive"):
        return False
    return count > _MANY_OPS or any(map(_is_loose, reference.expected(case)[0]))


@dataclass
class _Inspector:
    session: Session
    tvm: ProbedInstall
    subject: Subject
    path: str

    def results_of(self, case: Case) -> Sequence[Array] | None:
        """None unless TVM gives as many tensors as the case has."""
        if obstacles.of_case(case, self.path, self.tvm):
            return None
        source, patience = self.suspect(case, "").source(self.path, self.tvm), self.subject.patience
        inputs = positional_inputs(case)
        outcome = self.session.run(self.tvm, source, inputs, case.spec, [self.path], "stock", patience)[
            self.path
        ]
        wanted = list(tensors_in(case.program.types()[case.program.main.result]))
        return outcome.results[0] if outcome.results and len(outcome.results[0]) == len(wanted) else None

    def suspect(self, case: Case, origin: str) -> Subject:
        home = self.subject.home if isinstance(self.subject, ModuleSubject | ProgramSubject) else None
        return ProgramSubject(case, home, self.subject.patience, origin, self.subject.additions)

    def around(self, case: Case, binding: Binding, operands: Sequence[Any]) -> Iterator[Case]:
        """The op alone on TVM's operands, and then with more and more of what leads to it."""
        constants = {b.name for b in case.program.main.bindings if b.op == "const"}
        places = [place for place, name in enumerate(binding.args) if name in constants]
        plain = next(b for b in edits.specialized(case).program.main.bindings if b.name == binding.name)
        with contextlib.suppress(BadInput):
            alone = isolation.alone(plain, operands, list(map(reference.type_of, operands)), places)
            yield reference.retyped(replace(alone, spec=case.spec))
        with contextlib.suppress(BadInput):
            before = reference.retyped(edits.pruned(edits.returning(case, [binding.name])))
            names = [b.name for b in edits.steps(before.program.main)]
            for count in _NEIGHBOURHOODS:
                if part := edits.without(before, names[:-count], expose=False):
                    yield part

    def op_by_op(self, case: Case) -> Inspection | None:
        chain = reference.runs(case)[0]
        steps = [
            b for b in edits.steps(case.program.main) if b.op not in ("tuple", "item") and is_data(b.type)
        ]
        results = self.results_of(reference.retyped(edits.returning(case, [b.name for b in steps])))
        if results is None:
            return None
        waiting, state = list(results), reference.Run(case.program.functions)
        state.sizes, state.values = dict(chain.sizes), dict(chain.values)
        ops = [b for b in case.program.main.bindings if b.op not in STRUCTURAL]
        found, judged, elements = Inspection(Verdict(self.path, "compared"), len(ops)), 0, 0
        for binding in case.program.main.bindings:
            if binding.op in ("tuple", "item"):
                state.values[binding.name] = state.evaluate(binding, state.values)
            if binding not in steps:
                continue
            actual = [waiting.pop(0) for _ in tensors_in(binding.type)]
            operands = [state.values[name] for name in binding.args]
            pairs = list(zip(actual, _expected(state, binding, operands)))
            if any(mismatch(array, value) for array, value in pairs):
                where = f"op {ops.index(binding) + 1} of {len(ops)}, {binding.op_names[-1]}"
                origin = f"In the whole program the error starts at {where}."
                found.suspects = [self.suspect(part, origin) for part in self.around(case, binding, operands)]
                break
            own, size = (
                sum(int(value.judged().sum()) for _, value in pairs),
                sum(array.size for array in actual),
            )
            judged, elements = judged + own, elements + size
            if pairs and 2 * own >= size:
                found.judged_ops += 1
            if not _fits(actual, chain.values[binding.name]):
                break  # It is an op without a reference, and what follows cannot take its result.
            state.values[binding.name] = mapped(lambda _: exact(actual.pop(0)), chain.values[binding.name])  # noqa: B023
        said = f"{found.judged_ops} of {found.ops} ops judged"
        status = "compared" if judged and not found.suspects else "inconclusive"
        found.verdict = Verdict(self.path, status, message=said, judged=judged, elements=elements)
        return found

    def only_together(self, case: Case) -> list[Subject]:
        """Bisects for the few ops whose result strays. Outputs keep ops from fusing, so `op_by_op` cannot see this."""
        reads = {b.name: list(b.uses()) for b in edits.steps(case.program.main)}

        def part(kept: Collection[str]) -> Case | None:
            return edits.without(case, reads.keys() - set(kept), expose=False)

        def strays(kept: Collection[str]) -> bool:
            candidate = part(kept)
            return candidate is not None and _strays(self.results_of(candidate) or (), candidate)

        least = part(bisection.essential(list(reads), reads, strays))
        origin = "In the whole program each op is right while its result is an output, so it takes fusion or shared memory."
        return [self.suspect(least, origin)] if least else []


def _expected(state: reference.Run, binding: Binding, operands: Sequence[Any]) -> list[Value]:
    """Empty for a binding that has no reference of its own on these operands."""
    if binding.op in STRUCTURAL or (binding.opaque and not binding.opaque.independent):
        return []
    try:
        if frameworks.of_op(binding.op):
            return list(reference.leaves(evaluation.evaluate_alone(binding, operands)))
        return list(reference.leaves(state.evaluate(binding, state.values)))
    except BadInput:
        return []


def _fits(actual: Sequence[Array], value: Any) -> bool:
    return [array.shape for array in actual] == [leaf.shape for leaf in reference.leaves(value)]


def _strays(results: Sequence[Array], case: Case) -> bool:
    """Whether a result has less than half of the reference's digits. That is no proof of a fault."""
    for array, value in zip(results, reference.expected(case)[0]):
        if array.shape != value.shape:
            return True
        counted = np.isfinite(value.data) & (value.is_float or value.doubt == SURE)
        gap = np.abs(array.astype(np.float64)[counted] - value.data[counted])
        share = bounds.eps(value.dtype) ** 0.5 if value.is_float else 0
        if not (gap <= share * np.abs(value.data[counted] * 1.0).max(initial=0)).all():
            return True
    return False


def inspect(session: Session, tvm: ProbedInstall, subject: Subject, verdict: Verdict) -> Inspection | None:
    """`verdict` is that of the subject as a whole. None if TVM cannot give every op's result."""
    inspector = _Inspector(session, tvm, subject, verdict.path)
    index = verdict.place[0] if verdict.place else 0
    try:
        case = isolation.with_weights_as_inputs(replace(subject.case, inputs=(subject.case.inputs[index],)))
        found = inspector.op_by_op(case)
    except BadInput:
        return None
    if found and not found.suspects and verdict.results and _strays(verdict.results[index], case):
        found.suspects = inspector.only_together(case)
    return found
