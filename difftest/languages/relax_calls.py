"""Reads a call of a Relax op back as a binding. Our ops have Relax's names, so only exceptions are listed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest.base.errors import require
from difftest.ir.description import Operand
from difftest.ir.dims import parse_dim
from difftest.ir.program import Binding
from difftest.languages.lifted_calls import call, tensor_names

# The attributes that Relax passes as operands, in order.
_OPERAND_ATTRS = {
    "clip": ("min", "max"),
    "strided_slice": ("axes", "begin", "end", "strides"),
    "slice_scatter": ("start", "end", "step"),
    "one_hot": ("on_value", "off_value"),
    "tril": ("k",),
    "triu": ("k",),
    "eye": ("n", "m", "k"),
    "eye_like": ("k",),
    "arange": ("start", "end", "step"),
    "hamming_window": ("window_size", "periodic", "alpha", "beta"),
    "image.resize2d": ("size",),
    "image.resize3d": ("size",),
}


def _literal(operand: Operand) -> Any:
    """The value of an operand that is no tensor, or None."""
    if isinstance(operand, str):
        return None
    if "shape" in operand:
        return tuple(parse_dim(str(dim)) for dim in operand["shape"])
    if "tuple" in operand:
        fields = tuple(map(_literal, operand["tuple"]))
        return None if None in fields else fields
    return operand.get("number")


def lifted(name: str, op: str, operands: Sequence[Operand], attrs: dict[str, Any]) -> list[Binding]:
    op, args, literals = op.removeprefix("relax."), [], []
    for operand in operands:
        if (value := _literal(operand)) is None:
            args += tensor_names(operand)
        else:
            literals.append(value)
    keys = _OPERAND_ATTRS.get(op, ("shape",))
    require(len(literals) <= len(keys), f"we have no reference for this form of {op}")
    if op == "index_put":
        data, *indices, values = args
        args = [data, values, *indices]
    if op == "nn.batch_norm":
        attrs.setdefault("training", True)  # Before there was a choice, the op always trained.
    return [call(name, op, args, attrs | dict(zip(keys, literals)))]
