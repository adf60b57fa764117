"""Gathering and scattering: ops that are given the places of elements in a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dtypes import INDICES, INTS, NUMBERS, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, slicing
from difftest.ops.op import ANY, REQUIRED, Domain, Named, Op, Operand, Sample, Sampler
from difftest.ops.shapes import (
    axes_of,
    axis_of,
    broadcast,
    expect,
    index_type,
    one_of,
    real,
    reshaped,
    static,
    whole,
    with_dim,
)
from difftest.ops.values import Value, literal, rearrange, select


def in_range(indices: Value, size: Any) -> Array:
    index = indices.certain("an index")
    if ((index < 0) | (index >= size)).any():
        raise Undefined("an index is out of range")
    return index.astype(np.intp)


def _indices(g: Sampler, shape: Any, size: int) -> Operand:
    return g.of_type(shape, g.pick(INDICES), Domain(0, size - 1))


def _coordinates(g: Sampler, shape: Any, sizes: Sequence[int]) -> Operand:
    """Indices with one coordinate for each of `sizes` along their last axis."""
    rows = []
    for _ in range(math.prod(shape)):
        rows.append([g.integer(0, size - 1) for size in sizes])
    return g.given(np.array(rows, np.int64).reshape(*shape, len(sizes)))


def _infer_take(a: Named, x: TensorType, indices: TensorType) -> TensorType:
    one_of(a.mode, ("fast", "clip", "wrap"))
    require(a.axis is not None or x.rank == 1, "only a vector needs no axis")
    return reshaped(x, with_dim(x.shape, a.axis or 0, *index_type(indices)))


def _take(a: Named, x: Value, indices: Value) -> Value:
    size = x.shape[a.axis or 0]
    if a.mode != "fast" and size:
        index = indices.certain("an index").astype(object)
        index = np.asarray(index % size if a.mode == "wrap" else np.clip(index, 0, size - 1), np.intp)
    else:
        index = in_range(indices, size)
    return x.take(index, a.axis or 0)


def _sample_take(g: Sampler) -> Sample:
    mode = g.pick(["fast", "clip", "wrap"])
    x = g.tensor(1, 4, filled=True)
    axis = g.axis(x.rank)
    size = x.shape[axis]
    if mode != "fast":
        domain = ANY
    elif isinstance(size, int):
        domain = Domain(0, size - 1)
    else:
        domain = Domain(0, 0)
    indices = g.of_type(g.shape(0, 2), g.dtype(INTS) if g.flag(20) else g.pick(INDICES), domain)
    return [x, indices], {"axis": None if x.rank == 1 and g.flag() else axis, "mode": mode}


def _infer_elements(a: Named, x: TensorType, indices: TensorType) -> TensorType:
    require(
        with_dim(index_type(indices), a.axis) == with_dim(x.shape, a.axis), "the shapes differ off the axis"
    )
    return reshaped(x, indices.shape)


def _gather_elements(a: Named, x: Value, indices: Value) -> Value:
    index = in_range(indices, x.shape[a.axis])
    return x.map(lambda v: np.take_along_axis(v, index, a.axis))


def _sample_elements(g: Sampler, scatter: bool = False) -> Sample:
    x = g.tensor(1, 4, static=True, filled=True)
    axis = g.axis(x.rank)
    indices = _indices(g, with_dim(x.shape, axis, g.integer(1, 3)), x.sizes[axis])
    if not scatter:
        return [x, indices], {"axis": axis}
    updates = g.of_type(indices.shape, x.dtype)
    return [x, indices, updates], {"axis": axis, "reduction": g.pick(list(_COMBINE))}


def _infer_nd(x: TensorType, indices: TensorType, batch: int = 0) -> TensorType:
    require(
        indices.dtype == "int64" and indices.rank > max(batch, 1),
        "the indices must be int64, of rank 2 or more",
    )
    depth = static(indices.shape[-1])
    require(
        1 <= depth <= x.rank - batch and indices.shape[:batch] == x.shape[:batch], "the indices do not fit"
    )
    return reshaped(x, indices.shape[:-1] + x.shape[batch + depth :])


def _gather_nd(x: Value, indices: Value, batch: int = 0) -> Any:
    """The NumPy index that `gather_nd` stands for."""
    index = in_range(indices, np.array(x.shape[batch : batch + indices.shape[-1]]))
    batch_index = np.indices(index.shape[:-1], sparse=True)[:batch]
    return (*batch_index, *np.moveaxis(index, -1, 0))


def _sample_nd(g: Sampler, scatter: bool = False) -> Sample:
    x = g.tensor(1, 4, static=True, filled=True)
    batch = 0
    # Each coordinate is drawn by itself, so a long batch would take very many draws.
    if not scatter and x.rank > 1 and x.sizes[0] < 9 and g.flag(30):
        batch = 1
    depth = g.integer(1, x.rank - batch)
    rows = x.shape[:batch] + tuple(g.integer(1, 2) for _ in range(g.integer(1, 2)))
    indices = _coordinates(g, rows, x.sizes[batch : batch + depth])
    if not scatter:
        return [x, indices], {"batch_dims": batch}
    return [x, indices, g.of_type(rows + x.shape[depth:], x.dtype)], {"reduction": g.pick(list(_COMBINE))}


_COMBINE: dict[str, Any] = {
    "update": lambda old, new: new,
    "add": bounds.add,
    "mul": bounds.multiply,
    "max": lambda a, b: bounds.monotone(np.maximum, a, b),
    "min": lambda a, b: bounds.monotone(np.minimum, a, b),
}


def _overwritten(vector: Value, places: Array, new: Value) -> Value:
    def move(target: Array, source: Array) -> Array:
        target[places] = source
        return target

    return rearrange(move, vector, new)


def _scatter(x: Value, locate: Any, updates: Value, reduction: str) -> Value:
    """`locate` gathers, from an array shaped like `x`, the element that each update goes to."""
    targets = np.asarray(locate(np.arange(x.data.size).reshape(x.shape))).ravel()
    result, flat, waiting = x.map(np.ravel), updates.map(np.ravel), np.arange(targets.size)
    while waiting.size:
        # One round applies the first waiting update of each target.
        places, first = np.unique(targets[waiting], return_index=True)
        combined = _COMBINE[reduction](result.take(places, 0), flat.take(waiting[first], 0))
        result = _overwritten(result, places, combined)
        waiting = np.delete(waiting, first)
    if reduction == "update":
        # Of several updates to one element, any may be the last.
        result = result.doubting(np.bincount(targets, minlength=x.data.size) > 1)
    return result.map(lambda v: v.reshape(x.shape))


def _infer_scatter(reduction: str, x: TensorType, gathered: TensorType, updates: TensorType) -> TensorType:
    one_of(reduction, list(_COMBINE))
    expect(updates, gathered.shape, x.dtype)
    return x


def _scatter_elements(a: Named, x: Value, indices: Value, updates: Value) -> Value:
    index = in_range(indices, x.shape[a.axis])
    return _scatter(x, lambda v: np.take_along_axis(v, index, a.axis), updates, a.reduction)


def _infer_index(_: object, x: TensorType, *indices: TensorType) -> TensorType:
    require(1 <= len(indices) <= x.rank, "there must be one index tensor for each of the first axes")
    return reshaped(x, broadcast(*map(index_type, indices)) + x.shape[len(indices) :])


def _index(x: Value, indices: Sequence[Value]) -> tuple[Array, ...]:
    return tuple(in_range(index, size) for index, size in zip(indices, x.shape))


def _sample_index(g: Sampler) -> Sample:
    x = g.tensor(1, 4, static=True, filled=True)
    shape = g.shape(1, 2, static=True)
    sizes = x.sizes[: g.integer(1, x.rank)]
    operands = [x]
    for size in sizes:
        own_shape = shape[1:] if g.flag(25) else shape  # The shorter one is broadcast.
        operands.append(_indices(g, own_shape, size))
    return operands, {}


def _infer_put(a: Named, x: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:
    require(
        len(indices) == x.rank and all(i.shape == updates.shape for i in indices), "the indices do not fit"
    )
    require(updates.rank == 1, "the updates must be a vector")
    return _infer_scatter("add", x, _infer_index(a, x, *indices), updates)


def _put(a: Named, x: Value, updates: Value, *indices: Value) -> Value:
    return _scatter(x, lambda v: v[_index(x, indices)], updates, "add" if a.accumulate else "update")


def _sample_put(g: Sampler) -> Sample:
    x = g.tensor(1, 3, static=True, filled=True)
    shape = (g.integer(1, 3),)
    indices = [_indices(g, shape, size) for size in x.sizes]
    return [x, g.of_type(shape, x.dtype), *indices], {"accumulate": g.flag()}


def _infer_one_hot(a: Named, x: TensorType) -> TensorType:
    real(a.on_value, a.off_value)
    require(type(a.on_value) is type(a.off_value), "the two values must be both integers or both floats")
    axis = axis_of(a.axis, x.rank + 1)
    require(a.axis >= -1, "only -1 may count from the end")
    dtype = "int64" if type(a.on_value) is int else "float32"
    return TensorType((*x.shape[:axis], *whole([a.depth], 1), *x.shape[axis:]), dtype)


def _one_hot(a: Named, x: Value) -> Value:
    dtype = "int64" if type(a.on_value) is int else "float32"
    hot = select(
        x.data[..., None] == np.arange(a.depth), literal(a.on_value, dtype), literal(a.off_value, dtype)
    )
    outside = (x.data < 0) | (x.data >= a.depth) | (x.doubt > 0)
    return hot.doubting(outside[..., None]).map(lambda v: np.moveaxis(v, -1, a.axis))


def _sample_one_hot(g: Sampler) -> Sample:
    depth = g.integer(1, 5)
    x = g.tensor(0, 3, domain=Domain(0, depth - 1))
    on, off = g.pick([(1.0, 0.0), (1, 0), (2.5, -1.0), (-3, 7)])
    return [x], {"on_value": on, "off_value": off, "depth": depth, "axis": g.integer(-1, x.rank)}


def _infer_reverse(a: Named, x: TensorType, lengths: TensorType) -> TensorType:
    _, batch = axes_of((a.seq_axis, a.batch_axis), x.rank)
    require(index_type(lengths) == (x.shape[batch],), "there must be one length for each batch element")
    return x


def _reverse(a: Named, x: Value, lengths: Value) -> Value:
    size = x.shape[a.seq_axis]
    length = in_range(lengths, size + 1)[:, None]
    steps = np.arange(size)
    rows = np.arange(len(length))[:, None]
    index = rows, np.where(steps < length, length - 1 - steps, steps)
    axes = (a.batch_axis, a.seq_axis)
    return x.map(lambda v: np.moveaxis(np.moveaxis(v, axes, (0, 1))[index], (0, 1), axes))


def _sample_reverse(g: Sampler) -> Sample:
    x = g.tensor(2, 4, static=True, filled=True)
    batch, sequence = [g.either_end(i, x.rank, 20) for i in g.shuffled(range(x.rank))[:2]]
    lengths = g.of_type((x.shape[batch],), g.pick(INDICES), Domain(1, x.sizes[sequence]))
    return [x, lengths], {"seq_axis": sequence, "batch_axis": batch}


OPS = [
    Op("take", _infer_take, _take, _sample_take, attrs={"axis": None, "mode": "fast"}),
    *slicing.OPS,
    Op("gather_elements", _infer_elements, _gather_elements, _sample_elements, attrs={"axis": 0}),
    Op(
        "gather_nd",
        lambda a, x, indices: _infer_nd(x, indices, *whole([a.batch_dims], 0)),
        lambda a, x, indices: x.map(lambda v: v[_gather_nd(x, indices, a.batch_dims)]),
        _sample_nd,
        attrs={"batch_dims": 0},
    ),
    Op(
        "scatter_elements",
        lambda a, x, indices, updates: _infer_scatter(
            a.reduction, x, _infer_elements(a, x, indices), updates
        ),
        _scatter_elements,
        lambda g: _sample_elements(g, True),
        NUMBERS,
        {"axis": 0, "reduction": "update"},
    ),
    Op(
        "scatter_nd",
        lambda a, x, indices, updates: _infer_scatter(a.reduction, x, _infer_nd(x, indices), updates),
        lambda a, x, indices, updates: _scatter(x, lambda v: v[_gather_nd(x, indices)], updates, a.reduction),
        lambda g: _sample_nd(g, True),
        NUMBERS,
        {"reduction": "update"},
    ),
    Op(
        "index_tensor",
        _infer_index,
        lambda _, x, *indices: x.map(lambda v: v[_index(x, indices)]),
        _sample_index,
    ),
    Op("index_put", _infer_put, _put, _sample_put, NUMBERS, {"accumulate": False}),
    Op(
        "one_hot",
        _infer_one_hot,
        _one_hot,
        _sample_one_hot,
        INTS,
        {"on_value": 1.0, "off_value": 0.0, "depth": REQUIRED, "axis": -1},
    ),
    Op("reverse_sequence", _infer_reverse, _reverse, _sample_reverse, attrs={"seq_axis": 1, "batch_axis": 0}),
]
