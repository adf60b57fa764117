"""Every op, by name."""

from __future__ import annotations

from difftest.ir.program import STRUCTURAL, Binding, Program
from difftest.ops import (
    binary,
    convolution,
    creation,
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
    unary,
)
from difftest.ops.op import REQUIRED, Op

_FAMILIES = (
    unary, binary, reductions, layout, indexing, creation, products, sorting, probabilities, pooling,
    convolution, normalization, resizing, quantization, runtime,
)  # fmt: skip

# In order of simplicity, roughly: generation shrinks towards the front.
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.OPS}

# What real models are mostly made of, and so what passes and schedules most often treat specially.
COMMON = """
    add subtract multiply divide maximum minimum negative abs exp log sqrt tanh sigmoid clip astype where less
    greater equal nn.relu sum mean max min argmax cumsum reshape permute_dims expand_dims squeeze flatten
    broadcast_to concat split tile flip strided_slice take nn.pad matmul nn.softmax nn.conv2d nn.max_pool2d
    nn.avg_pool2d
""".split()  # noqa: SIM905


def calls(program: Program) -> list[str]:
    """The program's op calls, one entry each, under Relax's names."""
    ops = [OPS[binding.op] for binding in program.walk() if binding.op not in STRUCTURAL]
    return [name for op in ops for name in ((op.name,) if op.calls is None else op.calls)]


def unusual_attrs(binding: Binding) -> list[str]:
    """The attributes that have a default and differ from it."""
    defaults = OPS[binding.op].attrs if binding.op in OPS else {}
    return [
        key for key, default in defaults.items() if default is not REQUIRED and binding.attrs[key] != default
    ]
