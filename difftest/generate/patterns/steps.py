"""The record of a pattern, and the steps that several families take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.ir import dtypes
from difftest.ir.dims import Shape
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ops.op import Operand

Step = Callable[[Generator], object]


@dataclass(frozen=True)
class Pattern:
    """`relax` and `relay` name the passes that it is for. Of `a|b`, one is drawn.

    A pass that lowers Relax stands for a legal sequence that reaches it: see `generate.passes`.
    """

    plant: Step
    relax: str = ""
    relay: str = ""


def on(g: Generator, ops: str, x: Operand | None) -> Operand:
    """One of the ops `a|b` applied to `x`. A star stands for any op."""
    choices = ops.split("|")

    def call() -> Operand:
        op = g.pick(choices)
        if op == "*":
            op = g.pick(g.favoured)
        return g.call(op, x)

    result: Operand | None = g.builder.attempt(call, tries=6)
    if result is None:
        raise Rejected("no such call fits")
    return result


def chain(*links: str, constants: bool = False) -> Step:
    """Each op reads the one before. With `constants`, the other operands are mostly constant."""

    def plant(g: Generator) -> None:
        x = None
        with g.constants(90 if constants else g.constant_share):
            for ops in links:
                x = on(g, ops, x)

    return plant


def last_call(g: Generator) -> Binding:
    return next(b for b in reversed(g.builder.frames[-1].bindings) if b.op not in STRUCTURAL)


def variable(g: Generator, shape: Shape, dtype: str) -> Operand:
    """A tensor that is no constant, so that it is not folded away before a pass can meet it."""
    return g.fresh(shape, dtype, constant=False)


def numbers(g: Generator, low: int = 0, high: int = 4) -> Operand:
    return g.tensor(low, high, among=dtypes.NUMBERS)


def filled_with(g: Generator, number: float, dtype: str, shape: tuple[int, ...] = ()) -> Operand:
    return g.given(np.full(shape, number, dtypes.numpy_dtype(dtype)), constant=True)


def now_and_then(g: Generator, percent: int, op: str, x: Operand) -> Operand:
    """The op applied to `x` in this share of draws, if it fits, and otherwise `x`."""
    if not g.flag(percent):
        return x
    result: Operand | None = g.builder.attempt(lambda: on(g, op, x))
    return x if result is None else result
