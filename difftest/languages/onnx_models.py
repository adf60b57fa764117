"""Writes a model as calls of `onnx.helper`, and lifts an ONNX graph into a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.printer
from onnx import helper, numpy_helper

from difftest.base.errors import BadInput, Inseparable
from difftest.edit import edits
from difftest.ir import arrays, dtypes, frameworks
from difftest.ir.case import Case
from difftest.ir.dims import parse_dim
from difftest.ir.dtypes import Array
from difftest.ir.frameworks import OMITTED, OPSET, OUTPUTS
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.types import TensorType, Type, tensors_in
from difftest.languages.source import array_literal, constant_literal, fresh_names, literal, quoted
from difftest.oracle.frameworks import onnx_nodes

_LARGEST_ATTRIBUTE = 64  # Elements. A larger Constant node is a weight, and becomes an initializer.


def _element_type(dtype: str) -> str:
    return f"TensorProto.{onnx.TensorProto.DataType.Name(onnx_nodes.element_type(dtype))}"


def _declaration(name: str, type_: Type, is_output: bool) -> str:
    tensor = next(tensors_in(type_))
    if not isinstance(type_, TensorType):
        return f'helper.make_tensor_sequence_value_info("{name}", {_element_type(tensor.dtype)}, None)'
    # With a symbolic input, the sizes of an output hold for this run only.
    dims = [None if is_output else dim if isinstance(dim, int) else str(dim) for dim in tensor.shape]
    return f'helper.make_tensor_value_info("{name}", {_element_type(tensor.dtype)}, {literal(dims)})'


def _optional_declaration(name: str, type_: Type) -> str:
    element = f"helper.make_tensor_type_proto({_element_type(next(tensors_in(type_)).dtype)}, None)"
    return f'helper.make_value_info("{name}", helper.make_optional_type_proto({element}))'


def _attribute(binding: Binding, key: str, value: Any) -> str:
    if key in onnx_nodes.DTYPE_ATTRS and value in dtypes.ALL:
        return _element_type(value)
    if isinstance(value, np.ndarray):
        return f"numpy_helper.from_array({array_literal(value)})"
    if onnx_nodes.schema_for(binding).attributes[key].type.name == "GRAPH":
        return f"onnx.parser.parse_graph({value!r})"
    return literal(value)


def _node(op: str, inputs: Sequence[str], outputs: Sequence[str], *attributes: str) -> str:
    return f"helper.make_node({', '.join([quoted(op), literal(inputs), literal(outputs), *attributes])})"


def lower(program: Program) -> str:
    """Code that defines `model`."""
    names, types, main = fresh_names(program), program.types(), program.main
    gathering = edits.result_tuples(main)
    nodes, initializers, opset = [], [], 0
    several: dict[str, list[str]] = {}  # The outputs of each node that has more than one.
    for b in main.bindings:
        name, args = names[b.name], [names[arg] for arg in b.args]
        if b.op == "const":
            initializers.append(f'numpy_helper.from_array({constant_literal(b)}, "{name}")')
        elif b.op == "item" and b.args[0] in several:
            names[b.name] = several[b.args[0]][b.attrs["index"]]
        elif b.op == "item":
            initializers.append(f'numpy_helper.from_array(np.array({b.attrs["index"]:d}), "{name}_at")')
            nodes.append(_node("SequenceAt", [*args, f"{name}_at"], [name]))
        elif b.op == "tuple":
            if b.name not in gathering:
                nodes.append(_node("SequenceConstruct", args, [name]))
        else:
            if OUTPUTS in b.attrs:
                several[b.name] = [f"{name}_{place}" for place in range(b.attrs[OUTPUTS])]
            given = [f"{key}={_attribute(b, key, value)}" for key, value in frameworks.own_attrs(b).items()]
            inputs, opset = onnx_nodes.input_names(b, args), b.attrs[OPSET]
            nodes.append(_node(onnx_nodes.schema_for(b).name, inputs, several.get(b.name, [name]), *given))
    is_static = all(tensor.is_static for param in main.params for tensor in tensors_in(param.type))
    outputs = []
    optionals = {b.name for b in main.bindings if b.op == "onnx.Optional"}
    for result in edits.outputs(main):
        if result in optionals:
            outputs.append(_optional_declaration(names[result], types[result]))
            continue
        parts = zip(several[result], tensors_in(types[result])) if result in several else None
        for name, type_ in parts or [(names[result], types[result])]:
            outputs.append(_declaration(name, type_, is_output=not is_static))
    inputs = [_declaration(names[param.name], param.type, is_output=False) for param in main.params]
    lists = {"nodes": nodes, "inputs": inputs, "outputs": outputs, "initializers": initializers}
    lines = ["from onnx import TensorProto, helper, numpy_helper"]
    lines += [_assignment(name, items) for name, items in lists.items() if items or name != "initializers"]
    graph = f'helper.make_graph(nodes, "main", inputs, outputs{", initializers" if initializers else ""})'
    versions = f'opset_imports=[helper.make_opsetid("", {opset:d})], ir_version={onnx_nodes.IR_VERSION}'
    lines += [
        f"model = helper.make_model({graph}, {versions})",
        "onnx.checker.check_model(model, full_check=True)",
    ]
    return "\n".join(lines)


def _assignment(name: str, items: Sequence[str]) -> str:
    between = ",\n" + " " * len(f"{name} = [")
    return f"{name} = [{between.join(items)}]"


def _tensor(proto: Any) -> Array:
    try:
        array = numpy_helper.to_array(proto)
    except (ValueError, TypeError, KeyError) as error:  # onnx's checker does not read a tensor's data.
        raise BadInput(f"the tensor {proto.name!r} is damaged: {error}") from None
    if array.dtype.name not in dtypes.ALL:
        raise Inseparable(f"it holds a tensor of {array.dtype.name}")
    return array


def _lifted_attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    if isinstance(value, onnx.GraphProto):
        return onnx.printer.to_text(value)
    if attribute.name in onnx_nodes.DTYPE_ATTRS and isinstance(value, int) and value:
        name = helper.tensor_dtype_to_np_dtype(value).name
        if name not in dtypes.ALL:
            raise Inseparable(f"it converts to {name}")
        return name
    items = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, bytes):
            item = item.decode(errors="replace")
        elif isinstance(item, float) and math.isfinite(item):
            item = float(str(np.float32(item)))  # The fewest digits that give this float32.
        elif not isinstance(item, int):
            raise Inseparable(f"its attribute {attribute.name} is of a kind that difftest lacks")
        items.append(item)
    return tuple(items) if isinstance(value, list) else items[0]


def opset_of(model: Any) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)


def inputs_of(model: Any) -> list[Any]:
    """Old models list their weights among their inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [declared for declared in model.graph.input if declared.name not in weights]


