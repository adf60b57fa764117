"""The reference of an opaque binding: what stock TVM gives for that binding alone, on the reference's operands.

In a real run its operands are off by up to their own error bounds, and nothing is known of how it passes that on.
So it is also run with its operands moved to the ends of their bounds, and the spread of those results is its bound.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from difftest.base.errors import Inseparable
from difftest.edit import isolation
from difftest.ir import arrays, dtypes
from difftest.ir.case import digest, positional_inputs
from difftest.ir.dims import substitute
from difftest.ir.dtypes import Array
from difftest.ir.opaque import Evaluation, Opaque, holds_user_code
from difftest.ir.outcome import Outcome
from difftest.ir.program import Binding
from difftest.ir.stages import Stage
from difftest.ir.types import (
    TensorType,
    TupleType,
    Type,
    symbols_given_by,
    symbols_of,
    tensors_in,
    with_sizes,
)
from difftest.languages import support
from difftest.languages.source import Source
from difftest.ops import bounds
from difftest.ops.values import UNDEFINED, Value, exact, make
from difftest.oracle import reference
from difftest.oracle.refusals import is_declined
from difftest.runner.dispatch import Dispatcher
from difftest.runner.probing import ProbedInstall
from difftest.worker.messages import Measure, Measured

# Four moves cannot find the worst one, so their spread counts this many times.
_SPREAD_MARGIN = 4
# In roundings. The same kernel may be compiled at another LLVM level, which folds and contracts in its own way.
_OWN_ERROR = 8
_KEPT_MEASUREMENTS = 512


class Measurer:
    """Evaluates opaque bindings on one install.

    any_failure: the user says that the module fails, so a binding that fails alone is not excused as theirs.
    """

    def __init__(self, dispatcher: Dispatcher, tvm: ProbedInstall, any_failure: bool = False) -> None:
        self._dispatcher, self._tvm, self._any_failure = dispatcher, tvm, any_failure
        self._kept: LRUCache[str, Measured | Outcome] = LRUCache(_KEPT_MEASUREMENTS)

    def measure(self, source: Source, inputs: Sequence[Sequence[Array]]) -> Measured | Outcome:
        """The results on the dialect's VM with no setting, or how that failed."""
        key = digest([source.code, inputs])
        if key not in self._kept:
            reply = self._dispatcher.ask(
                self._tvm, Measure(source.dialect, source.code, source.prerequisites, inputs)
            )
            if reply.ending:
                self._kept[key] = replace(
                    reply.ending, message=self._dispatcher.complaint(self._tvm, reply.ending)
                )
            else:
                self._kept[key] = reply.the(Measured)
        return self._kept[key]

    def excuse(self, what: str, dialect: str, failure: Outcome, users: bool) -> str:
        """Why a failure with no setting says nothing against TVM, or else nothing. `users`: it holds the user's code.

        Nothing guards an opaque binding against made-up inputs, and a user's kernel can be wrong in any way.
        So what is left to blame on TVM is a build that crashes, or that fails on TVM's own ops.
        """
        may_be_the_users = failure.stage in (Stage.LOAD, Stage.RUN) or (users and failure.status == "error")
        if is_declined(dialect, failure) or (may_be_the_users and not self._any_failure):
            said = " ".join(re.sub(r"^\w+Error: (Check failed: )?", "", failure.message).split())
            return f"TVM cannot run {what}: {said[:200]}"
        return ""

    def evaluate(self, binding: Binding, operands: Sequence[Any], sizes: Mapping[str, int]) -> Evaluation:
        opaque: Opaque = binding.attrs["code"]
        binding, types = _self_contained(binding, sizes)
        constant = _exact_constants(opaque, operands)
        cases = [isolation.alone(binding, moved, types, constant) for moved in _moves(operands)]
        source = support.lower(cases[0].program, opaque.dialect, self._tvm.abilities)
        measured = self.measure(source, [positional_inputs(case)[0] for case in cases])
        result_type = with_sizes(binding.type, sizes)
        if isinstance(measured, Outcome):
            if measured.stage == Stage.CONSTRUCT:
                raise Inseparable("TVM cannot read a binding back as it printed it")
            what = " + ".join(dict.fromkeys(opaque.calls))
            excuse = self.excuse(what, opaque.dialect, measured, holds_user_code(opaque.calls))
            return Evaluation(undefined(result_type), failed=True, refusal=excuse)
        names = [param.name for param in cases[0].program.main.params]
        _require_no_side_effect(opaque, [names[place] for place in measured.overwritten])
        values = values_of(measured)
        if any(value.doubt.any() for value in reference.leaves(operands)):
            values = [value.doubting(True) for value in values]
        _require_fit(result_type, values)
        return Evaluation(_nested(result_type, values))


