"""The groups of a compile spec: sets of input types, compiled with settings of the group's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from difftest.base.errors import BadInput, unknown
from difftest.base.limits import MAX_RANK
from difftest.base.records import Record, each
from difftest.ir import arrays, dtypes
from difftest.ir.types import TensorType

_QUANTIZED = ("int8", "uint8", "int16", "uint16", "int32")


class InputRecord(Record):
    shape: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=MAX_RANK)]
    dtype: str
    scale: int | float | None = None
    zero_point: int | None = None


class SettingsRecord(Record, kw_only=True):
    """The settings that a spec has, and that each of its groups may replace."""

    float16: bool | None = None
    clip_float16: bool | None = None
    backend_options: dict[str, bool | int | str] | None = None

    def settings(self) -> dict[str, Any]:
        """Those that are given, as a `Spec` holds them."""
        options = None if self.backend_options is None else tuple(sorted(self.backend_options.items()))
        named = {"float16": self.float16, "clip_float16": self.clip_float16, "backend_options": options}
        return {name: value for name, value in named.items() if value is not None}


class GroupRecord(SettingsRecord):
    input_sets: list[Annotated[list[InputRecord], Meta(min_length=1)]] = []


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
    def read(record: InputRecord) -> Input:
        if record.dtype not in dtypes.ALL:
            raise unknown("dtype", record.dtype, dtypes.ALL)
        type_ = TensorType(tuple(record.shape), record.dtype)
        arrays.check_size(type_)
        if record.scale is None and record.zero_point is None:
            return Input(type_)
        if record.scale is None or not 2.0**-100 < record.scale < 2.0**64:
            raise BadInput("a quantized input needs a positive scale")
        if record.dtype not in _QUANTIZED or not record.shape:
            raise BadInput(f"a quantized input needs an axis, and one of the dtypes {', '.join(_QUANTIZED)}")
        zero_point = record.zero_point or 0
        low, high = dtypes.int_range(record.dtype)
        if not low <= zero_point <= high:
            raise BadInput(f"zero_point does not fit {record.dtype}")
        return Input(type_, record.scale, zero_point)


InputSet = tuple[Input, ...]  # One for each of main's parameters, in order.


@dataclass(frozen=True)
class Group:
    """`settings` are those of a `SettingsRecord` that replace the spec's own."""

    input_sets: tuple[InputSet, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        if self.input_sets:
            data["input_sets"] = [[tensor.to_json() for tensor in input_set] for input_set in self.input_sets]
        for name, value in self.settings:
            data[name] = dict(value) if name == "backend_options" else value
        return data

    @staticmethod
    def read(record: GroupRecord) -> Group:
        input_sets = each(record.input_sets, "input_sets", lambda tensors: each(tensors, "input", Input.read))
        arrays.check_total(arrays.total_size(tensor.type for tensors in input_sets for tensor in tensors))
        return Group(input_sets, tuple(record.settings().items()))
