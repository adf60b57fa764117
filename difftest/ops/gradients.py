"""The ops that differentiation writes: markers, and the backward forms of pooling, `take` and the NLL loss."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import FLOATS, INDICES, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, pooling, spatial
from difftest.ops.indexing import in_range
from difftest.ops.op import POSITIVE, Domain, Named, Op, Sample, Sampler
from difftest.ops.shapes import axis_of, expect, index_type, one_of, same, static, whole, with_dim
from difftest.ops.values import UNSETTLED, Value, doubt_of, exact, select

_USUAL_FLOATS = FLOATS[:3]


def _taps(a: Named, sizes: tuple[int, ...]) -> list[Array]:
    """For each axis, the position of each tap of each window."""
    counts, windows = pooling.window_counts(a, sizes), spatial.windows(a, a.pool_size)
    return [np.arange(n)[:, None] * w.stride + np.arange(w.span) - w.before for n, w in zip(counts, windows)]


def _spread_evenly(a: Named, gradient: Value, x: Value) -> Value:
    """Each window's gradient is shared among its taps."""
    members, counted = [], []
    for taps, size, after in zip(_taps(a, x.shape[2:]), x.shape[2:], a.padding[2:]):
        members.append((taps[:, :, None] == np.arange(size)).sum(1))
        counted.append((taps < size + after).sum(1) if a.count_include_pad else members[-1].sum(1))
    shares = bounds.divide(gradient, bounds.cast(exact(np.maximum(np.outer(*counted), 1)), x.dtype))

    def spread(values: Array) -> Array:
        return np.asarray(np.einsum("ncpq,ph,qw->nchw", values, *members, optimize=True))

    return bounds.multilinear(spread, a.pool_size[0] * a.pool_size[1], shares)


def _give_to_the_greatest(a: Named, gradient: Value, x: Value) -> Value:
    """Nothing says which of several equal elements gets a window's gradient."""
    winners, unsure = [], np.zeros(x.shape, bool)
    spans = [[slice(max(t[0], 0), max(t[-1] + 1, 0)) for t in taps] for taps in _taps(a, x.shape[2:])]
    for (p, rows), (q, columns) in product(*map(enumerate, spans)):
        window = x.map(lambda v: v[:, :, rows, columns])  # noqa: B023
        floor = (window.data - window.error).max((2, 3), keepdims=True, initial=-np.inf)
        rivals = window.data + window.error >= floor
        is_odd = (doubt_of(window) > 0) | np.isinf(window.data)
        is_open = (rivals.sum((2, 3), keepdims=True) > 1) | is_odd.any((2, 3), keepdims=True)
        unsure[:, :, rows, columns] |= is_open
        winners.append((p, q, rows, columns, rivals))

    def spread(values: Array) -> Array:
        result = np.zeros(x.shape)
        for p, q, rows, columns, rivals in winners:
            result[:, :, rows, columns] += np.where(rivals, values[:, :, p, q, None, None], 0)
        return result

    return bounds.multilinear(spread, a.pool_size[0] * a.pool_size[1], gradient).doubting(unsure, UNSETTLED)


def _pool_backward(kind: str) -> Op:
    def infer(a: Named, gradient: TensorType, x: TensorType) -> TensorType:
        one_of(a.layout, ("NCHW", "NHWC"))
        require(a.out_layout in (None, a.layout) and a.dilation == (1, 1), "TVM has no kernel for this form")
        batch, channels, sizes = spatial.split(x, a.layout)
        pooled = spatial.join(batch, channels, pooling.window_counts(a, sizes), a.layout, x.dtype)
        expect(gradient, pooled.shape, x.dtype)
        return x

    def evaluate(a: Named, *operands: Value) -> Value:
        backward = _spread_evenly if kind == "avg" else _give_to_the_greatest
        return spatial.relaid(
            backward(a, *(spatial.relaid(v, a.layout, "NCHW") for v in operands)), "NCHW", a.layout
        )

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, 2)
        batch, channels, sizes = spatial.split(x, layout)
        kernel, attrs = spatial.draw_window(g, sizes)
        attrs |= {"pool_size": kernel, "dilation": (1, 1), "ceil_mode": g.flag(30), "layout": layout}
        if kind == "avg":
            attrs["count_include_pad"] = g.flag()
        pooled = spatial.join(batch, channels, pooling.window_counts(Named(**attrs), sizes), layout, x.dtype)
        return [g.of_type(pooled.shape, x.dtype), x], attrs

    attrs: dict[str, Any] = {
        "pool_size": (1, 1),
        **spatial.window_defaults(2),
        "ceil_mode": False,
        "layout": "NCHW",
    }
    if kind == "avg":
        attrs["count_include_pad"] = False
    return Op(f"grad.{kind}_pool2d_backward", infer, evaluate, sample, _USUAL_FLOATS, attrs)


