"""Sorting and searching."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dims import volume
from difftest.ir.dtypes import ALL, FLOATS, INDICES, NUMBERS, numpy_dtype
from difftest.ir.types import TensorType, TupleType, Type
from difftest.ops.bounds import monotone, stepwise
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.reductions import flat_unless, reduced
from difftest.ops.shapes import axis_of, common_dtype, dims, one_of, reshaped, static, whole, with_dim
from difftest.ops.values import UNSETTLED, Value, doubt_of, exact, make, worst


def _sorted(x: Value, axis: int, descending: bool) -> Value:
    def sort(v: Any) -> Any:
        return np.flip(np.sort(v, axis), axis) if descending else np.sort(v, axis)

    return monotone(sort, x, doubt=worst(doubt_of(x), axis, True))


def _order(x: Value, axis: int, descending: bool, dtype: str) -> Value:
    """TVM does not promise a stable sort, so the order of equal elements is unsettled."""
    x = x.map(lambda v: np.moveaxis(v, axis, -1))
    keys = x.data
    if descending:
        keys = -keys if x.is_float else ~keys  # Unlike negation, `~` reverses the order of all integers.
    index = np.argsort(keys, -1, kind="stable")
    ranked = np.take_along_axis(x.data, index, -1)
    result = make(dtype, index, doubt=worst(doubt_of(x), -1, True))
    if x.shape[-1] > 1:
        slack = 2 * x.error.max(-1, keepdims=True)
        edges = [(0, 0)] * (x.data.ndim - 1)
        tie = ranked[..., 1:] == ranked[..., :-1]
        near = (slack > 0) & (np.abs(np.diff(ranked.astype(np.float64))) <= slack)
        # Each mask has one entry for each pair of neighbours, and both of a pair are in doubt.
        for side in ((0, 1), (1, 0)):
            result = result.doubting(np.pad(tie, [*edges, side]), UNSETTLED)
            result = result.doubting(np.pad(near, [*edges, side]))
    return replace(result.map(lambda v: np.moveaxis(v, -1, axis)), extent=x.shape[-1])


def _infer_sort(a: Named, x: TensorType) -> TensorType:
    axis_of(a.axis, x.rank)
    return replace(x, dtype=one_of(a.dtype, INDICES)) if hasattr(a, "dtype") else x


def _sample_sort(g: Sampler, **attrs: Any) -> Sample:
    x = g.tensor(1)
    return [x], {"axis": g.axis(x.rank), "descending": g.flag(), **attrs}


def _part(a: Named, values: Any, indices: Any, both: Any) -> Any:
    return {"values": values, "indices": indices, "both": both((values, indices))}[a.ret_type]


def _infer_topk(a: Named, x: TensorType) -> Any:
    one_of(a.ret_type, ("both", "values", "indices"))
    require(whole([a.k], 1)[0] <= static(x.shape[axis_of(a.axis, x.rank)]), "k is larger than the axis")
    values = reshaped(x, with_dim(x.shape, a.axis, a.k))
    return _part(a, values, replace(values, dtype=one_of(a.dtype, INDICES)), TupleType)


def _topk(a: Named, x: Value) -> Any:
    values = _sorted(x, a.axis, a.largest).take(range(a.k), a.axis)
    indices = _order(x, a.axis, a.largest, a.dtype).take(range(a.k), a.axis)
    return _part(a, values, replace(indices, extent=x.shape[a.axis]), tuple)


def _sample_topk(g: Sampler) -> Sample:
    x = g.tensor(1, static=True, filled=True)
    axis = g.axis(x.rank)
    attrs = {"k": g.integer(1, min(x.sizes[axis], 8)), "axis": axis, "largest": not g.flag()}
    return [x], attrs | {"ret_type": g.pick(["values", "indices", "both"]), "dtype": g.pick(INDICES)}


def _infer_median(a: Named, x: TensorType) -> Type:
    require(a.axis is None or len(a.axis) == 1, "a median is over one axis or over all")
    values = reduced(x, a.axis, a.keepdims, True)
    return values if a.axis is None else TupleType((values, replace(values, dtype="int64")))


def _median(a: Named, x: Value) -> Any:
    """The lower of the two middle elements, and along one axis its index too."""
    shape = reduced(TensorType(x.shape, x.dtype), a.axis, a.keepdims, True).shape
    x, axis = flat_unless(x, None if a.axis is None else a.axis[0])

    def middle(ranked: Value) -> Value:
        return ranked.map(lambda v: v.take((x.shape[axis] - 1) // 2, axis).reshape(shape))

    values = middle(_sorted(x, axis, False))
    if a.axis is None:
        return values
    index = middle(_order(x, axis, False, "int64"))
    return values, replace(index, extent=x.shape[axis])


def _sample_median(g: Sampler) -> Sample:
    x = g.tensor(1, filled=True)
    return [x], {"axis": (g.axis(x.rank),) if g.flag() else None, "keepdims": g.flag()}


def _infer_bucketize(a: Named, x: TensorType, boundaries: TensorType) -> TensorType:
    common_dtype(x, boundaries)
    require(boundaries.rank == 1, "the boundaries must be a vector")
    return replace(x, dtype="int32" if a.out_int32 else "int64")


def _bucketize(a: Named, x: Value, boundaries: Value) -> Value:
    edges = boundaries.certain("a boundary")
    if not (edges[1:] > edges[:-1]).all() or np.isnan(edges).any():
        raise Undefined("the boundaries do not rise")
    side: Any = "right" if a.right else "left"
    found = stepwise(lambda v: np.searchsorted(edges, v, side), x, "int32" if a.out_int32 else "int64")
    return replace(found, extent=edges.size + 1)


def _sample_bucketize(g: Sampler) -> Sample:
    x = g.tensor()
    edges = np.cumsum([g.integer(1, 2) for _ in range(g.integer(1, 4))]) - 1
    return [x, g.given(edges.astype(numpy_dtype(x.dtype)))], {"out_int32": g.flag(), "right": g.flag()}


def _elements(x: Value) -> Any:
    """The data of an operand that decides the size of the result."""
    if x.is_float and np.isnan(x.data).any():
        raise Undefined("the size of the result depends on how NaN is treated")
    return x.certain("the size of the result")


def _asked_for(a: Named, values: Any, extras: Any, both: Any) -> Any:
    flags = (a.return_index, a.return_inverse, a.return_counts)
    wanted = [extra for extra, flag in zip(extras, flags) if flag]
    return both((values, *wanted)) if wanted else values


def _infer_unique(a: Named, x: TensorType) -> Any:
    count = dims([a.count])
    values = reshaped(x, count if a.axis is None else with_dim(x.shape, a.axis, *count))
    length = volume(x.shape) if a.axis is None else x.shape[a.axis]
    return _asked_for(
        a, values, [TensorType(shape, "int64") for shape in (count, (length,), count)], TupleType
    )


def _unique(a: Named, x: Value) -> Any:
    """Unsorted, the values come in the order in which they first appear."""
    values, first, inverse, counts = np.unique(_elements(x), True, True, True, a.axis)
    order = np.arange(first.size) if a.sorted else np.argsort(first)
    extras = (first[order], np.argsort(order)[inverse.ravel()], counts[order])
    return _asked_for(
        a, exact(values.take(order, a.axis or 0), x.dtype), [exact(e, "int64") for e in extras], tuple
    )


def _sample_unique(g: Sampler) -> Sample:
    x = g.tensor(1)
    attrs = {
        "count": g.new_symbol(),
        "sorted": not g.flag(25),
        "axis": g.axis(x.rank) if g.flag(20) else None,
    }
    return [x], attrs | {flag: g.flag(15) for flag in _UNIQUE_EXTRAS}


def _infer_nonzero(a: Named, x: TensorType) -> TensorType:
    require(x.rank, "the operand must have an axis")
    return TensorType((x.rank, *dims([a.count])), "int64")


_UNIQUE_EXTRAS = ("return_index", "return_inverse", "return_counts")
_SORT = {"axis": -1, "descending": False}

OPS = [
    Op("sort", _infer_sort, lambda a, x: _sorted(x, a.axis, a.descending), _sample_sort, NUMBERS, _SORT),
    Op(
        "argsort",
        _infer_sort,
        lambda a, x: _order(x, a.axis, a.descending, a.dtype),
        lambda g: _sample_sort(g, dtype=g.pick(INDICES)),
        NUMBERS,
        _SORT | {"dtype": "int32"},
    ),
    Op(
        "topk",
        _infer_topk,
        _topk,
        _sample_topk,
        NUMBERS,
        {"k": 1, "axis": -1, "ret_type": "both", "largest": True, "dtype": "int32"},
    ),
    Op("median", _infer_median, _median, _sample_median, FLOATS, {"axis": None, "keepdims": False}),
    Op(
        "bucketize",
        _infer_bucketize,
        _bucketize,
        _sample_bucketize,
        NUMBERS,
        {"out_int32": False, "right": False},
    ),
    # `count` names the dimension that depends on the data.
    Op(
        "unique",
        _infer_unique,
        _unique,
        _sample_unique,
        NUMBERS,
        {"count": REQUIRED, "sorted": True, "axis": None, **dict.fromkeys(_UNIQUE_EXTRAS, False)},
    ),
    Op(
        "nonzero",
        _infer_nonzero,
        lambda _, x: exact(np.array(np.nonzero(_elements(x))), "int64"),
        lambda g: ([g.tensor(1)], {"count": g.new_symbol()}),
        ALL,
        {"count": REQUIRED},
    ),
]
