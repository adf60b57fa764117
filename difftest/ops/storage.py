"""Ops on a tensor as an object: a second view of its storage, its header, and a stretch without its type."""

from __future__ import annotations

import math

from difftest.base.errors import require
from difftest.ir import dtypes
from difftest.ir.types import TensorType
from difftest.ops.layout import regrouped
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import one_of, reshaped, static, whole
from difftest.ops.values import Value, exact

FIELDS = (
    "ndim",
    "shape_i",
    "stride_i",
    "dtype_code",
    "dtype_bits",
    "dtype_lanes",
    "byte_offset",
    "elem_offset",
)
_CODES = {"int": 0, "uint": 1, "float": 2}  # DLPack's.
_ROUTES = ("tuple", "twice", "local")


def _infer_view(a: Named, x: TensorType) -> TensorType:
    require(
        math.prod(whole(a.shape, 1)) <= math.prod(map(static, x.shape)), "the view is larger than the tensor"
    )
    return reshaped(x, a.shape)


def _sample_view(g: Sampler) -> Sample:
    x = g.tensor(static=True, filled=True)
    shape = regrouped(g, x.shape)
    if shape and g.flag(30):
        shape = (g.integer(1, static(shape[0])), *shape[1:])
    return [x], {"shape": shape}


def _infer_field(a: Named, x: TensorType) -> TensorType:
    if one_of(a.field, FIELDS).endswith("_i"):
        require(whole([a.axis], 0)[0] < x.rank, "there is no such axis")
    # The stride of an axis that is never stepped along may be anything.
    require(a.field != "stride_i" or min(map(static, x.shape[: a.axis + 1])) > 1, "the stride is not defined")
    require(a.field != "stride_i" or min(map(static, x.shape)) > 0, "the tensor is empty")
    return TensorType((), "int64")


def _field(a: Named, x: Value) -> Value:
    numbers = {
        "ndim": x.data.ndim,
        "shape_i": math.prod(x.shape[a.axis : a.axis + 1]),
        "stride_i": math.prod(x.shape[a.axis + 1 :]),
        "dtype_code": _CODES[dtypes.kind(x.dtype)],
        "dtype_bits": 8 * dtypes.numpy_dtype(x.dtype).itemsize,
        "dtype_lanes": 1,
    }
    return exact(numbers.get(a.field, 0), "int64")  # No tensor here starts at an offset.


def _sample_field(g: Sampler) -> Sample:
    x, field = g.tensor(), g.pick(FIELDS)
    return [x], {"field": field, "axis": g.integer(0, x.rank - 1) if field.endswith("_i") else 0}


def _infer_erased(a: Named, x: TensorType) -> TensorType:
    one_of(a.forget, ("rank", "shape"))
    one_of(a.through, _ROUTES)
    return x


OPS = [
    # The first elements of the storage, under another shape.
    Op(
        "memory.view",
        _infer_view,
        lambda a, x: x.map(lambda v: v.ravel()[: math.prod(a.shape)].reshape(a.shape)),
        _sample_view,
        dtypes.NUMBERS,
        {"shape": REQUIRED},
    ),
    # A field of the DLTensor, which an external function then stores in a tensor.
    Op(
        "call_inspect",
        _infer_field,
        _field,
        _sample_field,
        tuple(dtype for dtype in dtypes.NUMBERS if dtype != "bfloat16"),
        {"field": REQUIRED, "axis": 0},
        calls=tuple(f"inspect.tensor_{field}" for field in FIELDS),
        chosen_by="field",
    ),
    # The operand loses its rank or shape, passes through a tuple, a second cast or a local name, and regains it.
    Op(
        "erased",
        _infer_erased,
        lambda _, x: x,
        lambda g: ([g.tensor()], {"forget": g.pick(["rank", "rank", "shape"]), "through": g.pick(_ROUTES)}),
        attrs={"forget": REQUIRED, "through": REQUIRED},
        calls=(),
    ),
]
