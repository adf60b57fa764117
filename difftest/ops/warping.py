"""Sampling an image between its pixels: grids, as torch defines them, and regions of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dtypes import FLOATS, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, spatial
from difftest.ops.op import REQUIRED, Domain, Named, Op, Operand, Sample, Sampler
from difftest.ops.shapes import expect, one_of, real, reshaped, static, whole
from difftest.ops.values import UNSETTLED, Value, exact, make, rearrange

# A position in float16 is too coarse to be judged.
_WIDE_FLOATS = FLOATS[:2]
_METHODS, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
_CUBIC = -0.75
_FARTHEST = 1000  # Pixels. A position far beyond would overflow the integer that it becomes.


def _slack(positions: Array, size: int) -> Array:
    """A position comes of a few roundings at the size of the axis, some in float32 whatever the dtype."""
    return np.asarray(4 * bounds.eps("float32") * (np.abs(positions) + size + 1))


def _padded(a: Named, positions: Array, size: int) -> Array:
    """Where a position outside the image reads from. With `zeros` it stays outside."""
    if a.padding_mode == "zeros":
        return positions
    if a.padding_mode == "reflection":
        low, span = (0.0, size - 1) if a.align_corners else (-0.5, size)
        if span:
            positions = low + span - np.abs((positions - low) % (2 * span) - span)
    return np.clip(positions, 0, size - 1)


def _tent(positions: Array, size: int) -> Array:
    """The weight of each pixel, along a new last axis, in a linear interpolation."""
    return np.maximum(1 - np.abs(positions[..., None] - np.arange(size)), 0)


def _weights(a: Named, coordinates: Value, size: int) -> Value:
    """For each point of the grid, the weight of each pixel along one axis."""
    stretch = (size - 1) / 2 if a.align_corners else size / 2
    positions = coordinates.data * stretch + (size - 1) / 2
    if coordinates.doubt.any() or not (np.abs(positions) < _FARTHEST).all():
        raise Undefined("a point of the grid is in doubt, or far outside the image")
    slack = _slack(positions, size) + coordinates.error * stretch
    if a.method == "nearest":
        low, high = (np.round(_padded(a, positions + shift, size)) for shift in (-slack, slack))
        return make(coordinates.dtype, _tent(low, size)).doubting((low != high)[..., None], UNSETTLED)
    if a.method == "bilinear":
        return make(coordinates.dtype, _tent(_padded(a, positions, size), size), slack[..., None])
    taps = np.floor(positions)[..., None] + np.arange(-1, 3)
    distance = np.abs(taps - positions[..., None])
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    each = np.where(distance <= 1, near, far)[..., None] * _tent(_padded(a, taps, size), size)
    # No weight changes faster than twice as fast as its position, and padding can send all four to one pixel.
    return make(coordinates.dtype, each.sum(-2), 8 * slack[..., None], np.abs(each).sum(-2))


def _infer_sample(a: Named, x: TensorType, grid: TensorType) -> TensorType:
    rank = len(one_of(a.layout, ("NCHW", "NCDHW"))) - 2
    require(one_of(a.method, _METHODS) != "bicubic" or rank == 2, "there is no cubic kernel for a volume")
    one_of(a.padding_mode, _PADDINGS)
    batch, channels, sizes = spatial.split(x, a.layout)
    require(min(sizes) > 0 and grid.rank == x.rank, "the image is empty, or the grid has another rank")
    expect(grid, (batch, rank, *grid.shape[2:]), x.dtype)
    return reshaped(x, (batch, channels, *grid.shape[2:]))


def _grid_sample(a: Named, x: Value, grid: Value) -> Value:
    """Axis 1 of the grid holds a point's coordinates, that of the last axis first."""
    sizes = x.shape[2:]
    points = grid.map(lambda v: v.reshape(*grid.shape[:2], math.prod(grid.shape[2:])))
    weights = [_weights(a, points.take(len(sizes) - 1 - i, 1), size) for i, size in enumerate(sizes)]
    letters = "dhw"[-len(sizes) :]
    formula = f"nc{letters},{','.join(f'np{letter}' for letter in letters)}->ncp"
    result = bounds.multilinear(lambda *v: np.einsum(formula, *v), 4 ** len(sizes), x, *weights)
    return result.map(lambda v: v.reshape(*x.shape[:2], *grid.shape[2:]))


