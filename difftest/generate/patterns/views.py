"""Patterns of values that share storage or only change shape: views, permutations, tuples and computed shapes."""

from __future__ import annotations

import numpy as np

from difftest.generate import structure
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import (
    Pattern,
    Step,
    chain,
    last_call,
    now_and_then,
    numbers,
    on,
    variable,
)
from difftest.ir import dtypes
from difftest.ir.types import TupleType
from difftest.ops.layout import regrouped
from difftest.ops.op import Operand

_RESHAPES = "expand_dims|expand_dims|reshape|flatten|squeeze"
_VIEWS = f"{_RESHAPES}|reshape|permute_dims|match_cast"
_IN_PLACE = ("add", "multiply", "subtract")


def _joined_transposes(g: Generator) -> None:
    x = g.tensor(1, 4) if g.flag(20) else variable(g, g.shape(2, 4), g.dtype())
    axes, axis = g.shuffled(range(x.rank)), g.axis(x.rank)
    spelt = tuple(g.either_end(each, x.rank, 10) for each in axes)
    parts = [g.emit("permute_dims", x, axes=spelt) if g.flag(70) else g.emit("permute_dims", x)]
    attrs = last_call(g).attrs
    permutation = attrs["axes"] or range(x.rank)[::-1]
    joined = permutation[axis] % x.rank  # The axis of `x` that ends up as the one of the concat.
    for _ in range(g.integer(1, 2)):
        shape = list(x.shape)
        if g.flag():
            shape[joined] = g.integer(1, 3)
        parts.append(g.emit("permute_dims", g.of_type(tuple(shape), x.dtype), **attrs))
    g.emit("concat", *parts, axis=axis)


def _undone(op: str) -> Step:
    """A permutation and, mostly, its inverse. Among equal sizes, only the values tell them apart."""

    def plant(g: Generator) -> None:
        x = variable(g, (g.integer(2, 3),) * g.integer(2, 4), g.dtype()) if g.flag(30) else g.tensor(2, 4)
        axes = g.shuffled(range(x.rank))
        back = g.shuffled(axes) if g.flag(25) else [axes.index(i) for i in range(x.rank)]
        structure.keeping_type(g, g.emit(op, g.emit(op, x, axes=tuple(axes)), axes=tuple(back)), 1)

    return plant


def _reshapes(g: Generator) -> None:
    x = first = g.tensor()
    for _ in range(g.integer(2, 3)):
        x = g.emit("reshape", x, shape=first.shape if g.flag(25) else regrouped(g, x.shape))
    structure.keeping_type(g, x, 1)


def _temporary(g: Generator) -> Operand:
    x = variable(g, g.shape(1, 3), g.dtype(dtypes.NUMBERS))
    return structure.keeping_type(g, x, 1) if g.flag(60) else x


def _view_of(g: Generator, x: Operand) -> Operand:
    if g.flag(10):
        return g.operand(g.builder.emit("item", [g.builder.emit("tuple", [x.name, x.name])], index=1))
    return on(g, "match_cast" if g.flag(30) else _VIEWS, x)


def _twin_views(g: Generator) -> None:
    """Arithmetic that could be done in place on two views of one buffer, and a later read of one."""
    x = _temporary(g)
    first = on(g, _RESHAPES if g.flag(85) else _VIEWS, x)
    view = last_call(g)
    second = g.emit(view.op, x, **view.attrs)
    result = g.emit(g.pick(_IN_PLACE), first, second)
    g.emit(g.pick(["concat", "subtract"]), result, g.pick([first, second]))


def _overwritten_view(g: Generator) -> None:
    """The last use of a view could overwrite it, while the buffer is still needed."""
    x = _temporary(g)
    view = _view_of(g, x)
    if g.flag(25):
        on(g, "nn.relu|nn.silu", view)
    else:
        g.emit(g.pick(_IN_PLACE), *g.shuffled([view, g.beside(view)]))
    structure.keeping_type(g, x, 1)


