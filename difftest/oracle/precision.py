"""The precision policy: how far conversion to float16, fast math and regrouped products may move a result.

docs/specs.md states it. Each only widens the reference's bounds; the values stay the same.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import Undefined
from difftest.base.memo import kept_with
from difftest.catalog.targets import FAST_MATH, parse_target
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.program import Binding
from difftest.ir.spec import Spec
from difftest.ir.types import tensors_in
from difftest.ops import bounds
from difftest.ops.op import Named
from difftest.ops.values import Value
from difftest.oracle import reference, regrouping

# TVM's polynomials and LLVM's refined estimates are good to about 2**-20. The margin covers a few in one op.
_FAST_ERROR = 2.0**-16
_ABSOLUTE = ("erf", "tanh", "nn.softmax")  # Their approximations are accurate in absolute terms only.
_WEIGHTED = re.compile("conv|matmul")
_SELECTING = ("clip", "minimum", "maximum")  # Rounding, even to infinity, is the same before them as after.


def approximates(spec: Spec) -> bool:
    return (
        any(p.name in ("FastMath", "FastMathTransform") for p in spec.passes)
        or spec.opt_level == 4
        or (spec.target != "llvm" and bool(parse_target(spec.target).keys() & set(FAST_MATH)))
        or any(name.endswith("fast_math") and value for name, value in spec.backend_options)
    )


def _moves_scales(case: Case) -> bool:
    """Whether a scale may move onto the weights of a product. They round then, and so does a bias divided by it."""
    ops = {b.op for b in case.program.walk()}
    folding = case.spec.running("relay") & {"ForwardFoldScaleAxis", "FoldScaleAxis"}
    return bool(folding) and "multiply" in ops and any(map(_WEIGHTED.search, ops))


def _halved(value: Value) -> Value:
    if value.dtype != "float32":
        return value
    with np.errstate(all="ignore"):
        return replace(bounds.cast(value, "float16"), scale=value.scale)


class _LooseRun(reference.Run):
    def __init__(self, case: Case) -> None:
        super().__init__(case.program.functions)
        self.half, self.fast = case.spec.converts(), approximates(case.spec)
        self.scaled = _moves_scales(case)
        self.products = regrouping.Products(self.scaled) if regrouping.may_happen(case) else None

    def step(self, binding: Binding, args: Sequence[Value]) -> Any:
        """Nothing is recalled, since the result depends on the whole case."""
        return self.call(binding, args)

    def compute(self, binding: Binding, attrs: Named, args: Sequence[Value]) -> Any:
        result = self.loosely(binding, attrs, args)
        if self.products is None:
            return result
        first, *others = reference.leaves(result)
        first = self.products.allowing_for(binding.op, args, first)
        return first if isinstance(result, Value) else (first, *others)

    def loosely(self, binding: Binding, attrs: Named, args: Sequence[Value]) -> Any:
        if self.half and binding.op in _SELECTING:
            return super().compute(binding, attrs, args)
        if self.half:
            args = list(map(_halved, args))
            attrs = Named(
                **{
                    key: "float16" if key.endswith("dtype") and v == "float32" else v
                    for key, v in vars(attrs).items()
                }
            )
        result = super().compute(binding, attrs, args)
        if self.scaled and _WEIGHTED.search(binding.op) and result.is_float:
            roundings = 4 + args[1].data.size  # No sum has more terms than there are weights.
            result = bounds.loosened(result, roundings * bounds.eps(args[0].dtype) * result.scale)
        values = [
            self.widened(binding, value, type_.dtype)
            for value, type_ in zip(reference.leaves(result), tensors_in(binding.type))
        ]
        if self.fast and not all(np.isfinite(v.data).all() and not v.doubt.any() for v in (*args, *values)):
            raise Undefined("fast math takes it that every value is finite")
        return values[0] if isinstance(result, Value) else tuple(values)

    def widened(self, binding: Binding, value: Value, dtype: str) -> Value:
        if self.half and dtype == "float32":
            value = replace(_halved(value), dtype=dtype)
        if self.fast and value.is_float:
            size = np.maximum(value.scale, binding.op in _ABSOLUTE)
            value = bounds.loosened(value, (value.error > 0) * size * _FAST_ERROR)
        return value


def _loose(case: Case) -> list[list[Value]] | str:
    used = {t.dtype for type_ in case.program.types().values() for t in tensors_in(type_)}
    products = [b for b in case.program.walk() if re.search("conv|matmul|outer|einsum", b.op)]
    integral = any(t.dtype != "float32" for b in products for t in tensors_in(b.type))
    if case.spec.converts() and (integral or used & set(dtypes.FLOATS[1:])):
        return "ToMixedPrecision takes it that every float, and every product of tensors, is a float32"
    try:
        done = [reference.run(case.program, inputs, _LooseRun(case)) for inputs in case.inputs]
    except Undefined as error:
        return f"the program may trap at this precision: {error}"
    results = [list(reference.leaves(state.values[case.program.main.result])) for state in done]
    if case.spec.converts():
        # What was only passed on, or selected, may have been rounded too.
        results = [[replace(_halved(v), dtype=v.dtype) for v in result] for result in results]
    return results


@kept_with
def _judgement(case: Case) -> list[list[Value]] | str:
    loose = (
        case.spec.converts() or approximates(case.spec) or _moves_scales(case) or regrouping.may_happen(case)
    )
    return _loose(case) if loose else reference.expected(case)


def obstacle(case: Case) -> str | None:
    """Why the case cannot be judged at the precision of its spec, if it cannot."""
    found = _judgement(case)
    return found if isinstance(found, str) else None


def expected(case: Case) -> list[list[Value]]:
    """As `reference.expected`, with the bounds that the spec allows."""
    found = _judgement(case)
    return reference.expected(case) if isinstance(found, str) else found
