"""Takes a known bug's trigger out of a case by the least change, so that the op stays and is still compared.

An attribute that a trigger names goes back to its default, or an operand that it names gets ordinary values.
Where neither helps, the caller cuts the binding out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.base.errors import BadInput
from difftest.base.memo import memo
from difftest.bugs.matchers import Matcher
from difftest.edit import edits
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding
from difftest.ir.types import TensorType
from difftest.ops.registry import OPS, unusual_attrs
from difftest.oracle import reference

_ORDINARY = 4  # No dtype overflows on numbers up to this, nor does their exponential.


def _with(case: Case, changed: Binding) -> Case:
    return replace(case, program=case.program.map(lambda b: changed if b.name == changed.name else b))


def _with_a_default(case: Case, binding: Binding, named: set[str]) -> Iterator[Case]:
    for key in unusual_attrs(binding):
        if key not in named:
            continue
        attrs = dict(binding.attrs)
        if frameworks.of_op(binding.op):
            del attrs[key]
        else:
            attrs[key] = OPS[binding.op].attrs[key]
        yield _with(case, replace(binding, attrs=attrs))


def _ordinary(array: Array, may_be_negative: bool) -> Array:
    numbers = np.clip(np.nan_to_num(array.astype("float64"), nan=1), -_ORDINARY, _ORDINARY)
    return np.asarray(numbers if may_be_negative else np.abs(numbers)).astype(array.dtype)


def _with_ordinary_operand(case: Case, binding: Binding, place: int, may_be_negative: bool) -> Case | None:
    """The operand is replaced for this one reader. A constant stays a constant."""
    old, main = binding.args[place], case.program.main
    type_ = case.program.types()[old]
    if not isinstance(type_, TensorType):
        return None
    values = [_ordinary(run.values[old].array(), may_be_negative) for run in reference.runs(case)]
    new = next(edits.unused_names(case.program))
    producer = next((b for b in main.bindings if b.name == old), None)
    case = _with(case, replace(binding, args=(*binding.args[:place], new, *binding.args[place + 1 :])))
    if producer and producer.op == "const":
        constant = Binding(new, "const", attrs={"value": values[0]}, type=type_)
        case = edits.with_main(case, bindings=(constant, *case.program.main.bindings))
    else:
        case = edits.with_input(case, new, type_, values)
        if producer:  # It may have lost its only reader, and must still be compared.
            case = edits.returning(case, dict.fromkeys([*edits.outputs(main), old]))
    return edits.pruned(case, dead_code=False)


def _changes(case: Case, binding: Binding, matcher: Matcher) -> Iterator[Case | None]:
    triggers = " ".join(matcher.triggers)
    yield from _with_a_default(case, binding, set(re.findall(r"\w+", triggers)))
    if binding not in case.program.main.bindings:
        return  # The reference keeps no values of what is inside a block.
    for place in range(len(binding.args)):
        if f"operand{place}=negative" in triggers:
            yield _with_ordinary_operand(case, binding, place, may_be_negative=False)
        elif re.search(rf"operand{place}=|\bextreme\b|\binfinite\b", triggers):
            yield _with_ordinary_operand(case, binding, place, may_be_negative=True)


def _cured_at(case: Case, name: str, matcher: Matcher) -> Case:
    binding = next(b for b in case.program.walk() if b.name == name)
    if binding.opaque:
        return case
    for changed in _changes(case, binding, matcher):
        try:
            candidate = changed and reference.retyped(changed)
        except BadInput:
            continue
        if candidate and name not in matcher.culprits(candidate):
            return candidate
    return case


def cured(case: Case, matcher: Matcher) -> Case:
    """The case with as many of the matcher's culprits cured as can be. It is the same object if none can."""
    kept = memo(case, "cures")
    if matcher.triggers not in kept:
        current = case
        for name in sorted(matcher.culprits(case)):
            if name in matcher.culprits(current):  # One cure may serve the ops that come after it too.
                current = _cured_at(current, name, matcher)
        kept[matcher.triggers] = None if current is case else current
    return kept[matcher.triggers] or case
