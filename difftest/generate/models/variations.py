"""Ways to vary a model of one call. Each gives a candidate, which counts only if its framework accepts it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from difftest.base.errors import BadInput
from difftest.edit import edits, models
from difftest.generate import elements
from difftest.generate.choices import Choices
from difftest.generate.models import schemas
from difftest.ir import arrays, dtypes, frameworks
from difftest.ir.case import Case
from difftest.ir.dims import parse_dim
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding, Param
from difftest.ir.types import TensorType
from difftest.ops.op import ANY, POSITIVE
from difftest.oracle import reference

Tests = Mapping[str, Sequence[Case]]


@dataclass(frozen=True)
class Drawing:
    """listed: the ops that the importer has an entry for, if that is known."""

    c: Choices
    tests: Tests
    listed: Collection[str] = ()


def accepted(candidate: Case | None) -> Case | None:
    """The case with its types, if it is a model, its framework runs it, and most of its result is settled."""
    if candidate is None or not models.calls(candidate):
        return None
    try:
        case = reference.retyped(candidate)
    except BadInput:
        return None
    return case if reference.is_vouched_for(case) else None


def sources(case: Case) -> dict[str, Array]:
    """The inputs and the constants."""
    return {**case.inputs[0], **{b.name: b.attrs["value"] for b in case.program.walk() if b.op == "const"}}


def with_sources(case: Case, changed: Mapping[str, Array]) -> Case:
    main = case.program.main
    params = [Param(p.name, arrays.type_of(changed[p.name])) if p.name in changed else p for p in main.params]
    bindings = [
        replace(b, attrs={"value": changed[b.name]}) if b.name in changed else b for b in main.bindings
    ]
    inputs = {name: changed.get(name, array) for name, array in case.inputs[0].items()}
    return edits.with_main(replace(case, inputs=(inputs,)), params=tuple(params), bindings=tuple(bindings))


def as_constants(case: Case, names: Sequence[str]) -> Case:
    main, inputs = case.program.main, dict(case.inputs[0])
    constants = [Binding(name, "const", attrs={"value": inputs.pop(name)}) for name in names]
    params = tuple(param for param in main.params if param.name in inputs)
    return edits.with_main(
        replace(case, inputs=(inputs,)), params=params, bindings=(*constants, *main.bindings)
    )


def _last_call(case: Case) -> Binding:
    return models.calls(case)[-1]


def _first_array(case: Case) -> Array:
    """The first source is the op's data, as a rule."""
    call, given = _last_call(case), sources(case)
    ordered = [given[name] for name in call.args if name in given] or list(given.values())
    return ordered[0] if ordered else np.zeros(())


def _is_a_list(array: Array, case: Case) -> bool:
    """Of axes, sizes or bounds, whose length is no size of the data."""
    return array.ndim < 2 and array.dtype.kind == "i" and array.dtype != _first_array(case).dtype


def _like_the_first(case: Case) -> dict[str, Array]:
    dtype = _first_array(case).dtype
    return {name: array for name, array in sources(case).items() if array.dtype == dtype}


def _converted(array: Array, dtype: str) -> Array:
    if array.dtype.kind == "f" and dtype not in dtypes.FLOATS:
        array = np.nan_to_num(array * (1 if np.abs(array).max(initial=0) > 3 else 3)).clip(-100, 100).round()
    if dtype in dtypes.UNSIGNED:
        array = np.abs(array.astype(np.int64))
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(dtypes.numpy_dtype(dtype))


def _typed_alike(d: Drawing, case: Case) -> dict[str, Array]:
    """One operand, and those that its op's schema gives the same type."""
    given = sources(case)
    name = d.c.pick(list(given))
    group = next((names for names in schemas.type_groups(_last_call(case)) if name in names), [name])
    return {own: given[own] for own in group if own in given}


def other_dtype(d: Drawing, case: Case) -> Case | None:
    """Of all operands that have the first one's, or of a few, which tests promotion."""
    chosen, dtype = _like_the_first(case), d.c.pick(schemas.DTYPES)
    if chosen and d.c.flag(35):
        chosen = _typed_alike(d, case)
        if all(array.dtype.kind == "f" for array in chosen.values()) and d.c.flag():
            dtype = d.c.pick(["float16", "float64"])  # Most ops that take a float take no integer there.
    return with_sources(case, {name: _converted(array, dtype) for name, array in chosen.items()})


def other_values(d: Drawing, case: Case) -> Case | None:
    changed: dict[str, Array] = {}
    for name, array in _like_the_first(case).items():
        style, seed = d.c.pick(elements.ORDINARY_STYLES), (d.c.integer(0, 99), len(changed))
        # What is positive may be a scale or a variance.
        stays_positive = changed and array.size and (array > 0).all()
        domain = POSITIVE if stays_positive else ANY
        if array.dtype.kind == "f" or not changed:
            changed[name] = elements.elements(array.shape, array.dtype.name, domain, style, seed)
    return with_sources(case, changed)


def special_values(d: Drawing, case: Case) -> Case | None:
    """NaN and the like, for an op that works element by element. What another does with them is seldom stated."""
    name, array = next(iter(sources(case).items()), ("", np.zeros(0)))
    if array.dtype.kind != "f" or array.size < 4:
        return None
    special = array.copy()
    special.flat[1] = d.c.pick([np.nan, np.inf, -np.inf, 0.0, 30.0, -30.0, 100.0, -100.0])
    varied = accepted(with_sources(case, {name: special}))
    if varied is None:
        return None
    before, after = reference.expected(case)[0][0], reference.expected(varied)[0][0]
    if not before.shape == after.shape == array.shape:
        return None
    return varied if np.array_equal(np.delete(before.data, 1), np.delete(after.data, 1)) else None


