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
from difftest.catalog.targets import parse_target
from difftest.ir import arrays, call_patterns
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding, Program
from difftest.ir.spec import CONVENTIONS, Spec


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
    passes: the name and the expression of each. They run after those of the spec.
    runners: the expression for each path of their own.
    """

    code: str = ""
    passes: tuple[tuple[str, str], ...] = ()
    runners: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Running `code` after the dialect's usual imports defines `mod`.

    prerequisites: passes without which it cannot be built.
    """

    dialect: str
    code: str
    prerequisites: tuple[str, ...] = ()
    additions: Additions = field(default_factory=Additions)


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
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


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


def kept_apart(program: Program, spec: Spec) -> frozenset[str]:
    """The bindings that the spec keeps out of fusion. Ops are numbered from 0, in the order of the case file."""
    ops = program.tensor_ops()
    inside = ops[spec.start_index : spec.end_index]
    return frozenset(b.name for b in ops) - {b.name for b in inside if b.op not in spec.excluded_ops}


def _call_pattern(pattern: Any) -> str:
    if pattern in call_patterns.LEAVES:
        return "relax.dpl.wildcard()" if pattern == "*" else "relax.dpl.is_const()"
    operands = ", ".join(map(_call_pattern, pattern[1:]))
    if pattern[0] == "tuple":
        return f"relax.dpl.is_tuple([{operands}])"
    return f"relax.dpl.is_op({quoted('relax.' + pattern[0])})({operands})"


def _argument(name: str, key: str, value: Any) -> str:
    if (name, key) != (call_patterns.PASS, "patterns"):
        return repr(value)
    named = (f'("group{i}", {_call_pattern(pattern)})' for i, pattern in enumerate(value))
    return f"[{', '.join(named)}]"


def transforms(spec: Spec, source: Source, path: str) -> list[tuple[str, str]]:
    """The name of each step on the way to the path, and its expression. A step that is no pass has a space in its name."""
    needed = () if path.endswith(".pyfunc") else source.prerequisites
    steps = [(name, f"{source.dialect}.transform.{name}()") for name in needed]
    for p in spec.steps(source.dialect):
        if p.name in CONVENTIONS:
            steps.append(("marking weights", "mark_weights"))
        args = ", ".join(f"{key}={_argument(p.name, key, value)}" for key, value in p.args.items())
        steps.append((p.name, f"{source.dialect}.transform.{p.name}({args})"))
        if p.name == "FuseOps" and spec.min_group_size:
            steps.append(("unfusing small groups", f"unfuse_below({spec.min_group_size:d})"))
    return [*steps, *source.additions.passes, *[("through JSON", "through_json")] * spec.serialize]


def target(spec: Spec) -> dict[str, Any]:
    return parse_target(spec.target) | (
        {} if spec.llvm_opt_level is None else {"opt-level": spec.llvm_opt_level}
    )


def context(spec: Spec, dialect: str) -> dict[str, Any]:
    """The arguments of TVM's PassContext."""
    config = dict(spec.backend_options)
    # Relay compiles fused functions only, so without fusion each op is a group of its own.
    if depth := 1 if spec.fuse is False and dialect == "relay" else spec.max_group_size:
        config[f"{dialect}.FuseOps.max_depth"] = depth
    if dialect == "relay" and spec.converts():
        config["relay.ToMixedPrecision.keep_orig_output_dtype"] = True
    given = {
        "opt_level": spec.opt_level,
        "disabled_pass": [*spec.disabled_passes, *["LegalizeOps"] * (spec.pipeline == "target")] or None,
        "config": config or None,
    }
    return {name: value for name, value in given.items() if value is not None}
