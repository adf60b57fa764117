"""Python source that builds a module, and the literals in it.

Nothing from a case reaches the source except through `repr` or under a name made here.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest.base.memo import kept_with
from difftest.ir import arrays
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding, Program
from difftest.ir.stages import Step


class Unsupported(Exception):
    """This dialect, or this install of it, has no way to say this."""


@dataclass(frozen=True, eq=False)
class Abilities:
    """What probing found in an install.

    signatures: the parameters of each function under `relax.op`.
    converted: the ops that the Relax converter has an entry for.
    unlowered: the Relax ops that have no legalization.
    captures_symbols: whether a local function in Relax may use a symbol that none of its parameters has.
    """

    signatures: Mapping[str, list[str] | None] = field(default_factory=dict)
    converted: tuple[str, ...] = ()
    unlowered: tuple[str, ...] = ()
    bfloat16: bool = True
    captures_symbols: bool = True


@dataclass(frozen=True)
class Additions:
    """Code from a user's own package. It comes from their test, and is never stored in a case.

    code: defines the names that the expressions here use.
    passes: they run after those of the spec.
    runners: the expression for each path of their own.
    """

    code: str = ""
    passes: tuple[Step, ...] = ()
    runners: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Running `code` after the dialect's usual imports defines `mod`.

    prerequisites: passes without which it cannot be built.
    foreign: it holds a user's code, which must not meet what an earlier request left in the process.
    inputs: an expression for its inputs, if the code makes them itself.
    framework: the one that its code imports a model from. gives_shapes: a result may be a shape, for a vector.
    retyping: the expression for a step that gives main's parameters their whole types, if they lack them.
    """

    dialect: str
    code: str
    prerequisites: tuple[str, ...] = ()
    additions: Additions = field(default_factory=Additions)
    foreign: bool = False
    inputs: str = ""
    framework: str = ""
    gives_shapes: bool = False
    retyping: str = ""


def fresh_names(program: Program) -> dict[str, str]:
    params = [param.name for block in (program.main, *program.blocks()) for param in block.params]
    names = {name: f"x{i}" for i, name in enumerate(dict.fromkeys(params))}
    constants = [b.name for b in program.walk() if b.op == "const"]
    names |= {name: f"c{i}" for i, name in enumerate(constants)}
    return names | {b.name: f"v{i}" for i, b in enumerate(b for b in program.walk() if b.op != "const")}


def literal(value: Any) -> str:
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, tuple | list) else quoted(value)


def quoted(value: Any) -> str:
    text = repr(value)
    return f'"{value}"' if isinstance(value, str) and text[1:-1] == value and '"' not in value else text


def tuple_of(items: Any) -> str:
    parts = list(items)
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def call(function: str, *args: str, **attrs: Any) -> str:
    """A call, without the attributes that are None or at a value that every TVM version implies."""
    shown = (f"{key}={literal(value)}" for key, value in attrs.items() if not _implied(key, value))
    return f"{function}({', '.join([*args, *shown])})"


_IMPLIED = {
    "keepdims": False, "groups": 1, "ceil_mode": False, "exclusive": False, "descending": False,
    "center": True, "batch_dims": 0, "accumulate": False, "assume_inbound": False,
    "cubic_exclude": 0, "extrapolation_value": 0, "sorted": True, "return_index": False,
    "return_inverse": False, "return_counts": False,
}  # fmt: skip
_IMPLIED_EVERYWHERE = {"strides": 1, "dilation": 1, "padding": 0, "output_padding": 0}


def _implied(key: str, value: Any) -> bool:
    if key in _IMPLIED_EVERYWHERE and isinstance(value, tuple):
        return set(value) == {_IMPLIED_EVERYWHERE[key]}
    if key.endswith("layout") and value in ("NCW", "NCHW", "NCDHW"):
        return key != "out_layout"
    return value is None or (key in _IMPLIED and value == _IMPLIED[key])


@kept_with
def constant_literal(binding: Binding) -> str:
    return array_literal(binding.attrs["value"])


def array_literal(array: Array) -> str:
    """A NumPy expression for exactly this array."""
    dtype = quoted(array.dtype.name)
    numbers = [
        repr(x) if math.isfinite(x) else str(x).replace("inf", "np.inf").replace("nan", "np.nan")
        for x in arrays.numbers(array)
    ]
    if array.size > 4 and len(set(numbers)) == 1:
        return f"np.full({array.shape}, {numbers[0]}, {dtype})"
    if array.size == 0:
        return f"np.zeros({array.shape}, {dtype})"
    if array.size > 64:
        for period in range(2, 17):
            if numbers[period:] == numbers[:-period]:
                return f"np.resize(np.array([{', '.join(numbers[:period])}], {dtype}), {array.shape})"
    if array.ndim > 2:
        return f"np.array([{', '.join(numbers)}], {dtype}).reshape{array.shape}"
    nested = str(np.array(numbers, object).reshape(array.shape).tolist()).replace("'", "")
    return f"np.array({nested}, {dtype})"
