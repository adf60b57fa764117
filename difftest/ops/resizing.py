"""Image resizing, by the coordinate rules of ONNX's Resize, which TVM follows."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import FLOATS, Array
from difftest.ir.types import TensorType
from difftest.ops import bounds, spatial
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import one_of, real, whole
from difftest.ops.unsized import with_unsized
from difftest.ops.values import UNSETTLED, Value, literal, make, select

_METHODS = ("linear", "nearest_neighbor", "cubic")
# Where in an axis of size `old` the elements `i` of an axis of size `new` lie.
_COORDINATES: dict[str, Any] = {
    "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "asymmetric": lambda i, old, new: i * old / new,
    "align_corners": lambda i, old, new: i * (old - 1) / (new - 1),
    "tf_half_pixel_for_nn": lambda i, old, new: (i + 0.5) * old / new,
    "tf_crop_and_resize": lambda i, old, new: i * (old - 1) / (new - 1),  # Then scaled to the region.
    "pytorch_half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5 if new > 1 else np.zeros(i.shape),
}
ROUNDINGS: dict[str, Any] = {
    "round": np.round,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _nearest(a: Named, x: Value, axis: int, positions: Array) -> Value:
    """A position that lies on a boundary goes whichever way float32 rounds it."""

    def rounded(places: Array) -> Array:
        return np.clip(ROUNDINGS[a.rounding_method](places), 0, x.shape[axis] - 1).astype(np.intp)

    on_boundary = rounded(positions - 1e-4) != rounded(positions + 1e-4)
    on_boundary = on_boundary.reshape(-1, *(1,) * (x.data.ndim - axis - 1))
    return x.take(rounded(positions), axis).doubting(on_boundary, UNSETTLED)


def _interpolated(a: Named, x: Value, axis: int, positions: Array) -> Value:
    size = x.shape[axis]
    # A cubic kernel has four taps. A linear one gives the outer two no weight.
    taps = np.floor(positions)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - positions[:, None])
    weights = np.maximum(1 - distance, 0)
    if a.method == "cubic":
        near = ((a.cubic_alpha + 2) * distance - (a.cubic_alpha + 3)) * distance**2 + 1
        far = a.cubic_alpha * (((distance - 5) * distance + 8) * distance - 4)
        weights = np.where(distance <= 1, near, far)
    gain = 1.0
    if a.method == "cubic" and a.cubic_exclude:
        weights = weights * ((taps >= 0) & (taps < size))
        # Dividing the weights by their sum magnifies their errors too.
        gain = 4 / np.maximum(np.abs(weights.sum(1, keepdims=True)), 1e-9) ** 2
        weights = weights / weights.sum(1, keepdims=True)
    # Positions are float32 whatever the dtype: each is off by a few roundings at the size of the
    # axis, and no weight changes faster than twice as fast as its position.
    error = 8 * gain * (size + 2) * max(bounds.eps("float32"), bounds.eps(x.dtype) / (size + 2))
    index = np.clip(taps, 0, size - 1).astype(np.intp)
    window = x.map(lambda v: np.moveaxis(v, axis, -1)[..., index])
    result = bounds.multilinear(lambda v, w: (v * w).sum(-1), 4, window, make(x.dtype, weights, error))
    return result.map(lambda v: np.moveaxis(v, -1, axis))


def resize(rank: int) -> Op:
    image = spatial.first(rank)

    def infer(a: Named, x: TensorType) -> TensorType:
        spatial.require_plain(a, "layout", image)
        batch, channels, sizes = spatial.split(x, a.layout)
        one_of(a.method, _METHODS)
        one_of(a.rounding_method, list(ROUNDINGS))
        real(a.cubic_alpha)
        mode = one_of(a.coordinate_transformation_mode, list(_COORDINATES))
        roi = a.roi or ()
        real(a.extrapolation_value, *roi)
        roi_length = 2 * rank if mode == "tf_crop_and_resize" else 0
        require(len(roi) == roi_length, "only cropping has a roi, of two corners")
        require(min(sizes) > 0 and -1 <= a.cubic_alpha <= 0, "bad size or alpha")
        # These two modes divide by one less than the new size.
        least = 2 if mode in ("align_corners", "tf_crop_and_resize") else 1
        size = whole(a.size, least, rank)
        one_of(a.cubic_exclude, (0, 1))
        return spatial.join(batch, channels, size, a.layout, one_of(a.out_dtype or x.dtype, FLOATS))

    def evaluate(a: Named, x: Value) -> Value:
        x = spatial.relaid(x, a.layout, image)
        outside = on_edge = np.zeros(a.size, bool)
        for axis, new in enumerate(a.size, 2):
            last = x.shape[axis] - 1
            positions = _COORDINATES[a.coordinate_transformation_mode](np.arange(new), last + 1, new)
            if a.roi:
                start, end = a.roi[axis - 2 :: rank]
                positions = start * last + positions * (end - start)
                column = positions.reshape(-1, *(1,) * (rank + 1 - axis))
                outside = outside | (column < 0) | (column > last)
                if last > 0:
                    on_edge = on_edge | (np.minimum(abs(column), abs(column - last)) < 1e-4)
            resample = _nearest if a.method == "nearest_neighbor" else _interpolated
            x = resample(a, x, axis, positions)
        x = select(outside, literal(a.extrapolation_value, x.dtype), x).doubting(on_edge, UNSETTLED)
        return spatial.relaid(bounds.cast(x, a.out_dtype or x.dtype), image, a.layout)

    def sample(g: Sampler) -> Sample:
        x, layout = spatial.draw_image(g, rank)
        # A cubic kernel over three axes takes TVM many seconds to compile.
        method = g.pick(_METHODS if rank < 3 else ("linear", "nearest_neighbor"))
        size = tuple(g.integer(1, 5) for _ in range(rank))
        if g.flag(40):  # A whole factor takes a way of its own.
            scaled = []
            for old in spatial.split(x, layout)[2]:
                factor = g.integer(1, 3) if old < 5 else 1
                scaled.append(old * factor)
            size = tuple(scaled)
        attrs: dict[str, Any] = {"size": size, "layout": layout, "method": method}
        attrs["coordinate_transformation_mode"] = g.pick(list(_COORDINATES))
        if method == "nearest_neighbor":
            attrs["rounding_method"] = g.pick(list(ROUNDINGS))
        if method == "cubic":
            attrs |= {"cubic_alpha": g.pick([-0.75, -0.5]), "cubic_exclude": g.integer(0, 1)}
        if attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
            # The last choice of each lies outside the image, where the extrapolation value is used.
            starts = [g.pick((0.125, 0.375, -0.25)) for _ in range(rank)]
            ends = [g.pick((0.875, 0.625, 1.25)) for _ in range(rank)]
            attrs |= {"roi": (*starts, *ends), "extrapolation_value": g.pick([0.0, 2.5])}
        return [x], attrs | {"out_dtype": g.dtype() if g.flag(15) else None}

    attrs = {
        "size": REQUIRED,
        "roi": None,
        "layout": image,
        "method": "linear",
        "coordinate_transformation_mode": "half_pixel",
        "rounding_method": "round",
        "cubic_alpha": -0.75,
        "cubic_exclude": 0,
        "extrapolation_value": 0.0,
        "out_dtype": None,
    }
    return Op(f"image.resize{rank}d", infer, evaluate, sample, FLOATS, attrs)


OPS = [with_unsized(resize(rank), spatial.axes) for rank in (2, 3)]