def _in_place_chain(g: Generator) -> None:
    x = structure.keeping_type(g, variable(g, g.shape(0, 3), g.dtype(dtypes.NUMBERS)), 1)
    for _ in range(g.integer(2, 3)):
        x = on(g, "add|multiply|subtract|divide|nn.relu|nn.silu", x)


def _reused_buffer(g: Generator) -> None:
    """A view outlives the last direct use of its buffer, and new values of that size want a buffer."""
    x = variable(g, g.shape(0, 3), g.dtype(dtypes.NUMBERS))
    view = now_and_then(g, 30, _VIEWS, _view_of(g, structure.keeping_type(g, x, 1)))
    later = structure.keeping_type(g, x, 2)
    g.emit(g.pick(_IN_PLACE), view, g.emit("reshape", later, shape=view.shape))


def _renamed_buffer(g: Generator) -> None:
    """A value lives on under a name that no call gave it, while another of its size is computed."""
    shape, dtype = g.shape(1, 3, static=True, filled=True), g.dtype(dtypes.NUMBERS)
    x = structure.keeping_type(g, variable(g, shape, dtype), 1)
    if g.flag(70):
        alias = g.emit("match_cast", x, shape=shape, forget=g.pick([None, None, "shape", "rank"]))
    else:
        alias = g.operand(g.builder.emit("item", [g.builder.emit("tuple", [x.name])], index=0))
    g.emit(g.pick(_IN_PLACE), alias, structure.keeping_type(g, variable(g, shape, dtype), 1))


def _nested_tuples(g: Generator) -> None:
    """Tuples in tuples, taken apart again, with or without a kernel before and after."""
    builder, x = g.builder, g.tensor()
    if g.flag(30):
        x = structure.keeping_type(g, x, 1)
    name = x.name
    for _ in range(g.pick([2, 2, 3])):
        others = [x.name if g.flag(60) else g.tensor().name for _ in range(g.pick([1, 1, 2, 0]))]
        name = builder.emit("tuple", g.shuffled([name, *others]))
    type_ = builder.types[name]
    while isinstance(type_, TupleType):
        inner = [i for i, field in enumerate(type_.fields) if isinstance(field, TupleType)]
        name = builder.emit("item", [name], index=g.pick(inner or range(len(type_.fields))))
        type_ = builder.types[name]
    if g.flag(25):
        structure.keeping_type(g, g.operand(name), 1)


def _split_and_joined(g: Generator) -> None:
    """The fields of an op's tuple go their own ways and meet again."""
    before = len(g.builder.frames[-1].bindings)
    on(g, "split|split|topk|meshgrid", now_and_then(g, 50, "negative|abs", numbers(g, 1, 3)))
    fields = [g.operand(b.name) for b in g.builder.frames[-1].bindings[before:] if b.op == "item"]
    parts = [structure.keeping_type(g, x, 1) if g.flag(70) else x for x in fields]
    if parts:
        g.builder.attempt(
            lambda: g.emit("concat", *g.shuffled([*parts, parts[0]]), axis=g.axis(parts[0].rank))
        )


def _diamond(g: Generator) -> None:
    """One value feeds two kinds of op, whose results meet, as in a softmax written by hand."""
    x = structure.keeping_type(g, numbers(g, 1, 3), 1)
    reduced = g.emit(g.pick(["sum", "max", "min"]), x, axis=g.axes(x.rank), keepdims=True)
    joined = g.emit(g.pick(_IN_PLACE), now_and_then(g, 50, "flip|negative", x), reduced)
    now_and_then(g, 60, "take|strided_slice|reshape|gather_elements|broadcast_to|*", joined)


def _wide_concat(g: Generator) -> None:
    x = g.tensor(1, 3)
    parts = [g.of_type(x.shape, x.dtype) for _ in range(g.integer(3, 6))]
    g.emit("concat", x, *parts, axis=g.axis(x.rank))


def _reshaped_to(g: Generator, x: Operand, shape: Operand, uncast: bool = False) -> None:
    dims = tuple(g.new_symbol() for _ in range(shape.sizes[0]))
    y = g.emit("tensor_to_shape", x, shape, shape=dims, cast_after=not uncast and g.flag(), uncast=uncast)
    if g.flag(90 if uncast else 50):
        g.emit(g.pick(_IN_PLACE), y, y)
    else:
        structure.keeping_type(g, y, 1)


