"""Makes a binding of a call that TVM describes. Both dialects come to this in the end.

An attribute is passed over only at a value known to be harmless. Anything else raises BadInput, since
a reference for the wrong program would raise false alarms.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from difftest.base.errors import require
from difftest.ir.description import Operand
from difftest.ir.program import Binding
from difftest.ops.registry import OPS

_HARMLESS: dict[str, tuple[Any, ...]] = {
    "exclude": (False,),
    "select_last_index": (False,),
    "unbiased": (False,),
    "batch_dims": (0,),
    "count_include_pad": (False, True),  # Of a maximum.
    "slice_mode": ("end",),
    "num_newaxis": (1,),
    "transpose_a": (False,),
    "transpose_b": (False,),
    "allowzero": (False, True),
    "window_size": (None,),
}
_RESTATED = ("channels", "kernel_size", "units")  # Relay's copies of what the operands' shapes say.


def tensor_names(operand: Operand) -> list[str]:
    """An op of ours takes the fields of a tuple one by one."""
    if isinstance(operand, str):
        return [operand]
    require("tuple" in operand, "an operand is not a tensor")
    return [name for field in operand["tuple"] for name in tensor_names(field)]


def _known_attrs(op: str, given: Mapping[str, Any]) -> dict[str, Any]:
    declared, attrs = OPS[op].attrs, dict[str, Any]()
    for key, value in given.items():
        if value in ("", "void"):  # TVM's ways to leave a layout or a dtype unset.
            value = None
        if key not in declared:
            harmless = value is None or key in _RESTATED or value in _HARMLESS.get(key, ())
            require(harmless, f"we have no reference for {op} with {key}={value}")
        elif value is not None and type(declared[key]) is bool:
            attrs[key] = bool(value)
        elif value is not None or declared[key] is None:
            attrs[key] = value
    return attrs


def _spell_out_windows(attrs: dict[str, Any], rank: int) -> None:
    """TVM lets one number stand for every axis, and one padding for both ends of an axis."""
    attrs["padding"] = attrs["padding"] * (2 * rank // len(attrs["padding"]))
    for key in ("strides", "dilation", "pool_size"):
        if len(attrs.get(key, ())) == 1:
            attrs[key] = attrs[key] * rank


def call(name: str, op: str, args: Sequence[str], given: Mapping[str, Any]) -> Binding:
    # Our own `call_tir`, and the ops that stand for several calls, are not the ops of those names in a module.
    is_ours = op in OPS and OPS[op].calls is None and not op.startswith("call_")
    require(is_ours, f"we have no reference for {op}")
    attrs = _known_attrs(op, given)
    if attrs.get("out_layout") == attrs.get("layout", attrs.get("data_layout", "")):
        attrs["out_layout"] = None
    if attrs.get("coordinate_transformation_mode", "tf_crop_and_resize") != "tf_crop_and_resize":
        attrs["roi"] = None
    if attrs.get("padding"):
        _spell_out_windows(attrs, len(OPS[op].attrs["strides"]))
    return Binding(name, op, tuple(args), attrs)
