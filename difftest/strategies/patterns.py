"""Shapes of program that compiler passes look for. Few passes change a random program.

Ranks, dtypes and attributes inside a pattern are drawn as freely as anywhere else, so most draws make
the pass fire and the rest are near misses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from difftest.ir import dtypes
from difftest.ir.program import STRUCTURAL
from difftest.ops.op import Operand
from difftest.ops.products import draw_out_dtype
from difftest.strategies import structure
from difftest.strategies.builder import Rejected
from difftest.strategies.operands import Generator

Step = Callable[[Generator], object]


@dataclass(frozen=True)
class Pattern:
    """`relax` and `relay` name the passes that it is for."""

    plant: Step
    relax: str = ""
    relay: str = ""


def _on(g: Generator, ops: str, x: Operand | None) -> Operand:
    """One of these ops applied to `x`. A star stands for any op."""
    choices = ops.split("|")
    for _ in range(4):
        op = g.pick(choices)
        if result := g.builder.attempt(lambda: g.call(g.pick(g.favoured) if op == "*" else op, x)):  # noqa: B023
            return result
    raise Rejected("no such call fits")


def chain(*links: str, constants: bool = False) -> Step:
    """Each op reads the one before. With `constants`, the other operands are mostly constant."""

    def plant(g: Generator) -> None:
        x = _source(g, links[0])
        with g.constants(90 if constants else g.constant_share):
            for ops in links:
                x = _on(g, ops, x)

    return plant


def _source(g: Generator, ops: str) -> Operand | None:
    """An image for ops that need one, so that it is no constant even if the weights are."""
    return g.tensor(4, 4, static=True, filled=True, among=dtypes.FLOATS) if "2d" in ops else None


def _product(g: Generator, x: Operand, y: Operand) -> Operand:
    return g.emit("matmul", x, y, out_dtype=draw_out_dtype(g, x.dtype))


def _numbers(g: Generator, low: int, high: int) -> Operand:
    return g.tensor(low, high, among=dtypes.NUMBERS)


def _left_of(g: Generator, y: Operand) -> Operand:
    return g.of_type((*g.shape(0, 2), y.shape[max(y.rank - 2, 0)]), y.dtype)


def into_matmul(*links: str) -> Step:
    """The chain's result is the right operand of a product."""

    def plant(g: Generator) -> None:
        y = _numbers(g, g.pick([2, 2, 1]), 3)
        for ops in links:
            y = _on(g, ops, y)
        if y.rank == 0:
            raise Rejected("a scalar has no product")
        _product(g, _left_of(g, y), y)

    return plant


def gathered_weights(g: Generator) -> None:
    weights = g.tensor(2, 3, static=True, filled=True, among=dtypes.NUMBERS)
    axis, mode = g.pick([weights.rank - 1, 0, -1]), g.pick(["fast", "clip", "wrap"])
    reach = 0 if mode == "fast" else 2
    indices = [g.integer(-reach, weights.sizes[axis] - 1 + reach) for _ in range(g.integer(1, 3))]
    y = g.emit("take", weights, g.given(np.array(indices, np.int64)), axis=axis, mode=mode)
    _product(g, _left_of(g, y), y)


def parallel(op: str) -> Step:
    """Several calls on one value, with alike weights, each perhaps followed by a bias and an activation."""

    def plant(g: Generator) -> None:
        x = _source(g, op) or _numbers(g, 1, 3)
        _on(g, op, x)
        first = g.builder.frames[-1].bindings[-1]
        bias, activation = g.flag(), g.pick(["", "nn.relu", "nn.gelu", "nn.silu"])
        for branch in range(g.integer(2, 3)):
            y = g.operand(first.name)
            if branch:
                args = [
                    x if a.name == x.name else g.fresh(a.shape, a.dtype) for a in map(g.operand, first.args)
                ]
                y = g.emit(op, *args, **first.attrs)
            y = g.emit("add", y, g.fresh(y.shape[-1:], y.dtype)) if bias else y
            if activation:
                g.builder.attempt(lambda: g.emit(activation, y))  # noqa: B023

    return plant


def joined_transposes(g: Generator) -> None:
    x = g.tensor(2, 3)
    axes = tuple(g.shuffled(range(x.rank))) if g.flag() else None
    parts = [x, *(g.of_type(x.shape, x.dtype) for _ in range(g.integer(1, 2)))]
    g.emit("concat", *(g.emit("permute_dims", part, axes=axes) for part in parts), axis=g.axis(x.rank))