def _without_trailing_gaps(names: Sequence[str]) -> list[str]:
    found = list(names)
    while found and not found[-1]:
        found.pop()
    return found


class _Lifter:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.params: list[Param] = []
        self.bindings: list[Binding] = []
        self.inputs: dict[str, Array] = {}
        self.names: dict[str, str] = {}  # Ours for each of the graph's, which may hold any character.
        self._symbols: dict[str, str] = {}

    def bind(self, op: str, args: Sequence[str] = (), **attrs: Any) -> str:
        self.bindings.append(Binding(f"v{len(self.bindings)}", op, tuple(args), attrs))
        return self.bindings[-1].name

    def take(self, array: Array, dims: Sequence[Any] = ()) -> str:
        if array.dtype.name not in dtypes.ALL:
            raise Inseparable(f"it takes a tensor of {array.dtype.name}")
        name, type_ = f"x{len(self.params)}", arrays.type_of(array)
        shape = list(type_.shape)
        for axis, dim in enumerate(dims):
            if not dim.HasField("dim_value"):
                own = dim.dim_param or f"{name} {axis}"
                shape[axis] = parse_dim(self._symbols.setdefault(own, f"n{len(self._symbols)}"))
        self.params.append(Param(name, TensorType(tuple(shape), type_.dtype)))
        self.inputs[name] = array
        return name

    def ours(self, name: str) -> str:
        if name not in self.names:
            raise Inseparable(f"nothing defines {name!r}")
        return self.names[name]

    def add(self, node: Any) -> None:
        if node.domain not in ("", "ai.onnx"):
            raise Inseparable(f"{node.op_type} is an op of {node.domain}")
        attrs = {attribute.name: _lifted_attribute(attribute) for attribute in node.attribute}
        inputs, outputs = _without_trailing_gaps(node.input), _without_trailing_gaps(node.output)
        if node.op_type == "Constant" and np.size(attrs.get("value", 0)) > _LARGEST_ATTRIBUTE:
            self.names[outputs[0]] = self.bind("const", value=attrs["value"])
            return
        attrs[OPSET] = self.opset
        if gaps := tuple(place for place, name in enumerate(inputs) if not name):
            attrs[OMITTED] = gaps
        if len(outputs) > 1:
            attrs[OUTPUTS] = len(outputs)
        name = f"v{len(self.bindings)}"
        args = tuple(self.ours(given) for given in inputs if given)
        self.bindings.append(Binding(name, f"onnx.{node.op_type}", args, attrs))
        for index, output in enumerate(outputs):
            self.names[output] = self.bind("item", [name], index=index) if len(outputs) > 1 else name


def lift(model: Any, values: Mapping[str, Any]) -> Case:
    """The graph as a case whose types are yet to be found. `values` holds its inputs, with a list for a sequence."""
    lifter = _Lifter(opset_of(model))
    for declared in inputs_of(model):
        value = values[declared.name]
        if isinstance(value, list):
            lifter.names[declared.name] = lifter.bind("tuple", [lifter.take(array) for array in value])
        else:
            lifter.names[declared.name] = lifter.take(value, declared.type.tensor_type.shape.dim)
    for tensor in model.graph.initializer:
        lifter.names[tensor.name] = lifter.bind("const", value=_tensor(tensor))
    for node in model.graph.node:
        lifter.add(node)
    results = [lifter.ours(output.name) for output in model.graph.output]
    result = results[0] if len(results) == 1 else lifter.bind("tuple", results)
    return Case(Program(Block(tuple(lifter.params), tuple(lifter.bindings), result)), (lifter.inputs,))
