"""Runs one ONNX node: in onnxruntime, and in onnx's reference evaluator, which must agree with it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnx.version_converter
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from difftest.base.errors import IllTyped, Undefined, require
from difftest.ir import dtypes, frameworks
from difftest.ir.dtypes import Array
from difftest.ir.frameworks import OMITTED, OPSET, OUTPUTS
from difftest.ir.program import Binding
from difftest.oracle.frameworks import onnx_gaps
from difftest.oracle.frameworks.answers import Answer, Nested, arrays_in, in_float64, mapped

IR_VERSION = 10  # The onnx of every pinned install reads it.
OLDEST_OPSET = 7  # onnxruntime runs none before it.
# Attributes that hold a dtype. ONNX numbers them, and a binding names them.
DTYPE_ATTRS = ("to", "dtype", "output_dtype", "output_datatype")

# The evaluator loops in Python. So over more elements than this, as in a real model, onnxruntime alone decides.
_MOST_FOR_THE_EVALUATOR = 20_000
_MOST_IN_A_SHAPE = 16
# Both implementations have only a float32 erf, and the last two are defined through float32 constants.
_HELD_TO_FLOAT32 = ("onnx.Erf", "onnx.Gelu", "onnx.HardSwish", "onnx.MeanVarianceNormalization")

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.intra_op_num_threads = _OPTIONS.inter_op_num_threads = 1
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.enable_cpu_mem_arena = False
_OPTIONS.log_severity_level = 4  # It would print each error that it also raises.
onnxruntime.set_default_logger_severity(4)


@cache
def schema_of(op: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(op.removeprefix("onnx."), opset)
    except (onnx.defs.SchemaError, TypeError):
        raise IllTyped(f"ONNX has no {op} in the opset {opset}") from None


@cache
def all_ops() -> list[str]:
    return sorted(f"onnx.{schema.name}" for schema in onnx.defs.get_all_schemas() if not schema.domain)


@cache
def newest_opset() -> int:
    """onnxruntime may lag behind onnx."""
    for opset in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
        if _if_possible(_in_runtime, Binding("y", "onnx.Identity", attrs={OPSET: opset}), [np.ones(1)]):
            return opset
    return OLDEST_OPSET


@cache
def versions_of(op: str) -> list[int]:
    """The first opset of each version of the op that can run, oldest first."""
    firsts = {s.since_version for s in onnx.defs.get_all_schemas_with_history() if f"onnx.{s.name}" == op}
    return sorted({max(opset, OLDEST_OPSET) for opset in firsts if opset <= newest_opset()})


def schema_for(binding: Binding) -> Any:
    opset = binding.attrs.get(OPSET)
    require(type(opset) is int, "an ONNX op needs the attribute opset, a whole number")
    return schema_of(binding.op, opset)


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtypes.numpy_dtype(dtype)))


def attributes(binding: Binding) -> dict[str, Any]:
    """As `helper.make_node` takes them."""
    declared, found = schema_for(binding).attributes, {}
    for key, value in frameworks.own_attrs(binding).items():
        require(key in declared, f"{binding.op} has no attribute {key}")
        if key in DTYPE_ATTRS and value in dtypes.ALL:
            value = element_type(value)
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif declared[key].type.name == "GRAPH":
            require(binding.op == "onnx.If", "a loop may never end")
            value = onnx.parser.parse_graph(value)
        found[key] = value
    return found


def input_names(binding: Binding, names: Sequence[str]) -> list[str]:
    """The node's inputs, with an empty name for each that is left out."""
    found = list(names)
    for place in binding.attrs.get(OMITTED, ()):
        found.insert(place, "")
    return found


def _declared(name: str, operand: Nested) -> Any:
    if isinstance(operand, tuple):
        return helper.make_tensor_sequence_value_info(name, element_type(operand[0].dtype.name), None)
    return helper.make_tensor_value_info(name, element_type(operand.dtype.name), operand.shape)


def _model(binding: Binding, operands: Sequence[Nested]) -> tuple[Any, dict[str, Any]]:
    """The node as a model, and its inputs. Axes and shapes are initializers, so that onnx's check sees them."""
    names = [f"x{place}" for place in range(len(operands))]
    outputs = [f"y{place}" for place in range(min(binding.attrs.get(OUTPUTS, 1), 1000))]
    node = helper.make_node(
        schema_for(binding).name, input_names(binding, names), outputs, **attributes(binding)
    )
    inputs, initializers, feeds = [], [], {}
    for name, operand in zip(names, operands):
        if not isinstance(operand, tuple) and operand.dtype.kind == "i" and operand.size <= _MOST_IN_A_SHAPE:
            initializers.append(numpy_helper.from_array(operand, name))
        else:
            inputs.append(_declared(name, operand))
            feeds[name] = list(operand) if isinstance(operand, tuple) else operand
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph([node], "node", inputs, results, initializers)
    opset = helper.make_opsetid("", binding.attrs[OPSET])
    return helper.make_model(graph, opset_imports=[opset], ir_version=IR_VERSION), feeds