def _self_contained(binding: Binding, sizes: Mapping[str, int]) -> tuple[Binding, list[Type]]:
    """The binding and its operands' types, with numbers for the symbols that no operand gives."""
    opaque: Opaque = binding.attrs["code"]
    fixed = {name: dim for name, dim in zip(opaque.symbols, binding.attrs["sizes"]) if isinstance(dim, int)}
    types = [with_sizes(type_, fixed) for type_ in opaque.operands.values()]
    given = set[str]().union(*map(symbols_given_by, types))
    others = {name: size for name, size in sizes.items() if name not in given}
    attrs = {"code": opaque, "sizes": tuple(substitute(dim, others) for dim in binding.attrs["sizes"])}
    binding = replace(binding, attrs=attrs, type=with_sizes(binding.type, others))
    return binding, [with_sizes(type_, others) for type_ in types]


def _exact_constants(opaque: Opaque, operands: Sequence[Any]) -> set[int]:
    places = set()
    for place, (name, value) in enumerate(zip(opaque.operands, operands)):
        if name in opaque.constants and not value.error.any():
            places.add(place)
    return places


def _moves(operands: Sequence[Any]) -> list[Sequence[Any]]:
    """The operands as they are. If they have errors, also moved all up, all down, and twice at random."""
    if not any(value.error.any() for value in reference.leaves(operands)):
        return [operands]
    rng = np.random.default_rng(0)

    def moved(value: Any, sign: int | None) -> Any:
        if not isinstance(value, Value):
            return tuple(moved(part, sign) for part in value)
        if not value.is_float:
            return value
        signs = rng.choice([-1, 1], value.shape) if sign is None else sign
        return replace(value, data=np.asarray(value.data + signs * value.error))

    return [operands, *(moved(operands, sign) for sign in (1, -1, None, None))]


def values_of(measured: Measured) -> list[Value]:
    """The tensors of the first result, with bounds from the others."""
    first, *moved = measured.results
    shapes = [[array.shape for array in result] for result in (*measured.results, measured.again)]
    if any(other != shapes[0] for other in shapes):
        raise Inseparable("the shape of a result depends on rounding, or on what new memory holds")
    return [
        _value(array, [result[i] for result in moved], measured.again[i]) for i, array in enumerate(first)
    ]


def _value(array: Array, moved: Sequence[Array], again: Array) -> Value:
    value = exact(array)
    # What differs on the same inputs was never written, was read from outside an operand, or is random.
    unsure = ~((array == again) | (np.isnan(value.data) & np.isnan(exact(again).data)))
    if not value.is_float:
        for other in moved:
            unsure = unsure | (other != array)
        return value.doubting(unsure)
    finite, spread = np.isfinite(value.data), np.zeros(value.shape)
    for other in moved:
        other_data = exact(other).data
        unsure = unsure | (np.isfinite(other_data) != finite)
        with np.errstate(invalid="ignore"):
            spread = np.fmax(spread, np.where(finite & ~unsure, np.abs(other_data - value.data), 0))
    size = np.where(finite & ~unsure, np.abs(value.data), 0)
    # An element can be small, or barely move, by chance. The mean stands in for its terms.
    scale = size + _mean(size)
    error = _SPREAD_MARGIN * (spread + _mean(spread)) + _OWN_ERROR * bounds.eps(value.dtype) * scale
    return make(value.dtype, value.data, np.where(finite, error, 0), scale).doubting(unsure)


def _mean(array: Array) -> float:
    return float(array.mean()) if array.size else 0.0


def _require_no_side_effect(opaque: Opaque, overwritten: Sequence[str]) -> None:
    """`overwritten` are parameters of the binding's own case, which `isolation.alone` names by their places."""
    operands = list(opaque.operands)
    for name in overwritten:
        place = int(re.findall(r"\d+", name)[0])
        if operands[place] not in opaque.owned:
            raise Inseparable("a binding writes to a value that others read")


def _require_fit(type_: Type, values: Sequence[Value]) -> None:
    declared, sizes = list(tensors_in(type_)), reference.Run()
    for tensor, value in zip(declared, values):
        sizes.bind_sizes(tensor, value.shape)
    if [with_sizes(tensor, sizes.sizes) for tensor in declared] != [
        TensorType(v.shape, v.dtype) for v in values
    ]:
        raise Inseparable("a binding's result is not of the type that it declares")


def _nested(type_: Type, values: list[Value]) -> Any:
    """Takes values from the front of the list, and puts them in the tuples of the type."""
    if isinstance(type_, TupleType):
        return tuple(_nested(field, values) for field in type_.fields)
    return values.pop(0)


def undefined(type_: Type) -> Any:
    """A value of which nothing is known. A size that nothing gives is 1."""
    values = []
    for tensor in tensors_in(with_sizes(type_, dict.fromkeys(symbols_of(type_), 1))):
        arrays.check_size(tensor)
        shape: Any = tensor.shape
        values.append(exact(np.ones(shape, dtypes.numpy_dtype(tensor.dtype))).doubting(True, UNDEFINED))
    return _nested(type_, values)
