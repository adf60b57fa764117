"""Tours in which each op gets a symbolic axis, an empty one or a constant, though its own `sample` may never draw one.

A sampler that computes with sizes, as a gather's does for its indices, asks for fixed and filled tensors. So the call is
drawn as usual, and then made again on other operands, wherever the op's type rule allows that.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial

from difftest.edit import edits
from difftest.generate.builder import Rejected
from difftest.generate.patterns.steps import last_call
from difftest.generate.sweep import LINKS, RANKS, Directed
from difftest.ir.case import Case
from difftest.ir.dims import Dim, symbol
from difftest.ir.program import Binding
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType, tensors_in
from difftest.ops.registry import OPS

_TRIES = 6


def _operand_like(g: Directed, name: str, axes: Sequence[int], size: Dim) -> str:
    """A new input with the elements of this tensor, and this size on these axes."""
    x = g.operand(name)
    shape = tuple(size if axis in axes else dim for axis, dim in enumerate(x.shape))
    kept = tuple(slice(0 if dim == 0 else None) for dim in shape)
    arrays = [value.array()[(*kept, ...)] for value in g.builder.values(name)]
    return g.builder.input(TensorType(shape, x.dtype), arrays)


def _again(g: Directed, call: Binding, empty: bool) -> str:
    """Axes of one size are often tied to each other. So all of them change, or those at one place in their shapes."""
    shapes = [g.operand(name).shape for name in call.args]
    places = [(axis, size) for shape in shapes for axis, size in enumerate(shape) if isinstance(size, int)]
    if not places:
        raise Rejected("there is no axis")
    place, old = g.pick(places)
    new: Dim = 0 if empty else symbol(f"n{old}")
    for run in g.builder.runs:
        run.sizes[f"n{old}"] = old
    everywhere, args = g.flag(), []
    for name, shape in zip(call.args, shapes):
        axes = [axis for axis, size in enumerate(shape) if size == old and (everywhere or axis == place)]
        args.append(_operand_like(g, name, axes, new) if axes else name)
    result = g.builder.emit(call.op, args, **call.attrs)
    # Frameworks disagree on what a maximum, a mean or a window makes of no elements, but not on a batch of none.
    if empty and any(0 not in tensor.shape for tensor in tensors_in(g.builder.types[result])):
        raise Rejected("something is made of nothing")
    return result


def _with_each_constant(g: Directed, call: Binding) -> list[str | None]:
    """Legalizations and passes treat a constant operand in ways of their own. A lone one would only be folded."""

    def with_constant_at(place: int) -> str:
        args = list(call.args)
        args[place] = g.builder.constant(g.builder.values(args[place])[0].array())
        return g.builder.emit(call.op, args, **call.attrs)

    places = range(len(call.args)) if len(call.args) > 1 else ()
    return [g.builder.attempt(partial(with_constant_at, place)) for place in places]


def _with_another_axis(g: Directed, call: Binding, empty: bool) -> list[str | None]:
    return [g.builder.attempt(partial(_again, g, call, empty), _TRIES)]


def _tour(
    key: str, position: int, ops: Sequence[str], remade: Callable[[Directed, Binding], list[str | None]]
) -> Case | None:
    """`remade` makes a drawn call again, and gives the results, or None for each that did not fit."""
    order = random.Random(key).sample(list(ops), len(ops))
    g = Directed(f"{key}/{position}", ops)
    g.symbolic = g.empty = g.special = False
    g.constant_share = 0
    results: list[str] = []
    for i in range(position * LINKS, (position + 1) * LINKS):
        op = order[i % len(order)]
        if g.directed_call(op, OPS[op].dtypes[0], g.pick(RANKS[:3])):
            results += filter(None, remade(g, last_call(g)))
    if not results:
        return None
    return edits.pruned(g.builder.case(g.builder.emit("tuple", results), Spec(), dataflow=True))


def with_symbols(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    return _tour(f"{seed}/symbols", position, ops, partial(_with_another_axis, empty=False))


def emptied(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    return _tour(f"{seed}/emptied", position, ops, partial(_with_another_axis, empty=True))


def with_constants(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    return _tour(f"{seed}/constants", position, ops, _with_each_constant)
