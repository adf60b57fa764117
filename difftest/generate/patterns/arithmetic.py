"""Patterns for the passes that simplify arithmetic, fold constants and share or drop work."""

from __future__ import annotations

from functools import partial

from difftest.generate import structure
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import (
    Pattern,
    chain,
    filled_with,
    last_call,
    now_and_then,
    numbers,
    on,
    variable,
)
from difftest.ir import dtypes
from difftest.ops.op import NONZERO, POSITIVE, Operand

_ARITHMETIC = ("add", "multiply", "subtract", "divide")


def _identities(g: Generator) -> None:
    """Arithmetic with zeros and ones, in every spelling, of which some broadcast the other operand."""
    x = numbers(g)
    for _ in range(g.integer(1, 3)):
        op = g.pick(_ARITHMETIC)
        identity = 1 if op in ("multiply", "divide") else 0
        number = 2 if g.flag(15) else identity  # 2 is a near miss.
        shape = g.pick([(), (), (1,), (2,) + (1,) * x.rank])
        kind, form = ("ones" if number else "zeros"), g.pick(["constant", "constant", "like", "made", "full"])
        if form == "constant":
            other = filled_with(g, number, x.dtype, shape)
        elif form == "full":
            other = g.emit("full", filled_with(g, number, x.dtype), shape=g.pick([x.shape, shape]))
        elif form == "like":
            other = g.emit(f"{kind}_like", x)
        else:
            other = g.emit(kind, shape=g.pick([x.shape, shape]), dtype=x.dtype)
        if g.flag(10):
            op = g.pick(["maximum", "less", "power", "equal"])
        operands = [other, x] if g.flag(25) else [x, other]
        x = g.emit(op, *operands)


def _constant_terms(g: Generator) -> None:
    """Constants that can be gathered, as in (x + a) * b."""
    x = variable(g, g.shape(0, 3), g.dtype(dtypes.NUMBERS))
    with g.constants(100):
        for _ in range(g.integer(2, 3)):
            other = x if g.flag(10) else g.beside(x)
            op = g.pick(["add", "multiply"])
            operands = [other, x] if g.flag(20) else [x, other]
            x = g.emit(op, *operands)


def _index_arithmetic(g: Generator) -> None:
    """Integer steps with small numbers. Fused, they are one expression for the simplifier's rules on division and ranges."""
    x = variable(g, (g.integer(8, 17),), g.dtype(dtypes.INTS if g.flag(40) else ("int32",)))

    def step(y: Operand, ops: str) -> Operand:
        op = g.pick(ops.split())
        number = g.integer(1, 3) if "shift" in op else g.integer(2, 8)
        if x.dtype in dtypes.SIGNED and "shift" not in op and g.flag(20):
            number = -number
        return g.emit(op, y, filled_with(g, number, x.dtype))

    def expression() -> Operand:
        y = x
        for _ in range(g.pick([1, 1, 2])):
            y = step(y, "add add add subtract multiply maximum minimum left_shift bitwise_and")
        return step(y, "floor_divide floor_divide floor_mod floor_mod divide mod right_shift")

    results = [g.builder.attempt(expression) for _ in range(6)]
    for y in results:
        if y and g.flag(25):
            g.builder.attempt(partial(step, y, "multiply add less equal greater_equal floor_divide"))


