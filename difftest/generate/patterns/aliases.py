"""Patterns in which a value outlives its name or its type: closures that escape, shared storage, and foreign kernels."""

from __future__ import annotations

from difftest.generate import structure
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, chain, now_and_then, numbers, on, variable
from difftest.ir import dtypes
from difftest.ops.op import Operand

_ARITHMETIC = ("add", "multiply", "subtract", "maximum")


def _closure_over(g: Generator, captured: str) -> str:
    """A local function that combines its parameter with this value, or with one computed from it."""
    kept = g.operand(captured)
    if g.flag():
        kept = structure.keeping_type(g, kept, 1)
    op = g.pick(_ARITHMETIC)
    body = g.builder.block(lambda p: g.emit(op, g.operand(p), kept).name, captured, dataflow=g.flag())
    return g.builder.emit("lambda", [], [body])


def _returned_closure(g: Generator) -> None:
    """What a closure holds must outlast the call that made it, and a second closure from the same function."""
    builder, x = g.builder, g.tensor(0, 3, static=True, among=dtypes.NUMBERS)
    maker = builder.new_name("f")
    builder.define(maker, builder.block(lambda p: _closure_over(g, p), x.name, closed=True, dataflow=False))
    arguments = [x, g.of_type(x.shape, x.dtype)][: g.integer(1, 2)]
    for closure in [builder.emit("call", [argument.name], function=maker) for argument in arguments]:
        x = g.operand(builder.emit("apply", [closure, structure.keeping_type(g, x, 1).name]))


def _closure_in_a_closure(g: Generator) -> None:
    builder, x = g.builder, numbers(g, 0, 3)
    inner = _closure_over(g, x.name)

    def twice(p: str) -> str:
        return builder.emit("apply", [inner, builder.emit("apply", [inner, p])])

    outer = builder.emit("lambda", [], [builder.block(twice, x.name, dataflow=False)])
    builder.emit("apply", [outer, g.of_type(x.shape, x.dtype).name])


def _alias_of(g: Generator, x: Operand) -> Operand:
    """The same storage, by a route on which no kernel copies it."""
    builder = g.builder
    match g.pick(["view", "view", "erased", "branch", "function", "marker"]):
        case "view":
            return g.emit("memory.view", x, shape=x.shape)
        case "erased":
            return on(g, "erased", x)
        case "branch":
            other = g.of_type(x.shape, x.dtype)
            arms = [builder.block(lambda: x.name), builder.block(lambda: other.name)]
            return g.operand(builder.emit("if", [g.of_type((), "bool").name], g.shuffled(arms)))
        case "function":
            name = builder.new_name("f")
            builder.define(name, builder.block(lambda p: p, x.name, closed=True))
            return g.operand(builder.emit("call", [x.name], function=name))
    return g.emit("grad.no_grad", x)


def _computed(g: Generator) -> Operand:
    shape, dtype = g.shape(1, 3, static=True, filled=True), g.dtype(dtypes.NUMBERS)
    return structure.keeping_type(g, variable(g, shape, dtype), 1)


def _alias_outlives_its_buffer(g: Generator) -> None:
    """The buffer has had its last use by its own name, and new values of its size want one."""
    x = _computed(g)
    alias = _alias_of(g, x)
    later = structure.keeping_type(g, variable(g, x.shape, x.dtype), 2)
    g.emit(g.pick(_ARITHMETIC[:3]), alias, later)


def _alias_is_overwritten(g: Generator) -> None:
    """Arithmetic could be done in place on one name of a buffer, and the other is read afterwards."""
    x = _computed(g)
    written, read = g.shuffled([x, _alias_of(g, x)])
    result = g.emit(g.pick(_ARITHMETIC[:3]), written, variable(g, x.shape, x.dtype))
    g.emit("subtract", result, read)


def _untyped_stretch(g: Generator) -> None:
    """Twice, so that the two stretches look alike to a pass that shares work."""
    x = now_and_then(g, 60, "*", g.tensor())
    for _ in range(g.integer(1, 2)):
        now_and_then(g, 80, "*|add|negative", on(g, "erased", x))


_KERNELS = "call_tir|call_tir|call_dps_packed"

PATTERNS = (
    Pattern(_returned_closure, "InlinePrivateFunctions|RemoveUnusedParameters|FuseTIR", "PartialEvaluate"),
    Pattern(
        _returned_closure, "DeadCodeElimination|EliminateCommonSubexpr|KillAfterLastUse", "ToANormalForm"
    ),
    Pattern(_closure_in_a_closure, "CanonicalizeBindings|DeadCodeElimination", "PartialEvaluate"),
    Pattern(_alias_outlives_its_buffer, "StaticPlanBlockMemory|LowerRuntimeBuiltin"),
    Pattern(_alias_is_overwritten, "DataflowUseInplaceCalls"),
    Pattern(_untyped_stretch, "CanonicalizeBindings|EliminateCommonSubexpr|FoldConstant|FuseTIR"),
    Pattern(chain("*|add", _KERNELS, "*|sum|reshape", _KERNELS), "FuseTIR"),
    Pattern(chain(_KERNELS, "add|multiply", _KERNELS), "DataflowUseInplaceCalls FuseTIR"),
    Pattern(chain(_KERNELS, "*|add", constants=True), "FoldConstant|EliminateCommonSubexpr"),
)
