"""Tensors in JSON: readable numbers, or base64 when there are too many to read."""

from __future__ import annotations

import base64
import binascii
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from difftest.base import limits, records
from difftest.base.errors import BadInput
from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType, parse_type

_READABLE_ELEMENTS = 4096


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, dtypes.name_of(array.dtype))


def _elements(type_: TensorType) -> int:
    """An empty tensor counts as if its zeros were ones, since loops still run over the other axes."""
    elements = 1
    for dim in type_.shape:
        if isinstance(dim, int) and dim:
            elements *= dim
    return elements


def check_size(type_: TensorType) -> None:
    size = _elements(type_) * dtypes.numpy_dtype(type_.dtype).itemsize
    limits.check_bytes(size, limits.MAX_TENSOR_BYTES, type_)


def total_size(types: Iterable[TensorType]) -> int:
    """In bytes. A narrow element counts as four, since the reference holds it in as much memory as any other."""
    total = 0
    for type_ in types:
        total += _elements(type_) * max(dtypes.numpy_dtype(type_.dtype).itemsize, 4)
    return total


def check_total(size: int) -> None:
    limits.check_bytes(size, limits.MAX_TOTAL_BYTES, "the total size of the tensors")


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
            flat = np.frombuffer(binascii.a2b_base64(record.base64, strict_mode=True), dtype)
        else:
            with np.errstate(over="raise"):
                flat = np.array(_checked_numbers(record.data, type_.dtype), dtype)
    except (ValueError, OverflowError, FloatingPointError) as error:
        raise BadInput(f"bad data for {type_}: {error}") from None
    if flat.size != math.prod(shape):
        raise BadInput(f"{type_} needs {math.prod(shape)} elements, but there are {flat.size}")
    return flat.reshape(shape)


def _checked_numbers(data: list[Any], dtype: str) -> list[Any]:
    # Most lists hold one kind of number, and need no Python call for each element.
    kinds = set(map(type, data))
    if (kinds == {float} and dtype in dtypes.FLOATS) or (kinds == {int} and dtype in dtypes.INTS):
        return data
    return [_element(element, dtype) for element in data]


def _element(element: Any, dtype: str) -> Any:
    if dtype in dtypes.FLOATS:
        if type(element) in (int, float) or element in ("nan", "inf", "-inf"):
            return float(element)
    elif isinstance(element, int) and (dtype != "bool" or element in (0, 1)):
        return element
    raise ValueError(f"{str(element)[:40]!r} is not of that dtype")
