"""Tuples, branches, functions, closures, recursion and lists, each added to a program as one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.ir.program import Binding, Block
from difftest.ir.types import TupleType
from difftest.ops.op import Operand
from difftest.ops.registry import ELEMENTWISE

_PLAIN = ["add", "multiply", "negative", "abs", "subtract", "maximum", "logical_xor"]


def keeping_type(g: Generator, x: Operand, steps: int | None = None) -> Operand:
    """Some elementwise work on `x` whose result has the type of `x`."""

    def step(x: Operand) -> Operand:
        result = g.call(g.pick(ELEMENTWISE if g.flag(35) else _PLAIN), x)
        if (result.shape, result.dtype) != (x.shape, x.dtype):
            raise Rejected("the type changed")
        return result

    for _ in range(steps or g.integer(1, 3)):
        result = g.builder.attempt(partial(step, x), tries=2)
        if result:
            x = result
    return x


def _work(g: Generator, x: Operand) -> Operand:
    """Any ops, or a nested step of structure."""
    if len(g.builder.frames) < 3 and g.flag(10):
        g.builder.attempt(lambda: g.pick([branch, tuples])(g))
    for _ in range(g.integer(1, 2)):
        result = g.builder.attempt(lambda: g.call(g.pick(g.favoured)))
        x = keeping_type(g, x, 1) if result is None else result
    return x


def _block(g: Generator, body: Callable[..., Operand], *like: Operand, closed: bool = False) -> Block:
    def named(*names: str) -> str:
        return body(*map(g.operand, names)).name

    return g.builder.block(named, *(x.name for x in like), closed=closed, dataflow=not g.flag(40))


def unpacked(g: Generator, name: str) -> str:
    """Take items of the value until one is no tuple."""
    type_ = g.builder.types[name]
    while isinstance(type_, TupleType):
        name = g.builder.emit("item", [name], index=g.integer(0, len(type_.fields) - 1))
        type_ = g.builder.types[name]
    return name


def packed(g: Generator, name: str) -> str:
    """A tuple of the value and up to two tensors, in any order."""
    others = [g.tensor().name for _ in range(g.pick([1, 2, 0]))]
    return g.builder.emit("tuple", g.shuffled([name, *others]))


def tuples(g: Generator) -> None:
    name = g.tensor().name
    for _ in range(g.integer(1, 2)):
        name = packed(g, name)
    unpacked(g, name)


def forgetting(g: Generator) -> None:
    """A value passes through a type of unknown rank or shape, and is used again."""
    x = g.tensor()
    keeping_type(g, g.emit("match_cast", x, shape=x.shape, forget=g.pick(["rank", "rank", "shape"])), 1)


def _condition(g: Generator) -> Operand:
    if g.flag(30):
        x = g.tensor(filled=True)
        total = g.emit("max", x) if x.rank else x
        return g.emit(g.pick(["greater", "less_equal"]), total, g.of_type((), x.dtype))
    return g.of_type((), "bool")


def branch(g: Generator) -> None:
    x, condition, paired = g.tensor(), _condition(g), g.flag(15)
    results: list[Operand] = []

    def arm() -> str:
        if results:  # The second arm must have the type of the first.
            result = keeping_type(g, g.of_type(results[0].shape, results[0].dtype))
        elif g.flag():
            result = _work(g, x)
        else:
            result = keeping_type(g, x)
        results.append(result)
        if paired:
            return g.builder.emit("tuple", [result.name, x.name])
        return result.name

    arms = [g.builder.block(arm, dataflow=not g.flag(40)) for _ in range(2)]
    unpacked(g, g.builder.emit("if", [condition.name], g.shuffled(arms)))


def _like(g: Generator, args: list[Operand]) -> list[str]:
    return [g.of_type(x.shape, x.dtype).name for x in args]


def function(g: Generator) -> None:
    args = [g.tensor() for _ in range(g.integer(1, 2))]

    def body(*params: str) -> str:
        result = _work(g, g.operand(params[0])).name
        return g.builder.emit("tuple", [result, params[-1]]) if g.flag(20) else result

    name = g.builder.new_name("f")
    g.builder.define(
        name, g.builder.block(body, *(x.name for x in args), closed=True, dataflow=not g.flag(30))
    )
    unpacked(g, g.builder.emit("call", [x.name for x in args], function=name))
    if g.flag(40):
        g.builder.attempt(lambda: unpacked(g, g.builder.emit("call", _like(g, args), function=name)))


def _lambda(g: Generator, x: Operand) -> str:
    return g.builder.emit("lambda", [], [_block(g, lambda p: keeping_type(g, p), x)])


def closure(g: Generator) -> None:
    x = g.tensor()
    if g.flag():
        name = _lambda(g, x)
    else:
        body = _block(g, lambda p: _work(g, p), x)
        name = g.builder.emit("lambda", [], [body])
    for _ in range(g.integer(1, 2)):
        g.builder.emit("apply", [name, *_like(g, [x])])


def higher_order(g: Generator) -> None:
    x = g.tensor()
    args = [_lambda(g, x), x.name]

    def twice(f: str, p: str) -> str:
        return g.builder.emit("apply", [f, g.builder.emit("apply", [f, p])])

    name = g.builder.new_name("f")
    g.builder.define(name, g.builder.block(twice, *args, closed=True))
    g.builder.emit("call", args, function=name)


def recursion(g: Generator) -> None:
    """f(count, x) is f(count - 1, work(x)) while count > 0, and then x."""
    x, count = g.tensor(), g.given(np.array(g.integer(0, 3), np.int32))
    builder, name = g.builder, g.builder.new_name("f")

    # The function is not defined while its body is built, so the inner call and the `if` cannot be run.
    def again(count: Operand, x: Operand) -> str:
        args = g.emit("subtract", count, g.given(np.array(1, np.int32))).name, keeping_type(g, x).name
        call = Binding(builder.new_name("v"), "call", args, {"function": name}, type=builder.types[x.name])
        builder.record(call)
        return call.name

    def body(*params: str) -> str:
        count, x = map(g.operand, params)
        more = g.emit("greater", count, g.given(np.array(0, np.int32)))
        arms = builder.block(lambda: again(count, x)), builder.block(lambda: x.name)
        choice = Binding(builder.new_name("v"), "if", (more.name,), {}, arms, builder.types[x.name])
        builder.record(choice)
        return choice.name

    builder.define(name, builder.block(body, count.name, x.name, closed=True))
    builder.emit("call", [count.name, x.name], function=name)


def lists(g: Generator) -> None:
    x, builder = g.tensor(static=True), g.builder
    items = builder.emit("list", [x.name, *_like(g, [x] * g.integer(0, 2))])
    for _ in range(g.integer(0, 2)):
        items = builder.emit("list.map", [_lambda(g, x), items])
    if g.flag():
        fold = _block(g, lambda a, b: g.emit(g.pick(["add", "subtract", "maximum"]), a, b), x, x)
        builder.emit("list.foldl", [builder.emit("lambda", [], [fold]), *_like(g, [x]), items])
    else:
        cons = builder.block(lambda head, _: keeping_type(g, g.operand(head)).name, x.name, items)
        builder.emit("match", [items], [_block(g, lambda: g.of_type(x.shape, x.dtype)), cons])


FORMS = (
    tuples,
    tuples,
    branch,
    branch,
    branch,
    function,
    function,
    closure,
    higher_order,
    recursion,
    lists,
    forgetting,
)


def finish(g: Generator) -> str:
    """The result of main: most of the values that nothing uses, and now and then any other."""
    main = g.builder.frames[0]
    used: set[str] = set()
    for binding in main.bindings:
        used.update(binding.uses())
    unused = [x.name for x in reversed(g.tensors()) if x.name not in used]
    if not unused:
        unused = [g.tensor().name]
    *older, newest = unused
    outputs = [name for name in older if not g.flag(10)]
    outputs.append(newest)
    if g.flag(15):
        outputs.insert(g.integer(0, len(outputs)), g.pick(g.tensors()).name)
    if len(outputs) > 1 and g.flag(15):
        outputs[:2] = [g.builder.emit("tuple", outputs[:2])]
    if len(outputs) == 1 and not g.flag(5):
        return outputs[0]
    return g.builder.emit("tuple", outputs)
