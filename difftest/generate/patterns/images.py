"""Patterns around convolution, pooling and normalization, most of them for the passes that change layouts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from difftest.catalog.pass_needs import MOVES
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, Step, chain, last_call, now_and_then, on, variable
from difftest.ir import dtypes
from difftest.ops import spatial
from difftest.ops.op import POSITIVE, Domain, Operand
from difftest.ops.products import draw_out_dtype
from difftest.ops.resizing import ROUNDINGS
from difftest.ops.shapes import permuted, static


def _image(g: Generator, rank: int = 2, last: int = 20) -> tuple[Operand, str]:
    """An input and its layout, which has its channels last in `last` percent of draws."""
    layout = spatial.last(rank) if g.flag(last) else spatial.first(rank)
    (batch,) = g.shape(1, 1, filled=True)
    if isinstance(batch, int):  # The draw above is only for its chance of a symbol.
        batch = g.integer(1, 2)
    shape = (batch, g.pick([2, 4, 3, 1]), *(g.pick([3, 4, 2, 5, 1]) for _ in range(rank)))
    dtype = g.dtype(dtypes.NUMBERS if g.flag(15) else dtypes.FLOATS)
    return variable(g, permuted(shape, spatial.first(rank), layout), dtype), layout


def _convolved(g: Generator, x: Operand, layout: str, channels: int = 0, constant: bool = True) -> Operand:
    """In the layouts that both dialects have a kernel for."""
    rank, (_, inner, sizes) = x.rank - 2, spatial.split(x, layout)
    groups = static(inner) if not channels and g.flag(15) else 1
    kernel, attrs = spatial.draw_window(g, sizes)
    filters = "OI" + spatial.letters(rank)
    kernel_layout = filters if layout[1] == "C" else filters[2:] + "IO"
    outer = channels if channels else groups * g.pick([2, 1, 3, 4])
    shape = (outer, static(inner) // groups, *kernel)
    weights = g.fresh(permuted(shape, filters, kernel_layout), x.dtype, constant=constant)
    attrs |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
    out_dtype = draw_out_dtype(g, x.dtype) if g.flag(40) else None
    return g.emit(f"nn.conv{rank}d", x, weights, out_dtype=out_dtype, **attrs)


def _per_channel(g: Generator, x: Operand, layout: str, domain: Domain) -> Operand:
    """A constant that varies along the channels, or in a near miss along another axis."""
    axis = g.integer(0, x.rank - 1) if g.flag(10) else layout.index("C")
    shape = [dim if i == axis else 1 for i, dim in enumerate(x.shape)]
    if g.flag(70):  # Broadcasting puts the leading ones back.
        shape = shape[axis:]
    return g.fresh(tuple(shape), x.dtype, domain, constant=True)


def _followed_by(ops: str, rank: int | None = 2) -> Step:
    """Ops that must be told of a new layout read a convolution's result, or each other's."""

    def plant(g: Generator) -> None:
        image, layout = _image(g, g.pick([1, 3]) if rank is None else rank)
        x = _convolved(g, image, layout, constant=g.flag(70))
        y = x
        for _ in range(3):
            y = on(g, ops, now_and_then(g, 10, "*", y if g.flag(25) else x))

    return plant


def _unit_axes(g: Generator) -> None:
    """Axes of size 1 are dropped from a convolution's result, or added to it, or broadcast."""
    x = _convolved(g, *_image(g, last=10), channels=1 if g.flag(85) else 2, constant=g.flag(80))
    units = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    for axis in g.shuffled(units):
        others = [other for other in units if other != axis and g.flag(20)]
        g.emit("squeeze", x, axis=tuple(g.either_end(each, x.rank, 15) for each in (axis, *others)))
    on(g, "expand_dims|expand_dims|squeeze|broadcast_to|add", x)