def _sample_grid(g: Sampler) -> Sample:
    rank = g.pick([2, 2, 3])
    x = g.tensor(rank + 2, rank + 2, filled=True, static=g.flag(80))
    shape = (x.shape[0], rank, *(g.integer(1, 3) for _ in range(rank)))
    grid = g.of_type(shape, x.dtype, g.pick([Domain(-1, 1), Domain(-2, 2), Domain(-4, 4)]))
    attrs = {"method": g.pick(_METHODS if rank == 2 else _METHODS[:2]), "padding_mode": g.pick(_PADDINGS[:2])}
    # With reflection TVM takes seconds to simplify four taps, and longer than a run may wait for more.
    if rank == 2 and attrs["method"] != "bicubic" and g.flag(25):
        attrs["padding_mode"] = "reflection"
    return [x, grid], {**attrs, "layout": spatial.first(rank), "align_corners": g.flag()}


def _infer_affine(a: Named, theta: TensorType) -> TensorType:
    rank = one_of(len(whole(a.shape, 2 if a.align_corners else 1)), (2, 3))
    expect(theta, (theta.shape[0], rank, rank + 1), theta.dtype)
    return reshaped(theta, (theta.shape[0], rank, *a.shape))


def _affine_grid(a: Named, theta: Value) -> Value:
    axes = []
    for size in a.shape:
        edge = 1 if a.align_corners else 1 - 1 / size
        axes.append(np.linspace(-edge, edge, size))
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(a.shape)])
    # TVM shortens the whole span by 1e-7, so that no point falls outside.
    base = make(theta.dtype, points, 1e-7 + 4 * bounds.eps(theta.dtype))
    return bounds.multilinear(lambda t, p: np.tensordot(t, p, 1), len(points), theta, base)


def _sample_affine(g: Sampler) -> Sample:
    rank, aligned = g.pick([2, 2, 3]), g.flag()
    theta = g.of_type((*g.shape(1, 1), rank, rank + 1), g.dtype())
    shape = tuple(g.integer(2 if aligned else 1, 4) for _ in range(rank))
    return [theta], {"shape": shape, "align_corners": aligned}


def _infer_regions(a: Named, x: TensorType, regions: TensorType) -> TensorType:
    _, channels, sizes = spatial.split(x, one_of(a.layout, ("NCHW", "NHWC")))
    require(min(sizes) > 0 and static(regions.shape[0]) > 0, "there is no image, or no region")
    expect(regions, (regions.shape[0], 5), x.dtype)
    real(a.spatial_scale)
    return spatial.join(regions.shape[0], channels, whole(a.pooled_size, 1, 2), a.layout, x.dtype)


def _regions(a: Named, x: Value, regions: Value) -> list[tuple[Value, Array]]:
    """Each region's image, channels first, and where it starts and ends along the rows and along the columns."""
    rows, images = regions.certain("a region"), spatial.relaid(x, a.layout, "NCHW")
    corners = rows[:, 1:] * a.spatial_scale
    if (
        not ((rows[:, 0] >= 0) & (rows[:, 0] < len(images.data))).all()
        or not (abs(corners) < _FARTHEST).all()
    ):
        raise Undefined("a region is of no image, or far outside it")
    return [(images.take(int(row[0]), 0), own[[[1, 3], [0, 2]]]) for row, own in zip(rows, corners)]


def _stacked(a: Named, results: Sequence[Value]) -> Value:
    return spatial.relaid(rearrange(lambda *parts: np.stack(parts), *results), "NCHW", a.layout)


def _bin_weights(a: Named, start: float, end: float, bins: int, size: int, dtype: str) -> Value:
    """By bin, sample and pixel."""
    length = end - start if a.aligned else max(end - start, 1)
    count = a.sample_ratio if a.sample_ratio > 0 else math.ceil(length / bins)
    if count < 1:
        raise Undefined("a region has no extent")
    positions = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * length / bins
    slack = _slack(positions, size)
    inside = (positions >= -1) & (positions <= size)
    weights = make(dtype, _tent(np.clip(positions, 0, size - 1), size) * inside[..., None], slack[..., None])
    on_an_edge = np.minimum(abs(positions + 1), abs(positions - size)) <= slack
    count_is_close = a.sample_ratio <= 0 and 0 < abs(length / bins - round(length / bins)) < 1e-4
    return weights.doubting((on_an_edge | count_is_close)[..., None], UNSETTLED)


def _roi_align(a: Named, x: Value, regions: Value) -> Value:
    """As TVM documents it, `aligned` only lifts the least size of a region. It does not shift by half a pixel."""
    results = []
    for image, spans in _regions(a, x, regions):
        axes = zip(spans, a.pooled_size, image.shape[1:])
        weights = [_bin_weights(a, start, end, bins, size, x.dtype) for (start, end), bins, size in axes]
        samples = bounds.multilinear(lambda *v: np.einsum("chw,pih,qjw->cpqij", *v), 4, image, *weights)
        results.append((bounds.mean if a.mode == "avg" else bounds.greatest)(samples, (3, 4), False))
    return _stacked(a, results)