def undone(op: str) -> Step:
    """A permutation and, mostly, its inverse."""

    def plant(g: Generator) -> None:
        x = g.tensor(2, 4)
        axes = g.shuffled(range(x.rank))
        back = g.shuffled(axes) if g.flag(25) else [axes.index(i) for i in range(x.rank)]
        structure.keeping_type(g, g.emit(op, g.emit(op, x, axes=tuple(axes)), axes=tuple(back)), 1)

    return plant


def padded_window(g: Generator) -> None:
    x = g.tensor(4, 4, static=True, filled=True, among=dtypes.NUMBERS)
    widths = (0, g.integer(0, 1) * g.flag(10), 0, 0, *(g.integer(0, 2) for _ in range(4)))
    _on(
        g,
        "nn.conv2d|nn.max_pool2d|nn.avg_pool2d",
        g.emit("nn.pad", x, pad_width=widths, pad_value=g.pick([0.0, 0.0, 1.0])),
    )


def scaled_channels(g: Generator) -> None:
    def scaled(x: Operand) -> Operand:
        return g.emit("multiply", x, g.fresh((x.shape[1], 1, 1), x.dtype, constant=True)) if g.flag(70) else x

    x = scaled(g.tensor(4, 4, static=True, filled=True, among=dtypes.FLOATS))
    with g.constants(90):
        x = _on(g, "nn.conv2d", g.emit("nn.relu", x) if g.flag(30) else x)
        scaled(_on(g, "nn.relu|add", x) if g.flag(30) else x)


def normalized_convolution(g: Generator) -> None:
    with g.constants(95):
        x = _on(
            g,
            "nn.conv2d",
            g.fresh(g.shape(4, 4, static=True, filled=True), g.dtype(dtypes.FLOATS), constant=False),
        )
        _on(g, "nn.batch_norm", x)


def identities(g: Generator) -> None:
    x = _numbers(g, 0, 4)
    for _ in range(g.integer(1, 3)):
        shape = g.pick([(), (1,), (2,) + (1,) * x.rank])
        number = g.given(np.full(shape, g.pick([1, 0, 2]), dtypes.numpy_dtype(x.dtype)), constant=True)
        other = g.emit(g.pick(["zeros_like", "ones_like"]), x) if g.flag(20) else number
        x = g.emit(g.pick(["add", "multiply", "subtract", "divide"]), *g.shuffled([x, other]))


def constant_graph(g: Generator) -> None:
    with g.constants(100):
        x = g.fresh(g.shape(static=True), g.dtype())
        for _ in range(g.integer(1, 2)):
            x = _on(g, "*", x)
    _on(g, "add|multiply|concat|where", x)


def computed_shape(g: Generator) -> None:
    """A reshape to a shape that comes from the operand's own, or from arithmetic on constants."""
    x = g.tensor(1, 4, filled=True)
    if g.flag() and all(isinstance(dim, int) for dim in x.shape):
        sizes = np.array(x.shape[::-1], np.int64)
        shape = g.emit("add", g.given(sizes - 1, constant=True), g.given(sizes * 0 + 1, constant=True))
    else:
        shape = g.emit("flip", g.emit("shape_of", x), axis=0) if g.flag() else g.emit("shape_of", x)
    dims = tuple(g.new_symbol() for _ in x.shape)
    structure.keeping_type(g, g.emit("tensor_to_shape", x, shape, shape=dims, cast_after=g.flag()), 1)


def repeated_call(g: Generator) -> None:
    _on(g, "*", None)
    last = [b for b in g.builder.frames[-1].bindings if b.op not in STRUCTURAL][-1]
    again = g.emit(last.op, *map(g.operand, last.args), **last.attrs)
    g.emit(
        g.pick(["add", "stack"]),
        g.operand(last.name),
        structure.keeping_type(g, again, 1) if g.flag() else again,
    )


def aliases(g: Generator) -> None:
    """Views of one buffer, arithmetic that could be done in place, and later reads of the views."""
    x = structure.keeping_type(g, _numbers(g, 1, 3), 1) if g.flag(70) else _numbers(g, 1, 3)
    first = _on(g, "expand_dims|reshape|flatten|squeeze|permute_dims|match_cast", x)
    view = g.builder.frames[-1].bindings[-1]
    second = (
        g.emit(view.op, x, **view.attrs)
        if g.flag()
        else structure.keeping_type(g, g.of_type(first.shape, x.dtype), 1)
    )
    result = g.emit(g.pick(["add", "multiply", "subtract"]), *g.shuffled([first, second]))
    if g.flag(70):
        g.emit(g.pick(["concat", "add"]), result, g.pick([second, first]))


def widened_branches(g: Generator) -> None:
    wide = g.emit("astype", g.tensor(among=("int8", "float16", "int16")), dtype=g.pick(["int32", "float32"]))
    for _ in range(2):
        _on(g, "add|multiply", wide)


