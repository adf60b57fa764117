"""Reading and writing evenly spaced elements. `ops.indexing` lists these ops as part of its family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import axes_of, axis_of, dims, expect, reshaped, static, whole, with_dim
from difftest.ops.unsized import with_unsized
from difftest.ops.values import Value, rearrange


def _slices(a: Named, rank: int) -> tuple[slice, ...]:
    axes = axes_of(a.axes, rank)
    strides = whole(a.strides or (1,) * len(axes), count=len(axes))
    require(axes and 0 not in strides, "there must be an axis, and no stride may be zero")
    begins, ends = whole(a.begin, count=len(axes)), whole(a.end, count=len(axes))
    cuts = [slice(None)] * rank
    for axis, begin, end, stride in zip(axes, begins, ends, strides):
        cuts[axis] = slice(begin, end, stride)
    return tuple(cuts)


def _in_bounds(shape: Any, axes: Any, begin: Any, end: Any, strides: Any) -> bool:
    if strides and min(strides) <= 0:
        return False
    return all(0 <= lo < hi <= static(shape[i]) for i, lo, hi in zip(axes, begin, end))


def _infer_slice(a: Named, x: TensorType) -> TensorType:
    cuts = _slices(a, x.rank)
    require(
        not a.assume_inbound or _in_bounds(x.shape, a.axes, a.begin, a.end, a.strides),
        "the slice is not in bounds",
    )
    shape = []
    for dim, cut in zip(x.shape, cuts):
        if cut == slice(None):
            shape.append(dim)
        else:
            shape.append(len(range(static(dim))[cut]))
    return reshaped(x, shape)


def _draw_cuts(g: Sampler, sizes: Sequence[int]) -> Any:
    """Begins, ends and strides. Most select something; a few run backwards or off the end."""
    rows = []
    for size in sizes:
        stride = g.pick([1, 1, 2, 3, -1, -2])
        if g.flag(25):
            begin, end = g.integer(-size - 2, size + 2), g.integer(-size - 2, size + 2)
        else:
            first = g.integer(0, max(size - 1, 0))
            last = g.integer(first, max(size - 1, 0))
            if stride > 0:
                begin, end = first, last + 1
            else:
                # The place before `first` is counted from the end, since -1 would mean the last element.
                begin, end = last, first - size - 1
            if size and g.flag(25):  # The same places, counted from the other end.
                begin -= size
                if 0 < end < size:
                    end -= size
        rows.append((begin, end, stride))
    return zip(*rows)


def _sample_slice(g: Sampler) -> Sample:
    x = g.tensor(1, static=True)
    axes = g.axes(x.rank)
    begin, end, strides = _draw_cuts(g, [x.sizes[i] for i in axes])
    attrs = {"axes": axes, "begin": begin, "end": end, "strides": strides if set(strides) != {1} else None}
    return [x], attrs | {"assume_inbound": _in_bounds(x.shape, axes, begin, end, strides) and g.flag()}


def _infer_dynamic_slice(a: Named, x: TensorType, *limits: TensorType) -> TensorType:
    require(len(limits) == 3 and len(a.shape) == x.rank > 0, "expected begin, end, strides and a full shape")
    for limit in limits:
        expect(limit, [x.rank], "int64")
    return reshaped(x, dims(a.shape))


def _dynamic_slice(_: Named, x: Value, *limits: Value) -> Value:
    begin, end, strides = (limit.certain("a limit of a slice").tolist() for limit in limits)
    if 0 in strides:
        raise Undefined("a stride is zero")
    return x.map(lambda v: v[tuple(map(slice, begin, end, strides))])


def _sample_dynamic_slice(g: Sampler) -> Sample:
    x = g.tensor(1, 3, static=True)
    limits = [g.given(np.array(limit, np.int64)) for limit in _draw_cuts(g, x.sizes)]
    return [x, *limits], {"shape": tuple(g.new_symbol() for _ in x.shape)}


def _infer_slice_scatter(a: Named, x: TensorType, source: TensorType) -> TensorType:
    start, end, step = whole([a.start, a.end, a.step], 0)
    require(step and start < end <= static(x.shape[axis_of(a.axis, x.rank)]), "the slice is not in the axis")
    expect(source, with_dim(x.shape, a.axis, len(range(start, end, step))), x.dtype)
    return x


def _slice_scatter(a: Named, x: Value, source: Value) -> Value:
    def move(target: Array, new: Array) -> Array:
        target[with_dim([slice(None)] * target.ndim, a.axis, slice(a.start, a.end, a.step))] = new
        return target

    return rearrange(move, x, source)


def _sample_slice_scatter(g: Sampler) -> Sample:
    x = g.tensor(1, static=True, filled=True)
    axis = g.axis(x.rank)
    start = g.integer(0, x.sizes[axis] - 1)
    end, step = g.integer(start + 1, x.sizes[axis]), g.integer(1, 3)
    source = g.of_type(with_dim(x.shape, axis, len(range(start, end, step))), x.dtype)
    return [x, source], {"start": start, "end": end, "step": step, "axis": axis}


OPS = [
    with_unsized(
        Op(
            "strided_slice",
            _infer_slice,
            lambda a, x: x.map(lambda v: v[_slices(a, v.ndim)]),
            _sample_slice,
            attrs={
                "axes": REQUIRED,
                "begin": REQUIRED,
                "end": REQUIRED,
                "strides": None,
                "assume_inbound": False,
            },
        ),
        lambda attrs: attrs["axes"],
    ),
    Op(
        "dynamic_strided_slice",
        _infer_dynamic_slice,
        _dynamic_slice,
        _sample_dynamic_slice,
        attrs={"shape": REQUIRED},
    ),
    Op(
        "slice_scatter",
        _infer_slice_scatter,
        _slice_scatter,
        _sample_slice_scatter,
        attrs={"start": REQUIRED, "end": REQUIRED, "step": 1, "axis": 0},
    ),
]