def _residual(g: Generator) -> None:
    """Values in the new layout meet values in the old one."""
    x, layout = _image(g)
    y = _convolved(g, x, layout)
    kind = g.pick(["input", "computed"])
    other = variable(g, y.shape, y.dtype) if kind == "input" else on(g, "nn.relu|negative", y)
    joined = on(g, "add|multiply|concat|where", g.emit(g.pick(["add", "maximum"]), *g.shuffled([y, other])))
    if joined.rank == 4:
        _convolved(g, joined, layout)


def _padded_window(g: Generator) -> None:
    rank = g.pick([2, 2, 1, 3])
    x, layout = _image(g, rank)
    kind = g.pick(["conv", "conv", "avg", "max"])
    widths = []
    for letter in layout:
        for _ in range(2):  # Before and after.
            width = g.integer(0, 2)
            # A window cannot take over padding of the batch or the channels, so that is a near miss.
            if letter in "NC" and not g.flag(3):
                width = 0
            widths.append(width)
    least = -dtypes.float_info(x.dtype)[2] if x.dtype in dtypes.FLOATS else dtypes.int_range(x.dtype)[0]
    # Mostly the value that the window's own padding stands for.
    if g.flag(8):
        value = 1.0
    elif kind == "max" and g.flag(75):
        value = float(least)
    else:
        value = 0.0
    x = g.emit("nn.pad", x, pad_width=tuple(widths), pad_value=value)
    if kind == "conv":
        _convolved(g, x, layout, constant=g.flag())
        return
    size, attrs = spatial.draw_window(g, spatial.split(x, layout)[2])
    if kind == "avg":
        attrs["count_include_pad"] = g.flag(70)
    g.emit(f"nn.{kind}_pool{rank}d", x, pool_size=size, layout=layout, ceil_mode=g.flag(30), **attrs)


def _scaled_channels(g: Generator) -> None:
    """A scale may move through an activation only if it is positive."""
    x, layout = _image(g, g.pick([2, 2, 2, 3]))
    domain = g.pick([POSITIVE, POSITIVE, Domain()])

    def between(x: Operand) -> Operand:
        if g.flag(30):
            x = g.emit(g.pick(["add", "subtract"]), *g.shuffled([x, _per_channel(g, x, layout, Domain())]))
        return now_and_then(g, 30, "nn.relu|nn.leakyrelu", x)

    x = between(g.emit("multiply", x, _per_channel(g, x, layout, domain)))
    y = between(_convolved(g, x, layout))
    g.emit("multiply", y, _per_channel(g, y, layout, domain))


def _normalized_convolution(g: Generator) -> None:
    x, layout = _image(g, last=10)
    x = _convolved(g, x, layout)
    axis = g.axis(4) if g.flag(10) else layout.index("C")
    domains = (Domain(), Domain(), Domain(), POSITIVE)  # Of gamma, beta, the mean and the variance.
    weights = [g.fresh((x.shape[axis],), x.dtype, domain, constant=True) for domain in domains]
    attrs: dict[str, Any] = {"center": not g.flag(10), "scale": not g.flag(10), "training": g.flag(10)}
    names = [operand.name for operand in (x, *weights)]
    parts = g.builder.emit("nn.batch_norm", names, axis=axis, epsilon=g.pick([1e-5, 0.25]), **attrs)
    g.builder.emit("item", [parts], index=0)


def _parallel_convolutions(g: Generator) -> None:
    x, layout = _image(g)
    y = _convolved(g, x, layout, channels=g.integer(1, 3), constant=g.flag())
    first = last_call(g)
    weights, outer = g.operand(first.args[1]), first.attrs["kernel_layout"].index("O")
    bias, activation = g.flag(), g.flag()
    for branch in range(g.integer(2, 3)):
        if branch:
            shape = tuple(g.integer(1, 3) if i == outer else dim for i, dim in enumerate(weights.shape))
            y = g.emit(first.op, x, g.fresh(shape, x.dtype), **first.attrs)
        if bias:
            y = g.emit(g.pick(["add", "add", "multiply"]), y, _per_channel(g, y, layout, Domain()))
        now_and_then(g, 90 if activation else 0, "nn.relu", y)


