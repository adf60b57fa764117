"""Reduction passes that only a model has. Each yields candidates, boldest first."""

from __future__ import annotations

import contextlib
from typing import Any

from difftest.base.errors import BadInput
from difftest.edit import models
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.reduce.problem import Candidates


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


PASSES = (drop_attrs, drop_operands, renew_opset, shrink_attrs)
