"""The normalization layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import FLOATS
from difftest.ir.types import TensorType, TupleType
from difftest.ops import bounds
from difftest.ops.op import POSITIVE, REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import axes_of, axis_of, expect, real, static, whole
from difftest.ops.unary import along
from difftest.ops.values import Value

_AFFINE = {"epsilon": 1e-5, "center": True, "scale": True}


def _draw_affine(g: Sampler) -> dict[str, Any]:
    return {"epsilon": g.pick([1e-5, 0.25]), "center": not g.flag(15), "scale": not g.flag(15)}


def _standardize(x: Value, mean: Value | None, variance: Value, epsilon: float) -> Value:
    deviation = bounds.smooth(np.sqrt, bounds.plus(variance, epsilon))
    return bounds.divide(x if mean is None else bounds.subtract(x, mean), deviation)


def _over(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return _standardize(x, bounds.mean(x, axes), bounds.variance(x, axes), epsilon)


def _affine(a: Named, x: Value, gamma: Value, beta: Value) -> Value:
    if a.scale:
        x = bounds.multiply(x, gamma)
    if a.center:
        x = bounds.add(x, beta)
    return x


def _infer(a: Named, x: TensorType, axes: Any, weights: tuple[TensorType, ...], count: int) -> TensorType:
    """Each of the weights has the shape of `x` along `axes`."""
    real(a.epsilon)
    require(
        len(weights) == count and axes and 0 not in x.shape,
        "wrong number of operands, or nothing to normalize",
    )
    for weight in weights:
        expect(weight, [x.shape[i] for i in axes_of(axes, x.rank)], x.dtype)
    return x


def _spread(weight: Value, axes: tuple[int, ...], rank: int) -> Value:
    """A weight, shaped to broadcast along `axes`, which may be in any order."""
    return weight.map(lambda v: np.moveaxis(v.reshape(v.shape + (1,) * (rank - v.ndim)), range(v.ndim), axes))


def _layer_norm(a: Named, x: Value, *weights: Value) -> Value:
    axes = axes_of(a.axes, x.data.ndim)
    return _affine(a, _over(x, axes, a.epsilon), *(_spread(w, axes, x.data.ndim) for w in weights))


def _rms_norm(a: Named, x: Value, weight: Value) -> Value:
    axes = axes_of(a.axes, x.data.ndim)
    power = bounds.mean(bounds.multiply(x, x), axes)
    return bounds.multiply(_standardize(x, None, power, a.epsilon), _spread(weight, axes, x.data.ndim))


def _sample_layer(g: Sampler, rms: bool = False) -> Sample:
    x = g.tensor(1, 4, filled=True)
    axes = g.axes(x.rank) if g.flag(30) else tuple(range(-g.integer(1, x.rank), 0))
    shape = tuple(x.shape[i] for i in axes)
    gamma = g.of_type(shape, x.dtype)
    if rms:
        return [x, gamma], {"axes": axes, "epsilon": g.pick([1e-5, 0.25])}
    beta = g.of_type(shape, x.dtype)
    return [x, gamma, beta], {"axes": axes, **_draw_affine(g)}


def _infer_channels(a: Named, x: TensorType, *weights: TensorType) -> TensorType:
    channel = axis_of(a.channel_axis, x.rank)
    require(a.axes and channel not in axes_of(a.axes, x.rank), "the axes must leave out the channels")
    if hasattr(a, "num_groups"):
        require(
            static(x.shape[channel]) % whole([a.num_groups], 1)[0] == 0,
            "the groups do not divide the channels",
        )
    return _infer(a, x, (channel,), weights, 2)


def _group_norm(a: Named, x: Value, *weights: Value) -> Value:
    """Instance normalization is the case of one group for each channel."""
    rank, shape = x.data.ndim, x.shape
    channel = a.channel_axis % rank
    groups = getattr(a, "num_groups", shape[channel])
    grouped = x.map(
        lambda v: v.reshape(*shape[:channel], groups, shape[channel] // groups, *shape[channel + 1 :])
    )
    # The channels are now two axes, so every later axis has moved up by one.
    others = [i + 1 if i > channel else i for i in axes_of(a.axes, rank)]
    result = _over(grouped, (channel + 1, *others), a.epsilon).map(lambda v: v.reshape(shape))
    return _affine(a, result, *(along(w, channel, rank) for w in weights))


def _sample_channels(g: Sampler, grouped: bool) -> Sample:
    x = g.tensor(3, filled=True, static=grouped)
    channel = g.pick([1, x.rank - 1, -1])
    axes = tuple(g.either_end(i, x.rank, 15) for i in range(1, x.rank) if i != channel % x.rank)
    attrs = {"channel_axis": channel, "axes": axes, **_draw_affine(g)}
    if grouped:
        attrs["num_groups"] = g.pick([n for n in range(1, 9) if x.sizes[channel] % n == 0])
    return [x, *(g.of_type((x.shape[channel],), x.dtype) for _ in range(2))], attrs


def _infer_batch(a: Named, x: TensorType, *weights: TensorType) -> TupleType:
    real(a.momentum)
    return TupleType((_infer(a, x, (a.axis,), weights, 4), *weights[2:]))


def _batch_norm(a: Named, x: Value, *weights: Value) -> tuple[Value, ...]:
    rank = x.data.ndim
    gamma, beta, *moving = (along(w, a.axis, rank) for w in weights)
    mean, variance = moving
    if a.training:
        axes = tuple(i for i in range(rank) if i != a.axis % rank)
        mean, variance = bounds.mean(x, axes), bounds.variance(x, axes)
        pairs = zip(moving, (mean, variance))
        moving = [
            bounds.add(bounds.times(old, 1 - a.momentum), bounds.times(new, a.momentum)) for old, new in pairs
        ]
    result = _affine(a, _standardize(x, mean, variance, a.epsilon), gamma, beta)
    return result, *(v.map(np.ravel) for v in moving)


def _sample_batch(g: Sampler) -> Sample:
    x = g.tensor(2, filled=True)
    axis = g.axis(x.rank)
    weights = [g.of_type((x.shape[axis],), x.dtype) for _ in range(3)]
    attrs = {"axis": axis, **_draw_affine(g), "momentum": g.pick([0.1, 0.5]), "training": g.flag(30)}
    return [x, *weights, g.of_type((x.shape[axis],), x.dtype, POSITIVE)], attrs


_CHANNELS = {"channel_axis": 1, "axes": REQUIRED, **_AFFINE}

OPS = [
    Op(
        "nn.layer_norm",
        lambda a, x, *weights: _infer(a, x, a.axes, weights, 2),
        _layer_norm,
        _sample_layer,
        FLOATS,
        {"axes": (-1,), **_AFFINE},
    ),
    Op(
        "nn.rms_norm",
        lambda a, x, *weights: _infer(a, x, a.axes, weights, 1),
        _rms_norm,
        lambda g: _sample_layer(g, True),
        FLOATS,
        {"axes": (-1,), "epsilon": 1e-5},
    ),
    Op(
        "nn.group_norm",
        _infer_channels,
        _group_norm,
        lambda g: _sample_channels(g, True),
        FLOATS,
        {"num_groups": 1, **_CHANNELS},
    ),
    Op(
        "nn.instance_norm",
        _infer_channels,
        _group_norm,
        lambda g: _sample_channels(g, False),
        FLOATS,
        _CHANNELS,
    ),
    Op(
        "nn.batch_norm",
        _infer_batch,
        _batch_norm,
        _sample_batch,
        FLOATS,
        {"axis": 1, **_AFFINE, "momentum": 0.1, "training": False},
    ),
]
