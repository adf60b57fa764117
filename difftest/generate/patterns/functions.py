"""Patterns of functions, closures and branches, for the passes that work across them."""

from __future__ import annotations

from collections.abc import Callable

from difftest.generate import structure
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, now_and_then, numbers, on
from difftest.ops.op import Operand


def _define(g: Generator, body: Callable[..., str], *like: str) -> str:
    name = g.builder.new_name("f")
    g.builder.define(name, g.builder.block(body, *like, closed=True, dataflow=not g.flag(30)))
    return name


def _tuple_parameter(g: Generator) -> None:
    builder = g.builder
    argument = g.tensor().name
    for _ in range(g.pick([1, 1, 2])):
        argument = structure.packed(g, argument)

    def body(whole: str, other: str) -> str:
        item = structure.unpacked(g, whole)
        results = [structure.keeping_type(g, g.operand(name), 1).name for name in (item, other)]
        if g.flag(20):
            results.append(whole)
        return builder.emit("tuple", results)

    other = g.tensor().name
    results = builder.emit("call", [argument, other], function=_define(g, body, argument, other))
    for index in range(2):
        builder.emit("item", [results], index=index)


def _unused_parameter(g: Generator) -> None:
    """The parameter that is ignored may be the only one that gives a symbol its size."""
    args = [g.tensor().name for _ in range(g.integer(2, 3))]
    read, sized = g.integer(0, len(args) - 1), g.flag(40)

    def body(*params: str) -> str:
        x = g.operand(params[read])
        if sized:
            return g.emit("ones", shape=g.operand(params[read - 1]).shape, dtype=x.dtype).name
        return structure.keeping_type(g, x, 1).name

    name = _define(g, body, *args)
    for _ in range(g.integer(1, 2)):
        g.builder.emit("call", args, function=name)


def _unused_results(g: Generator) -> None:
    """Each call reads some of the results, and none reads them all."""
    builder, x, count = g.builder, g.tensor(), g.integer(2, 4)

    def body(param: str) -> str:
        fields = [now_and_then(g, 85, "*|negative|abs", g.operand(param)) for _ in range(count)]
        return builder.emit("tuple", [field.name for field in fields])

    name, read = _define(g, body, x.name), g.shuffled(range(count))[1:]
    for _ in range(g.integer(1, 2)):
        results = builder.emit("call", [g.of_type(x.shape, x.dtype).name], function=name)
        if g.flag(20):  # It is passed on whole.
            results = builder.emit("item", [builder.emit("tuple", [x.name, results])], index=1)
        for index in g.shuffled(read)[: g.integer(1, 2)]:
            builder.emit("item", [results], index=index)


def _small_functions(g: Generator) -> None:
    """Calls to be inlined: repeated, on each other's results, and through another function."""
    builder, x = g.builder, numbers(g)

    def called(function: str, x: Operand) -> Operand:
        return g.operand(builder.emit("call", [x.name], function=function, inline=True))

    inner = name = _define(g, lambda p: structure.keeping_type(g, g.operand(p)).name, x.name)
    if g.flag(30):
        name = _define(g, lambda p: structure.keeping_type(g, called(inner, g.operand(p)), 1).name, x.name)
    for _ in range(g.integer(1, 2)):
        x = called(name, x)


def _uncalled_function(g: Generator) -> None:
    x = g.tensor()
    _define(g, lambda p: structure.keeping_type(g, g.operand(p)).name, x.name)
    structure.function(g)


def _dead_work(g: Generator) -> None:
    """Values that nothing reads. Relay can say so only with `let`, so the block is mostly a plain one."""
    builder, x = g.builder, g.tensor()

    def body(param: str) -> str:
        live = structure.keeping_type(g, g.operand(param), 1)
        on(g, "*", on(g, "*", g.pick([live, g.operand(param)])))
        return live.name

    name = builder.new_name("f")
    builder.define(name, builder.block(body, x.name, closed=True, dataflow=g.flag(15)))
    builder.emit("call", [x.name], function=name)


def _closed_lambda(g: Generator) -> None:
    """A local function that captures nothing."""
    x, op = numbers(g), g.pick(["add", "multiply", "maximum"])
    body = g.builder.block(lambda p: g.emit(op, g.operand(p), g.operand(p)).name, x.name)
    function = g.builder.emit("lambda", [], [body])
    for _ in range(g.integer(1, 2)):
        x = g.operand(g.builder.emit("apply", [function, x.name]))


def _shared_with_branch(g: Generator) -> None:
    """One call occurs in both arms of a branch, and before or after it."""
    builder, x = g.builder, numbers(g)
    op, condition = g.pick(["add", "multiply", "maximum"]), g.of_type((), "bool")

    def arm() -> str:
        return structure.keeping_type(g, g.emit(op, x, x), 1).name

    if g.flag(70):
        g.emit(op, x, x)
    arms = [builder.block(arm, dataflow=not g.flag(40)) for _ in range(2)]
    g.emit("subtract", g.operand(builder.emit("if", [condition.name], arms)), g.emit(op, x, x))


PATTERNS = (
    Pattern(_tuple_parameter, "ExpandTupleArguments", "PartialEvaluate|FuseOps"),
    Pattern(_unused_parameter, "RemoveUnusedParameters", "EtaExpand"),
    Pattern(_unused_results, "RemoveUnusedOutputs", "ToANormalForm DeadCodeElimination"),
    *[Pattern(_small_functions, "InlinePrivateFunctions", "Inline")] * 2,
    Pattern(_uncalled_function, "DeadCodeElimination AttachGlobalSymbol", "RemoveUnusedFunctions"),
    Pattern(_shared_with_branch, "EliminateCommonSubexpr", "EliminateCommonSubexpr ToBasicBlockNormalForm"),
    Pattern(structure.branch, "ConvertToDataflow|FoldConstant|FuseTIR", "PartialEvaluate|FoldConstant"),
    Pattern(
        structure.closure, "InlinePrivateFunctions|CanonicalizeBindings", "PartialEvaluate|ToGraphNormalForm"
    ),
    Pattern(_dead_work, "DeadCodeElimination", "DeadCodeElimination"),
    Pattern(_closed_lambda, "InlinePrivateFunctions", "LambdaLift"),
    Pattern(structure.higher_order, "RemoveUnusedParameters|DeadCodeElimination", "LambdaLift EtaExpand"),
    Pattern(structure.recursion, "InlinePrivateFunctions|ConvertToDataflow", "PartialEvaluate|ToANormalForm"),
)
