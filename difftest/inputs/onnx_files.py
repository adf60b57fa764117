"""Reads an ONNX model, finds inputs for it, and lifts it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper

from difftest.base import limits
from difftest.base.errors import BadInput, Inseparable, TooLarge, Undefined, require
from difftest.inputs import model_files, values
from difftest.inputs.model_files import Given, Model
from difftest.inputs.values import Range
from difftest.inputs.wholes import judged_by
from difftest.ir import arrays, dtypes
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType
from difftest.languages import importing, onnx_models
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.oracle.frameworks import onnx_nodes
from difftest.oracle.frameworks.answers import arrays_in

_UNKNOWN_SIZE = 2  # The least that does not broadcast.


def _refusal(error: Exception) -> str:
    said = (
        error.args[0].decode(errors="replace")
        if error.args and isinstance(error.args[0], bytes)
        else str(error)
    )
    return " ".join(said.split())[:400]


def _loaded(file: Path) -> Any:
    limits.check_bytes(file.stat().st_size, limits.MAX_FILE_BYTES, "the file")
    model = onnx.load(file, "protobuf", load_external_data=False)
    arrays.check_total(sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer))
    onnx.load_external_data_for_model(model, str(file.parent))
    return model


def _parsed(text: str) -> Any:
    if text.lstrip().startswith("ir_version"):
        return onnx.load_from_string(text.encode(), "textproto")
    return onnx.parser.parse_model(text)


def _declared_type(declared: Any, shapes: Mapping[str, Any]) -> TensorType:
    tensor = declared.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else ""
    require(dtype in dtypes.ALL, f"the input {declared.name} is not a tensor of a dtype that difftest has")
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    sizes = shapes.get(declared.name, sizes)
    return TensorType(
        tuple(size if isinstance(size, int) and size >= 0 else _UNKNOWN_SIZE for size in sizes), dtype
    )


def _require_fit(declared: Any, array: Array) -> None:
    wanted, dims = _declared_type(declared, {}), declared.type.tensor_type.shape.dim
    fixed = [(dim.dim_value, size) for dim, size in zip(dims, array.shape) if dim.dim_value > 0]
    fits = (wanted.dtype, wanted.rank) == (array.dtype.name, array.ndim) and all(a == b for a, b in fixed)
    shown = helper.printable_type(declared.type)
    require(fits, f"{declared.name} must be {shown}, but the value given is {arrays.type_of(array)}")


def _inputs(model: Any, given: Given, shapes: Mapping[str, Any], range_: Range) -> dict[str, Array]:
    declared = onnx_models.inputs_of(model)
    found = values.matched([entry.name for entry in declared], given.named, given.positional, given.file)
    for seed, entry in enumerate(declared):
        if entry.name in found:
            _require_fit(entry, found[entry.name])
        else:
            found[entry.name] = values.made_up(_declared_type(entry, shapes), seed, range_)
    return {entry.name: found[entry.name] for entry in declared}


def _as_a_whole(model: Any, inputs: Mapping[str, Array]) -> Case:
    try:
        results = [np.asarray(result) for result in arrays_in(onnx_nodes.run_model(model, dict(inputs)))]
    except Exception as error:
        raise Undefined(f"onnxruntime cannot run it: {_refusal(error)}") from None
    for result in results:
        require(
            result.dtype.name in dtypes.ALL, f"it gives a tensor of {result.dtype.name}, which difftest lacks"
        )
    ops = [f"onnx.{node.op_type}" for node in model.graph.node] or ["onnx.Identity"]
    return judged_by("relax", ops, list(inputs.values()), results)


def _case(model: Any, given: Given, shapes: Mapping[str, Any]) -> tuple[Case, str]:
    """The model as a case, and why it is taken as a whole, if it is."""
    for range_ in (Range.MIXED, Range.POSITIVE, Range.ZEROS):
        inputs = _inputs(model, given, shapes, range_)
        try:
            if not model.graph.node:
                raise Inseparable("it has no node")
            return reference.retyped(onnx_models.lift(model, inputs)), ""
        except TooLarge:
            raise
        except BadInput as error:
            reason = str(error)
        try:
            return _as_a_whole(model, inputs), reason
        except Undefined as error:
            problem = error
    raise BadInput(f"{problem}" + ("" if given.file else " (on made-up inputs; give --inputs)"))


def _model(proto: Any, code: str, given: Given, options: Mapping[str, Any]) -> Model:
    """`code` defines `model`."""
    shapes = options.get("shape_dict") or options.get("shape") or {}
    case, why_whole = _case(proto, given, shapes)
    names = [declared.name for declared in onnx_models.inputs_of(proto)]
    trains = any(a.name == "training_mode" and a.i for node in proto.graph.node for a in node.attribute)
    return Model(
        case,
        names,
        lambda dialect: importing.from_onnx(dialect, code, options, calls(case.program), trains),
        why_whole,
    )


def read(file: Path, text: str | None, given: Given) -> Model:
    """`text` is that of a file that is not in the binary format."""
    try:
        proto = _loaded(file) if text is None else _parsed(text)
        onnx.checker.check_model(proto)
    except (BadInput, MemoryError):
        raise
    except Exception as error:  # protobuf, the parser and the checker each have errors of their own.
        raise BadInput(f"this is not a valid ONNX model: {_refusal(error)}") from None
    if text is not None:
        return handed(proto.SerializeToString(), given, {})
    return _model(proto, f'model = onnx.load({str(file.absolute())!r}, "protobuf")', given, {})


def handed(raw: bytes, given: Given, options: Mapping[str, Any]) -> Model:
    """`options` are those that a script gave to the importer."""
    code = f"model = onnx.load_from_string({model_files.bytes_literal(raw)})"
    return _model(onnx.load_from_string(raw), code, given, options)
