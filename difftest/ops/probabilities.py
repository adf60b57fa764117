"""Softmax, attention, dropout and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dims import Shape
from difftest.ir.dtypes import FLOATS, INDICES
from difftest.ir.types import TensorType, TupleType
from difftest.ops import bounds
from difftest.ops.indexing import in_range
from difftest.ops.op import MODERATE, POSITIVE, REQUIRED, Domain, Named, Op, Sample, Sampler
from difftest.ops.products import matmul
from difftest.ops.shapes import (
    axis_of,
    broadcast,
    common_dtype,
    expect,
    index_type,
    one_of,
    real,
    reshaped,
    static,
    whole,
)
from difftest.ops.values import UNSETTLED, Value, exact, literal, select, worst


def _softmax(x: Value, axis: int, log: bool = False, visible: Any = True) -> Value:
    axes = (axis % x.data.ndim,)
    lowest = exact(-np.inf, x.dtype)
    shifted = bounds.subtract(x, bounds.greatest(select(visible, x, lowest), axes))
    powers = select(visible, bounds.smooth(np.exp, shifted), exact(0, x.dtype))
    total = bounds.total(powers, axes)
    result = bounds.subtract(shifted, bounds.smooth(np.log, total)) if log else bounds.divide(powers, total)
    return result.doubting(worst(np.isinf(x.data).astype(np.uint8), axes, True), UNSETTLED)


def softmax(name: str, log: bool) -> Op:
    def infer(a: Named, x: TensorType) -> TensorType:
        require(x.shape[axis_of(a.axis, x.rank)] != 0, "the axis is empty")
        return x

    def sample(g: Sampler) -> Sample:
        x = g.tensor(1)
        return [x], {"axis": g.axis(x.rank)}

    return Op(name, infer, lambda a, x: _softmax(x, a.axis, log), sample, FLOATS, {"axis": -1})


def _infer_attention(a: Named, q: TensorType, k: TensorType, v: TensorType, *bias: TensorType) -> TensorType:
    require(q.rank == k.rank == v.rank == 4 and 0 not in q.shape + k.shape, "the operands must have rank 4")
    batch, length, heads, depth = q.shape
    expect(k, (batch, k.shape[1], heads, static(depth)), q.dtype)
    expect(v, (*k.shape[:3], v.shape[3]), q.dtype)
    real(a.scale or 0)
    if one_of(a.causal_mask, (None, "TopLeft", "BottomRight")) == "BottomRight":
        require(static(length) <= static(k.shape[1]), "some query would see no key")
    scores = (batch, heads, length, k.shape[1])
    for term in bias:
        require(
            term.rank == 4 and broadcast(term.shape, scores) == scores and term.shape[3] == scores[3],
            "the bias does not fit",
        )
    return TensorType((batch, length, heads, v.shape[3]), common_dtype(q, *bias))


def _attention(a: Named, q: Value, k: Value, v: Value, *bias: Value) -> Value:
    # From (batch, length, heads, depth) to one matrix for each head.
    q, k, v = (x.map(lambda part: part.swapaxes(1, 2)) for x in (q, k, v))
    scale = literal(q.shape[3] ** -0.5 if a.scale is None else a.scale, q.dtype)
    if a.scale is None:
        scale = bounds.loosened(scale, 2 * bounds.eps(q.dtype) * scale.data)
    scores = bounds.multiply(matmul(q, k.map(lambda part: part.swapaxes(2, 3))), scale)
    for term in bias:
        scores = bounds.add(scores, term)
    rows, columns = scores.shape[2:]
    # A query sees the keys up to this far past its own position.
    reach = {None: columns, "TopLeft": 0, "BottomRight": columns - rows}[a.causal_mask]
    weights = _softmax(scores, -1, visible=np.tri(rows, columns, reach, bool))
    return matmul(weights, v).map(lambda part: part.swapaxes(1, 2))


def attention(name: str, biased: bool) -> Op:
    def infer(a: Named, *operands: TensorType) -> TensorType:
        count = 4 if biased else 3
        require(len(operands) == count, f"expected {count} operands")
        return _infer_attention(a, *operands)

    def sample(g: Sampler) -> Sample:
        q = g.tensor(4, 4, domain=MODERATE, filled=True)
        batch, length, heads, depth = q.shape
        keys = g.integer(1, 4)
        shapes: list[Shape] = [(batch, keys, heads, depth), (batch, keys, heads, g.integer(1, 3))]
        if biased:
            leading = [1 if g.flag(25) else dim for dim in (batch, heads, length)]
            shapes.append((*leading, keys))
        attrs = {"scale": g.pick([None, 0.25]), "causal_mask": g.pick([None, "TopLeft", "BottomRight"])}
        return [q, *(g.of_type(shape, q.dtype, MODERATE) for shape in shapes)], attrs

    return Op(name, infer, _attention, sample, FLOATS, {"scale": None, "causal_mask": None})


def _infer_entropy(_: Named, x: TensorType, labels: TensorType) -> TensorType:
    require(
        x.rank in (1, 2) and x == labels and 0 not in x.shape, "the operands must be alike, of rank 1 or 2"
    )
    return reshaped(x, ())


def _entropy(_: Named, x: Value, labels: Value) -> Value:
    total = bounds.total(bounds.multiply(x, labels), tuple(range(x.data.ndim)), False)
    batch = x.shape[0] if x.data.ndim > 1 else 1
    return bounds.divide(total, literal(-batch, x.dtype))


def _sample_entropy(g: Sampler) -> Sample:
    x = g.tensor(1, 2, filled=True)
    return [x, g.of_type(x.shape, x.dtype)], {}


def _infer_nll(a: Named, x: TensorType, targets: TensorType, weights: TensorType | None = None) -> TensorType:
    require(x.rank >= 2 and index_type(targets) == x.shape[:1] + x.shape[2:], "the targets do not fit")
    if weights:
        expect(weights, x.shape[1:2], x.dtype)
    whole([a.ignore_index])
    one_of(a.reduction, ("mean", "sum", "none"))
    return reshaped(x, targets.shape if a.reduction == "none" else ())


def _nll(a: Named, x: Value, targets: Value, weights: Value | None = None) -> Value:
    weights = weights or exact(np.ones(x.shape[1]), x.dtype)
    index, zero = in_range(targets, x.shape[1]), exact(0, x.dtype)
    weight = select(index == a.ignore_index, zero, weights.map(lambda v: v[index]))
    picked = x.map(lambda v: np.take_along_axis(v, index[:, None], 1)[:, 0])
    loss = bounds.times(bounds.multiply(select(index == a.ignore_index, zero, picked), weight), -1)
    if a.reduction == "none":
        return loss
    axes = tuple(range(index.ndim))
    total = bounds.total(loss, axes, False)
    return total if a.reduction == "sum" else bounds.divide(total, bounds.total(weight, axes, False))


def _sample_nll(g: Sampler) -> Sample:
    x = g.tensor(2, 4, static=True, filled=True)
    targets = g.of_type(x.shape[:1] + x.shape[2:], g.pick(INDICES), Domain(0, x.sizes[1] - 1))
    attrs = {"reduction": g.pick(["mean", "sum", "none"]), "ignore_index": g.pick([-100, 0, 1])}
    if g.flag(30):
        return [x, targets], attrs
    weights = g.of_type(x.shape[1:2], x.dtype, POSITIVE)
    return [x, targets, weights], attrs


def _infer_dropout(a: Named, x: TensorType) -> TupleType:
    require(a.rate == 0, "only a rate of 0 has one result")
    return TupleType((x, x))


OPS = [
    Op(
        "nn.dropout",
        _infer_dropout,
        lambda _, x: (x, exact(np.ones(x.shape), x.dtype)),
        lambda g: ([g.tensor()], {"rate": 0.0}),
        FLOATS,
        {"rate": REQUIRED},
    ),
    softmax("nn.softmax", False),
    softmax("nn.log_softmax", True),
    attention("nn.attention", False),
    attention("nn.attention_bias", True),
    Op("nn.cross_entropy_with_logits", _infer_entropy, _entropy, _sample_entropy, FLOATS),
    Op("nn.nll_loss", _infer_nll, _nll, _sample_nll, FLOATS, {"reduction": "mean", "ignore_index": -100}),
]
