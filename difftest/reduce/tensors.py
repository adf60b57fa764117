"""Reduction passes over attributes, dtypes, shapes and values. Each yields candidates, boldest first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.edit import edits
from difftest.ir import arrays, dtypes, frameworks
from difftest.ir.case import Case
from difftest.ir.dims import symbol, volume
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding, Block, Param
from difftest.ir.types import TensorType, TupleType, Type, symbols_of
from difftest.ops.registry import OPS, unusual_attrs
from difftest.reduce.problem import Candidates, plain_values

ArrayEdit = Callable[[Array], Array]


def _with_attrs(case: Case, changes: Mapping[str, Mapping[str, Any]]) -> Case:
    def edit(b: Binding) -> Binding:
        return replace(b, attrs={**b.attrs, **changes[b.name]}) if b.name in changes else b

    return replace(case, program=case.program.map(edit))


def _nearer_zero(value: Any, rank: int) -> Iterator[Any]:
    if type(value) is int:
        yield from dict.fromkeys((0, 1, value + rank) if value < 0 else (0, 1, value // 2))
    elif isinstance(value, tuple) and value and all(type(n) is int for n in value):
        yield from ((n,) * len(value) for n in (0, 1))
        yield tuple(n + rank if n < 0 else n for n in value)
        yield from (value[:i] + value[i + 1 :] for i in range(len(value)))


def reset_attrs(case: Case) -> Candidates:
    ops = [b for b in case.program.walk() if b.op in OPS]
    defaults = {b.name: {key: OPS[b.op].attrs[key] for key in unusual_attrs(b)} for b in ops}
    yield _with_attrs(case, defaults)
    for b in ops:
        for key, default in defaults[b.name].items():
            yield _with_attrs(case, {b.name: {key: default}})


def shrink_attrs(case: Case) -> Candidates:
    types = case.program.types()
    for b in case.program.walk():
        rank = getattr(types[b.args[0]], "rank", 0) if b.args else 0
        if b.op in OPS:
            for key, value in b.attrs.items():
                for smaller in _nearer_zero(value, rank):
                    yield _with_attrs(case, {b.name: {key: smaller}})
        if b.op in ("concat", "stack", "meshgrid", "index_tensor", "list") and len(b.args) > 1:
            fewer = replace(b, args=b.args[:-1])
            yield replace(case, program=case.program.map(lambda other: fewer if other is b else other))  # noqa: B023


def _sources(case: Case) -> dict[str, Array]:
    """The inputs of the first set, and the constants."""
    return {**case.inputs[0], **{b.name: b.attrs["value"] for b in case.program.walk() if b.op == "const"}}


def _edited(case: Case, edit: ArrayEdit, only: str | None = None) -> Case:
    """Apply the edit to one input or constant, or to all of them and to the types and shapes stated."""

    def retype(type_: Type) -> Type:
        if isinstance(type_, TupleType):
            return TupleType(tuple(map(retype, type_.fields)))
        if not isinstance(type_, TensorType):
            return type_
        # A symbolic dimension keeps its place, as long as the rank does.
        sizes = [dim if isinstance(dim, int) else 1 for dim in type_.shape]
        new = arrays.type_of(edit(np.zeros(sizes, dtypes.numpy_dtype(type_.dtype))))
        if new.rank != type_.rank:
            return new
        return TensorType(
            tuple(n if isinstance(d, int) else d for d, n in zip(type_.shape, new.shape)), new.dtype
        )

    def block(b: Block) -> Block:
        return replace(
            b, params=tuple(Param(p.name, retype(p.type)) if only in (None, p.name) else p for p in b.params)
        )

    def binding(b: Binding) -> Binding:
        attrs = dict(b.attrs)
        if b.op == "const" and only in (None, b.name):
            attrs["value"] = edit(attrs["value"])
        elif only is None:
            if "shape" in attrs and b.op in OPS:
                attrs["shape"] = retype(TensorType(attrs["shape"], "float32")).shape  # type: ignore[union-attr]
            for key in ("dtype", "out_dtype"):
                if attrs.get(key) in dtypes.ALL:
                    attrs[key] = retype(TensorType((), attrs[key])).dtype  # type: ignore[union-attr]
        return replace(b, attrs=attrs, blocks=tuple(map(block, b.blocks)))

    program = case.program.map(binding).map_bodies(block)
    if only is None:
        program = replace(
            program, functions=tuple(replace(f, result_type=retype(f.result_type)) for f in program.functions)
        )
    inputs = tuple(
        {n: edit(a) if only in (None, n) else a for n, a in values.items()} for values in case.inputs
    )
    return Case(program, inputs, case.spec)


def _converting(old: str, new: str) -> ArrayEdit:
    def convert(array: Array) -> Array:
        with np.errstate(all="ignore"):
            return array.astype(dtypes.numpy_dtype(new)) if array.dtype.name == old else array

    return convert


def simplify_dtypes(case: Case) -> Candidates:
    present = {t.dtype for t in case.program.types().values() if isinstance(t, TensorType)}
    for old in sorted(present):
        for new in ("float32", "int32") if old not in dtypes.FLOATS else ("float32",):
            yield _edited(case, _converting(old, new)) if new != old else None
    for name, array in _sources(case).items():
        yield _edited(case, _converting(array.dtype.name, "float32"), name)
    for b in case.program.walk():
        for key in ("dtype", "out_dtype"):
            if b.attrs.get(key):
                yield _with_attrs(case, {b.name: {key: "float32"}})


def _resizing(new_size: Callable[[int], int], axis: int | None = None, tail: bool = False) -> ArrayEdit:
    def resize(array: Array) -> Array:
        shape = [new_size(n) if axis in (None, i) else n for i, n in enumerate(array.shape)]
        if any(new > old for new, old in zip(shape, array.shape)):
            return plain_values(tuple(shape), array.dtype.name, 1)
        if tail:
            return np.asarray(array[tuple(slice(old - new, None) for new, old in zip(shape, array.shape))])
        return np.asarray(array[tuple(slice(new) for new in shape)])

    return resize


def _replacing_size(old: int, new: int) -> Callable[[int], int]:
    return lambda size: new if size == old else size


def _flattening(array: Array) -> Array:
    return array.reshape(-1)[:2] if array.ndim else array


def _dropping(axis: int, rank: int) -> ArrayEdit:
    def drop(array: Array) -> Array:
        if array.ndim < rank:
            return array
        return array.take(0, axis) if array.shape[axis] else array.sum(axis, array.dtype)

    return drop


def _reshapes_mended(case: Case) -> Case:
    """A reshape of an input follows it to its new size."""
    sizes = {name: array.size for name, array in _sources(case).items()}
    changes = {}
    for b in case.program.walk():
        if b.op == "reshape" and b.args[0] in sizes and volume(b.attrs["shape"]) != sizes[b.args[0]]:
            changes[b.name] = {"shape": (sizes[b.args[0]],)}
    return _with_attrs(case, changes)


def shrink_shapes(case: Case) -> Candidates:
    sources = _sources(case)
    rank = max((array.ndim for array in sources.values()), default=0)
    whole: list[ArrayEdit] = [
        lambda a: a if a.ndim else a.reshape(1),
        _resizing(lambda n: n or 2),
        _flattening,
        _resizing(lambda n: min(n, 1)),
        _resizing(lambda n: min(n, 2)),
        *(_dropping(axis, rank) for axis in (0, -1) if rank > 1),
    ]
    for size in sorted({n for array in sources.values() for n in array.shape if n > 1}, reverse=True):
        half, a_little_less = math.ceil(size / 2), size - max(size // 8, 1)
        for new, tail in dict.fromkeys([(1, False), (half, False), (half, True), (a_little_less, False)]):
            whole.append(_resizing(_replacing_size(size, new), tail=tail))
    yield from (_reshapes_mended(_edited(case, edit)) for edit in whole)
    for name, array in sources.items():
        if array.ndim == 0:
            yield _edited(case, lambda a: a.reshape(1), name)
        for axis, size in enumerate(array.shape):
            if array.ndim > 1 and (size != 0 or array.shape.count(0) > 1):
                yield _edited(case, _dropping(axis, 0), name)
            if size > 1:
                yield _edited(case, _resizing(lambda _: 1, axis), name)


def _with_params(case: Case, types: Mapping[str, TensorType], edit: Callable[[str, Array], Array]) -> Case:
    params = tuple(Param(p.name, types.get(p.name, p.type)) for p in case.program.main.params)
    inputs = tuple({n: edit(n, a) if n in types else a for n, a in values.items()} for values in case.inputs)
    return edits.with_main(replace(case, inputs=inputs), params=params)


def _with_one_symbol(case: Case, types: Mapping[str, TensorType], size: int) -> Case:
    """Each size such as `4*n + m` becomes `n`. A parameter that was there only to bind a symbol can then go."""
    plain = symbol(min(name for type_ in types.values() for name in symbols_of(type_)))
    plainer = {
        name: replace(type_, shape=tuple(dim if isinstance(dim, int) else plain for dim in type_.shape))
        for name, type_ in types.items()
    }

    def resize(name: str, array: Array) -> Array:
        return np.resize(array, [dim if isinstance(dim, int) else size for dim in types[name].shape])

    return edits.pruned(_with_params(case, plainer, resize))


def simplify_symbols(case: Case) -> Candidates:
    """For a failure that needs a symbol, which the other passes would lose or could not resize."""
    params = case.program.main.params
    types = {p.name: p.type for p in params if isinstance(p.type, TensorType) and not p.type.is_static}
    if not types or frameworks.of_program(case.program):
        return
    yield from (_with_one_symbol(case, types, size) for size in (1, 2))
    for name, type_ in types.items():
        for axis in range(type_.rank):
            lower = replace(type_, shape=type_.shape[:axis] + type_.shape[axis + 1 :])
            if not lower.is_static:
                drop = _dropping(axis, 0)
                yield _with_params(case, {name: lower}, lambda _, array: drop(array))  # noqa: B023


def _filling(level: int) -> ArrayEdit:
    return lambda array: plain_values(array.shape, array.dtype.name, level)


def simplify_values(case: Case) -> Candidates:
    yield from (_edited(case, _filling(level)) for level in range(3))
    for name, array in _sources(case).items():
        if array.size > 4:
            yield from (_edited(case, _filling(level), name) for level in (1, 2))