def dead_code(g: Generator) -> None:
    """A function with a tuple parameter, a parameter that it ignores, and a result that is ignored."""
    builder, x, ignored = g.builder, g.tensor(), g.tensor()
    pair = builder.emit("tuple", [x.name, ignored.name])

    def body(both: str, _: str) -> str:
        item = g.operand(builder.emit("item", [both], index=0))
        return builder.emit("tuple", [structure.keeping_type(g, item, 1).name for _ in range(2)])

    name = builder.new_name("f")
    builder.define(name, builder.block(body, pair, x.name, closed=True))
    builder.emit("item", [builder.emit("call", [pair, x.name], function=name)], index=g.integer(0, 1))


_IMAGE_OPS = (
    "*|nn.relu|add|concat|squeeze|sum|nn.max_pool2d|nn.softmax|permute_dims|expand_dims|nn.pad|strided_slice"
)
_LAYOUT = "ConvertLayout"

PATTERNS = (
    Pattern(chain("matmul", "matmul"), "AdjustMatmulOrder"),
    Pattern(into_matmul("matmul"), "AdjustMatmulOrder"),
    Pattern(chain("matmul", "permute_dims", "matmul"), "AdjustMatmulOrder"),
    Pattern(into_matmul("add"), "ExpandMatmulOfSum"),
    Pattern(into_matmul("add", "permute_dims"), "ExpandMatmulOfSum FuseTransposeMatmul"),
    Pattern(into_matmul("permute_dims"), "FuseTransposeMatmul"),
    Pattern(gathered_weights, "ReorderTakeAfterMatmul"),
    Pattern(parallel("matmul"), "CombineParallelMatmul", "CombineParallelDense CombineParallelBatchMatmul"),
    Pattern(parallel("nn.conv2d"), _LAYOUT, "CombineParallelConv2D"),
    Pattern(joined_transposes, "ReorderPermuteDimsAfterConcat"),
    Pattern(chain("reshape", "reshape"), "RemoveRedundantReshape", "SimplifyExpr"),
    Pattern(undone("layout_transform"), "OptimizeLayoutTransform", "SimplifyExpr"),
    Pattern(undone("permute_dims"), "", "SimplifyExpr"),
    Pattern(chain("astype|clip", "astype|clip", "astype|clip|*"), "", "SimplifyExpr"),
    Pattern(chain("sqrt", "divide|*", constants=True), "", "SimplifyExpr DivToMul"),
    Pattern(chain("dequantize", "argmax|argmin|argsort|quantize", constants=True), "", "SimplifyExpr"),
    Pattern(identities, "FoldConstant", "SimplifyExpr DivToMul"),
    Pattern(padded_window, "", "FoldExplicitPadding"),
    Pattern(scaled_channels, _LAYOUT, "ForwardFoldScaleAxis BackwardFoldScaleAxis FoldScaleAxis"),
    Pattern(normalized_convolution, "FoldBatchnormToConv2D DecomposeOpsForInference", "SimplifyInference"),
    Pattern(
        chain("nn.batch_norm|nn.layer_norm"),
        "DecomposeOpsForInference DecomposeOpsForTraining",
        "SimplifyInference",
    ),
    Pattern(chain("nn.conv2d", _IMAGE_OPS, constants=True), _LAYOUT, f"{_LAYOUT} AlterOpLayout"),
    Pattern(chain("nn.conv2d", _IMAGE_OPS, _IMAGE_OPS), _LAYOUT, f"{_LAYOUT} AlterOpLayout"),
    Pattern(constant_graph, "FoldConstant", "FoldConstant PartialEvaluate"),
    Pattern(
        chain("tensor_to_shape|dynamic_strided_slice", "*|add", constants=True),
        "FoldConstant",
        "DynamicToStatic",
    ),
    Pattern(computed_shape, "FoldConstant", "DynamicToStatic"),
    Pattern(repeated_call, "EliminateCommonSubexpr", "EliminateCommonSubexpr"),
    Pattern(aliases, "DataflowUseInplaceCalls"),
    Pattern(widened_branches, "", "CanonicalizeCast"),
    Pattern(chain("concat"), "", "SplitArgs"),
    Pattern(structure.tuples, "CanonicalizeBindings", "PartialEvaluate"),
    Pattern(structure.function, "InlinePrivateFunctions", "ToANormalForm"),
    Pattern(structure.closure, "InlinePrivateFunctions", "LambdaLift PartialEvaluate"),
    Pattern(dead_code, "RemoveUnusedParameters RemoveUnusedOutputs ExpandTupleArguments"),
)
FLAT_PATTERNS: Sequence[Pattern] = PATTERNS[:-3]
