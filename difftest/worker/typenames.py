"""TVM's types and attribute values in our own words."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from difftest.ir import dtypes
from difftest.worker.compat import attribute_layout, kind, name_of, relay, type_of
from difftest.worker.messages import EXAMPLE_SIZE

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod, "Min": min, "Max": max,
}  # fmt: skip


class Indescribable(Exception):
    """We have no words for this."""


def dim(expr: Any) -> Any:
    match kind(expr):
        case "IntImm" | "int":
            return int(expr)
        case "Var" | "SizeVar":
            return name_of(expr)
        case "Any":
            return "any"
        case "Add":
            return f"{dim(expr.a)} + {dim(expr.b)}"
        case "Mul" if "Add" not in (kind(expr.a), kind(expr.b)):
            return f"{dim(expr.a)}*{dim(expr.b)}"
    raise Indescribable(f"the dimension {expr}")


def plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float):
        return value
    if kind(value) in ("IntImm", "FloatImm", "StringImm"):
        return value.value
    if kind(value) == "PrimType":
        return str(value.dtype)
    if isinstance(value, str) or kind(value) in ("DataType", "dtype"):
        return str(value)
    if kind(value) == "Array":
        return [plain(item) for item in value]
    raise Indescribable(f"an attribute of type {kind(value)}")


def attributes(attrs: Any) -> dict[str, Any]:
    if attrs is None:
        return {}
    return {key: plain(getattr(attrs, key)) for key in attribute_layout(attrs)[1]}


def type_of_value(expr: Any) -> Any:
    return expr.checked_type if relay and isinstance(expr, relay.Var) else type_of(expr)


def _dims_of(type_: Any) -> list[Any] | None:
    """None unless a tensor's type spells its shape out."""
    if kind(type_.shape) == "Array":
        return list(type_.shape)
    return list(type_.shape.values) if kind(type_.shape) == "ShapeExpr" else None


def _tensor(dtype: str | None, dims: list[Any]) -> str:
    if dtype not in dtypes.ALL:
        raise Indescribable(f"the dtype {dtype}")
    return f"{dtype}[{','.join(map(str, dims))}]"


def described(type_: Any) -> str:
    if kind(type_).startswith("Tuple"):
        return f"({', '.join(map(described, type_.fields))})"
    if not kind(type_).startswith("Tensor") or (dims := _dims_of(type_)) is None:
        raise Indescribable(f"the type {type_}")
    return _tensor(plain(type_.dtype), [dim(size) for size in dims])


def outlined(type_: Any) -> str:
    """The tensors that a value of this type gives as a result, with `any` for every size."""
    if kind(type_).startswith("Tuple"):
        return f"({', '.join(map(outlined, type_.fields))})"
    if kind(type_).startswith("Tensor") and getattr(type_, "ndim", -1) >= 0:
        return _tensor(plain(type_.dtype), ["any"] * type_.ndim)
    if kind(type_).startswith("Shape") and type_.ndim >= 0:
        return f"({', '.join(['int64[]'] * type_.ndim)})"
    raise Indescribable(f"the type {type_}")


def _example_size(expr: Any) -> int:
    if kind(expr) in _ARITHMETIC:
        return _ARITHMETIC[kind(expr)](_example_size(expr.a), _example_size(expr.b))
    size = dim(expr)
    return size if isinstance(size, int) else EXAMPLE_SIZE


def example(type_: Any) -> str:
    """A tensor type with no symbol that a parameter of this type takes."""
    if is_object(type_):
        return _tensor("float32", [EXAMPLE_SIZE])
    if not kind(type_).startswith("Tensor"):
        raise Indescribable(f"the type {type_}")
    dims = _dims_of(type_)
    if dims is None:
        dims = [EXAMPLE_SIZE] * (type_.ndim if type_.ndim >= 0 else 2)
    dtype = plain(type_.dtype)
    return _tensor(
        "float32" if dtype in (None, "", "void") else dtype, [_example_size(size) for size in dims]
    )


def is_object(type_: Any) -> bool:
    return kind(type_).startswith(("Object", "Any"))


def if_possible(describe: Callable[[Any], str], type_: Any) -> str | None:
    try:
        return describe(type_)
    except Indescribable:
        return None
