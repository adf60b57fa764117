"""Products that a pass may take in another order, in which a part can overflow or underflow though the whole does not."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from difftest.catalog import pipelines
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ops import bounds
from difftest.ops.values import Value

_PRODUCT = re.compile("conv|matmul|^multiply$|batch_norm")
# The passes look through these for the next factor.
_BETWEEN = (
    "add",
    "subtract",
    "negative",
    "nn.relu",
    "nn.leakyrelu",
    "permute_dims",
    "reshape",
    "expand_dims",
    "squeeze",
)


def may_happen(case: Case) -> bool:
    products = [b for b in case.program.walk() if _PRODUCT.search(b.op)]
    if len(products) < 2:
        return False
    constants = {b.name for b in case.program.walk() if b.op == "const"}
    # Every Relay build multiplies neighbouring constants together.
    scalings = sum(b.op == "multiply" and not constants.isdisjoint(b.args) for b in products)
    return scalings > 1 or any(record.regroups for record in pipelines.running_records(case.spec))


@dataclass(frozen=True)
class _Span:
    """The least and the greatest size, other than zero, that a product of some of the factors can have."""

    least: float
    most: float

    @staticmethod
    def of(value: Value) -> _Span:
        sizes = np.abs(value.data[np.isfinite(value.data) & (value.data != 0)].astype(np.float64))
        return _Span(float(sizes.min(initial=1)), float(sizes.max(initial=1)))


class Products:
    """Follows the chains of products in one run. With `dividing`, a term between two may be divided by the first."""

    def __init__(self, dividing: bool) -> None:
        self.dividing = dividing
        self._spans: dict[Value, _Span] = {}

    def allowing_for(self, op: str, args: Sequence[Value], result: Value) -> Value:
        """The result, with the bounds that hold in any order."""
        is_product, factors = bool(_PRODUCT.search(op)), args[:2]
        chained = any(arg in self._spans for arg in factors)
        if not (result.is_float and (is_product or (chained and op in _BETWEEN))):
            return result
        spans = [self._spans.get(arg) or _Span.of(arg) for arg in factors]
        lows, highs = [span.least for span in spans], [span.most for span in spans]
        if not is_product:
            divisor = max(min(lows), 1e-300) if self.dividing and len(factors) > 1 else 1
            span = _Span(min(lows), max(highs) / divisor)
        else:
            span = _Span(math.prod(lows), math.prod(highs))
            spacing, tiny, top = dtypes.float_info(args[0].dtype)
            if chained and span.most > top:
                result = result.doubting(True)
            elif chained and span.least < tiny:
                terms = 1 if op == "multiply" else factors[-1].data.size
                result = bounds.loosened(result, terms * spacing * tiny * span.most)
        self._spans[result] = span
        return result