def _constant_shape(g: Generator) -> None:
    """A reshape to a shape that comes from constants."""
    x = variable(g, g.shape(1, 4, static=True, filled=True), g.dtype(dtypes.NUMBERS))
    sizes = np.array(regrouped(g, x.shape) or (1,), np.int64)
    ones = np.ones_like(sizes)
    operands = {"add": [sizes - ones, ones], "multiply": [sizes, ones], "concat": [sizes], "": [sizes]}
    op = g.pick(list(operands))
    constants = [g.given(array, constant=True) for array in operands[op]]
    _reshaped_to(g, x, g.emit(op, *constants) if op else constants[0], uncast=g.flag(75))


def _own_shape(g: Generator) -> None:
    """A reshape to a shape that comes from the operand's own."""
    x = g.tensor(1, 4, filled=True)
    shape = g.emit("shape_of", x)
    _reshaped_to(g, x, g.emit("flip", shape, axis=0) if g.flag() else shape)


def _late_symbol(g: Generator) -> None:
    """A value depends on a cast only through the size that it learns, and then meets one from before the cast."""
    early = structure.keeping_type(g, variable(g, g.shape(1, 2), g.dtype(dtypes.NUMBERS)), 1)
    cast = on(g, "tensor_to_shape|tensor_to_shape|unique", variable(g, (4,), early.dtype))
    size = g.pick(cast.shape)
    sized = g.emit("broadcast_to", variable(g, (1,), early.dtype), shape=(size,))
    first = g.given(np.array(0, np.int64), constant=True)
    op = g.pick(_IN_PLACE)
    scalar = g.emit("take", sized, first, axis=0) if g.flag() else g.emit("sum", sized)
    g.emit(op, early, scalar)


PATTERNS = (
    Pattern(_joined_transposes, "ReorderPermuteDimsAfterConcat", "ToBasicBlockNormalForm"),
    Pattern(_joined_transposes, "ReorderPermuteDimsAfterConcat", "FuseOps"),
    Pattern(_undone("layout_transform"), "OptimizeLayoutTransform", "SimplifyExpr"),
    Pattern(_undone("permute_dims"), "RewriteDataflowReshape", "SimplifyExpr"),
    Pattern(_reshapes, "RemoveRedundantReshape", "SimplifyExpr"),
    *[Pattern(_twin_views, "DataflowUseInplaceCalls")] * 2,
    Pattern(_overwritten_view, "DataflowUseInplaceCalls"),
    Pattern(_in_place_chain, "DataflowUseInplaceCalls FuseTIR"),
    Pattern(_reused_buffer, "StaticPlanBlockMemory", "ToANormalForm"),
    Pattern(_reused_buffer, "LowerRuntimeBuiltin", "ToBasicBlockNormalForm"),
    Pattern(_renamed_buffer, "LowerRuntimeBuiltin", "ToANormalForm"),
    *[Pattern(_nested_tuples, "FuseTIR", "FuseOps")] * 2,
    Pattern(structure.tuples, "CanonicalizeBindings", "PartialEvaluate|FoldConstant"),
    Pattern(structure.forgetting, "CanonicalizeBindings|EliminateCommonSubexpr|FuseTIR"),
    Pattern(_split_and_joined, "FuseTIR KillAfterLastUse", "FuseOps"),
    Pattern(_diamond, "FuseTIR", "FuseOps"),
    Pattern(_wide_concat, "FuseTIR", "SplitArgs"),
    *[Pattern(_constant_shape, "FoldConstant FuseTIR", "DynamicToStatic")] * 2,
    Pattern(_late_symbol, "FuseTIR|FuseTIR|TopologicalSort"),
    Pattern(_own_shape, "FoldConstant|DecomposeOpsForInference", "DynamicToStatic"),
    Pattern(chain("dynamic_strided_slice", "*|add", constants=True), "FoldConstant", "DynamicToStatic"),
)
