"""A reduction in progress: the best case so far, the predicate, the budget, and what "smaller" means."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from difftest.base.errors import BadInput
from difftest.base.limits import MAX_RANK
from difftest.ir import dtypes, frameworks
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import CONTROL_FLOW, Binding
from difftest.ir.types import symbols_of, tensors_in
from difftest.ops.layout import pads_past_its_axis
from difftest.ops.registry import unusual_attrs
from difftest.oracle import reference
from difftest.reduce import settings

# What an op is replaced with when the failure does not depend on which op it is.
PLAIN_UNARY_OPS = ("abs", "logical_not")
PLAIN_OPS = (*PLAIN_UNARY_OPS, "add")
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


def _op_cost(binding: Binding) -> int:
    if binding.op in PLAIN_UNARY_OPS:
        return 0
    return 1 if binding.op in PLAIN_OPS else 2


def _dtype_cost(dtype: str) -> int:
    return PLAIN_DTYPES.index(dtype) if dtype in PLAIN_DTYPES else len(PLAIN_DTYPES)


def _attribute_cost(binding: Binding) -> int:
    """The size of its whole numbers. A negative one costs more than the axis that it stands for, at any rank."""
    cost = 0
    for value in frameworks.optional_attrs(binding).values():
        for number in value if isinstance(value, tuple) else [value]:
            if type(number) is int:
                cost += number if number >= 0 else MAX_RANK + 1 - number
    return cost


def size(case: Case) -> tuple[int, ...]:
    """Every accepted step lowers this, so reduction ends. What comes first matters most.

    Scalars and empty tensors count as odder than small vectors: one that survives is part of the cause.
    """
    program = case.program
    bindings, ops, types = list(program.walk()), program.tensor_ops(), list(program.types().values())
    constants = [b.attrs["value"] for b in bindings if b.op == "const"]
    arrays = [*constants, *(array for values in case.inputs for array in values.values())]
    return (
        sum(b.op in CONTROL_FLOW for b in bindings),
        len(ops),
        sum(len(b.args) + 1 for b in bindings if b.op in ("tuple", "item")),
        settings.size(case.spec),
        len(case.inputs),
        sum(map(_op_cost, ops)),
        -max((b.attrs.get(frameworks.OPSET, 0) for b in ops), default=0),
        len({name for type_ in types for name in symbols_of(type_)}),
        len(constants) + sum(not block.dataflow for block in program.blocks()),
        sum(len(unusual_attrs(b)) for b in ops),
        sum(_dtype_cost(tensor.dtype) for type_ in types for tensor in tensors_in(type_)),
        sum(a.size == 0 or a.ndim == 0 for a in arrays),
        sum(len(b.args) for b in ops),
        sum(a.ndim for a in arrays),
        sum(sum(a.shape) for a in arrays),
        sum(map(_attribute_cost, ops)),
        sum(map(_value_cost, arrays)),
        len(program.main.params),
    )


def _is_ordinary(case: Case) -> bool:
    """Some calls run although few would make them. TVM may fail on those in just the same way, for another reason."""
    if frameworks.of_program(case.program):
        return reference.is_vouched_for(case)
    return not pads_past_its_axis(case.program)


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
        self._keeps_ordinary = _is_ordinary(case)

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
        if candidate_size >= self._size or (self._keeps_ordinary and not _is_ordinary(candidate)):
            return False
        if candidate.digest not in self._seen:
            answer = self._holds(candidate)
            if answer is not None:
                self.trials += 1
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
