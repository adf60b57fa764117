"""The steps of a detector that decode its boxes and sift them by score."""

from __future__ import annotations

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dtypes import FLOATS
from difftest.ir.types import TensorType, TupleType
from difftest.ops import bounds, probabilities
from difftest.ops.op import Domain, Named, Op, Sample, Sampler
from difftest.ops.shapes import expect, real, reshaped, static, whole
from difftest.ops.values import UNSETTLED, Value, exact, literal, rearrange, select

_SOFTMAX = probabilities.softmax("nn.softmax", False)


def _infer_counts(a: Named, boxes: TensorType) -> TupleType:
    batch, count, fields = boxes.shape
    real(a.score_threshold)
    whole([a.id_index, a.score_index], -1)
    require(max(a.id_index, a.score_index) < static(fields) and a.score_index >= 0, "a box has no such field")
    return TupleType((TensorType((batch,), "int32"), boxes, TensorType((batch, count), "int32")))


def _valid_counts(a: Named, boxes: Value) -> tuple[Value, ...]:
    """The boxes that pass come first, in their order, and the rest is filled with -1."""
    data, threshold = boxes.certain("a box"), literal(a.score_threshold, boxes.dtype)
    scores = data[..., a.score_index]
    if threshold.error and (abs(scores - threshold.data) <= threshold.error).any():
        raise Undefined("a score is as good as at the threshold")
    passes = scores > threshold.data
    if a.id_index >= 0:
        passes &= data[..., a.id_index] >= 0
    order, counts = np.argsort(~passes, axis=1, kind="stable"), passes.sum(1)
    is_kept = np.arange(order.shape[1]) < counts[:, None]
    kept = boxes.map(lambda v: np.take_along_axis(v, order[..., None], 1))
    filled = select(is_kept[..., None], kept, exact(-1, boxes.dtype))
    return exact(counts, "int32"), filled, exact(np.where(is_kept, order, -1), "int32")


def _sample_counts(g: Sampler) -> Sample:
    boxes = g.tensor(3, 3, static=True, filled=True)
    last = boxes.sizes[2] - 1
    attrs = {"id_index": g.integer(-1, last), "score_index": g.integer(0, last)}
    return [boxes], {"score_threshold": g.pick([0.0, 0.5, -1.0, 2.0]), **attrs}


def _infer_decoding(a: Named, classes: TensorType, offsets: TensorType, anchors: TensorType) -> TupleType:
    batch, _, count = classes.shape
    expect(offsets, (batch, 4 * static(count)), classes.dtype)
    expect(anchors, (1, count, 4), classes.dtype)
    real(a.threshold, *a.variances)
    require(
        len(a.variances) == 4 and 0 not in classes.shape, "there must be four variances, and some classes"
    )
    return TupleType((reshaped(classes, (batch, count, 4)), classes))


def _edges(a: Named, offsets: Value, anchors: Value, axis: int) -> list[Value]:
    """Of each box along x (0) or y (1). An anchor holds both starts and both ends; an offset, both shifts and both scales."""
    start, end = anchors.take(axis, 2), anchors.take(axis + 2, 2)
    shift, scale = (bounds.times(offsets.take(i, 2), a.variances[i]) for i in (axis, axis + 2))
    size = bounds.subtract(end, start)
    middle = bounds.add(bounds.multiply(shift, size), bounds.times(bounds.add(start, end), 0.5))
    half = bounds.times(bounds.multiply(bounds.smooth(np.exp, scale), size), 0.5)
    edges = [
        bounds.finite_only(combine(middle, half), middle, half) for combine in (bounds.subtract, bounds.add)
    ]
    if a.clip:
        return [bounds.monotone(np.clip, edge, exact(0, edge.dtype), exact(1, edge.dtype)) for edge in edges]
    return edges


def _decoded(a: Named, classes: Value, offsets: Value, anchors: Value) -> tuple[Value, Value]:
    offsets = offsets.map(lambda v: v.reshape(classes.shape[0], classes.shape[2], 4))
    (left, right), (top, bottom) = (_edges(a, offsets, anchors, axis) for axis in (0, 1))
    boxes = rearrange(lambda *edges: np.stack(edges, -1), top, left, bottom, right)
    scores = _SOFTMAX.evaluate(Named(axis=1), classes) if a.apply_softmax else classes
    threshold, zero = literal(a.threshold, scores.dtype), exact(0, scores.dtype)
    slack = scores.error + threshold.error
    # Near 0 it does not matter on which side a score falls.
    is_close = (slack > 0) & (abs(scores.data - threshold.data) <= slack) & (a.threshold != 0)
    sifted = select(scores.data < threshold.data, zero, scores).doubting(scores.doubt > 0, scores.doubt)
    sifted = sifted.doubting(is_close | ~np.isfinite(scores.data), UNSETTLED)
    if a.threshold == 0:
        sifted = bounds.loosened(sifted, np.where(scores.data < 0, scores.error, 0))
    if not a.keep_background:
        sifted = select(np.arange(classes.shape[1])[:, None] == 0, zero, sifted)
    return boxes, sifted


def _sample_decoding(g: Sampler) -> Sample:
    classes = g.tensor(3, 3, static=True, filled=True, domain=Domain(-8, 8))
    batch, _, count = classes.sizes
    offsets = g.of_type((batch, 4 * count), classes.dtype, Domain(-2, 2))
    anchors = g.of_type((1, count, 4), classes.dtype, Domain(-1, 2))
    attrs = {
        "clip": g.flag(30),
        "threshold": g.pick([0.0, 0.125, 0.3]),
        "variances": g.pick([(1.0, 1.0, 1.0, 1.0), (0.125, 0.25, 0.5, 0.75)]),
        "keep_background": g.flag(),
        "apply_softmax": g.flag(70),
    }
    return [classes, offsets, anchors], attrs


OPS = [
    Op(
        "vision.get_valid_counts",
        _infer_counts,
        _valid_counts,
        _sample_counts,
        FLOATS[:2],
        {"score_threshold": 0.0, "id_index": 0, "score_index": 1},
    ),
    Op(
        "vision.multibox_transform_loc",
        _infer_decoding,
        _decoded,
        _sample_decoding,
        FLOATS[:2],
        {
            "clip": False,
            "threshold": 0.0,
            "variances": (1.0, 1.0, 1.0, 1.0),
            "keep_background": True,
            "apply_softmax": True,
        },
    ),
]
