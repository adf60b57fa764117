"""Ops that only move elements: reshaping, joining, splitting and padding."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dims import Dim, Shape, volume
from difftest.ir.dtypes import FLOATS, NUMBERS, int_range
from difftest.ir.program import Program
from difftest.ir.types import TensorType, TupleType, tensors_in
from difftest.ops.op import REQUIRED, Named, Op, Operand, Sample, Sampler
from difftest.ops.shapes import (
    axes_of,
    axis_of,
    broadcast,
    common_dtype,
    dims,
    one_of,
    real,
    reshaped,
    static,
    whole,
    with_dim,
)
from difftest.ops.unsized import with_unsized
from difftest.ops.values import Value, exact, literal, rearrange, select


def mover(
    name: str,
    shape: Callable[[Named, Shape], Any],
    move: Callable[[Named, Any], Any] | None,
    draw: Callable[[Sampler, Operand], dict[str, Any]],
    least_rank: int = 0,
    /,
    **attrs: Any,
) -> Op:
    """An op on one tensor. Without `move`, the elements keep their order."""

    def infer(a: Named, x: TensorType) -> TensorType:
        require(x.rank >= least_rank, f"the rank must be at least {least_rank}")
        return reshaped(x, shape(a, x.shape))

    def evaluate(a: Named, x: Value) -> Value:
        return x.map(lambda v: move(a, v) if move else v.reshape(shape(a, v.shape)))

    def sample(g: Sampler) -> Sample:
        x = g.tensor(least_rank)
        return [x], draw(g, x)

    return Op(name, infer, evaluate, sample, attrs=attrs)


def _reshape(a: Named, shape: Shape) -> Shape:
    require(volume(dims(a.shape)) == volume(shape), "the number of elements changes")
    return dims(a.shape)


def regrouped(g: Sampler, shape: Shape) -> Shape:
    """Another shape with as many elements."""
    factors: list[Dim] = []
    for dim in shape:
        if isinstance(dim, int) and dim > 2 and dim % 2 == 0:
            factors += [2, dim // 2]
        else:
            factors.append(dim)
    least_rank = 0 if volume(shape) == 1 else 1
    rank = g.integer(least_rank, 4)
    if rank == 0:
        return ()
    groups: list[Dim] = [1] * rank
    for factor in factors:
        i = g.integer(0, rank - 1)
        groups[i] = groups[i] * factor
    return tuple(groups)


def _permute(a: Named, shape: Shape) -> Shape:
    axes = axes_of(a.axes, len(shape))
    require(len(axes) == len(shape), "the axes are not a permutation")
    return shape[::-1] if a.axes is None else tuple(shape[i] for i in axes)


def _draw_permute(g: Sampler, x: Operand) -> dict[str, Any]:
    axes = tuple(g.either_end(i, x.rank, 15) for i in g.shuffled(range(x.rank)))
    return {"axes": axes if x.rank and g.flag(85) else None}


def _expand(a: Named, shape: Shape) -> Shape:
    rank, rest = len(shape) + len(a.axis), iter(shape)
    axes = axes_of(a.axis, rank)
    require(axes, "there must be an axis")
    return tuple(1 if i in axes else next(rest) for i in range(rank))


def _draw_expand(g: Sampler, x: Operand) -> dict[str, Any]:
    count = g.pick([1, 1, 2])
    return {"axis": tuple(g.axis(x.rank + count) for _ in range(count))}


def _squeeze(a: Named, shape: Shape) -> Shape:
    if a.axis is None:
        return tuple(d for d in shape if static(d) != 1)
    axes = axes_of(a.axis, len(shape))
    require(axes and all(shape[i] == 1 for i in axes), "only axes of size 1 can be squeezed")
    return tuple(d for i, d in enumerate(shape) if i not in axes)


def _draw_squeeze(g: Sampler, x: Operand) -> dict[str, Any]:
    return {"axis": tuple(i for i in g.axes(x.rank) if x.shape[i] == 1) or None}


def _broadcast_to(a: Named, shape: Shape) -> Shape:
    require(broadcast(shape, dims(a.shape)) == a.shape, "the operand does not broadcast to the shape")
    return dims(a.shape)


def _draw_broadcast(g: Sampler, x: Operand) -> dict[str, Any]:
    return {"shape": g.shape(0, 1) + tuple(g.integer(1, 3) if d == 1 else d for d in x.shape)}


def _tile(a: Named, shape: Shape) -> Shape:
    require(a.repeats, "there must be a count")
    repeats = whole(a.repeats, 1)
    # As in NumPy, the shorter of the two is filled up with ones at the front.
    rank = max(len(shape), len(repeats))
    shape = (1,) * (rank - len(shape)) + shape
    repeats = (1,) * (rank - len(repeats)) + repeats
    return tuple(dim * count for dim, count in zip(shape, repeats))


def _repeat(a: Named, shape: Shape) -> Shape:
    whole([a.repeats], 1)
    if a.axis is None:
        return (volume(shape) * a.repeats,)
    return with_dim(shape, a.axis, shape[axis_of(a.axis, len(shape))] * a.repeats)


def _shuffle_shape(a: Named, shape: Shape) -> Shape:
    (factor,) = whole([a.upscale_factor], 1)
    require(static(shape[-3]) % factor**2 == 0, "the channels do not divide by the square of the factor")
    return (*shape[:-3], static(shape[-3]) // factor**2, shape[-2] * factor, shape[-1] * factor)


def _shuffle(a: Named, v: Any) -> Any:
    *batch, channels, height, width = v.shape
    r = a.upscale_factor
    split = v.reshape(*batch, channels // r**2, r, r, height, width)
    return np.moveaxis(split, (-4, -3), (-3, -1)).reshape(_shuffle_shape(a, v.shape))


def _draw_shuffle(g: Sampler, x: Operand) -> dict[str, Any]:
    return {"upscale_factor": 2 if x.shape[-3] in (4, 8, 16) else 1}


def _infer_concat(a: Named, *parts: TensorType) -> TensorType:
    require(len({with_dim(p.shape, a.axis) for p in parts}) == 1, "the shapes differ off the axis")
    length: Any = sum(p.shape[a.axis] for p in parts)
    return TensorType(with_dim(parts[0].shape, a.axis, length), common_dtype(*parts))


def _sample_concat(g: Sampler) -> Sample:
    x = g.tensor(1)
    axis = g.axis(x.rank)
    parts = [x]
    for _ in range(g.pick([1, 2, 0])):
        length = g.shape(1, 1)[0] if g.flag() else x.shape[axis]
        parts.append(g.of_type(with_dim(x.shape, axis, length), x.dtype))
    return g.shuffled(parts), {"axis": axis}


def _infer_stack(a: Named, *parts: TensorType) -> TensorType:
    require(len(set(parts)) == 1, "the operands' types differ")
    axis, shape = axis_of(a.axis, parts[0].rank + 1), parts[0].shape
    return reshaped(parts[0], (*shape[:axis], len(parts), *shape[axis:]))


def _sample_stack(g: Sampler) -> Sample:
    x = g.tensor(0, 4)
    others = [g.of_type(x.shape, x.dtype) for _ in range(g.pick([1, 2, 0]))]
    return [x, *others], {"axis": g.axis(x.rank + 1)}


def _split_points(size: int, cuts: Any) -> Any:
    """Of a number of sections, the last is smaller if they do not divide the axis."""
    if not isinstance(cuts, int):
        return cuts
    length = -(-size // max(cuts, 1))  # Rounded up.
    require(cuts >= 2 and (cuts - 1) * length < size, "the axis is too short for so many sections")
    return [i * length for i in range(1, cuts)]


def _infer_split(a: Named, x: TensorType) -> TupleType:
    size = static(x.shape[axis_of(a.axis, x.rank)])
    cuts = _split_points(size, a.indices_or_sections)
    require(cuts and all(start < end for start, end in pairwise([0, *whole(cuts)])), "the indices must rise")
    # As in NumPy, and in Relax's type rule, a part that lies beyond the axis is empty.
    edges = [min(edge, size) for edge in (0, *cuts, size)]
    lengths = [end - start for start, end in pairwise(edges)]
    return TupleType(tuple(reshaped(x, with_dim(x.shape, a.axis, n)) for n in lengths))


def _split(a: Named, x: Value) -> tuple[Value, ...]:
    size = x.shape[a.axis]
    pieces = np.split(np.arange(size), _split_points(size, a.indices_or_sections))
    return tuple(x.take(piece, a.axis) for piece in pieces)


def _sample_split(g: Sampler) -> Sample:
    x = g.tensor(1, static=True, filled=True)
    axis = g.axis(x.rank)
    size = x.sizes[axis]
    cuts = set()
    for _ in range(g.integer(1, 2)):
        highest = size + 2 if g.flag(10) else size - 1  # A cut beyond the axis leaves an empty part.
        cuts.add(g.integer(1, highest))
    return [x], {"indices_or_sections": g.pick([tuple(sorted(cuts)), 2, 3]), "axis": axis}


def _infer_meshgrid(a: Named, *parts: TensorType) -> TupleType:
    require(len(parts) > 1 and all(p.rank == 1 for p in parts), "the operands must be several vectors")
    shape = [p.shape[0] for p in parts]
    if one_of(a.indexing, ("ij", "xy")) == "xy":
        shape[:2] = shape[1], shape[0]
    return TupleType((TensorType(tuple(shape), common_dtype(*parts)),) * len(parts))


def _meshgrid(a: Named, *parts: Value) -> tuple[Value, ...]:
    def grid(i: int) -> Value:
        return rearrange(lambda *v: np.meshgrid(*v, indexing=a.indexing)[i], *parts)

    return tuple(map(grid, range(len(parts))))


def _sample_meshgrid(g: Sampler) -> Sample:
    x = g.tensor(1, 1)
    others = [g.of_type(g.shape(1, 1), x.dtype) for _ in range(g.integer(1, 2))]
    return [x, *others], {"indexing": g.pick(["ij", "xy"])}


def triangle(name: str, function: Callable[..., Any]) -> Op:
    def infer(a: Named, x: TensorType) -> TensorType:
        require(x.rank >= 2 and whole([a.k]), "the rank must be at least 2")
        return x

    def evaluate(a: Named, x: Value) -> Value:
        return select(function(np.ones(x.shape[-2:], bool), a.k), x, exact(0, x.dtype))

    return Op(
        name, infer, evaluate, lambda g: ([g.tensor(2)], {"k": g.pick([0, 1, -1, 2, -5])}), attrs={"k": 0}
    )


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _infer_pad(a: Named, x: TensorType) -> TensorType:
    widths = whole(a.pad_width, 0, 2 * x.rank)
    real(a.pad_value)
    require(x.rank, "the operand must have an axis")
    if x.dtype not in FLOATS:
        low, high = int_range(x.dtype)
        require(
            a.pad_value == int(a.pad_value) and low <= a.pad_value <= high, "the value is not of the dtype"
        )
    if one_of(a.pad_mode, list(_PAD_MODES)) != "constant":
        require(all(static(size) for size in x.shape), "there is no element to pad with")
    return reshaped(x, [d + widths[2 * i] + widths[2 * i + 1] for i, d in enumerate(x.shape)])


def pads_past_its_axis(program: Program) -> bool:
    """Whether some padding copies more than its axis holds. NumPy and ONNX go round again, and torch refuses."""
    types = program.types()
    for b in program.walk():
        if b.op == "nn.pad" and b.attrs["pad_mode"] != "constant":
            (x,) = tensors_in(types[b.args[0]])
            if any(width >= static(x.shape[i // 2]) for i, width in enumerate(b.attrs["pad_width"])):
                return True
    return False


def _pad(a: Named, x: Value) -> Value:
    widths = np.reshape(a.pad_width, (-1, 2))
    if a.pad_mode == "constant":
        return rearrange(lambda v, c: np.pad(v, widths, constant_values=c), x, literal(a.pad_value, x.dtype))
    mode: Any = _PAD_MODES[a.pad_mode]
    return x.map(lambda v: np.pad(v, widths, mode))


def _sample_pad(g: Sampler) -> Sample:
    mode = g.pick(list(_PAD_MODES)) if g.flag() else "constant"
    constant = mode == "constant"
    x = g.tensor(1, 4, static=not constant, filled=not constant)
    widths = []
    for size in x.sizes:
        widest = 2 if constant else min(2, size - 1)
        widths += [g.integer(0, widest), g.integer(0, widest)]
    value = g.pick([0.0, 1.0, 3.0, -1.5]) if constant else 0.0
    return [x], {"pad_width": tuple(widths), "pad_mode": mode, "pad_value": value}


OPS = [
    mover("reshape", _reshape, None, lambda g, x: {"shape": regrouped(g, x.shape)}, shape=REQUIRED),
    mover("flatten", lambda _, shape: (volume(shape),), None, lambda g, x: {}),
    mover("nn.batch_flatten", lambda _, shape: (shape[0], volume(shape[1:])), None, lambda g, x: {}, 2),
    mover("expand_dims", _expand, None, _draw_expand, axis=REQUIRED),
    mover("squeeze", _squeeze, None, _draw_squeeze, axis=None),
    mover("permute_dims", _permute, lambda a, v: v.transpose(a.axes), _draw_permute, axes=None),
    mover(
        "layout_transform",
        lambda a, shape: _permute(Named(axes=whole(a.axes, 0)), shape),
        lambda a, v: v.transpose(a.axes),
        lambda g, x: {"axes": tuple(g.shuffled(range(x.rank)))},
        1,
        axes=REQUIRED,
    ),
    mover(
        "broadcast_to",
        _broadcast_to,
        lambda a, v: np.broadcast_to(v, a.shape),
        _draw_broadcast,
        shape=REQUIRED,
    ),
    mover(
        "tile",
        _tile,
        lambda a, v: np.tile(v, a.repeats),
        lambda g, x: {"repeats": tuple(g.integer(1, 2) for _ in range(g.integer(1, 3)))},
        repeats=REQUIRED,
    ),
    mover(
        "repeat",
        _repeat,
        lambda a, v: np.repeat(v, a.repeats, a.axis),
        lambda g, x: {"repeats": g.integer(1, 3), "axis": g.axis(x.rank) if x.rank and g.flag(80) else None},
        repeats=REQUIRED,
        axis=None,
    ),
    mover(
        "flip",
        lambda a, shape: with_dim(shape, a.axis, shape[a.axis]),
        lambda a, v: np.flip(v, a.axis),
        lambda g, x: {"axis": g.axis(x.rank)},
        1,
        axis=REQUIRED,
    ),
    mover("nn.pixel_shuffle", _shuffle_shape, _shuffle, _draw_shuffle, 3, upscale_factor=REQUIRED),
    Op(
        "concat",
        _infer_concat,
        lambda a, *parts: rearrange(lambda *v: np.concatenate(v, a.axis), *parts),
        _sample_concat,
        attrs={"axis": 0},
    ),
    Op(
        "stack",
        _infer_stack,
        lambda a, *parts: rearrange(lambda *v: np.stack(v, a.axis), *parts),
        _sample_stack,
        attrs={"axis": 0},
    ),
    with_unsized(
        Op("split", _infer_split, _split, _sample_split, attrs={"indices_or_sections": REQUIRED, "axis": 0}),
        lambda attrs: [attrs["axis"]],
    ),
    Op("meshgrid", _infer_meshgrid, _meshgrid, _sample_meshgrid, attrs={"indexing": "ij"}),
    triangle("tril", np.tril),
    triangle("triu", np.triu),
    Op(
        "nn.pad",
        _infer_pad,
        _pad,
        _sample_pad,
        NUMBERS,
        {"pad_width": REQUIRED, "pad_mode": "constant", "pad_value": 0.0},
    ),
]
