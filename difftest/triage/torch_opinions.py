"""Asks torch about the ops of a reduced case, as a check on the reference."""

from __future__ import annotations

import numpy as np

from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.text import show_array
from difftest.ops.values import SURE, Value
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, differs


def _answers(b: Binding, run: reference.Run, rounded: bool = False) -> list[tuple[Array, Value]] | None:
    """Each of torch's results for a top-level op, beside the reference's. None if torch has no such op."""
    from difftest.oracle import second_opinion  # Importing torch takes seconds.

    args = [run.values[name] for name in b.args]
    results = list(reference.leaves(run.values[b.name]))
    try:
        answers = second_opinion.ask_torch(b, args, results, run.sizes, rounded=rounded)
    except (second_opinion.NoOpinion, RuntimeError):
        return None
    return list(zip(answers, results))


def _disagreement(b: Binding, run: reference.Run) -> str | None:
    pairs = _answers(b, run)
    if pairs is None:
        return f"Torch has no op that matches {b.op} with these attributes."
    for answer, value in pairs:
        if (differs(answer, value) & (value.doubt == SURE)).any():
            return f"Torch disagrees with the reference on {b.op}: it gives {show_array(answer)}."
    return None


def remarks(case: Case) -> list[str]:
    """For a case on which every build of TVM differs from the reference."""
    ops = [b for b in case.program.main.bindings if b.op not in STRUCTURAL and not b.opaque]
    if not ops:
        return []
    run = reference.runs(case)[0]
    said = [remark for b in ops if (remark := _disagreement(b, run))]
    return list(dict.fromkeys(said)) or [
        "Every TVM path agrees against the reference; torch agrees with the reference."
    ]


def is_torchs_own(case: Case, failure: Verdict) -> bool:
    """Whether the converter's wrong value is just what torch gives for the case's one op, when rightly called."""
    if not failure.in_torch or failure.status != "wrong-value" or failure.place is None:
        return False
    ops, (inputs, output) = case.program.tensor_ops(), failure.place
    run = reference.runs(case)[inputs]
    if len(ops) != 1 or ops[0].opaque or ops[0].name not in run.values:
        return False
    for answer, value in _answers(ops[0], run, rounded=True) or ():
        if differs(answer, value).any() and np.array_equal(
            answer, failure.results[inputs][output], equal_nan=True
        ):
            return True
    return False
