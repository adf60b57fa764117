"""Convolutions and their transposes, over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
    """The spatial sizes of the result."""
    windows = spatial.windows(a, kernel)
    if not transposed:
        return [(size + w.before + w.after - w.span) // w.stride + 1 for size, w in zip(sizes, windows)]
    extras = whole(a.output_padding, 0, len(sizes))
    require(all(extra < s for extra, s in zip(extras, a.strides)), "output_padding must be below the stride")
    out = []
    for size, extra, w in zip(sizes, extras, windows):
        out.append((size - 1) * w.stride + w.span - w.before - w.after + extra)
    return out


def _under(tap: tuple[int, ...], counts: Sequence[int], windows: Sequence[spatial.Window]) -> Any:
    """The index of what one tap of the kernel meets in a padded image, as the window takes `counts` places."""
    slices = []
    for offset, count, window in zip(tap, counts, windows):
        start = offset * window.dilation
        slices.append(slice(start, start + (count - 1) * window.stride + 1, window.stride))
    return (..., *slices)


def _padding(sizes: Sequence[int], windows: Sequence[spatial.Window]) -> tuple[list[int], Any]:
    """The sizes of an image once it is padded, and the index of the image within that."""
    padded = [w.before + size + w.after for size, w in zip(sizes, windows)]
    inside = [slice(w.before, w.before + size) for size, w in zip(sizes, windows)]
    return padded, (..., *inside)


def _convolve(a: Named, x: Array, w: Array, transposed: bool) -> Array:
    """Sum, over the kernel's taps, a product over channels."""
    batch, _, *sizes = x.shape
    kernel = w.shape[2:]
    windows = spatial.windows(a, kernel)
    out = _sizes(a, sizes, kernel, transposed)
    # In the subscripts below, n is the batch, g the group, and i and o the channels of a group, in and out.
    x = x.reshape(batch, a.groups, x.shape[1] // a.groups, *sizes)
    w = w.reshape(a.groups, w.shape[0] // a.groups, *w.shape[1:])
    if transposed:
        # Here it is the result that has the padding, which is then cut off.
        padded_sizes, inside = _padding(out, windows)
        padded = np.zeros((batch, a.groups, w.shape[2], *padded_sizes), x.dtype)
        for tap in np.ndindex(*kernel):
            padded[_under(tap, sizes, windows)] += np.einsum("ngi...,gio->ngo...", x, w[(..., *tap)])
        result = padded[inside]
    else:
        padded_sizes, inside = _padding(sizes, windows)
        padded = np.zeros((*x.shape[:3], *padded_sizes), x.dtype)
        padded[inside] = x
        total: Any = 0
        for tap in np.ndindex(*kernel):
            total = total + np.einsum("ngi...,goi->ngo...", padded[_under(tap, out, windows)], w[(..., *tap)])
        result = np.asarray(total)
    return result.reshape(batch, a.groups * result.shape[2], *out)


def convolution(rank: int, transposed: bool) -> Op:
    image = spatial.first(rank)
    filters = ("IO" if transposed else "OI") + spatial.letters(rank)

    def infer(a: Named, x: TensorType, w: TensorType) -> TensorType:
        spatial.require_plain(a, "data_layout", image)
        spatial.require_plain(a, "kernel_layout", filters)
        spatial.require_plain(a, "out_layout", image)
        common_dtype(x, w)
        batch, channels, sizes = spatial.split(x, a.data_layout)
        # A kernel has all the channels of one side, and only one group's channels of the other.
        whole_side, group_side, *kernel = map(static, permuted(w.shape, a.kernel_layout, filters))
        (groups,) = whole([a.groups], 1)
        if transposed:
            inner, outer = whole_side, group_side * groups
        else:
            inner, outer = group_side * groups, whole_side
        require(channels == inner and whole_side % groups == 0, "the channels do not fit")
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
        groups = 1
        if g.flag(40):
            divisors = [n for n in range(2, 17) if inner % n == 0]
            groups = g.pick(divisors or [1])
        outer = g.pick([1, 2, 3, 4] if groups == 1 else [1, 2])
        kernel, attrs = spatial.draw_window(g, sizes)
        letters = spatial.letters(rank)
        if g.flag(10):
            kernel_layout = g.pick([filters, f"O{letters}I", f"{letters}IO"])
        elif layout == image:
            kernel_layout = filters
        else:
            kernel_layout = letters + ("OI" if transposed else "IO")
        sides = (inner, outer) if transposed else (outer * groups, inner // groups)
        w = g.of_type(permuted(sides + kernel, filters, kernel_layout), x.dtype)
        if transposed:
            attrs["output_padding"] = tuple(g.integer(0, stride - 1) for stride in attrs["strides"])
        attrs |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
        attrs["out_layout"] = spatial.draw_out_layout(g, rank)
        attrs["out_dtype"] = draw_out_dtype(g, x.dtype)
        return [x, w], attrs

    name, attrs = f"nn.conv{rank}d", spatial.window_defaults(rank)
    if transposed:
        name += "_transpose"
        attrs["output_padding"] = (0,) * rank
    attrs |= {"groups": 1, "data_layout": image, "kernel_layout": filters, "out_dtype": None}
    return Op(name, infer, evaluate, sample, NUMBERS, attrs)


OPS: list[Op] = []
for _transposed in (False, True):
    for _rank in (1, 2, 3):
        OPS.append(with_unsized(convolution(_rank, _transposed), spatial.axes))
