"""Tensors in JSON: readable numbers, or base64 when there are too many to read."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from difftest.base import records
from difftest.base.errors import BadInput
from difftest.base.limits import MAX_TENSOR_BYTES
from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType, parse_type

_READABLE_ELEMENTS = 4096


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, dtypes.name_of(array.dtype))


def check_size(type_: TensorType) -> None:
    # An empty tensor counts as if its zeros were ones, since loops still run over the other axes.
    elements = math.prod(dim or 1 for dim in type_.shape if isinstance(dim, int))
    if elements * dtypes.numpy_dtype(type_.dtype).itemsize > MAX_TENSOR_BYTES:
        raise BadInput(f"{type_} is larger than the limit of {MAX_TENSOR_BYTES >> 20} MiB for one tensor")


def numbers(array: Array) -> list[Any]:
    """The elements in row-major order, each in the fewest digits that read back the same."""
    if array.dtype.name in ("float32", "float16"):
        return [float(str(element)) for element in array.flat]
    return list((array.astype(np.float64) if array.dtype.name == "bfloat16" else array).ravel().tolist())


def to_json(array: Array) -> dict[str, Any]:
    if array.size > _READABLE_ELEMENTS:
        return {"type": str(type_of(array)), "base64": base64.b64encode(array.tobytes()).decode()}
    return {"type": str(type_of(array)), "data": [x if math.isfinite(x) else str(x) for x in numbers(array)]}


class _Tensor(records.Record):
    type: str
    data: list[Any] = []
    base64: str | None = None


def from_json(data: object) -> Array:
    record = records.convert(data, _Tensor)
    type_ = parse_type(record.type)
    if not isinstance(type_, TensorType) or not type_.is_static:
        raise BadInput(f"a value needs a tensor type with no symbols, not {type_}")
    check_size(type_)
    shape = [dim for dim in type_.shape if isinstance(dim, int)]
    dtype = dtypes.numpy_dtype(type_.dtype)
    try:
        if record.base64 is not None:
            flat = np.frombuffer(base64.b64decode(record.base64, validate=True), dtype)
        else:
            with np.errstate(over="raise"):
                flat = np.array([_element(x, type_.dtype) for x in record.data], dtype)
    except (ValueError, OverflowError, FloatingPointError) as error:
        raise BadInput(f"bad data for {type_}: {error}") from None
    if flat.size != math.prod(shape):
        raise BadInput(f"{type_} needs {math.prod(shape)} elements, but there are {flat.size}")
    return flat.reshape(shape)


def _element(element: Any, dtype: str) -> Any:
    if dtype in dtypes.FLOATS:
        if type(element) in (int, float) or element in ("nan", "inf", "-inf"):
            return float(element)
    elif isinstance(element, int) and (dtype != "bool" or element in (0, 1)):
        return element
    raise ValueError(f"{str(element)[:40]!r} is not of that dtype")
