"""Maximum, average and adaptive pooling, over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import NUMBERS, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, spatial
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import whole
from difftest.ops.unsized import with_unsized
from difftest.ops.values import UNSETTLED, Value, exact, make, select


def _counts(a: Named, sizes: Sequence[int]) -> list[int]:
    counts = []
    for size, (stride, _, span, lo, hi) in zip(sizes, spatial.windows(a, whole(a.pool_size, 1, len(sizes)))):
        room = size + lo + hi - span
        require(size > 0 and room >= 0, "the window does not fit")
        count = (room + (stride - 1) * a.ceil_mode) // stride + 1
        # As in ONNX and torch, ceil_mode adds no window that would start beyond the data.
        counts.append(count - (a.ceil_mode and (count - 1) * stride >= size + lo))
    return counts


def _outer(masks: Sequence[Array]) -> Array:
    """From one (window, tap) mask per axis, the number of taps in each window of all axes."""
    return np.asarray(reduce(np.multiply.outer, (mask.sum(1) for mask in masks)))


def _pool(x: Value, taps: Sequence[Array], divisor: Array | None) -> Value:
    """`taps` holds, for each axis, the position of each tap of each window. Those outside are skipped."""
    inside = [(tap >= 0) & (tap < size) for tap, size in zip(taps, x.shape[2:])]
    for axis, (tap, valid) in enumerate(zip(taps, inside), 2):
        # A skipped tap repeats one that is inside, which changes no maximum.
        index = np.where(valid, tap, np.where(valid, tap, 0).max(1, keepdims=True))
        window = x.map(lambda v: v.take(index, axis))  # noqa: B023
        if divisor is None:
            x = bounds.greatest(window, (axis + 1,), False)
        else:
            keep = valid.reshape(valid.shape + (1,) * (x.data.ndim - axis - 1))
            x = bounds.total(select(keep, window, exact(0, x.dtype)), (axis + 1,), False)
    if divisor is not None and not x.is_float:
        # Whether a negative quotient is rounded down or towards zero is nowhere said.
        total, count = bounds.integers(x), np.maximum(divisor, 1).astype(object)
        x = make(x.dtype, total // count, doubt=x.doubt).doubting(
            (total < 0) & (total % count != 0), UNSETTLED
        )
    elif divisor is not None:
        # TVM sums a window in one run, not axis by axis, so one term may be rounded once per tap.
        roundings = math.prod(tap.shape[1] for tap in taps) * bounds.eps(x.dtype) * x.scale
        x = bounds.loosened(x, np.where(x.error > 0, roundings, 0.0))
        x = bounds.divide(x, bounds.cast(exact(np.maximum(divisor, 1)), x.dtype))
    return x.doubting(_outer(inside) == 0)


def pooling(rank: int, average: bool) -> Op:
    image = spatial.first(rank)

    def infer(a: Named, x: TensorType) -> TensorType:
        batch, channels, sizes = spatial.split(x, a.layout)
        require(len(sizes) == rank, "bad layout")
        return spatial.join(batch, channels, _counts(a, sizes), a.out_layout or a.layout, x.dtype)

    def evaluate(a: Named, x: Value) -> Value:
        x = spatial.relaid(x, a.layout, image)
        taps, counted = [], []
        for size, count, window in zip(x.shape[2:], _counts(a, x.shape[2:]), spatial.windows(a, a.pool_size)):
            stride, dilation, span, lo, hi = window
            tap = np.arange(count)[:, None] * stride + np.arange(0, span, dilation) - lo
            taps.append(tap)
            counted.append(tap < size + hi if average and a.count_include_pad else (tap >= 0) & (tap < size))
        return spatial.relaid(
            _pool(x, taps, _outer(counted) if average else None), image, a.out_layout or a.layout
        )

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, rank)
        kernel, attrs = spatial.draw_window(g, spatial.split(x, layout)[2])
        attrs |= {"pool_size": kernel, "ceil_mode": g.flag(), "layout": layout}
        attrs["out_layout"] = spatial.draw_out_layout(g, rank)
        return [x], attrs | ({"count_include_pad": g.flag()} if average else {})

    attrs = {"pool_size": (1,) * rank, **spatial.window_defaults(rank), "ceil_mode": False, "layout": image}
    if average:
        return Op(
            f"nn.avg_pool{rank}d", infer, evaluate, sample, NUMBERS, attrs | {"count_include_pad": False}
        )
    return Op(f"nn.max_pool{rank}d", infer, evaluate, sample, NUMBERS, attrs)


def _adaptive_taps(size: int, count: int) -> Array:
    steps = np.arange(count)[:, None]
    start, end = steps * size // count, -(-(steps + 1) * size // count)
    taps = start + np.arange((end - start).max())
    return np.where(taps < end, taps, -1)


def adaptive(rank: int) -> Op:
    image = spatial.first(rank)

    def infer(a: Named, x: TensorType) -> TensorType:
        batch, channels, sizes = spatial.split(x, a.layout)
        require(len(sizes) == rank and min(sizes) > 0, "bad layout, or nothing to average")
        return spatial.join(batch, channels, whole(a.output_size, 1, rank), a.out_layout or a.layout, x.dtype)

    def evaluate(a: Named, x: Value) -> Value:
        x = spatial.relaid(x, a.layout, image)
        taps = list(map(_adaptive_taps, x.shape[2:], a.output_size))
        return spatial.relaid(
            _pool(x, taps, _outer([tap >= 0 for tap in taps])), image, a.out_layout or a.layout
        )

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, rank)
        size = tuple(g.integer(1, 4) for _ in range(rank))
        return [x], {"output_size": size, "layout": layout, "out_layout": spatial.draw_out_layout(g, rank)}

    attrs: dict[str, Any] = {"output_size": REQUIRED, "layout": image, "out_layout": None}
    return Op(f"nn.adaptive_avg_pool{rank}d", infer, evaluate, sample, NUMBERS, attrs)


OPS = [
    with_unsized(op, spatial.axes)
    for rank in (1, 2, 3)
    for op in (pooling(rank, False), pooling(rank, True), adaptive(rank))
]