def _upsampled(g: Generator) -> None:
    """Whole factors with the nearest neighbour, as in a decoder. Kernels have a short cut for them."""
    x, layout = _image(g)
    if x.dtype not in dtypes.FLOATS:
        x = g.emit("astype", x, dtype="float32")
    for mode in ("asymmetric", "asymmetric", "half_pixel"):
        factor, rounding = g.pick([3, 2, 3]), g.pick(list(ROUNDINGS))
        attrs = {
            "method": "nearest_neighbor",
            "coordinate_transformation_mode": mode,
            "rounding_method": rounding,
        }
        size = tuple(factor * old for old in spatial.split(x, layout)[2])
        g.builder.attempt(partial(g.emit, "image.resize2d", x, size=size, layout=layout, **attrs))


def _requantized(g: Generator) -> None:
    """Elements are only moved or picked between dequantize and quantize, so integers give the same."""
    dtype = g.pick(["int8", "uint8"])
    x = variable(g, g.shape(1, 4, static=True, filled=True), dtype)
    scale = g.given(np.array(g.pick([0.5, 0.25, 2.0]), np.float32), constant=True)
    zero = g.given(np.array(g.integer(0, 3), np.int32), constant=True)
    x = g.emit("dequantize", x, scale, zero)
    for _ in range(g.integer(1, 2)):
        x = on(g, "|".join(MOVES), x)
    g.emit("quantize", x, scale, zero, out_dtype=dtype)


# Each of these has a rule of its own for how a layout passes through it.
_FOLLOWERS = (
    "sum|mean|max|min|prod|variance|argmax|argmin|nn.softmax|nn.log_softmax|cumsum",
    "concat|stack|split|tile|repeat|flip|permute_dims|reshape",
    "strided_slice|strided_slice|nn.pad|take|gather_elements|scatter_elements|scatter_nd",
    "nn.batch_norm|nn.layer_norm|nn.group_norm|nn.instance_norm|nn.rms_norm|nn.prelu",
    "nn.max_pool2d|nn.avg_pool2d|nn.adaptive_avg_pool2d|image.resize2d|nn.pixel_shuffle",
    "add|multiply|maximum|less|where|clip|astype|nn.leakyrelu",
)
_LAYOUTS = ("ConvertLayout", "ConvertLayout|AlterOpLayout")
_SCALES = "ForwardFoldScaleAxis BackwardFoldScaleAxis"

PATTERNS = (
    *(Pattern(_followed_by(ops), *_LAYOUTS) for ops in _FOLLOWERS),
    Pattern(_followed_by("|".join(_FOLLOWERS), None), "ConvertLayout", "ConvertLayout"),
    Pattern(_unit_axes, "ConvertLayout", "ConvertLayout"),
    *[Pattern(_unit_axes, "", "AlterOpLayout")] * 2,
    Pattern(_residual, *_LAYOUTS),
    *[Pattern(_padded_window, "", "FoldExplicitPadding")] * 2,
    Pattern(_scaled_channels, "FuseTIR", _SCALES),
    Pattern(_scaled_channels, "", "FoldScaleAxis"),
    Pattern(_normalized_convolution, "FoldBatchnormToConv2D", "SimplifyInference"),
    Pattern(_normalized_convolution, "FoldBatchnormToConv2D", "ConvertLayout"),
    Pattern(_parallel_convolutions, "", "CombineParallelConv2D"),
    Pattern(chain("nn.batch_norm"), "DecomposeOpsForInference DecomposeOpsForTraining", "SimplifyInference"),
    Pattern(chain("nn.layer_norm"), "DecomposeOpsForTraining", "SimplifyInference"),
    Pattern(chain("nn.group_norm|nn.instance_norm"), "FuseTIR", "SimplifyInference"),
    Pattern(_upsampled),
    Pattern(_requantized, "", "FakeQuantizationToInteger"),
)
