"""Calls on which both of ONNX's implementations agree, although its specification says nothing or forbids them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.ir.dtypes import Array
from difftest.ir.frameworks import OMITTED, OPSET
from difftest.ir.program import Binding
from difftest.oracle.frameworks.answers import Nested

_RANDOM = re.compile("Random|Bernoulli|Multinomial")
# The other ops got them with opset 11.
_ALWAYS_HAD_NEGATIVE_AXES = ("onnx.Gather", "onnx.TopK", "onnx.OneHot", "onnx.LpNormalization")


def _counts_from_the_end_too_early(binding: Binding) -> bool:
    if binding.attrs[OPSET] >= 11 or binding.op in _ALWAYS_HAD_NEGATIVE_AXES:
        return False
    return min((binding.attrs.get("axis", 0), *binding.attrs.get("axes", ()))) < 0


def _samples_between_two_pixels(data: Array, grid: Array, align_corners: bool) -> bool:
    sizes = np.array(data.shape[:1:-1])  # A grid has the last axis first.
    unit = (grid.astype(np.float64) + 1) / 2
    places = unit * (sizes - 1) if align_corners else unit * sizes - 0.5
    return bool((np.abs(places % 1 - 0.5) < 1e-3).any())


def _is_open(binding: Binding, operands: Sequence[Nested], results: Sequence[Array]) -> bool:
    attrs = binding.attrs
    if "pads" in attrs and attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return True  # The two must not be given together.
    if _counts_from_the_end_too_early(binding):
        return True
    match binding.op.removeprefix("onnx."):
        case "Dropout":
            return len(operands) + len(attrs.get(OMITTED, ())) > 2 and bool(operands[-1].any())  # It trains.
        case "GridSample" if attrs.get("mode") == "nearest" and attrs.get("padding_mode") == "reflection":
            # Nothing says whether a tie is rounded before or after it is reflected.
            return _samples_between_two_pixels(operands[0], operands[1], bool(attrs.get("align_corners")))
        case "TopK":
            return attrs.get("sorted") == 0
        case "RoiAlign":
            is_inside_out = (operands[1][:, 2:] < operands[1][:, :2]).any()
            # onnxruntime says that its `max` is wrong, and the evaluator follows it.
            return bool(is_inside_out) or attrs.get("mode") == "max"
        case "DynamicQuantizeLinear":
            return not operands[0].any()  # The scale is zero.
        case "QuantizeLinear" | "MaxPool" | "GlobalMaxPool" | "ArgMax" | "ArgMin" | "Hardmax":
            return bool(np.isnan(operands[0]).any())
        case "DequantizeLinear":
            return bool(np.isinf(results[0]).any())  # Nothing says whether an overflow saturates.
        case "Shrink":
            # Nothing says how the float attributes are converted, or which arm wins where the two overlap.
            return bool(operands[0].dtype.kind != "f" or attrs.get("lambd", 0) < 0)
        case "Pad":
            pads = attrs["pads"] if "pads" in attrs else operands[1]
            return attrs.get("mode", "constant") != "constant" and min(pads, default=0) < 0
        case "PRelu":
            return bool(results[0].shape != operands[0].shape)  # Only the slope may be broadcast.
        case "Expand" | "Reshape" | "Tile":
            return bool(operands[1].ndim != 1)
        case "Trilu":
            return any(diagonal.ndim for diagonal in operands[1:])
        case "SequenceInsert":
            return any(position.ndim for position in operands[2:])  # onnx's own test breaks this rule.
        case "NonMaxSuppression":
            return any(limit.size != 1 or (limit.dtype.kind == "i" and limit < 0) for limit in operands[2:])
    return bool(_RANDOM.search(binding.op))


def _has_a_later_versions_word(binding: Binding, schema: Any) -> bool:
    """The frameworks take a mode in any opset, even in one from before the mode was added."""
    for name, declared in schema.attributes.items():
        value = binding.attrs.get(name)
        is_a_choice = declared.type.name == "STRING" and name not in ("equation", "value_string")
        if is_a_choice and value is not None and value not in f"{declared.description} {schema.doc}":
            return True
    return False


def unspecified(
    binding: Binding, schema: Any, operands: Sequence[Nested], results: Sequence[Array]
) -> frozenset[int]:
    """The places of the results that cannot be judged."""
    if _is_open(binding, operands, results) or _has_a_later_versions_word(binding, schema):
        return frozenset(range(len(results)))
    if binding.op == "onnx.Dropout" and binding.attrs[OPSET] < 12:
        return frozenset([1])  # Nothing is said of the mask outside training.
    return frozenset()
