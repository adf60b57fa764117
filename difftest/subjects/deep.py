"""A second look at a program whose error bounds have piled up: each op on the reference's operands."""

from __future__ import annotations

import numpy as np

from difftest.base.errors import BadInput
from difftest.edit import isolation
from difftest.ops import bounds
from difftest.ops.values import Value
from difftest.oracle import reference
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject

# One op with a long sum stays below this many roundings of its result's size. Half a percent is for the halves.
_MOST_ROUNDINGS, _MOST_SHARE = 2000, 0.005


def _is_loose(value: Value) -> bool:
    if not value.is_float or not value.data.size:
        return False
    size = np.abs(value.data[np.isfinite(value.data)]).max(initial=0)
    allowed = min(_MOST_ROUNDINGS * bounds.eps(value.dtype), _MOST_SHARE) * size
    return bool(value.doubt.any() or value.error.max() > allowed)


def op_by_op(subject: Subject) -> Subject | None:
    """None unless the subject has several ops, and a result that could be well off without that showing."""
    case = subject.case
    if len(case.program.tensor_ops()) < 2 or not any(map(_is_loose, reference.expected(case)[0])):
        return None
    try:
        apart = isolation.side_by_side(case)
    except BadInput:
        return None  # An operand is undefined on these inputs.
    return ProgramSubject(apart, patience=subject.patience) if apart.program.tensor_ops() else None
