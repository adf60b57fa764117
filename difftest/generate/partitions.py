"""Programs that are cut up as for an external back end, and then run here all the same."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace

from difftest.catalog import spellings
from difftest.generate.cases import build_case
from difftest.ir import call_patterns
from difftest.ir.case import Case
from difftest.ir.spec import Pass, Spec
from difftest.ops.registry import COMMON

MERGING = "MergeCompositeFunctions"
_JOINING = ("add", "multiply", "nn.relu", "concat", "split", "reshape", "permute_dims", "matmul", "sum")


def partitioned(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """The back end has some of the program's ops. Each call of one becomes a group, and mostly neighbours then merge."""
    source = random.Random(f"{seed}/{position}/partitioned")
    favoured = [op for op in _JOINING if op in ops]
    case = build_case(
        source.randrange, ops=ops, favoured=favoured, min_ops=3, control_flow=False, spec=Spec()
    )
    patterns = {}
    for call in case.program.tensor_ops():
        if call.op in COMMON and source.random() < 0.6:
            operands = 1 if call.op == "concat" else len(call.args)  # It takes them as one tuple.
            patterns[call.op] = [call.op, *["*"] * operands]
    if not patterns:
        return None
    steps = [Pass("relax", call_patterns.PASS, {"patterns": list(patterns.values())})]
    if position % 3:
        steps.append(Pass("relax", MERGING))
    case = replace(case, spec=Spec(tuple(steps)))
    return case if position % 2 else spellings.spelled(case, "named-operands") or case
