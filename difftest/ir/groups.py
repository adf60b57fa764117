"""The groups of a compile spec: sets of input types, compiled with settings of the group's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from difftest.base import documents
from difftest.base.documents import each
from difftest.base.errors import BadInput, unknown
from difftest.base.limits import MAX_RANK
from difftest.ir import arrays, dtypes
from difftest.ir.types import TensorType

GROUP_SETTINGS: dict[str, type] = {"float16": bool, "clip_float16": bool, "backend_options": dict}
_QUANTIZED = ("int8", "uint8", "int16", "uint16", "int32")


@dataclass(frozen=True)
class Input:
    """With a `scale`, it is quantized: an element `q` stands for `(q - zero_point) * scale`."""

    type: TensorType
    scale: float | None = None
    zero_point: int = 0

    def to_json(self) -> dict[str, Any]:
        quantization = {} if self.scale is None else {"scale": self.scale, "zero_point": self.zero_point}
        return {"shape": list(self.type.shape), "dtype": self.type.dtype, **quantization}

    @staticmethod
    def from_json(data: object) -> Input:
        record = documents.record(data, {"shape": list, "dtype": str}, {"scale": object, "zero_point": int})
        shape, dtype = tuple(record["shape"]), record["dtype"]
        if dtype not in dtypes.ALL:
            raise unknown("dtype", dtype, dtypes.ALL)
        if len(shape) > MAX_RANK or not all(type(dim) is int and dim >= 0 for dim in shape):
            raise BadInput(f"a shape is a list of at most {MAX_RANK} whole numbers")
        arrays.check_size(TensorType(shape, dtype))
        if "scale" in record or "zero_point" in record:
            scale = record.get("scale")
            if type(scale) not in (int, float) or not 2.0**-100 < scale < 2.0**64:
                raise BadInput("a quantized input needs a positive scale")
            if dtype not in _QUANTIZED or not shape:
                raise BadInput(
                    f"a quantized input needs an axis, and one of the dtypes {', '.join(_QUANTIZED)}"
                )
            low, high = dtypes.int_range(dtype)
            if not low <= record.get("zero_point", 0) <= high:
                raise BadInput(f"zero_point does not fit {dtype}")
        return Input(TensorType(shape, dtype), record.get("scale"), record.get("zero_point", 0))


InputSet = tuple[Input, ...]  # One for each of main's parameters, in order.


@dataclass(frozen=True)
class Group:
    """`settings` are those of `GROUP_SETTINGS` that replace the spec's own."""

    input_sets: tuple[InputSet, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()

    def to_json(self) -> dict[str, Any]:
        sets = [[tensor.to_json() for tensor in input_set] for input_set in self.input_sets]
        settings = {name: dict(value) if isinstance(value, tuple) else value for name, value in self.settings}
        return ({"input_sets": sets} if sets else {}) | settings

    @staticmethod
    def from_json(data: object) -> Group:
        record = documents.record(data, {}, {"input_sets": list, **GROUP_SETTINGS})
        sets = each(
            record.get("input_sets", []), "input_sets", lambda one: each(one, "input", Input.from_json)
        )
        if not all(sets):
            raise BadInput("an input set is empty")
        return Group(sets, read_settings(record))


def read_settings(record: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    options = record.get("backend_options", {})
    for name, value in options.items():
        if type(value) not in (bool, int, str):
            raise BadInput(f"the back-end option {name!r} must be true, false, a whole number or a string")
    given = {name: record[name] for name in GROUP_SETTINGS if name in record}
    return tuple(
        (name, tuple(sorted(options.items())) if value is options else value) for name, value in given.items()
    )