def _infer_take(a: Named, gradient: TensorType, x: TensorType, indices: TensorType) -> TensorType:
    require(len(index_type(indices)) == 1, "TVM has a kernel for a vector of indices only")
    require(a.axis is not None or x.rank == 1, "the axis must be given")
    expect(gradient, with_dim(x.shape, a.axis or 0, *indices.shape), x.dtype)
    return x


def _take(a: Named, gradient: Value, x: Value, indices: Value) -> Value:
    axis = axis_of(a.axis or 0, x.data.ndim)
    index = in_range(indices, x.shape[axis])

    def scattered(values: Array) -> Array:
        result = np.zeros(x.shape)
        np.add.at(np.moveaxis(result, axis, 0), index, np.moveaxis(values, axis, 0))
        return result

    return bounds.multilinear(scattered, len(index), gradient)


def _sample_take(g: Sampler) -> Sample:
    x = g.tensor(1, 4, static=True, filled=True)
    axis, count = g.axis(x.rank), g.integer(1, 4)
    indices = g.of_type((count,), g.pick(INDICES), Domain(0, x.sizes[axis] - 1))
    gradient = g.of_type(with_dim(x.shape, axis, count), x.dtype)
    return [gradient, x, indices], {"axis": None if x.rank == 1 and g.flag() else axis}


def _infer_nll(
    a: Named, gradient: TensorType, x: TensorType, targets: TensorType, weights: TensorType | None = None
) -> TensorType:
    require(x.rank >= 2 and index_type(targets) == x.shape[:1] + x.shape[2:], "the targets do not fit")
    if weights:
        expect(weights, [static(x.shape[1])], x.dtype)
    whole([a.ignore_index])
    expect(gradient, targets.shape if one_of(a.reduction, ("mean", "sum", "none")) == "none" else (), x.dtype)
    return x


def _nll(a: Named, gradient: Value, x: Value, targets: Value, weights: Value | None = None) -> Value:
    weights = weights or exact(np.ones(x.shape[1]), x.dtype)
    index, zero = in_range(targets, x.shape[1]), exact(0, x.dtype)
    weight = select(index == a.ignore_index, zero, weights.map(lambda v: v[index]))
    if a.reduction == "mean":
        gradient = bounds.divide(gradient, bounds.total(weight, tuple(range(index.ndim)), False))
    slope = bounds.times(bounds.multiply(weight, gradient), -1).map(lambda v: v[:, None])
    classes = np.arange(x.shape[1]).reshape(-1, *(1,) * (index.ndim - 1))
    return select(index[:, None] == classes, slope, zero)


def _sample_nll(g: Sampler) -> Sample:
    x = g.tensor(2, 4, static=True, filled=True)
    targets = g.of_type(x.shape[:1] + x.shape[2:], g.pick(INDICES), Domain(0, x.sizes[1] - 1))
    attrs = {"reduction": g.pick(["mean", "sum", "none"]), "ignore_index": g.pick([-100, 0, 1])}
    operands = [g.of_type(targets.shape if attrs["reduction"] == "none" else (), x.dtype), x, targets]
    if g.flag(70):
        operands.append(g.of_type(x.shape[1:2], x.dtype, POSITIVE))
    return operands, attrs


def _marker(name: str) -> Op:
    return Op(f"grad.{name}", same, lambda _, x: x, lambda g: ([g.tensor()], {}))


OPS = [
    _marker("no_grad"),
    _marker("start_checkpoint"),
    _marker("end_checkpoint"),
    _pool_backward("max"),
    _pool_backward("avg"),
    Op("grad.take_backward", _infer_take, _take, _sample_take, _USUAL_FLOATS, {"axis": None}),
    Op(
        "grad.nll_loss_backward",
        _infer_nll,
        _nll,
        _sample_nll,
        _USUAL_FLOATS,
        {"reduction": "mean", "ignore_index": -100},
    ),
]
