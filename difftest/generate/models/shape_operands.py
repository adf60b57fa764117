"""Has a node of an ONNX model take an operand from a `Shape`. An importer holds such a value in a form of its own."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from difftest.edit import edits, models
from difftest.generate.models.variations import Drawing, sources
from difftest.ir.case import Case
from difftest.ir.dims import Dim, symbol
from difftest.ir.dtypes import Array
from difftest.ir.frameworks import OPSET
from difftest.ir.program import Binding, Param
from difftest.ir.types import TensorType

_MOST_AXES, _MOST_ELEMENTS = 5, 1500


def _could_be_a_shape(array: Array) -> bool:
    if array.dtype != np.int64 or array.ndim > 1 or not 0 < array.size <= _MOST_AXES:
        return False
    sizes = array.ravel().tolist()
    return min(sizes) > 0 and math.prod(sizes) <= _MOST_ELEMENTS


def with_operand_from_a_shape(d: Drawing, case: Case) -> Case | None:
    """The operand keeps its value: a new input has it as its shape, which may be symbolic."""
    main, opset = case.program.main, models.calls(case)[0].attrs.get(OPSET)
    fitting = [(name, array) for name, array in sources(case).items() if _could_be_a_shape(array)]
    if opset is None or not fitting:
        return None
    name, array = d.c.pick(fitting)
    carrier, sizes = f"{name}_carrier", array.ravel().tolist()
    dims: list[Dim] = [symbol(f"n{size}") if d.c.flag(30) else size for size in sizes]
    if array.ndim:
        making = [Binding(name, "onnx.Shape", (carrier,), {OPSET: opset})]
    else:
        making = [
            Binding(f"{name}_sizes", "onnx.Shape", (carrier,), {OPSET: opset}),
            Binding(f"{name}_first", "const", attrs={"value": np.array(0)}),
            Binding(name, "onnx.Gather", (f"{name}_sizes", f"{name}_first"), {OPSET: opset}),
        ]
    params = [param for param in main.params if param.name != name]
    params.append(Param(carrier, TensorType(tuple(dims), "float32")))
    inputs = {own: value for own, value in case.inputs[0].items() if own != name}
    inputs[carrier] = np.zeros(sizes, "float32")
    bindings = [*making, *(binding for binding in main.bindings if binding.name != name)]
    return edits.with_main(replace(case, inputs=(inputs,)), params=tuple(params), bindings=tuple(bindings))
