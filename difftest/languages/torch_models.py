"""Writes a model as a `torch.nn.Module`, and lifts what a torch function does into a model."""

from __future__ import annotations

import keyword
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from difftest.base.errors import Inseparable
from difftest.ir import arrays, dtypes
from difftest.ir.case import Case, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.frameworks import OPERANDS, UNDECOMPOSED
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.types import TensorType
from difftest.languages.source import constant_literal, fresh_names, quoted, tuple_of
from difftest.oracle.frameworks import torch_calls
from difftest.oracle.frameworks.answers import arrays_in

# These say where and how a tensor is stored, and nothing of its elements.
_STORAGE = ("layout", "device", "pin_memory", "memory_format", "generator", "non_blocking")


@dataclass(frozen=True)
class _Code:
    text: str


def _spelled(value: Any) -> str:
    if isinstance(value, _Code):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return quoted(value)


def _call(binding: Binding, operands: Sequence[str]) -> str:
    parameters = torch_calls.parameters_of(binding.op)
    given = torch_calls.arguments(binding, [_Code(text) for text in operands])
    first = next(iter(parameters.values()), None)
    if first is not None and first.is_write and isinstance(given.get(first.name), _Code):
        given[first.name] = _Code(f"{given[first.name].text}.clone()")  # Other ops may read it.
    parts, in_order = [], True
    for (name, value), parameter in zip(given.items(), parameters.values()):
        is_plain = name in ("self", "input") or keyword.iskeyword(name) or torch_calls.takes_tensor(parameter)
        in_order = in_order and name == parameter.name and not parameter.kwarg_only and is_plain
        parts.append(_spelled(value) if in_order else f"{name}={_spelled(value)}")
    return f"torch.ops.{binding.op}({', '.join(parts)})"


def _example(type_: Any, array: Array) -> str:
    return f"torch.ones({array.shape}, dtype=torch.{type_.dtype})"


def _dynamic_shapes(params: Sequence[Param]) -> str:
    """Empty if every size is fixed."""
    shapes = []
    for param in params:
        assert isinstance(param.type, TensorType)
        axes = [axis for axis, dim in enumerate(param.type.shape) if not isinstance(dim, int)]
        shapes.append("{" + ", ".join(f"{axis}: torch.export.Dim.AUTO" for axis in axes) + "}")
    return tuple_of(shapes) if set(shapes) - {"{}"} else ""


def module(case: Case) -> str:
    """Code that defines `model` and its `example` inputs."""
    names, main = fresh_names(case.program), case.program.main
    body, buffers = [], []
    for b in main.bindings:
        name, args = names[b.name], [names[arg] for arg in b.args]
        if b.op == "const":
            buffers.append(f'model.register_buffer("{name}", torch.tensor({constant_literal(b)}))')
            names[b.name] = f"self.{name}"
        elif b.op == "item":
            body.append(f"{name} = {args[0]}[{b.attrs['index']:d}]")
        elif b.op == "tuple":
            body.append(f"{name} = {tuple_of(args)}")
        else:
            body.append(f"{name} = {_call(b, args)}")
    signature = ", ".join(["self", *(names[param.name] for param in main.params)])
    examples = [_example(param.type, case.inputs[0][param.name]) for param in main.params]
    lines = [
        "class Model(torch.nn.Module):",
        f"    def forward({signature}):",
        *(f"        {line}" for line in body),
        f"        return {names[main.result]}",
        f"model, example = Model(), {tuple_of(examples)}",
        *buffers,
    ]
    return "\n".join(lines)


def exported(case: Case) -> str:
    """Code that defines `program` too."""
    dynamic = _dynamic_shapes(case.program.main.params)
    arguments = f"model, example, dynamic_shapes={dynamic}" if dynamic else "model, example"
    return f"{module(case)}\nprogram = torch.export.export({arguments})"


def is_undecomposed(case: Case) -> bool:
    return any(binding.attrs.get(UNDECOMPOSED) for binding in case.program.walk())


