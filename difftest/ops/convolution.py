"""Convolutions and their transposes, over one to three spatial axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import NUMBERS, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, spatial
from difftest.ops.op import Named, Op, Sample, Sampler
from difftest.ops.products import draw_out_dtype
from difftest.ops.shapes import common_dtype, permuted, static, whole, widened
from difftest.ops.unsized import with_unsized
from difftest.ops.values import Value


def _sizes(a: Named, sizes: Any, kernel: Any, transposed: bool) -> list[int]:
    rows = spatial.windows(a, kernel)
    if not transposed:
        return [(n + lo + hi - span) // stride + 1 for n, (stride, _, span, lo, hi) in zip(sizes, rows)]
    extras = whole(a.output_padding, 0, len(sizes))
    require(all(extra < s for extra, s in zip(extras, a.strides)), "output_padding must be below the stride")
    return [
        (n - 1) * s + span - lo - hi + extra for n, extra, (s, _, span, lo, hi) in zip(sizes, extras, rows)
    ]


def _convolve(a: Named, x: Array, w: Array, transposed: bool) -> Array:
    """Sum, over the kernel's taps, a product over channels."""
    batch, _, *sizes = x.shape
    kernel, rows = w.shape[2:], spatial.windows(a, w.shape[2:])
    out = _sizes(a, sizes, kernel, transposed)
    padding = [(0, 0)] * 3 + [(lo, hi) for *_, lo, hi in rows]
    x = x.reshape(batch, a.groups, x.shape[1] // a.groups, *sizes)
    w = w.reshape(a.groups, w.shape[0] // a.groups, *w.shape[1:])

    def under(tap: tuple[int, ...], counts: Any) -> Any:
        return (
            ...,
            *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, (s, d, *_) in zip(tap, counts, rows)),
        )

    if transposed:
        result = np.zeros(
            (batch, a.groups, w.shape[2], *(n + sum(p) for n, p in zip(out, padding[3:]))), x.dtype
        )
        for tap in np.ndindex(*kernel):
            result[under(tap, sizes)] += np.einsum("ngi...,gio->ngo...", x, w[(..., *tap)])
        cropped: Any = (..., *(slice(lo, lo + n) for n, (lo, _) in zip(out, padding[3:])))
        result = result[cropped]
    else:
        padded = np.zeros([n + sum(p) for n, p in zip(x.shape, padding)], x.dtype)
        padded[tuple(slice(lo, lo + n) for n, (lo, _) in zip(x.shape, padding))] = x
        taps = np.ndindex(*kernel)
        result = np.asarray(
            sum(np.einsum("ngi...,goi->ngo...", padded[under(t, out)], w[(..., *t)]) for t in taps)
        )
    return result.reshape(batch, a.groups * result.shape[2], *out)


def convolution(rank: int, transposed: bool) -> Op:
    image = spatial.first(rank)
    filters = ("IO" if transposed else "OI") + spatial.letters(rank)

    def infer(a: Named, x: TensorType, w: TensorType) -> TensorType:
        common_dtype(x, w)
        batch, channels, sizes = spatial.split(x, a.data_layout)
        whole_side, group_side, *kernel = map(static, permuted(w.shape, a.kernel_layout, filters))
        (groups,) = whole([a.groups], 1)
        inner, outer = (whole_side, group_side * groups) if transposed else (group_side * groups, whole_side)
        require(
            len(sizes) == rank and channels == inner and whole_side % groups == 0, "the channels do not fit"
        )
        out = _sizes(a, sizes, kernel, transposed)
        require(min(*out, *sizes, inner, outer) > 0, "the kernel does not fit")
        return spatial.join(batch, outer, out, a.out_layout or a.data_layout, widened(x, a.out_dtype))

    def evaluate(a: Named, x: Value, w: Value) -> Value:
        x = bounds.cast(spatial.relaid(x, a.data_layout, image), a.out_dtype or x.dtype)
        w = bounds.cast(spatial.relaid(w, a.kernel_layout, filters), x.dtype)
        terms = math.prod(w.shape[2:]) * x.shape[1] // a.groups
        result = bounds.multilinear(lambda p, q: _convolve(a, p, q, transposed), terms, x, w)
        # A weight also meets the zeros of the padding, which makes NaN of an infinite one.
        result = result.doubting(True, np.maximum(w.doubt, ~np.isfinite(w.data)).max())
        return spatial.relaid(result, image, a.out_layout or a.data_layout)

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, rank)
        _, channels, sizes = spatial.split(x, layout)
        inner = static(channels)
        groups = g.pick([n for n in range(2, 17) if inner % n == 0] or [1]) if g.flag(40) else 1
        outer = g.pick([1, 2, 3, 4] if groups == 1 else [1, 2])
        kernel, attrs = spatial.draw_window(g, sizes)
        last = spatial.letters(rank)
        usual = filters if layout == image else last + filters[1::-1]
        kernel_layout = g.pick([filters, f"O{last}I", f"{last}IO"]) if g.flag(10) else usual
        sides = (inner, outer) if transposed else (outer * groups, inner // groups)
        w = g.of_type(permuted(sides + kernel, filters, kernel_layout), x.dtype)
        if transposed:
            attrs["output_padding"] = tuple(g.integer(0, stride - 1) for stride in attrs["strides"])
        attrs |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
        return [x, w], attrs | {
            "out_layout": spatial.draw_out_layout(g, rank),
            "out_dtype": draw_out_dtype(g, x.dtype),
        }

    attrs = spatial.window_defaults(rank) | ({"output_padding": (0,) * rank} if transposed else {})
    attrs |= {"groups": 1, "data_layout": image, "kernel_layout": filters, "out_dtype": None}
    return Op(f"nn.conv{rank}d{'_transpose' * transposed}", infer, evaluate, sample, NUMBERS, attrs)


OPS = [
    with_unsized(convolution(rank, transposed), spatial.axes)
    for transposed in (False, True)
    for rank in (1, 2, 3)
]
