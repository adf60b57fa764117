"""The arguments of a schedule's primitives, as data. docs/schedules.md describes each form.

A trace is the passes of a spec whose dialect is `tir`. An argument is a plain value, a list, or one of:

    a place      {"block": 1, "loop": 0}            a block, or a loop around one
    a layout     {"layout": "tile", "axis": 0, "factor": 4}
    an index map {"rank": 2, "map": ["i0 * 8 + i1"]}
    a multiple of the length of a scalable vector   {"vscale": 4}

Numbers count modulo what is there, so a trace can be drawn with no TVM at hand, and fits a program that has been cut.
Workers read this too, so it needs only the standard library.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from difftest.base.errors import BadInput, at, unknown

DIALECT = "tir"
KERNEL = "kernel"  # The one argument that is ours, and not TVM's: which kernel of the module is meant.

AMONG = ("producers", "consumers", "reductions")
VIA = ("consumer", "producer")
LAYOUTS = ("flatten", "merge", "tile", "interleave", "transpose", "reverse", "shift", "skew")

# For each form, by the key that marks it: what each of its keys may hold.
_FORMS: dict[str, dict[str, Any]] = {
    "block": {"block": int, "name": str, "among": AMONG, "via": VIA, "loop": int, "var": str},
    "layout": {"layout": LAYOUTS, "axis": int, "factor": int},
    "map": {"map": list, "rank": int},
    "vscale": {"vscale": int},
}
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub, ast.Load)
_MOST_AXES, _LONGEST_TEXT = 32, 300


@dataclass(frozen=True)
class Call:
    """One line of Python by which a worker followed a trace.

    name, args: the step that it stands for, with the names of the blocks and loops that were meant.
    A line that only prepares for steps has no name.
    """

    code: str
    name: str = ""
    args: Mapping[str, Any] | None = None


def is_primitive(name: str) -> bool:
    """Whether a step of this name is a method of TVM's Schedule. Any other is a pass."""
    return name[:1].islower()


def _check_index(text: object, rank: int) -> None:
    """It goes into generated source, so it may hold only whole numbers, indices and arithmetic."""
    problem = BadInput(f"{str(text)[:40]!r} is not arithmetic on the indices i0 to i{rank - 1}")
    if not isinstance(text, str) or not re.fullmatch(rf"[i\d+\-*/%() ]{{1,{_LONGEST_TEXT}}}", text, re.ASCII):
        raise problem
    try:
        tree = ast.parse(text, mode="eval").body
    except SyntaxError:
        raise problem from None
    indices = [f"i{axis}" for axis in range(rank)]
    for node in ast.walk(tree):
        is_index = isinstance(node, ast.Name) and node.id in indices
        if not (is_index or isinstance(node, (ast.Constant, *_ARITHMETIC))):
            raise problem


def _check_form(value: Mapping[str, Any]) -> None:
    form = next((_FORMS[key] for key in _FORMS if key in value), None)
    if form is None:
        raise BadInput(f"an object here needs one of the keys {', '.join(_FORMS)}")
    for key, item in value.items():
        if key not in form:
            raise unknown("key", key, form)
        if isinstance(form[key], tuple) and item not in form[key]:
            raise unknown(key, item, form[key])
        if isinstance(form[key], type) and type(item) is not form[key]:
            raise BadInput(f"{key} must be of the type {form[key].__name__}")
    if "map" in value:
        if not 0 < value.get("rank", 0) <= _MOST_AXES:
            raise BadInput(f"an index map needs a rank from 1 to {_MOST_AXES}")
        for text in value["map"]:
            _check_index(text, value["rank"])


def check(args: Mapping[str, Any]) -> None:
    """Raises BadInput unless each argument has one of the forms."""
    for key, value in args.items():
        with at(key):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, list):
                    raise BadInput("an argument cannot be a list of lists")
                if isinstance(item, dict):
                    _check_form(item)
                # An annotation can hold C or LLVM source, which TVM would compile in.
                if key == "ann_val" and not isinstance(item, int):
                    raise BadInput("an annotation's value must be a whole number, or a list of them")
            if key == KERNEL and type(value) not in (int, str):
                raise BadInput("it must be a kernel's number or name")


def layout_map(layout: Mapping[str, Any], sizes: Sequence[int | None]) -> list[str] | None:
    """The new indices of a tensor of these sizes, in terms of i0, i1 and so on. None stands for a symbolic size.

    Gives None if the layout does not fit the tensor.
    """
    if not sizes:
        return None
    indices = [f"i{axis}" for axis in range(len(sizes))]
    axis, factor = layout.get("axis", 0) % len(sizes), layout.get("factor", 2)
    before, own, after = indices[:axis], indices[axis], indices[axis + 1 :]
    match layout["layout"]:
        case "flatten" if len(sizes) > 1 and None not in sizes[1:]:
            flat = f"i0 * {sizes[1]} + i1"
            for size, index in zip(sizes[2:], indices[2:]):
                flat = f"({flat}) * {size} + {index}"
            return [flat]
        case "merge" if after and sizes[axis + 1] is not None:
            return [*before, f"{own} * {sizes[axis + 1]} + {after[0]}", *after[1:]]
        case "tile":
            return [*before, f"{own} // {factor}", *after, f"{own} % {factor}"]
        case "interleave":
            return [*before, f"{own} % {factor}", f"{own} // {factor}", *after]
        case "transpose" if len(sizes) > 1:
            return [*before, *after, own] if after else [own, *before]
        case "reverse" if size := sizes[axis]:
            return [*before, f"{size - 1} - {own}", *after]
        case "shift":
            return [*before, f"({own} + 1) // {factor}", f"({own} + 1) % {factor}", *after]
        case "skew" if after:
            return [*before, own, f"{own} + {after[0]}", *after[1:]]
    return None
