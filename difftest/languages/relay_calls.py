"""Reads a call of a Relay op back as one or two bindings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from difftest.base.errors import BadInput, require
from difftest.ir.description import Operand
from difftest.ir.program import Binding
from difftest.languages.lifted_calls import call, tensor_names
from difftest.languages.relay_ops import ALIKE

_RELAY_NAMES = {
    "cast": "astype", "nn.leaky_relu": "nn.leakyrelu", "transpose": "permute_dims", "reverse": "flip",
    "concatenate": "concat", "nn.matmul": "matmul", "nn.batch_matmul": "matmul", "gather": "gather_elements",
}  # fmt: skip
_RELAY_ATTRS = {"a_min": "min", "a_max": "max", "reps": "repeats"}
_RELAY_TOO = (
    "nn.nll_loss",
    "nn.prelu",
    "clip",
    "tile",
    "repeat",
    "stack",
    "split",
    "strided_slice",
    "broadcast_to",
    "zeros",
    "ones",
    "cumprod",
)
_WINDOWED = ("nn.conv", "nn.max_pool", "nn.avg_pool", "nn.adaptive_avg")


def _reshaped(old: Sequence[int], attrs: dict[str, Any]) -> tuple[int, ...]:
    """In Relay's new shape, 0 copies a size and -1 takes what is left."""
    new = list(attrs["newshape"])
    require(min(new, default=0) >= -1, "we have no reference for reshape's special values below -1")
    if not attrs.get("allowzero"):
        new = [old[axis] if size == 0 else size for axis, size in enumerate(new)]
    if -1 in new:
        others = -math.prod(new)
        new[new.index(-1)] = math.prod(old) // (others or 1)
    return tuple(new)


def lifted(
    name: str, op: str, operands: Sequence[Operand], attrs: dict[str, Any], type_of: Callable[[str], Any]
) -> list[Binding]:
    """`type_of` gives the static type of an operand, for the ops whose meaning depends on it."""
    args = [name for operand in operands for name in tensor_names(operand)]
    attrs = {_RELAY_ATTRS.get(key, key): value for key, value in attrs.items()}
    helper = f"{name}_"
    if op == "nn.dense" or attrs.get("transpose_b"):
        swap = Binding(helper, "permute_dims", (args[1],), {"axes": (0, 2, 1) if "batch" in op else (1, 0)})
        return [swap, call(name, "matmul", (args[0], helper), attrs | {"transpose_b": False})]
    match op:
        case "nn.bias_add":
            rank = type_of(args[0]).rank
            axes_after = rank - 1 - attrs["axis"] % rank
            spread = Binding(
                helper, "reshape", (args[1],), {"shape": type_of(args[1]).shape + (1,) * axes_after}
            )
            return [spread, Binding(name, "add", (args[0], helper))]
        case "reshape":
            return [Binding(name, "reshape", (args[0],), {"shape": _reshaped(type_of(args[0]).shape, attrs)})]
        case "argmax" | "argmin":
            axes = attrs["axis"]
            require(axes is None or len(axes) == 1, f"we have no reference for {op} over several axes")
            found = call(helper, op, args, attrs | {"axis": axes[0] if axes else None})
            return [found, Binding(name, "astype", (helper,), {"dtype": "int32"})]
        case "nn.layer_norm":
            attrs["axes"] = (attrs.pop("axis"),)
        case "nn.pad" if attrs["pad_mode"] != "constant":
            mode = "replicate" if attrs["pad_mode"] == "edge" else attrs["pad_mode"]
            widths = tuple(width for pair in attrs["pad_width"] for width in pair)
            return [Binding(name, op, (args[0],), {"pad_width": widths, "pad_mode": mode})]
        case "expand_dims":
            attrs["axis"] = (attrs["axis"],)
        case "clip" if "float" not in type_of(args[0]).dtype:
            attrs = {key: int(value) if value.is_integer() else value for key, value in attrs.items()}
        case "strided_slice":
            count = len(attrs["begin"])
            attrs["axes"] = attrs["axes"] or tuple(range(count))
            attrs["strides"] = (*attrs["strides"], *(1,) * count)[:count]
        case "variance" | "std" | "round":
            raise BadInput(f"Relay's {op} is not Relax's")
        case _:
            is_alike = op.startswith(_WINDOWED) or op in (*ALIKE, *_RELAY_TOO, *_RELAY_NAMES)
            require(is_alike, f"we have no reference for {op}")
    for key in ("axis", "axes"):
        if attrs.get(key) == ():
            attrs[key] = None
    return [call(name, _RELAY_NAMES.get(op, op), args, attrs)]
