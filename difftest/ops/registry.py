"""Every op, by name: our own, and those that other packages declare."""

from __future__ import annotations

import re
from importlib.metadata import entry_points

from difftest.base.errors import HarnessError
from difftest.catalog.common_ops import COMMON as COMMON
from difftest.ir import frameworks
from difftest.ir.opaque import OPAQUE
from difftest.ir.program import STRUCTURAL, Binding, Program
from difftest.ops import (
    binary,
    convolution,
    creation,
    detection,
    gradients,
    indexing,
    layout,
    normalization,
    pooling,
    probabilities,
    products,
    quantization,
    reductions,
    resizing,
    runtime,
    sorting,
    storage,
    unary,
    warping,
)
from difftest.ops.op import REQUIRED, Op

_FAMILIES = (
    unary, binary, reductions, layout, indexing, creation, products, sorting, probabilities, pooling,
    convolution, normalization, resizing, quantization, runtime, warping, gradients, detection, storage,
)  # fmt: skip

# In order of simplicity, roughly: generation shrinks towards the front.
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.OPS}
FAMILY = {op.name: family.__name__.rpartition(".")[2] for family in _FAMILIES for op in family.OPS}


def _add_declared_ops() -> None:
    """Each entry point in `difftest.ops` is a list of ops. They go by its name, so that seeds repeat."""
    for entry in sorted(entry_points(group="difftest.ops"), key=lambda entry: (entry.name, entry.value)):
        try:
            for op in entry.load():
                # The name goes into generated source as it is.
                if not isinstance(op, Op) or not re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)*", op.name, re.ASCII):
                    raise ValueError(f"{getattr(op, 'name', op)!r} is not an op with a name such as nn.relu")
                if op.name in OPS or op.name in (*STRUCTURAL, OPAQUE):
                    raise ValueError(f"there is already an op named {op.name}")
                OPS[op.name] = op
        except Exception as error:
            raise HarnessError(
                f"the entry point difftest.ops {entry.name} = {entry.value!r} is broken: "
                f"{type(error).__name__}: {error}"
            ) from None


_add_declared_ops()


ELEMENTWISE = [op.name for op in (*unary.OPS, *binary.OPS)]


def calls(program: Program) -> list[str]:
    """The program's op calls, one entry each, under Relax's names."""
    names: list[str] = []
    for binding in program.tensor_ops():
        stands_for = OPS[binding.op].calls if binding.op in OPS else None
        if stands_for and (key := OPS[binding.op].chosen_by):
            stands_for = tuple(name for name in stands_for if name.endswith(binding.attrs[key]))
        names += binding.op_names if stands_for is None else stands_for
    return names


def unusual_attrs(binding: Binding) -> list[str]:
    """The attributes that have a default and differ from it."""
    if frameworks.of_op(binding.op):
        return list(frameworks.optional_attrs(binding))  # An importer reads a default that is given, too.
    defaults = OPS[binding.op].attrs if binding.op in OPS else {}
    return [
        key for key, default in defaults.items() if default is not REQUIRED and binding.attrs[key] != default
    ]