def _infer_align(a: Named, x: TensorType, regions: TensorType) -> TensorType:
    one_of(a.mode, ("avg", "max"))
    whole([a.sample_ratio])
    return _infer_regions(a, x, regions)


def _bins(start: float, end: float, count: int) -> list[tuple[slice, bool]]:
    """The pixels of each bin, and whether rounding could add one."""
    first = math.floor(start + 0.5)
    length = max(math.floor(end + 0.5) - first + 1, 1)
    is_inexact = float(np.float32(length / count)) != length / count or (length * 2**20) % count != 0
    bins = []
    for i in range(count):
        low, high = first + i * length // count, first - (-(i + 1) * length // count)
        ends_on_a_pixel = any(edge and edge * length % count == 0 for edge in (i, i + 1))
        bins.append((slice(max(low, 0), max(high, 0)), is_inexact and ends_on_a_pixel))
    return bins


def _roi_pool(a: Named, x: Value, regions: Value) -> Value:
    results = []
    for image, spans in _regions(a, x, regions):
        cells = []
        # A corner that lies just beside a half may be rounded either way.
        off_a_half = abs(spans % 1 - 0.5)
        is_close = bool(((off_a_half > 0) & (off_a_half < 1e-4)).any())
        for rows, rows_unsure in _bins(spans[0, 0], spans[0, 1], a.pooled_size[0]):
            for columns, columns_unsure in _bins(spans[1, 0], spans[1, 1], a.pooled_size[1]):
                window = image.map(lambda v: v[:, rows, columns])  # noqa: B023
                if math.prod(window.shape[1:]):
                    cell = bounds.greatest(window, (1, 2), False)
                else:
                    cell = exact(np.zeros(image.shape[0]), x.dtype)
                # TVM's maximum starts from the least finite number.
                unsure = np.isinf(cell.data) | rows_unsure | columns_unsure | is_close
                cells.append(cell.doubting(unsure, UNSETTLED))
        shape = (image.shape[0], *a.pooled_size)
        results.append(rearrange(lambda *parts: np.stack(parts, 1).reshape(shape), *cells))  # noqa: B023
    return _stacked(a, results)


def _infer_pool(a: Named, x: TensorType, regions: TensorType) -> TensorType:
    require(a.layout == "NCHW", "TVM has a kernel for NCHW only")
    return _infer_regions(a, x, regions)


def _draw_regions(g: Sampler, layout: str) -> tuple[list[Operand], dict[str, object]]:
    """Corners are in quarters of a pixel, and some lie outside the image."""
    x = g.tensor(4, 4, static=True, filled=True)
    batch, _, (height, width) = spatial.split(x, layout)
    scale, rows = g.pick([1.0, 0.5, 2.0]), []
    for _ in range(g.integer(1, 3)):
        left, top = (g.integer(-2, 4 * size) / 4 for size in (width, height))
        corners = [left, top, left + g.integer(1, 4 * width) / 4, top + g.integer(1, 4 * height) / 4]
        rows.append([g.integer(0, static(batch) - 1), *(corner / scale for corner in corners)])
    attrs = {"pooled_size": (g.integer(1, 3), g.integer(1, 3)), "spatial_scale": scale, "layout": layout}
    return [x, g.given(np.array(rows, x.dtype))], attrs


def _sample_align(g: Sampler) -> Sample:
    operands, attrs = _draw_regions(g, g.pick(["NCHW", "NCHW", "NHWC"]))
    return operands, attrs | {
        "sample_ratio": g.pick([-1, 1, 2]),
        "aligned": g.flag(),
        "mode": g.pick(["avg", "max"]),
    }


_OF_REGIONS = {"pooled_size": REQUIRED, "spatial_scale": REQUIRED, "layout": "NCHW"}

OPS = [
    Op(
        "image.grid_sample",
        _infer_sample,
        _grid_sample,
        _sample_grid,
        _WIDE_FLOATS,
        {"method": "bilinear", "layout": "NCHW", "padding_mode": "zeros", "align_corners": False},
    ),
    Op(
        "image.affine_grid",
        _infer_affine,
        _affine_grid,
        _sample_affine,
        _WIDE_FLOATS,
        {"shape": REQUIRED, "align_corners": True},
    ),
    Op(
        "vision.roi_align",
        _infer_align,
        _roi_align,
        _sample_align,
        _WIDE_FLOATS,
        {**_OF_REGIONS, "sample_ratio": -1, "aligned": False, "mode": "avg"},
    ),
    Op(
        "vision.roi_pool",
        _infer_pool,
        _roi_pool,
        lambda g: _draw_regions(g, "NCHW"),
        _WIDE_FLOATS,
        _OF_REGIONS,
    ),
]