def other_size(d: Drawing, case: Case) -> Case | None:
    """One size of the first operand changes wherever it appears. It may become 0."""
    first = _first_array(case)
    if not first.ndim:
        return None
    old, new = d.c.pick(first.shape), d.c.pick([1, 2, 3, 5, 0, 4, 7])
    changed = {}
    for name, array in sources(case).items():
        if old in array.shape and not _is_a_list(array, case):
            changed[name] = np.resize(array, [new if size == old else size for size in array.shape])
    return with_sources(case, changed)


def other_rank(d: Drawing, case: Case) -> Case | None:
    """Of all operands that have the first one's, or of one operand, which tests broadcasting."""
    rank = _first_array(case).ndim
    chosen = {name: array for name, array in sources(case).items() if array.ndim == rank and array.size}
    chosen = {name: array for name, array in chosen.items() if not _is_a_list(array, case)}
    if chosen and d.c.flag(40):
        chosen = dict([d.c.pick(list(chosen.items()))])
    edit: Callable[[Array], Array] = d.c.pick(
        [
            lambda a: a[0] if a.ndim else a[None],
            lambda a: np.stack([a, np.flip(a)]),
            lambda a: a[..., 0] if a.ndim else a[None],
            lambda a: a.ravel()[0],
            lambda a: a[..., :1] if a.ndim else a[None],
            lambda a: a[..., None],
        ]
    )
    return with_sources(case, {name: np.array(edit(array)) for name, array in chosen.items()})


def other_index(d: Drawing, case: Case) -> Case | None:
    """One element of an operand that holds axes, bounds or indices."""
    first = _first_array(case)
    lists = [(n, a) for n, a in sources(case).items() if a.dtype.kind == "i" and a.size and a is not first]
    if not lists:
        return None
    name, array = d.c.pick(lists)
    changed, place = array.copy(), d.c.integer(0, min(array.size, 99) - 1)
    now = int(array.flat[place])
    if abs(now) < 100:
        changed.flat[place] = d.c.pick([-1, now - first.ndim, 0, now + 1, -now, -2, 1, 20, -20])
    return with_sources(case, {name: changed})


def other_length(d: Drawing, case: Case) -> Case | None:
    """An operand that lists axes, sizes or bounds gains or loses an element."""
    lists = [(name, array) for name, array in sources(case).items() if array.ndim and _is_a_list(array, case)]
    if not lists:
        return None
    name, array = d.c.pick(lists)
    changed = d.c.pick([np.insert(array, 0, 1), array[1:], np.append(array, 1), array[:-1]])
    return with_sources(case, {name: changed.astype(array.dtype)})


def other_attribute(d: Drawing, case: Case) -> Case | None:
    call = _last_call(case)
    operands = {place.partition(".")[0] for place in call.attrs.get(frameworks.OPERANDS, ())}
    free = [a for a in schemas.attributes_of(call) if a.name not in operands]
    free = [a for a in free if a.name in call.attrs or a.kind not in ("other", "tensor")]
    if not free:
        return None
    attribute = d.c.pick(free)
    if attribute.name in call.attrs and not attribute.required and d.c.flag(30):
        return models.without_attr(case, call, attribute.name)
    own = [_last_call(test).attrs for test in d.tests.get(call.op, ())]
    seen = [attrs[attribute.name] for attrs in own if attribute.name in attrs]
    value = schemas.draw(d.c, attribute, _first_array(case).ndim, call.attrs.get(attribute.name), seen)
    return None if value is None else models.with_attr(case, call, attribute.name, value)


def fewer_operands(d: Drawing, case: Case) -> Case | None:
    call = _last_call(case)
    if len(call.args) < 2:
        return None
    return models.without_operand(case, call, d.c.integer(1, len(call.args) - 1))


def other_opset(d: Drawing, case: Case) -> Case | None:
    call = _last_call(case)
    if frameworks.OPSET in call.attrs:
        with contextlib.suppress(BadInput):
            return models.at_opset(case, d.c.pick(models.versions(call)))
    return None


def with_constants(d: Drawing, case: Case) -> Case:
    """Mostly as an exporter would have it: with the data given at run time, and axes, shapes and bounds constant."""
    names = list(case.inputs[0])
    if d.c.flag(25):
        return as_constants(case, [name for name in names if d.c.flag()])
    if frameworks.of_program(case.program) == frameworks.TORCH:
        return case
    return as_constants(case, [name for name in names[1:] if case.inputs[0][name].ndim < 2])


def with_symbol(d: Drawing, case: Case) -> Case | None:
    """One size of the first input is symbolic wherever it appears, unless a constant or an attribute fixes it."""
    params, inputs = case.program.main.params, case.inputs[0]
    shape = inputs[params[0].name].shape if params else ()
    size = shape[0 if d.c.flag(70) else d.c.integer(0, len(shape) - 1)] if shape else 0
    constants = [array for name, array in sources(case).items() if name not in inputs]
    if size < 2 or any(size in array.shape for array in constants):
        return None
    symbolic = []
    for param in params:
        dims = tuple(parse_dim("n0") if own == size else own for own in inputs[param.name].shape)
        symbolic.append(Param(param.name, TensorType(dims, inputs[param.name].dtype.name)))
    return edits.with_main(case, params=tuple(symbolic))


# An attribute has the most to vary, so it is here thrice, and a dtype twice.
VARIATIONS = (
    other_attribute, other_dtype, other_opset, other_values, other_attribute, other_rank, other_size, other_index,
    other_attribute, fewer_operands, special_values, other_length, other_dtype,
)  # fmt: skip
