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


def window_counts(a: Named, sizes: Sequence[int]) -> list[int]:
    """The number of windows along each axis."""
    counts = []
    for size, w in zip(sizes, spatial.windows(a, whole(a.pool_size, 1, len(sizes)))):
        room = size + w.before + w.after - w.span
        require(size > 0 and room >= 0, "the window does not fit")
        if a.ceil_mode:
            count = (room + w.stride - 1) // w.stride + 1
            # As in ONNX and torch, ceil_mode adds no window that would start beyond the data.
            if (count - 1) * w.stride >= size + w.before:
                count -= 1
        else:
            count = room // w.stride + 1
        counts.append(count)
    return counts


def _outer(masks: Sequence[Array]) -> Array:
    """From one (window, tap) mask per axis, the number of taps in each window of all axes."""
    return np.asarray(reduce(np.multiply.outer, (mask.sum(1) for mask in masks)))


def _averaged(sums: Value, divisor: Array, taps_per_window: int) -> Value:
    divisor = np.maximum(divisor, 1)  # The caller marks an empty window as undefined.
    if not sums.is_float:
        total, count = bounds.integers(sums), divisor.astype(object)
        quotient = make(sums.dtype, total // count, doubt=sums.doubt)
        # Whether a negative quotient is rounded down or towards zero is nowhere said.
        return quotient.doubting((total < 0) & (total % count != 0), UNSETTLED)
    # TVM sums a window in one run, not axis by axis, so one term may be rounded once per tap.
    roundings = taps_per_window * bounds.eps(sums.dtype) * sums.scale
    sums = bounds.loosened(sums, np.where(sums.error > 0, roundings, 0.0))
    return bounds.divide(sums, bounds.cast(exact(divisor), sums.dtype))


def _pool(x: Value, taps: Sequence[Array], divisor: Array | None) -> Value:
    """The average of each window or, with no `divisor`, its maximum.

    `taps` holds, for each axis, the position of each tap of each window. Those outside are skipped.
    """
    inside = [(tap >= 0) & (tap < size) for tap, size in zip(taps, x.shape[2:])]
    for axis, (tap, valid) in enumerate(zip(taps, inside), 2):
        # A skipped tap repeats one that is inside, which changes no maximum.
        last_inside = np.where(valid, tap, 0).max(1, keepdims=True)
        window = x.take(np.where(valid, tap, last_inside), axis)
        if divisor is None:
            x = bounds.greatest(window, (axis + 1,), False)
        else:
            keep = valid.reshape(valid.shape + (1,) * (x.data.ndim - axis - 1))
            x = bounds.total(select(keep, window, exact(0, x.dtype)), (axis + 1,), False)
    if divisor is not None:
        x = _averaged(x, divisor, math.prod(tap.shape[1] for tap in taps))
    return x.doubting(_outer(inside) == 0)


def pooling(rank: int, average: bool) -> Op:
    image = spatial.first(rank)

    def infer(a: Named, x: TensorType) -> TensorType:
        spatial.require_plain(a, "layout", image)
        spatial.require_plain(a, "out_layout", image)
        batch, channels, sizes = spatial.split(x, a.layout)
        return spatial.join(batch, channels, window_counts(a, sizes), a.out_layout or a.layout, x.dtype)

    def evaluate(a: Named, x: Value) -> Value:
        x = spatial.relaid(x, a.layout, image)
        taps, counted = [], []
        sizes = x.shape[2:]
        for size, count, w in zip(sizes, window_counts(a, sizes), spatial.windows(a, a.pool_size)):
            tap = np.arange(count)[:, None] * w.stride + np.arange(0, w.span, w.dilation) - w.before
            taps.append(tap)
            if average and a.count_include_pad:
                counted.append(tap < size + w.after)  # With ceil_mode, a window may run past the padding too.
            else:
                counted.append((tap >= 0) & (tap < size))
        divisor = _outer(counted) if average else None
        return spatial.relaid(_pool(x, taps, divisor), image, a.out_layout or a.layout)

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, rank)
        kernel, attrs = spatial.draw_window(g, spatial.split(x, layout)[2])
        attrs |= {"pool_size": kernel, "ceil_mode": g.flag(), "layout": layout}
        attrs["out_layout"] = spatial.draw_out_layout(g, rank)
        if average:
            attrs["count_include_pad"] = g.flag()
        return [x], attrs

    attrs = {"pool_size": (1,) * rank, **spatial.window_defaults(rank), "ceil_mode": False, "layout": image}
    if average:
        return Op(
            f"nn.avg_pool{rank}d", infer, evaluate, sample, NUMBERS, attrs | {"count_include_pad": False}
        )
    return Op(f"nn.max_pool{rank}d", infer, evaluate, sample, NUMBERS, attrs)


def _adaptive_taps(size: int, count: int) -> Array:
    """The taps of `count` windows that cover an axis. The shorter windows are filled up with -1."""
    steps = np.arange(count)[:, None]
    start = steps * size // count
    end = ((steps + 1) * size + count - 1) // count  # Rounded up, so windows may overlap.
    taps = start + np.arange((end - start).max())
    return np.where(taps < end, taps, -1)


def adaptive(rank: int) -> Op:
    image = spatial.first(rank)

    def infer(a: Named, x: TensorType) -> TensorType:
        spatial.require_plain(a, "layout", image)
        spatial.require_plain(a, "out_layout", image)
        batch, channels, sizes = spatial.split(x, a.layout)
        require(min(sizes) > 0, "there is nothing to average")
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


OPS: list[Op] = []
for _rank in (1, 2, 3):
    for _op in (pooling(_rank, average=False), pooling(_rank, average=True), adaptive(_rank)):
        OPS.append(with_unsized(_op, spatial.axes))
