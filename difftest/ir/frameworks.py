"""A model: a program whose ops are a framework's, such as `onnx.Mod` or `aten.mean.dim`, for an importer to read.

It is one block of such ops, constants, tuples and items, and it has one set of inputs. Its types are those that
the framework gives on these inputs. A binding's attributes are the framework's own, and those named here.
"""

from __future__ import annotations

from typing import Any

from difftest.base.memo import kept_with
from difftest.ir.program import Binding, Program

ONNX, TORCH = "onnx", "torch"
PREFIXES = {ONNX: "onnx.", TORCH: "aten."}

OPSET = "opset"  # ONNX: the version of the operator set, which all of a model's ops share.
OMITTED = "omitted"  # ONNX: the places of optional inputs that are left out before one that is given.
OUTPUTS = "outputs"  # ONNX: how many the node has, if more than one. They are the fields of its result.
OPERANDS = "operands"  # torch: the parameter that takes each operand. `tensors.1` is a place in a list.
UNDECOMPOSED = "undecomposed"  # torch: the importer gets the model without torch's decompositions.
KEEP_PARAMS = "keep_params_in_input"  # ONNX: the importer makes parameters of the initializers.

_OF_THE_CALL = (OPSET, OMITTED, OUTPUTS, OPERANDS)


def of_op(name: str) -> str | None:
    for framework, prefix in PREFIXES.items():
        if name.startswith(prefix):
            return framework
    return None


@kept_with
def of_program(program: Program) -> str | None:
    """The framework, if the program is a model."""
    for binding in program.main.bindings:
        for name in binding.op_names:
            if framework := of_op(name):
                return framework
    return None


def optional_attrs(binding: Binding) -> dict[str, Any]:
    """All but those that say how the operands and results are laid out."""
    return {key: value for key, value in binding.attrs.items() if key not in _OF_THE_CALL}


def own_attrs(binding: Binding) -> dict[str, Any]:
    """Those that the framework knows of, without the switches that are for the importer."""
    attrs = optional_attrs(binding)
    return {key: value for key, value in attrs.items() if key not in (UNDECOMPOSED, KEEP_PARAMS)}
