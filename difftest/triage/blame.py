"""Says where in a reduced program the fault is, and whether torch sides with the reference."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.edit import edits
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.outcome import dialect_of
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.spec import LEVEL_3_PASSES, OPTIONAL_PASSES
from difftest.ir.text import show_array
from difftest.ir.types import is_data, tensors_in
from difftest.ops.values import SURE, Value
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, differs
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session


def first_divergence(session: Session, tvm: ProbedInstall, case: Case, verdict: Verdict) -> str | None:
    """Run the program again with every intermediate value as an output."""
    steps = [b for b in edits.steps(case.program.main) if is_data(b.type)]
    if not steps:
        return None
    owners = [b for b in steps for _ in tensors_in(b.type)]
    if len(steps) > 1:
        exposed = reference.retyped(edits.returning(case, [b.name for b in steps]))
        (verdict,) = session.check(tvm, exposed, [verdict.path], "alone")
        if verdict.status == "compared":
            return (
                "Making the intermediate values outputs cures it, so fusion or memory planning is suspected."
            )
    if verdict.place is None:
        return None
    return (
        f"The first value that diverges is the result of {owners[min(verdict.place[1], len(owners) - 1)].op}."
    )


def _asked_of_torch(
    b: Binding, run: reference.Run, rounded: bool = False
) -> list[tuple[Array, Value]] | None:
    """Each of torch's results for a top-level op, beside the reference's. None if torch has no such op."""
    from difftest.oracle import second_opinion

    args = [run.values[name] for name in b.args]
    results = list(reference.leaves(run.values[b.name]))
    try:
        answers = second_opinion.ask_torch(b, args, results, run.sizes, rounded=rounded)
    except (second_opinion.NoOpinion, RuntimeError):
        return None
    return list(zip(answers, results))


def _torch_disagreements(case: Case) -> Iterator[str | None]:
    """For each top-level op: None if torch agrees with the reference on it, otherwise what it says."""
    run = reference.runs(case)[0]
    for b in case.program.main.bindings:
        if b.op in STRUCTURAL:
            continue
        if (pairs := _asked_of_torch(b, run)) is None:
            yield f"Torch has no op that matches {b.op} with these attributes."
            continue
        wrong = [a for a, value in pairs if (differs(a, value) & (value.doubt == SURE)).any()]
        yield (
            f"Torch disagrees with the reference on {b.op}: it gives {show_array(wrong[0])}."
            if wrong
            else None
        )


def torch_opinion(case: Case) -> list[str]:
    answers = list(_torch_disagreements(case))
    remarks = list(dict.fromkeys(filter(None, answers)))
    return remarks or [
        "Every TVM path agrees against the reference; torch agrees with the reference."
    ] * bool(answers)


def is_torchs_own(case: Case, failure: Verdict) -> bool:
    """Whether the converter's wrong value is just what torch gives for the case's one op, when rightly called."""
    if failure.path != "relax.pyfunc" or failure.status != "wrong-value" or failure.place is None:
        return False
    ops, (inputs, output) = case.program.tensor_ops(), failure.place
    run = reference.runs(case)[inputs]
    if len(ops) != 1 or ops[0].name not in run.values:
        return False
    pairs = _asked_of_torch(ops[0], run, rounded=True) or ()
    wrong = (answer for answer, value in pairs if differs(answer, value).any())
    return any(np.array_equal(answer, failure.results[inputs][output], equal_nan=True) for answer in wrong)


def _cured(session: Session, tvm: ProbedInstall, case: Case, failure: Verdict, **settings: Any) -> bool:
    changed = replace(case, spec=replace(case.spec.expanded(), **settings))
    return session.check(tvm, changed, [failure.path], "fast")[0].status == "compared"


def guilty_group(session: Session, tvm: ProbedInstall, case: Case, failure: Verdict) -> str | None:
    """If the failure needs fusion, the narrowest range of ops whose fusion is enough."""
    ops = [b.op for b in case.program.tensor_ops()]
    fuses = dialect_of(failure.path) == "relay" or "FuseOps" in case.spec.running("relax")
    if len(ops) < 2 or not fuses or not _cured(session, tvm, case, failure, fuse=False):
        return None

    def cured(start: int, end: int) -> bool:
        return _cured(session, tvm, case, failure, start_index=start, end_index=end)

    if not cured(0, 0):
        return "Turning fusion off cures it."
    end = bisect_left(range(len(ops)), True, key=lambda end: not cured(0, end))
    start = bisect_left(range(1, end), True, key=lambda start: cured(start, end))
    return f"It needs the fusion of {' + '.join(ops[start:end])} (start_index {start}, end_index {end})."


def guilty_pass(session: Session, tvm: ProbedInstall, case: Case, failure: Verdict) -> str | None:
    """A pass inside the build without which the case is right."""
    for name in OPTIONAL_PASSES[dialect_of(failure.path)]:
        runs = name not in LEVEL_3_PASSES or (case.spec.opt_level or 0) >= 3
        if runs and _cured(session, tvm, case, failure, disabled_passes=(*case.spec.disabled_passes, name)):
            return f"Disabling {name} cures it."
    return None


def _in_the_build(session: Session, tvm: ProbedInstall, case: Case, failure: Verdict) -> list[str | None]:
    builds = failure.path.endswith((".vm", ".graph")) and failure.stage in ("", "build", "run")
    if not builds or failure.status == "timeout" or _cured(session, tvm, case, failure):
        return []
    return [guilty_group(session, tvm, case, failure), guilty_pass(session, tvm, case, failure)]


def blame(
    session: Session, tvm: ProbedInstall, case: Case, verdicts: Sequence[Verdict], first: Verdict
) -> list[str]:
    """`verdicts` are those of every path, and `first` is the failure at hand."""
    notes = list(filter(None, _in_the_build(session, tvm, case, first)))
    if case.spec.pipeline == "target":
        notes.append(
            "The script's passes are those of `relax.get_default_pipeline(target)`, which legalizes only once."
        )
    if not first.status.startswith("wrong"):
        return notes
    notes += filter(None, [first_divergence(session, tvm, case, first)])
    if not any(v.status == "compared" and v.results and not v.path.endswith("pyfunc") for v in verdicts):
        notes += torch_opinion(case)
    return notes
