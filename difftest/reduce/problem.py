"""A reduction in progress: the best case so far, the predicate, the budget, and what "smaller" means."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from difftest.base.errors import BadInput
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import CONTROL_FLOW
from difftest.ir.types import symbols_of, tensors_in
from difftest.ops.registry import unusual_attrs
from difftest.oracle import reference

# What an op is replaced with when the failure does not depend on which op it is.
PLAIN_OPS = ("abs", "logical_not", "add")
PLAIN_DTYPES = ("float32", "int32", "int64", "bool")

Candidates = Iterator[Case | None]


class OutOfBudget(Exception):
    pass


def plain_values(shape: tuple[int, ...], dtype: str, level: int) -> Array:
    """From the plainest: ones; 1, 2, 3, 4, 1, ...; the same with alternating signs and fractions."""
    cycle = ([1], [1, 2, 3, 4], [-1.5, 2, -3, 4.5])[level]
    if dtype == "bool":
        cycle = ([0], [1], [1, 0])[level]
    elif dtype not in dtypes.FLOATS:
        cycle = [abs(int(n)) if dtype in dtypes.UNSIGNED else int(n) for n in cycle]
    return np.resize(np.array(cycle).astype(dtypes.numpy_dtype(dtype)), shape)


def _value_cost(array: Array) -> int:
    plain = (plain_values(array.shape, array.dtype.name, level).tobytes() for level in range(3))
    return next((level for level, raw in enumerate(plain) if raw == array.tobytes()), 3)


def size(case: Case) -> tuple[int, ...]:
    """Every accepted step lowers this, so reduction ends.

    Scalars and empty tensors count as odder than small vectors: one that survives is part of the cause.
    """
    program, spec = case.program, case.spec
    bindings, types = list(program.walk()), list(program.types().values())
    ops = program.tensor_ops()
    tensors = [t for type_ in types for t in tensors_in(type_)]
    constants = [b.attrs["value"] for b in bindings if b.op == "const"]
    arrays = [*constants, *(array for values in case.inputs for array in values.values())]
    numbers = [
        n
        for b in ops
        for v in b.attrs.values()
        for n in (v if isinstance(v, tuple) else [v])
        if type(n) is int
    ]
    return (
        sum(b.op in CONTROL_FLOW for b in bindings),
        len(ops),
        sum(len(b.args) + 1 for b in bindings if b.op in ("tuple", "item")),
        spec.size(),
        len(case.inputs),
        sum(0 if b.op in PLAIN_OPS[:2] else 1 if b.op in PLAIN_OPS else 2 for b in ops),
        len({name for type_ in types for name in symbols_of(type_)}),
        len(constants) + sum(not block.dataflow for block in program.blocks()),
        sum(len(unusual_attrs(b)) for b in ops),
        sum((*PLAIN_DTYPES, t.dtype).index(t.dtype) for t in tensors),
        sum((a.size == 0) + (a.ndim == 0) for a in arrays),
        sum(len(b.args) for b in ops),
        sum(a.ndim for a in arrays),
        sum(sum(a.shape) for a in arrays),
        sum(abs(n) + 9 * (n < 0) for n in numbers),
        sum(map(_value_cost, arrays)),
        len(program.main.params),
    )


class Problem:
    """`holds` says whether a case still shows the failure. It is asked at most `budget` times.

    It never sees a case that is ill typed, has undefined behaviour, or was seen before. It may answer
    None for a case that it refuses without a compile, which costs nothing.
    """

    def __init__(self, case: Case, holds: Callable[[Case], bool | None], budget: int) -> None:
        self.best, self.trials = case, 0
        self._size, self._holds, self._budget = size(case), holds, budget
        self._seen = {case.digest: True}
        self._attempts = 0

    def consider(self, candidate: Case | None) -> bool:
        """Make the candidate the best case if it is smaller and still fails."""
        # Candidates that need no compile are cheap but not free, so they have a limit too.
        self._attempts += 1
        if self.trials >= self._budget or self._attempts > 40 * self._budget:
            raise OutOfBudget
        if candidate is None:
            return False
        try:
            candidate = reference.retyped(candidate)
        except BadInput:
            return False
        candidate_size = size(candidate)
        if candidate_size >= self._size:
            return False
        if candidate.digest not in self._seen:
            answer = self._holds(candidate)
            self.trials += answer is not None
            self._seen[candidate.digest] = bool(answer)
        if self._seen[candidate.digest]:
            self.best, self._size = candidate, candidate_size
        return self._seen[candidate.digest]

    def exhaust(self, candidates: Callable[[Case], Iterable[Case | None]]) -> None:
        """Go through the candidates once. After a success they are made afresh, from the same place on."""
        place: int | None = 0
        while place is not None:
            rest = islice(enumerate(candidates(self.best)), place, None)
            place = next((index for index, candidate in rest if self.consider(candidate)), None)