def _like_steps(g: Generator) -> None:
    """One op again and again with other constants, so that groups made of it differ in their data alone."""
    x = variable(g, g.shape(0, 3, static=True), g.dtype(dtypes.NUMBERS))
    op, shape = g.pick(_ARITHMETIC[:3]), x.shape[g.integer(0, x.rank // 2) :]
    for _ in range(g.integer(2, 3)):
        x = now_and_then(g, 25, "abs|negative", g.emit(op, x, g.fresh(shape, x.dtype, constant=True)))


def _joined_branches(g: Generator) -> None:
    x = numbers(g, 1, 3)
    parts = [structure.keeping_type(g, g.of_type(x.shape, x.dtype), 1) for _ in range(g.integer(2, 3))]
    now_and_then(g, 30, "*", g.emit("concat", *parts, axis=g.axis(x.rank)))


def _quadratic(g: Generator) -> None:
    """a x^2 + b x y + c y^2, which can be factored."""
    x = variable(g, g.shape(0, 2), g.dtype(dtypes.NUMBERS))
    y = variable(g, x.shape, x.dtype)

    def term(p: Operand, q: Operand, factor: int) -> Operand:
        product = g.emit("multiply", p, q)
        return product if factor == 1 else g.emit("multiply", filled_with(g, factor, x.dtype), product)

    # Relay computes the roots. Only if they are exact, or not real, does exact arithmetic stay so.
    factors = g.pick([(1, 2, 1), (1, 3, 2), (1, 4, 4), (4, 4, 1), (2, 3, 1), (2, 5, 2), (4, 5, 1), (1, 1, 1)])
    terms = [term(x, x, factors[0]), term(x, y, factors[1]), term(y, y, factors[2])]
    first, second, third = g.shuffled(terms)
    g.emit("add", g.emit("add", first, second), third)


def _quotients(g: Generator) -> None:
    x = variable(g, g.shape(0, 3), g.dtype(dtypes.FLOATS))
    divisor = g.fresh(x.shape[-1:] if g.flag(20) else (), x.dtype, NONZERO, constant=True)
    x = g.emit("divide", x, divisor)
    if g.flag():
        g.emit("divide", x, g.emit("sqrt", g.beside(x, POSITIVE)))


def _casts(g: Generator) -> None:
    """Casts and clips in a row. Some of them lose nothing, and some clips are to a dtype's whole range."""
    x = g.tensor(0, 3)
    for _ in range(g.integer(2, 4)):
        if x.dtype == "bool" or not g.flag(30):
            x = on(g, "astype", x)
        elif g.flag():
            low, high = dtypes.int_range(g.pick(["uint8", "int8", "int16"]))
            x = g.emit("clip", x, min=0 if x.dtype in dtypes.UNSIGNED else low, max=high)
        else:
            x = on(g, "clip", x)


def _widened_branches(g: Generator) -> None:
    x = variable(g, g.shape(0, 3), g.dtype(("int8", "float16", "int16", "uint8")))
    wide = g.emit("astype", x, dtype="float32" if x.dtype == "float16" or g.flag() else "int32")
    for _ in range(2):
        on(g, "add|multiply|maximum|negative", wide)


def _special_cases(g: Generator) -> None:
    """Calls that Relay rewrites into others for a CPU."""
    on(g, "erf|take|take", variable(g, g.shape(1, 3, filled=True), g.dtype(("float16", "float32"))))


def _constant_graph(g: Generator) -> None:
    with g.constants(100):
        x = g.fresh(g.shape(static=True), g.dtype())
        for _ in range(g.integer(1, 2)):
            x = on(g, "*", x)
    on(g, "add|multiply|concat|where", x)


def _repeated_call(g: Generator) -> None:
    """The same call twice, and then one that differs in its attributes or other operands alone."""
    x = g.tensor()
    first = on(g, "*", x)
    call = last_call(g)
    again = g.builder.emit(call.op, call.args, **call.attrs)
    if first.name != call.name:
        # The op gives a tuple, of which `first` is the first item.
        again = g.builder.emit("item", [again], index=0)
    g.emit(g.pick(["stack", "equal"]), first, now_and_then(g, 30, "negative|abs", g.operand(again)))
    now_and_then(g, 70, call.op, x)


def _dead_values(g: Generator) -> None:
    """Work whose only use is a field of a tuple that nothing reads."""
    x = g.tensor()
    fields = g.shuffled([on(g, "*", x).name, structure.keeping_type(g, x, 1).name])
    g.builder.emit("item", [g.builder.emit("tuple", fields)], index=g.integer(0, 1))


def _independent_work(g: Generator) -> None:
    """Chains that are written interleaved, so that any order of traversal moves something."""
    ends = [numbers(g), numbers(g)]
    for _ in range(2):
        ends = [now_and_then(g, 40, "*", structure.keeping_type(g, x, 1)) for x in ends]


PATTERNS = (
    Pattern(_identities, "FoldConstant", "SimplifyExpr"),
    Pattern(_identities, "DataflowUseInplaceCalls", "SimplifyExpr DivToMul"),
    Pattern(_constant_terms, "AttachAttrLayoutFreeBuffers", "SimplifyExpr"),
    *[Pattern(_index_arithmetic, "FuseTIR")] * 2,
    Pattern(_like_steps, "FuseOpsByPattern", "EliminateCommonSubexpr"),
    Pattern(_joined_branches, "FuseOpsByPattern"),
    Pattern(chain("matmul|nn.conv2d|permute_dims|sum", "add|multiply", "*|nn.relu"), "FuseOpsByPattern"),
    Pattern(_quadratic, "FuseTIR", "SimplifyExpr"),
    Pattern(_quotients, "SpecializePrimFuncBasedOnCallSite", "DivToMul SimplifyExpr"),
    *[Pattern(_casts, "FuseTIR", "SimplifyExpr")] * 2,
    Pattern(_widened_branches, "KillAfterLastUse", "CanonicalizeCast"),
    Pattern(chain("dequantize", "argmax|argmin|argsort|quantize", constants=True), "", "SimplifyExpr"),
    Pattern(_special_cases, "", "Legalize"),
    Pattern(_constant_graph, "FoldConstant", "FoldConstant"),
    Pattern(_constant_graph, "FoldConstant", "PartialEvaluate"),
    *[Pattern(_repeated_call, "EliminateCommonSubexpr", "EliminateCommonSubexpr")] * 2,
    Pattern(_dead_values, "CanonicalizeBindings DeadCodeElimination", "PartialEvaluate DeadCodeElimination"),
    Pattern(_independent_work, "TopologicalSort", "ToANormalForm ToGraphNormalForm"),
    Pattern(_independent_work, "ToNonDataflow ConvertToDataflow", "FuseOps"),
)
