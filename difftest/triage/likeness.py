"""Whether two installs fail a case in the same way: with the same wrong values, or at the same check and stage."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.outcome import BY_CHANCE
from difftest.ops import bounds
from difftest.ops.values import SURE, Value, exact
from difftest.oracle import precision
from difftest.oracle.verdicts import Verdict
from difftest.runner.session import Route

# Two builds may round a wrong result differently, and the reference's bound is only that of the right one.
_ROUNDINGS = 32
_MORE_TRIES: tuple[Route, ...] = ("alone", "fast", "alone")
MAY_STRAY = (*BY_CHANCE, "wrong-shape")  # A result of the wrong shape may be partly unwritten.


def _same_tensor(ours: Array, theirs: Array, value: Value) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.shape != value.shape:
        value = exact(theirs)  # Its shape is wrong, so the reference has nothing to say of its elements.
    with np.errstate(all="ignore"):
        same = ours == theirs
        if value.is_float:
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            allowed = 2 * value.error + _ROUNDINGS * bounds.eps(value.dtype) * np.minimum(
                np.abs(a), np.abs(b)
            )
            same = same | (np.abs(a - b) <= allowed) | (np.isnan(a) & np.isnan(b))
    return bool(np.all(same | (value.doubt != SURE)))


def same_failure(case: Case, ours: Verdict, theirs: Verdict) -> bool:
    if (ours.status, ours.stage) != (theirs.status, theirs.stage):
        return False
    if not ours.status.startswith("wrong"):
        return ours.is_worded_like(theirs) and ours.difference == theirs.difference
    if not (ours.results and theirs.results):
        return ours.message == theirs.message  # A derived path keeps no tensors.
    for own, other, values in zip(ours.results, theirs.results, precision.expected(case)):
        if len(own) != len(other) or not all(map(_same_tensor, own, other, values)):
            return False
    return True


def shares(
    case: Case, failure: Verdict, theirs: Verdict, route: Route, rerun: Callable[[Route], Verdict]
) -> bool:
    """Whether the install that gave `theirs` on this route has the failure too. `rerun` asks it again."""
    if same_failure(case, failure, theirs):
        return True
    if failure.status not in MAY_STRAY or theirs.status not in MAY_STRAY:
        return False
    # A bug that reads stray memory has no values of its own. It shows in a build that disagrees with itself.
    # A few elements can come out alike twice by chance, so the build is asked more than once.
    first: Route = "fast" if route == "alone" else "alone"
    for other in (first, *_MORE_TRIES):
        again = rerun(other)
        if again.status in MAY_STRAY and not same_failure(case, theirs, again):
            return True
    return False