def _result(outputs: Any) -> Nested:
    return mapped(np.asarray, outputs[0] if len(outputs) == 1 else outputs)


def run_model(model: Any, feeds: dict[str, Any]) -> list[Any]:
    session = onnxruntime.InferenceSession(model.SerializeToString(), _OPTIONS, ["CPUExecutionProvider"])
    return list(session.run(None, feeds))


def _in_runtime(binding: Binding, operands: Sequence[Nested]) -> Nested:
    return _result(run_model(*_model(binding, operands)))


def _evaluated(model: Any, feeds: dict[str, Any]) -> Nested:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _result(ReferenceEvaluator(model).run(None, feeds))


def _in_evaluator(binding: Binding, operands: Sequence[Nested]) -> Nested:
    return _evaluated(*_model(binding, operands))


def _in_evaluator_converted(binding: Binding, operands: Sequence[Nested]) -> Nested:
    """Of most ops the evaluator knows only the newest meaning. onnx's converter brings a node to that, slowly."""
    model, feeds = _model(binding, operands)
    typed = onnx.shape_inference.infer_shapes(model)
    return _evaluated(onnx.version_converter.convert_version(typed, versions_of(binding.op)[-1]), feeds)


def _are_near(ours: list[Array], theirs: list[Array] | None) -> bool:
    if theirs is None or [array.shape for array in ours] != [array.shape for array in theirs]:
        return False
    return all(np.allclose(a, b, 0.01, 0.01, equal_nan=True) for a, b in zip(ours, theirs))


def _check(binding: Binding, operands: Sequence[Nested]) -> list[str]:
    """What onnx's full check asks of a node. Gives the dtype of each output."""
    model, _ = _model(binding, operands)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {"": binding.attrs[OPSET]}
    onnx.checker.check_node(model.graph.node[0], context)
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    numbers = [output.type.tensor_type.elem_type for output in inferred.graph.output]
    return [helper.tensor_dtype_to_np_dtype(number).name if number else "" for number in numbers]


def _require_no_trap(binding: Binding, operands: Sequence[Nested]) -> None:
    """NumPy and onnxruntime may give a number for these, where compiled code dies."""
    if binding.op in ("onnx.Div", "onnx.Mod") and operands[1].dtype.kind != "f":
        least = np.iinfo(operands[0].dtype).min
        if (operands[1] == 0).any() or (least and (operands[0] == least).any()):
            raise Undefined("an integer division may trap")


def _usual(array: Array) -> Array:
    """In a dtype for which onnxruntime has a kernel of nearly every op."""
    return array if array.dtype.name in ("int64", "bool") else array.astype(np.float32)


def compute(binding: Binding, operands: Sequence[Nested]) -> Nested:
    """The result alone, at the least cost."""
    _require_no_trap(binding, operands)
    try:
        return _in_runtime(binding, operands)
    except NoKernel:
        return _in_evaluator(binding, operands)


def _if_possible(
    run: Callable[..., Nested], binding: Binding, operands: Sequence[Nested]
) -> list[Array] | None:
    try:
        return arrays_in(run(binding, operands))
    except Exception:
        return None


def _finest(binding: Binding) -> str:
    """An attribute is a float32, and its default may be read either way."""
    kinds = {declared.type.name for declared in schema_for(binding).attributes.values()}
    return "float32" if "FLOAT" in kinds or binding.op in _HELD_TO_FLOAT32 else "float64"


def answer(binding: Binding, operands: Sequence[Nested]) -> Answer:
    declared = _check(binding, operands)
    _require_no_trap(binding, operands)
    try:
        result, second = _in_runtime(binding, operands), None
    except NoKernel:
        # The evaluator gives the values, and onnxruntime confirms their meaning in another dtype.
        result = _in_evaluator(binding, operands)
        second = arrays_in(_in_runtime(binding, mapped(_usual, operands)))
        if all(declared) and declared != [array.dtype.name for array in arrays_in(result)]:
            raise Undefined("onnx's evaluator gives another dtype than its check infers") from None
    tensors = arrays_in(result)
    unspecified = onnx_gaps.unspecified(binding, schema_for(binding), operands, tensors)
    if sum(array.size for array in (*arrays_in(operands), *tensors)) > _MOST_FOR_THE_EVALUATOR:
        return Answer(result, None, second, unspecified, _finest(binding))
    wide = mapped(in_float64, operands)
    precise = _if_possible(_in_evaluator, binding, wide)
    if not _are_near(tensors, precise) and binding.attrs[OPSET] < versions_of(binding.op)[-1]:
        precise = _if_possible(_in_evaluator_converted, binding, wide) or precise
    second = second or precise or _if_possible(_in_evaluator, binding, operands)
    return Answer(result, precise, second, unspecified, _finest(binding))
