"""Patterns on tensors with no elements or no axes, in forms that an op's own `sample` never draws."""

from __future__ import annotations

from difftest.generate import structure
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, variable
from difftest.ops.op import Domain


def _reshapes_of_nothing(g: Generator) -> None:
    """Any shape with a zero will do, and a pass must not read such a zero as "the operand's size"."""
    rank = g.integer(2, 3)

    def empty_shape() -> tuple[int, ...]:
        return tuple(g.shuffled([0, *(g.pick([0, 2, 3]) for _ in range(rank - 1))]))

    x = variable(g, empty_shape(), g.dtype())
    for _ in range(g.integer(2, 3)):
        # Mostly the zeros stay where they are, which is all that a literal shape can say.
        kept = tuple(size and g.integer(1, 3) for size in x.sizes)
        x = g.emit("reshape", x, shape=kept if g.flag(40) else empty_shape())
    structure.keeping_type(g, x, 1)


def _quantized_scalar(g: Generator) -> None:
    scale = g.of_type((), "float32", Domain(0.03125, 4))
    zero = g.of_type((), g.pick(["int8", "int32"]), Domain(0, 100))
    g.emit("quantize", variable(g, (), "float32"), scale, zero, out_dtype=g.pick(["int8", "uint8"]))
    g.emit("dequantize", variable(g, (), g.pick(["int8", "uint8"])), scale, zero)


PATTERNS = (
    *[
        Pattern(
            _reshapes_of_nothing,
            "RemoveRedundantReshape|CanonicalizeBindings RemoveRedundantReshape|FuseTIR",
            "SimplifyExpr",
        )
    ]
    * 2,
    Pattern(_quantized_scalar),
)
