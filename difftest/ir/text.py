"""A case as text for people to read. It is not parsed back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import Block


def show_array(array: Array, most: int = 12) -> str:
    shown = ", ".join(map(str, arrays.numbers(array.ravel()[:most])))
    return f"[{shown}{', ...' if array.size > most else ''}]"


def _show_attr(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return show_array(value)
    return f"[{', '.join(map(_show_attr, value))}]" if isinstance(value, tuple) else str(value)


def _lines(block: Block, head: str, indent: str) -> Iterator[str]:
    params = ", ".join(f"{p.name}: {p.type}" for p in block.params)
    yield f"{indent}{head}({params}){'' if block.dataflow else ' plain'}:"
    for b in block.bindings:
        operands = [*b.args, *(f"{key}={_show_attr(value)}" for key, value in b.attrs.items())]
        if b.opaque:
            operands = [*b.args, f"calls={_show_attr(b.op_names)}"]
        yield f"{indent}  {b.name}: {b.type} = {b.op}({', '.join(operands)})"
        heads = {"if": ("then", "else"), "match": ("empty", "cons")}.get(b.op, ("body",))
        for inner_head, inner in zip(heads, b.blocks):
            yield from _lines(inner, inner_head, indent + "    ")
    yield f"{indent}  return {block.result}"


def show_case(case: Case) -> str:
    lines = [line for f in case.program.functions for line in _lines(f.body, f"def {f.name}", "")]
    lines += _lines(case.program.main, "def main", "")
    for values in filter(None, case.inputs):
        lines.append("inputs:")
        lines += (f"  {name}: {arrays.type_of(a)} = {show_array(a)}" for name, a in values.items())
    lines += (f"pass: {p.dialect}.{p.name}{dict(p.args) or ''}" for p in case.spec.passes)
    lines += (f"{name}: {value}" for name, value in case.spec.options().items())
    return "\n".join(lines)
