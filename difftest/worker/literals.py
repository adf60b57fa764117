"""TVM's attributes, dimensions, types and literal operands as JSON, and back.

A value is split in two: the plain value, which is all that a runtime needs, and its *form*, which says
what TVM object held it. The form of a plain Python value is None.
"""

from __future__ import annotations

import ast
import math
import re
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir.dtypes import numpy_dtype
from difftest.worker.compat import TENSOR_TYPE, TIR, kind, name_of, relay
from difftest.worker.flattening import Unrepresentable, unused_name

_SHAPE_TYPE = getattr(relax, "ShapeStructInfo", None) or relax.ShapeType
_TUPLE_TYPE = getattr(relax, "TupleStructInfo", None) or relax.TupleType
_OPERATORS = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult, "FloorDiv": ast.FloorDiv, "FloorMod": ast.Mod}
_FUNCTIONS = ("Min", "Max")


def _finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return value if math.isfinite(value) else str(value)


def write_array(array: Any) -> Any:
    """Nested lists, or a bare number for rank 0. JSON lacks `inf` and `nan`, so they are strings."""
    floating = array.dtype.kind not in "biu"
    return _finite(array.astype(np.float64).tolist()) if floating else array.tolist()


def read_array(data: Any, shape: list[int], dtype: str) -> Any:
    wanted = numpy_dtype(dtype)
    return np.array(data, wanted if wanted.kind in "biu" else np.float64).astype(wanted).reshape(shape)


def _dtype_of(expr: Any) -> str:
    return str(expr.ty.dtype if hasattr(expr, "ty") else expr.dtype)


class Writer:
    """It gives each symbol of a module a name of its own."""

    def __init__(self) -> None:
        self.symbols: dict[int, str] = {}

    def _formula(self, expr: Any) -> ast.expr:
        match kind(expr):
            case "IntImm":
                return ast.Constant(int(expr))
            case "Var" | "SizeVar":
                if hash(expr) not in self.symbols:
                    name = re.sub(r"\W|^(?=\d)|^$", "_", name_of(expr), flags=re.ASCII)
                    self.symbols[hash(expr)] = unused_name(name, self.symbols.values())
                return ast.Name(self.symbols[hash(expr)])
            case name if name in _OPERATORS:
                return ast.BinOp(self._formula(expr.a), _OPERATORS[name](), self._formula(expr.b))
            case name if name in _FUNCTIONS:
                return ast.Call(ast.Name(name.lower()), [self._formula(expr.a), self._formula(expr.b)], [])
        raise Unrepresentable(f"an op list cannot hold the {kind(expr)} {expr}")

    def dim(self, expr: Any) -> int | str | None:
        if kind(expr) == "Any":
            return None
        return int(expr) if kind(expr) in ("IntImm", "int") else ast.unparse(self._formula(expr))

    def _dims(self, values: Any, rank: int) -> list[Any] | None:
        if values is None:
            return [None] * rank if rank >= 0 else None
        return [self.dim(value) for value in values]

    def type(self, type_: Any) -> dict[str, Any]:
        """A shape value is written as a tensor of that shape, with the dtype `shape`."""
        if kind(type_).startswith("Shape"):
            return {"shape": self._dims(type_.values, type_.ndim), "dtype": "shape"}
        dims = type_.shape if kind(type_.shape) == "Array" else getattr(type_.shape, "values", None)
        dtype = type_.dtype.dtype if kind(type_.dtype) == "PrimType" else type_.dtype
        return {"shape": self._dims(dims, getattr(type_, "ndim", -1)), "dtype": str(dtype or "")}

    def value(self, value: Any) -> tuple[Any, Any]:
        """The plain value and its form."""
        match kind(value):
            case "NoneType" | "bool" | "int":
                return value, None
            case "float":
                return _finite(value), None if math.isfinite(value) else "float"
            case "DataType" | "dtype":
                return str(value), "dtype"
            case "str" | "String":
                return str(value), None
            case "IntImm" | "FloatImm":
                number = bool(value.value) if _dtype_of(value) == "bool" else _finite(value.value)
                return number, _dtype_of(value)
            case "StringImm":
                return str(value.value), "string"
            case "PrimValue":
                return self.value(value.value)
            case "ShapeExpr":
                return [self.dim(dim) for dim in value.values], "shape"
            case "Array":
                pairs = [self.value(item) for item in value]
                forms = [form for _, form in pairs]
                return [plain for plain, _ in pairs], forms if any(forms) else None
            case "Constant":
                array = value.data.numpy()
                return write_array(array), {"shape": list(array.shape), "dtype": array.dtype.name}
            case "IndexMap":
                own = Writer()  # Its variables are local to it.
                ends = {"from": value.initial_indices, "to": value.final_indices}
                return {end: [own.dim(index) for index in ends[end]] for end in ends}, "index map"
        return self.dim(value), "dim"


class Reader:
    def __init__(self) -> None:
        self.symbols: dict[str, Any] = {}

    def _formula(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.symbols.setdefault(name, TIR.Var(name, "int64"))
            case ast.BinOp(left, operator, right):
                name = {syntax: name for name, syntax in _OPERATORS.items()}[type(operator)]
                return getattr(TIR, name)(self._formula(left), self._formula(right))
            case ast.Call(ast.Name(name), [left, right]) if name.title() in _FUNCTIONS:
                return getattr(TIR, name.title())(self._formula(left), self._formula(right))
        return TIR.IntImm("int64", ast.literal_eval(node))

    def dim(self, dim: int | str) -> Any:
        return self._formula(ast.parse(str(dim), mode="eval").body)

    def type(self, described: Any, dialect: str) -> Any:
        """The type of a tensor, or of nested lists of tensors."""
        if isinstance(described, list):
            fields = [self.type(part, dialect) for part in described]
            return (relay.TupleType if dialect == "relay" else _TUPLE_TYPE)(fields)
        shape, dtype = described["shape"], described["dtype"]
        if dialect == "relay":
            return relay.TensorType([relay.Any() if dim is None else int(dim) for dim in shape], dtype)
        dims = None if shape is None or None in shape else [self.dim(dim) for dim in shape]
        rank = len(shape) if dims is None and shape is not None else -1
        return _SHAPE_TYPE(dims, rank) if dtype == "shape" else TENSOR_TYPE(dims, dtype or None, ndim=rank)

    def value(self, plain: Any, form: Any) -> Any:
        match form:
            case None:
                return plain
            case list():
                return [self.value(*pair) for pair in zip(plain, form, strict=True)]
            case {"shape": shape, "dtype": dtype}:
                return relay.const(read_array(plain, shape, dtype), dtype)
            case "float":
                return float(plain)
            case "dtype":
                return tvm.DataType(plain)
            case "string":
                return (getattr(relax, "StringImm", None) or tvm.ir.StringImm)(plain)
            case "shape":
                return relax.ShapeExpr([self.dim(dim) for dim in plain])
            case "dim":
                return self.dim(plain)
            case "index map":
                own = Reader()
                return TIR.IndexMap(*([own.dim(i) for i in plain[end]] for end in ("from", "to")), None)
        return TIR.FloatImm(form, float(plain)) if "float" in form else TIR.IntImm(form, int(plain))

    def operand(self, plain: Any, form: Any) -> Any:
        """Up to TVM 0.25, a number needs a wrapper to be an operand in Relax."""
        value = self.value(plain, form)
        return (
            relax.PrimValue(value)
            if hasattr(relax, "PrimValue") and form not in ("shape", "string")
            else value
        )