def decomposed(case: Case, export: Callable[[Any, Any], Any]) -> tuple[Case, list[Array]]:
    """The model as the importer gets it by default, with its types yet to be found, and what that gives.

    It must have no weights. `export` makes a program of a module and its example inputs.
    """
    names: dict[str, Any] = {"np": np, "torch": torch}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(module(case), names)  # It is our own code, as a worker would run it.
            in_parts = export(names["model"], names["example"]).run_decompositions().module()
        return lift(in_parts, positional_inputs(case)[0])
    except Exception as error:
        raise Inseparable(f"torch cannot decompose it: {error}") from None


def to_array(tensor: Any) -> Array:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in dtypes.ALL or dtype == "bfloat16" or tensor.layout != torch.strided:
        raise Inseparable(f"it has a tensor of {dtype} that NumPy cannot hold")
    array: Array = tensor.detach().numpy().copy()
    return array


def leaves(result: Any) -> list[Any]:
    """A model may return None among its results, which holds nothing to compare."""
    return [leaf for leaf in torch.utils._pytree.tree_leaves(result) if leaf is not None]


def _attribute(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_attribute, value))
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if not isinstance(value, bool | int | float | str | None):
        raise Inseparable(f"an op takes a {type(value).__name__}")
    return value


class _Recorder(TorchDispatchMode):
    """Notes each ATen call as a binding. A tensor that it has not met is a constant."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.bindings: list[Binding] = []
        # By their addresses. So each tensor is kept, and no other can take its place.
        self._names = {id(tensor): (tensor, f"x{place}") for place, tensor in enumerate(inputs)}

    def bind(self, op: str, args: Sequence[str], attrs: dict[str, Any]) -> str:
        self.bindings.append(Binding(f"v{len(self.bindings)}", op, tuple(args), attrs))
        return self.bindings[-1].name

    def name_of(self, tensor: Any) -> str:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = tensor, self.bind("const", (), {"value": to_array(tensor)})
        return self._names[id(tensor)][1]

    def __torch_dispatch__(self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        parameters = {parameter.name: parameter for parameter in op._schema.arguments}
        operands, attrs = {}, {}
        for name, value in (dict(zip(parameters, args)) | (kwargs or {})).items():
            is_list = isinstance(value, list | tuple)
            if isinstance(value, torch.Tensor):
                operands[name] = self.name_of(value)
            elif is_list and any(isinstance(item, torch.Tensor) for item in value):
                for place, item in enumerate(value):
                    if item is not None:
                        operands[f"{name}.{place}"] = self.name_of(item)
            elif name not in _STORAGE:
                attrs[name] = _attribute(value)
        result = op(*args, **(kwargs or {}))
        if not any(isinstance(part, torch.Tensor) for part in arrays_in(result)):
            return result  # A check, or a number that later calls hold as an attribute.
        name = self.bind(str(op), list(operands.values()), attrs | {OPERANDS: tuple(operands)})
        if isinstance(result, torch.Tensor):
            self._names[id(result)] = result, name
        else:
            for index, tensor in enumerate(result):
                self._names[id(tensor)] = tensor, self.bind("item", [name], {"index": index})
        return result


def lift(
    function: Callable[..., Any], inputs: Sequence[Array], whole_ops: bool = True
) -> tuple[Case, list[Array]]:
    """What the function does on these inputs, as a case whose types are yet to be found, and what it gives.

    With `whole_ops` a call such as `linear` stays one op. Otherwise torch takes it apart first.
    A write through a view is lost, so the caller must hold the case's results against those given here.
    """
    mode = torch.inference_mode() if whole_ops else torch.no_grad()
    with mode, warnings.catch_warnings(action="ignore"):
        tensors = [torch.tensor(array) for array in inputs]
        with _Recorder(tensors) as recorder:
            results = leaves(function(*tensors))
    if not results or not all(isinstance(result, torch.Tensor) for result in results):
        raise Inseparable("it gives something other than tensors")
    names = [recorder.name_of(result) for result in results]
    result = names[0] if len(names) == 1 else recorder.bind("tuple", names, {})
    params = tuple(Param(f"x{place}", arrays.type_of(array)) for place, array in enumerate(inputs))
    values = {param.name: array for param, array in zip(params, inputs)}
    case = Case(Program(Block(params, tuple(recorder.bindings), result)), (values,))
    return case, [to_array(result) for result in results]
