"""Edits of a model's calls. Each returns a case whose framework is yet to accept it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from difftest.edit import edits
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.frameworks import OMITTED, OPERANDS, OPSET
from difftest.ir.program import Binding
from difftest.oracle import reference
from difftest.oracle.frameworks import evaluation


def calls(case: Case) -> list[Binding]:
    return [binding for binding in case.program.main.bindings if frameworks.of_op(binding.op)]


def replacing(case: Case, name: str, *new: Binding) -> Case:
    bindings: list[Binding] = []
    for binding in case.program.main.bindings:
        bindings += new if binding.name == name else [binding]
    return edits.pruned(edits.with_main(case, bindings=tuple(bindings)), dead_code=False)


def with_attr(case: Case, call: Binding, key: str, value: Any) -> Case:
    return replacing(case, call.name, replace(call, attrs={**call.attrs, key: value}))


def without_attr(case: Case, call: Binding, key: str) -> Case:
    attrs = {name: value for name, value in call.attrs.items() if name != key}
    return replacing(case, call.name, replace(call, attrs=attrs))


def _by_place(call: Binding) -> list[str]:
    """An ONNX node's inputs, with an empty name for each that is left out."""
    names: list[str] = evaluation.runner_of(call.op).input_names(call, call.args)
    return names


def _with_places(call: Binding, names: list[str], attrs: dict[str, Any]) -> Binding:
    while names and not names[-1]:
        names.pop()
    attrs.pop(OMITTED, None)
    if gaps := tuple(place for place, name in enumerate(names) if not name):
        attrs[OMITTED] = gaps
    return replace(call, args=tuple(filter(None, names)), attrs=attrs)


def without_operand(case: Case, call: Binding, index: int) -> Case:
    attrs = dict(call.attrs)
    if frameworks.of_op(call.op) == frameworks.TORCH:
        attrs[OPERANDS] = attrs[OPERANDS][:index] + attrs[OPERANDS][index + 1 :]
        return replacing(
            case, call.name, replace(call, args=call.args[:index] + call.args[index + 1 :], attrs=attrs)
        )
    names = _by_place(call)
    names[[place for place, name in enumerate(names) if name][index]] = ""
    return replacing(case, call.name, _with_places(call, names, attrs))


def versions(call: Binding) -> list[int]:
    """The first opset of each version of an ONNX node's op, oldest first."""
    found: list[int] = evaluation.runner_of(call.op).versions_of(call.op)
    return found


def _node_at(case: Case, call: Binding, opset: int) -> list[Binding]:
    """Between versions, ONNX has turned many attributes into inputs of the same name."""
    nodes, values = evaluation.runner_of(call.op), reference.runs(case)[0].values
    old, new = nodes.schema_for(call), nodes.schema_of(call.op, opset)
    places = {formal.name.lower(): place for place, formal in enumerate(new.inputs)}
    names, attrs, constants = _by_place(call), {**call.attrs, OPSET: opset}, []
    for place, (formal, name) in enumerate(zip(old.inputs, list(names))):
        key = formal.name.lower()
        if name and key in new.attributes and key not in places:
            items = values[name].array().ravel().tolist()
            attrs[key] = tuple(items) if new.attributes[key].type.name.endswith("S") else next(iter(items), 0)
            names[place] = ""
    for key, value in frameworks.optional_attrs(call).items():
        if key in places and key not in new.attributes:
            dtype = values[call.args[0]].dtype if isinstance(value, float) else "int64"
            array = np.array([value] if key == "k" else value, dtype)
            constants.append(Binding(f"{call.name}_{key}{opset}", "const", attrs={"value": array}))
            names += [""] * (places[key] + 1 - len(names))
            names[places[key]] = constants[-1].name
            del attrs[key]
    return [*constants, _with_places(call, names, attrs)]


def at_opset(case: Case, opset: int) -> Case:
    """Raises BadInput if that opset lacks one of the ops."""
    edited = case
    for call in calls(case):
        edited = replacing(edited, call.name, *_node_at(case, call, opset))
    return edited
