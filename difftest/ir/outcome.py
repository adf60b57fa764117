"""What came of running a case on one path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from difftest.ir.dtypes import Array
from difftest.ir.traces import Call

SYMPTOMS = ("wrong-value", "wrong-shape", "wrong-dtype", "crash", "timeout", "error", "round-trip")
BY_CHANCE = ("wrong-value", "crash")  # What a stray read or write gives.


@dataclass(frozen=True, eq=False)
class Outcome:
    """status: `ok`, `unsupported`, `skipped`, `built` (but not run), or the symptom `error`, `crash`, `timeout` or `round-trip`.

    results: for each input set, the tensors returned, flattened. A round trip that was structurally
    equal and was not compiled again has none.
    message: with `ok`, a fault on the way that counts only if the results show no other.
    calls: the lines of Python by which the trace was followed.
    """

    status: str
    stage: str = ""
    message: str = ""
    results: Sequence[Sequence[Array]] = ()
    calls: Sequence[Call] = ()
