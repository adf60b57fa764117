"""Reduction passes that only a model has. Each yields candidates, boldest first."""

from __future__ import annotations

import contextlib
from typing import Any

from difftest.base.errors import BadInput
from difftest.edit import edits, models
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.dims import symbol
from difftest.ir.program import Param
from difftest.ir.types import TensorType, symbols_of
from difftest.reduce.problem import Candidates


def _with_symbolic_sizes(param: Param) -> Param:
    assert isinstance(param.type, TensorType)
    # Equal sizes share a symbol, and torch's export takes a size below 2 for a fixed one.
    dims = [symbol(f"size{dim}") if isinstance(dim, int) and dim > 1 else dim for dim in param.type.shape]
    return Param(param.name, TensorType(tuple(dims), param.type.dtype))


def drop_steps_keeping_symbols(case: Case) -> Candidates:
    """A model's types are those of one run. So a plain cut fixes sizes that the importer had as symbols."""
    main = case.program.main
    if not frameworks.of_program(case.program) or not any(symbols_of(param.type) for param in main.params):
        return
    for call in reversed(models.calls(case)[:-1]):
        if cut := edits.without(case, {call.name}, expose=False):
            params = [p if p in main.params else _with_symbolic_sizes(p) for p in cut.program.main.params]
            yield edits.with_main(cut, params=tuple(params))


def drop_attrs(case: Case) -> Candidates:
    for call in models.calls(case):
        for key in frameworks.optional_attrs(call):
            if key != frameworks.UNDECOMPOSED:
                yield models.without_attr(case, call, key)


def decompose(case: Case) -> Candidates:
    """As the importer does by default. This comes last, since each trial after it would take ten times as long."""
    for call in models.calls(case):
        if frameworks.UNDECOMPOSED in call.attrs:
            yield models.without_attr(case, call, frameworks.UNDECOMPOSED)


def drop_operands(case: Case) -> Candidates:
    for call in models.calls(case):
        for index in reversed(range(1, len(call.args))):
            yield models.without_operand(case, call, index)


def _plainer(value: Any, rank: int) -> list[Any]:
    if type(value) is int:
        return [value + rank] if value < 0 else [0, 1]
    if isinstance(value, tuple) and value and all(type(item) is int for item in value):
        from_the_front = tuple(item + rank if item < 0 else item for item in value)
        return [from_the_front, value[:1], (0,) * len(value), (1,) * len(value)]
    return []


def shrink_attrs(case: Case) -> Candidates:
    types = case.program.types()
    for call in models.calls(case):
        rank = getattr(types[call.args[0]], "rank", 0) if call.args else 0
        for key, value in frameworks.optional_attrs(call).items():
            for plainer in _plainer(value, rank):
                yield models.with_attr(case, call, key, plainer)


def renew_opset(case: Case) -> Candidates:
    """An old opset that survives this is part of the cause."""
    nodes = [call for call in models.calls(case) if frameworks.OPSET in call.attrs]
    for opset in sorted({opset for node in nodes for opset in models.versions(node)}, reverse=True):
        if opset > nodes[0].attrs[frameworks.OPSET]:
            with contextlib.suppress(BadInput):
                yield models.at_opset(case, opset)


PASSES = (drop_steps_keeping_symbols, drop_attrs, drop_operands, renew_opset, shrink_attrs)
