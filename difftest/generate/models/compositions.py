"""Goes on from a model's result: with another op, or with the arithmetic on shapes that exporters emit."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import BadInput
from difftest.edit import edits, models
from difftest.generate.models import variations
from difftest.generate.models.variations import Drawing
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.frameworks import OPERANDS, OPSET
from difftest.ir.program import Binding
from difftest.ir.types import TensorType

SIZE_OPS = ("onnx.Shape", "aten.sym_size.int")
_EXPORTERS_OPSETS = (17, 13, 18, 21)


class _Tail:
    """Bindings to append to a model. `x` is its last tensor."""

    def __init__(self, case: Case, x: Binding) -> None:
        assert isinstance(x.type, TensorType)
        self.case, self.x = case, x.name
        self.shape: Any = x.type.shape
        self._bindings: list[Binding] = []

    def _bind(self, op: str, args: tuple[str, ...], attrs: dict[str, Any]) -> str:
        name = f"{self.x}_{len(self._bindings)}"
        self._bindings.append(Binding(name, op, args, attrs))
        return name

    def node(self, op: str, *operands: Any, **attrs: Any) -> str:
        """An operand that is not a name becomes a constant."""
        args = [
            o if isinstance(o, str) else self._bind("const", (), {"value": np.array(o)}) for o in operands
        ]
        return self._bind(f"onnx.{op}", tuple(args), attrs | {OPSET: models.calls(self.case)[0].attrs[OPSET]})

    def call(self, op: str, operands: dict[str, str], **attrs: Any) -> str:
        return self._bind(f"aten.{op}", tuple(operands.values()), attrs | {OPERANDS: tuple(operands)})

    def ending_in(self, result: str) -> Case:
        main = edits.returning(self.case, [self.x]).program.main
        return edits.pruned(
            edits.with_main(self.case, bindings=(*main.bindings, *self._bindings), result=result)
        )


def _some_axis(d: Drawing, t: _Tail) -> int:
    """Often the first, which is the likeliest to be symbolic."""
    return d.c.integer(0, len(t.shape) - 1) if d.c.flag() else 0


def _onnx_size(d: Drawing, t: _Tail, axis: int) -> str:
    """One size of `x`, as a vector of one element."""
    shape = t.node("Shape", t.x)
    if d.c.flag():
        return t.node("Slice", shape, [axis], [axis + 1])
    return t.node("Unsqueeze", t.node("Gather", shape, d.c.either_end(axis, len(t.shape), 30), axis=0), [0])


def _onnx_part(d: Drawing, t: _Tail, axis: int) -> str:
    """A bound made from one size of `x`, as a vector. An exporter works it out on scalars, as for `x[: n // 2]`."""
    size = t.node("Gather", t.node("Shape", t.x), axis, axis=0)
    for _ in range(d.c.integer(1, 2)):
        size = t.node(d.c.pick(["Div", "Sub", "Add", "Mul", "Mod", "Min"]), size, d.c.integer(2, 3))
    return t.node("Unsqueeze", size, [0])


def _onnx_arithmetic(d: Drawing, t: _Tail) -> str:
    axis = _some_axis(d, t)
    if d.c.flag(30):
        return t.node("Slice", t.x, [0], _onnx_part(d, t, axis), [axis])
    size = _onnx_size(d, t, axis)
    match d.c.integer(0, 6):
        case 0:
            return t.node("Reshape", t.x, t.node("Concat", size, [-1], axis=0))
        case 1:
            half = t.node(d.c.pick(["Div", "Sub"]), t.node("Add", size, [1]), [2])
            return t.node("Slice", t.x, [0], half, [axis])
        case 2:
            return t.node("Expand", t.x, t.node("Concat", [d.c.integer(1, 2)], t.node("Shape", t.x), axis=0))
        case 3:
            ones = t.node("ConstantOfShape", t.node("Shape", t.x), value=np.ones(1, "float32"))
            return t.node("Add", t.node("Cast", t.x, to="float32"), ones)
        case 4:
            positions = t.node("Range", 0, t.node("Squeeze", size, [0]), 1)
            return t.node("Gather", t.x, positions, axis=axis)
        case 5:
            count = t.node("Cast", size, to="float32")
            return t.node("Div", t.node("Cast", t.x, to="float32"), t.node("Sqrt", count))
    rest = math.prod(t.shape) // max(t.shape[axis], 1)
    return t.node("Reshape", t.x, t.node("Mul", size, [rest]))


def _torch_arithmetic(d: Drawing, t: _Tail) -> str:
    axis, x = _some_axis(d, t), {"self": t.x}
    size = t.call("sym_size.int", x, dim=axis)
    match d.c.integer(0, 3):
        case 0:
            return t.call("reshape.default", x | {"shape.0": size}, shape=(None, -1))
        case 1:
            return t.call("slice.Tensor", x | {"end": size}, dim=axis, start=1)
        case 2:
            return t.call(
                "index_select.default", x | {"index": t.call("arange.default", {"end": size})}, dim=axis
            )
    return t.call("new_ones.default", x | {"size.0": size}, size=(None, 2))


def _last_tensor(case: Case) -> Binding | None:
    tensors = [b for b in edits.steps(case.program.main) if isinstance(b.type, TensorType)]
    return tensors[-1] if tensors else None


def at_exporters_opset(d: Drawing, case: Case) -> Case | None:
    if frameworks.of_program(case.program) == frameworks.TORCH:
        return case
    with contextlib.suppress(BadInput):
        return models.at_opset(case, d.c.pick(_EXPORTERS_OPSETS))
    return None


def with_shape_arithmetic(d: Drawing, case: Case) -> Case | None:
    x = _last_tensor(case)
    if x is None or not (tail := _Tail(case, x)).shape:
        return None
    is_onnx = frameworks.of_program(case.program) == frameworks.ONNX
    return tail.ending_in(_onnx_arithmetic(d, tail) if is_onnx else _torch_arithmetic(d, tail))


def followed_by(case: Case, other: Case) -> Case | None:
    """`other` reads the case's result in place of its first input. Its other inputs become constants."""
    x, params = _last_tensor(case), other.program.main.params
    if x is None or not params:
        return None
    assert isinstance(x.type, TensorType)
    if opset := models.calls(case)[0].attrs.get(OPSET):
        try:
            other = models.at_opset(other, opset)
        except BadInput:
            return None
    first, *rest = other.inputs[0]
    # A second operand of the first one's type is the case's result too.
    same = [name for name in rest if other.program.types()[name] == params[0].type]
    other = variations.as_constants(other, [name for name in rest if name not in same])
    names = {name: f"{x.name}_{name}" for name in other.program.types()} | dict.fromkeys(
        [first, *same], x.name
    )
    tail = edits.renaming(names)(other.program.main)
    renamed = [replace(binding, name=names[binding.name]) for binding in tail.bindings]
    head = edits.returning(case, [x.name]).program.main.bindings
    return edits.pruned(edits.with_main(case, bindings=(*head, *renamed), result=tail.result))
