"""What an op's schema says of its attributes, in one form for both frameworks, and values to draw for them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from difftest.generate.choices import Choices
from difftest.ir import frameworks
from difftest.ir.program import Binding
from difftest.oracle.frameworks import evaluation

DTYPES = ("float32", "int64", "int32", "float64", "float16", "bool", "uint8", "int8", "int16", "uint32")

_AXIS = re.compile(r"^(axis|(start_|end_)?dim\d?|dimension)$")
_AXES = ("axes", "dim", "dims")
# Whole numbers that must be positive. A framework may divide by one before it checks it.
_COUNT = re.compile("group|size|height|width|^k$|^p$|heads|num_|stride|dilation|kernel|chunks|steps|factor")
_NUMBERS = (0.5, 2.0, -1.5, 0.0, 1.0, 0.1, 3.0)
_TORCH_KINDS = {
    "bool": "bool", "int": "int", "SymInt": "int", "List[int]": "ints", "List[SymInt]": "ints", "float": "float",
    "number": "number", "ScalarType": "dtype", "str": "word", "Tensor": "tensor",
}  # fmt: skip
_ONNX_KINDS = {"INT": "int", "INTS": "ints", "FLOAT": "float", "STRING": "word"}


@dataclass(frozen=True)
class Attribute:
    """words: those that its documentation names."""

    name: str
    kind: str
    required: bool = False
    words: tuple[str, ...] = ()


def _of_onnx(call: Binding) -> list[Attribute]:
    nodes, found = evaluation.runner_of(call.op), []
    for name, declared in sorted(nodes.schema_for(call).attributes.items()):
        kind = "dtype" if name in nodes.DTYPE_ATTRS else _ONNX_KINDS.get(declared.type.name, "other")
        words = re.findall(r"""["'`](\w+)["'`]|\b(SAME_\w+|VALID)\b""", declared.description)
        # These choose a precision, which no result shows.
        if name not in ("stash_type", "precision", "seed"):
            found.append(Attribute(name, kind, declared.required, tuple("".join(word) for word in words)))
    return found


def _of_torch(call: Binding) -> list[Attribute]:
    found = []
    for name, parameter in evaluation.runner_of(call.op).parameters_of(call.op).items():
        plain = re.sub(r"^Optional\[(.*)\]$", r"\1", str(parameter.real_type))
        found.append(Attribute(name, _TORCH_KINDS.get(plain, "other"), not parameter.has_default_value()))
    return found


def attributes_of(call: Binding) -> list[Attribute]:
    return _of_onnx(call) if frameworks.of_op(call.op) == frameworks.ONNX else _of_torch(call)


def type_groups(call: Binding) -> list[list[str]]:
    """The operands that must have one dtype. Only ONNX says so, through its type parameters."""
    if frameworks.of_op(call.op) != frameworks.ONNX:
        return []
    nodes, groups = evaluation.runner_of(call.op), dict[str, list[str]]()
    for formal, name in zip(nodes.schema_for(call).inputs, nodes.input_names(call, call.args)):
        groups.setdefault(formal.type_str, []).append(name)
    return list(groups.values())


def _integer(c: Choices, name: str, rank: int, seen: Sequence[Any]) -> int:
    if _AXIS.match(name):
        return c.axis(rank) if rank else c.pick([0, -1])
    if seen and (name.endswith("mode") or name == "reduction"):
        return int(c.pick(seen))  # torch numbers these, and does not always check them.
    if _COUNT.search(name):
        return c.integer(1, 3)
    is_flag = set(seen) <= {0, 1} and name not in ("start", "end", "index", "diagonal", "offset")
    return c.integer(0, 1) if is_flag else c.pick([0, 1, -1, 2, -2, 3, 9, -9])


def _integers(c: Choices, name: str, rank: int, now: Any) -> tuple[int, ...]:
    if name == "perm" or (name == "dims" and isinstance(now, tuple) and len(now) == rank and c.flag()):
        return tuple(c.shuffled(range(rank)))
    if name in _AXES:
        return c.axes(rank) if rank and c.flag(90) else ()
    spatial = max(rank - 2, 1) * (2 if name == "pads" else 1)
    length = len(now) if isinstance(now, tuple) and now else spatial
    least = 0 if "pad" in name or "shift" in name else 1
    return tuple(c.integer(least, least + 2) for _ in range(length))


def draw(c: Choices, attribute: Attribute, rank: int, now: Any, seen: Sequence[Any]) -> Any:
    """rank: that of the first operand. now: its value so far. seen: its values in the op's own tests."""
    if seen and (attribute.kind == "other" or c.flag(25)):
        return c.pick(seen)
    match attribute.kind:
        case "bool":
            return c.flag()
        case "int":
            return _integer(c, attribute.name, rank, [value for value in seen if value is not None])
        case "ints":
            return _integers(c, attribute.name, rank, now)
        case "float" if attribute.name in ("momentum", "ratio"):
            return c.pick([0.5, 0.1, 0.0, 1.0])
        case "float":
            return c.pick([1e-5, 0.1, 1.0] if attribute.name.startswith("eps") else _NUMBERS)
        case "number" | "tensor":
            return c.pick([2, -3, 0, 1, *_NUMBERS])
        case "dtype":
            return c.pick(DTYPES)
        case "word" if seen or attribute.words:
            return c.pick([*seen, *attribute.words])
    return now
