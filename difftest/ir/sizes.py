"""Holds a whole program to `base.limits`, from its types alone, before anything is computed."""

from __future__ import annotations

from typing import NamedTuple

from difftest.base import limits
from difftest.base.errors import BadInput
from difftest.base.memo import kept_with
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.dims import Symbolic
from difftest.ir.program import STRUCTURAL
from difftest.ir.types import FunctionType, ListType, TensorType, TupleType, Type, tensors_in, with_sizes


class _Extent(NamedTuple):
    tensors: int
    depth: int


@kept_with
def _extent(type_: Type) -> _Extent:
    """It is kept, since a tuple that holds another twice, and so on, takes exponential time to walk."""
    match type_:
        case TensorType():
            return _Extent(1, 0)
        case TupleType(fields):
            parts = fields
        case ListType(element):
            parts = (element,)
        case FunctionType(params, result):
            parts = (*params, result)
    tensors = depth = 0
    for part in map(_extent, parts):
        tensors += part.tensors
        depth = max(depth, part.depth)
    return _Extent(tensors, depth + 1)


def check_compound(type_: Type) -> int:
    """For a tuple, a list or a function. Returns how many tensors its type names."""
    tensors, depth = _extent(type_)
    limits.check_count(tensors, limits.MAX_TUPLE_TENSORS, "it holds", "tensors")
    if depth > limits.MAX_NESTING:
        raise BadInput(f"its type is nested deeper than the limit of {limits.MAX_NESTING}")
    return tensors


def check_total(case: Case) -> None:
    """The reference keeps every value of every input set. A size that only a run tells counts as 1 here."""
    main = case.program.main
    types = [param.type for param in main.params]
    for binding in case.program.walk():
        # Other structure only passes tensors on. A tuple that is returned is copied, field by field.
        is_copied = binding.op == "tuple" and binding.name == main.result
        if binding.op == "const" or binding.op not in STRUCTURAL or is_copied:
            types.append(binding.type)
    total = 0
    for inputs in case.inputs:
        sizes = {}
        for param in main.params:
            if isinstance(param.type, TensorType) and param.name in inputs:
                for dim, size in zip(param.type.shape, inputs[param.name].shape):
                    if isinstance(dim, Symbolic) and dim.name:
                        sizes[dim.name] = size
        for type_ in types:
            total += arrays.total_size(tensors_in(with_sizes(type_, sizes)))
        arrays.check_total(total)
