"""The precision policy: how far float16, fast math, regrouped products and passes on opaque bindings may move a result.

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
from difftest.catalog import pipelines, targets
from difftest.catalog.targets import FAST_MATH, parse_target
from difftest.ir import dtypes, frameworks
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
        any(record.approximates for record in pipelines.running_records(spec))
        or spec.opt_level == 4
        or (spec.target != "llvm" and bool(parse_target(spec.target).keys() & set(FAST_MATH)))
        or any(name.endswith("fast_math") and value for name, value in spec.backend_options)
    )


def _moves_scales(case: Case) -> bool:
    """Whether a scale may move onto the weights of a product. They round then, and so does a bias divided by it."""
    ops = {b.op for b in case.program.walk()}
    folding = any(record.moves_scales for record in pipelines.running_records(case.spec))
    return folding and "multiply" in ops and any(map(_WEIGHTED.search, ops))


def _halved(value: Value) -> Value:
    if value.dtype != "float32":
        return value
    with np.errstate(all="ignore"):
        return replace(bounds.cast(value, "float16"), scale=value.scale)


def _rewrites_opaques(case: Case) -> bool:
    """Whether an opaque binding may be compiled otherwise than it was alone. Every Relay build fuses and simplifies."""
    measured = [opaque for opaque in case.program.opaques() if not opaque.independent]
    return any(opaque.dialect == "relay" or case.spec != Spec() for opaque in measured)


def to_half_the_digits(result: Any) -> Any:
    """Nothing is known of how an opaque binding rounds, so another compilation of it need agree only this far."""
    if not isinstance(result, Value):
        return tuple(map(to_half_the_digits, result))
    if not result.is_float:
        return result
    largest = np.abs(result.data[np.isfinite(result.data)]).max(initial=0)
    return bounds.loosened(result, np.isfinite(result.data) * largest * bounds.eps(result.dtype) ** 0.5)


def lowers_precision(spec: Spec) -> bool:
    return pipelines.halves(spec) or approximates(spec)


class _LooseRun(reference.Run):
    def __init__(self, case: Case) -> None:
        super().__init__(case.program.functions)
        self.half, self.fast = pipelines.halves(case.spec), approximates(case.spec)
        self.ulps = targets.named(case.spec.target).library_ulps
        self.scaled = _moves_scales(case)
        self.products = regrouping.Products(self.scaled) if regrouping.may_happen(case) else None

    def step(self, binding: Binding, args: Sequence[Value]) -> Any:
        """Nothing is recalled, since the result depends on the whole case."""
        return self.call(binding, args)

    def opaque(self, binding: Binding, args: Sequence[Any]) -> Any:
        result = super().opaque(binding, args)
        return result if binding.attrs["code"].independent else to_half_the_digits(result)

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
            attrs = Named(**vars(attrs))
            for key, value in vars(attrs).items():
                if key.endswith("dtype") and value == "float32":
                    setattr(attrs, key, "float16")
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
        if self.ulps and value.is_float:
            value = bounds.loosened(value, (value.error > 0) * value.scale * self.ulps * bounds.eps(dtype))
        if self.fast and value.is_float:
            size = np.maximum(value.scale, 1 if binding.op in _ABSOLUTE else 0)
            value = bounds.loosened(value, (value.error > 0) * size * _FAST_ERROR)
        return value


def _loose(case: Case) -> list[list[Value]] | str:
    if lowers_precision(case.spec) and case.program.opaques():
        return "the error of an opaque binding at a lower precision is not known"
    used = {t.dtype for type_ in case.program.types().values() for t in tensors_in(type_)}
    products = [b for b in case.program.walk() if re.search("conv|matmul|outer|einsum", b.op)]
    integral = any(t.dtype != "float32" for b in products for t in tensors_in(b.type))
    if pipelines.halves(case.spec) and (integral or used & set(dtypes.FLOATS[1:])):
        return "ToMixedPrecision takes it that every float, and every product of tensors, is a float32"
    if pipelines.halves(case.spec) and any(b.attrs.get("field") == "dtype_bits" for b in case.program.walk()):
        return "ToMixedPrecision is free to choose the width that the program reads"
    try:
        done = [reference.run(case.program, inputs, _LooseRun(case)) for inputs in case.inputs]
    except Undefined as error:
        return f"the program may trap at this precision: {error}"
    results = [list(reference.leaves(state.values[case.program.main.result])) for state in done]
    if pipelines.halves(case.spec):
        # What was only passed on, or selected, may have been rounded too.
        results = [[replace(_halved(v), dtype=v.dtype) for v in result] for result in results]
    return results


@kept_with
def _judgement(case: Case) -> list[list[Value]] | str:
    if frameworks.of_program(case.program):
        return reference.expected(case)
    if (
        lowers_precision(case.spec)
        or targets.named(case.spec.target).library_ulps
        or _moves_scales(case)
        or regrouping.may_happen(case)
        or _rewrites_opaques(case)
    ):
        return _loose(case)
    return reference.expected(case)


def obstacle(case: Case) -> str | None:
    """Why the case cannot be judged at the precision of its spec, if it cannot."""
    found = _judgement(case)
    return found if isinstance(found, str) else None


def expected(case: Case) -> list[list[Value]]:
    """As `reference.expected`, with the bounds that the spec allows."""
    found = _judgement(case)
    return reference.expected(case) if isinstance(found, str) else found
