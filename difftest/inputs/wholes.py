"""A module as a case of one opaque binding, for when it is judged only as a whole."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.opaque import OPAQUE, Evaluation, Opaque
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.types import TensorType, TupleType
from difftest.ops.values import exact
from difftest.oracle import precision, reference


def whole_case(
    dialect: str, calls: Sequence[str], inputs: Sequence[Array], result: Evaluation, independent: bool
) -> Case:
    """`result` holds a tuple of the tensors that the module must give on these inputs."""
    params = tuple(Param(f"x{place}", arrays.type_of(array)) for place, array in enumerate(inputs))
    result_type = TupleType(tuple(TensorType(value.shape, value.dtype) for value in result.value))
    operands = {param.name: param.type for param in params}
    opaque = Opaque(
        dialect, tuple(calls) or ("main",), operands, ("y", result_type), lambda *_: result, independent
    )
    binding = Binding("y", OPAQUE, tuple(operands), {"code": opaque, "sizes": ()})
    return reference.retyped(Case(Program(Block(params, (binding,), "y")), (dict(zip(operands, inputs)),)))


def judged_by(dialect: str, calls: Sequence[str], inputs: Sequence[Array], results: Sequence[Array]) -> Case:
    """The case of a module that must give these results. Nothing is known of their rounding."""
    expected = precision.to_half_the_digits(tuple(map(exact, results)))
    return whole_case(dialect, calls, inputs, Evaluation(expected), independent=True)
