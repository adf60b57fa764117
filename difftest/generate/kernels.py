"""Small kernels of index arithmetic, for what no op emits. Each is a program that `languages.kernel` writes as one.

They are built from the shapes of expression that TVM's simplifier has rules for, over values at which a rule can
go wrong: negative ones, and those at the ends of a dtype.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from difftest.catalog.schedules import KERNEL_OPS
from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.spec import Spec
from difftest.ops.op import Domain, Operand

_DIVISIONS = ("floor_divide", "floor_mod", "divide", "mod", "floor_divide", "floor_mod")
_COMPARISONS = ("less", "less_equal", "equal", "not_equal", "greater", "greater_equal")
_SMALL = (2, 3, 4, 1, 6, 8, 5, 12, 16, 7, -2, -3, -1, -4, -8)
_WIDTHS = ("int32", "int64", "int32", "int64", "int16", "int8", "uint8", "uint32", "uint64")


class _Kernel:
    def __init__(self, g: Generator) -> None:
        self.g = g
        self.integers: list[Operand] = []  # What has been computed so far, newest last.

    def emit(self, op: str, *args: Operand, **attrs: object) -> Operand:
        result = self.g.emit(op, *args, **attrs)
        # One element that overflows would let the compiler do anything with the whole loop.
        if any(value.doubt.any() for value in self.g.builder.values(result.name)):
            raise Rejected("an element is undefined")
        return result

    def constant(self, number: float, dtype: str) -> Operand:
        if dtype in dtypes.UNSIGNED:
            number = abs(number)
        return self.g.operand(self.g.builder.constant(np.array(number, dtype)))

    def small(self, like: Operand) -> Operand:
        return self.constant(self.g.pick(_SMALL), like.dtype)

    def limit(self, like: Operand) -> Operand:
        low, high = dtypes.int_range(like.dtype)
        return self.constant(self.g.pick([high, low]), like.dtype)

    def as_type(self, x: Operand, dtype: str) -> Operand:
        return x if x.dtype == dtype else self.emit("astype", x, dtype=dtype)

    def newest(self) -> Operand:
        return self.integers[-1]

    def earlier(self, like: Operand) -> Operand:
        return self.as_type(self.g.pick(self.integers), like.dtype)

    def other(self, like: Operand) -> Operand:
        return self.earlier(like) if self.g.flag(40) else self.small(like)

    def condition(self) -> Operand:
        x = self.newest() if self.g.flag(60) else self.g.pick(self.integers)
        bound = self.limit(x) if self.g.flag(5) else self.other(x)
        holds = self.emit(self.g.pick(_COMPARISONS), x, bound)
        if self.g.flag(30):
            holds = self.emit(self.g.pick(["logical_and", "logical_or"]), holds, self.condition())
        return self.emit("logical_not", holds) if self.g.flag(10) else holds


def _linear(k: _Kernel) -> Operand:
    x = k.newest()
    if k.g.flag(70):
        x = k.emit("multiply", x, k.small(x))
    return k.emit(k.g.pick(["add", "add", "subtract"]), *k.g.shuffled([x, k.other(x)]))


def _divided(k: _Kernel) -> Operand:
    x = _linear(k) if k.g.flag(60) else k.newest()
    divisor = k.g.pick([k.small, k.small, k.small, k.small, k.other, k.limit])(x)
    return k.emit(k.g.pick(_DIVISIONS), x, divisor)


def _recombined(k: _Kernel) -> Operand:
    """A quotient and a remainder put together again, as the index of a split loop is."""
    x = k.newest()
    divisor = k.small(x)
    quotient = k.emit(k.g.pick(["floor_divide", "divide"]), x, divisor)
    whole = k.emit("multiply", quotient, k.small(x) if k.g.flag() else divisor)
    if k.g.flag(30):
        return k.emit("subtract", k.earlier(x), whole)
    return k.emit("add", whole, k.emit(k.g.pick(["floor_mod", "mod"]), x, divisor))


def _clamped(k: _Kernel) -> Operand:
    x = k.newest()
    return k.emit(k.g.pick(["minimum", "maximum"]), x, k.limit(x) if k.g.flag(10) else k.other(x))


def _bits(k: _Kernel) -> Operand:
    x = k.newest()
    if k.g.flag():
        return k.emit(k.g.pick(["right_shift", "left_shift"]), x, k.constant(k.g.integer(0, 4), x.dtype))
    if k.g.flag(25):
        return k.emit(k.g.pick(["bitwise_not", "negative", "abs"]), x)
    return k.emit(k.g.pick(["bitwise_and", "bitwise_or", "bitwise_xor"]), x, k.other(x))


def _selected(k: _Kernel) -> Operand:
    """The arm is computed from what the condition is about, so that the simplifier may use the condition there."""
    holds, x = k.condition(), k.newest()
    if k.g.flag(15):
        return k.emit("add", x, k.emit("astype", holds, dtype=x.dtype))
    arm = k.g.pick([_divided, _clamped, _Kernel.newest])(k)
    return k.emit("where", holds, *k.g.shuffled([arm, k.other(x)]))


def _cast(k: _Kernel) -> Operand:
    return k.emit("astype", k.newest(), dtype=k.g.pick(_WIDTHS))


def _rounded(k: _Kernel) -> Operand:
    """Halves and quarters are exact, so every tie can be judged."""
    x = k.newest()
    real = k.emit("astype", x, dtype=k.g.pick(["float32", "float64"]))
    real = k.emit("multiply", real, k.constant(k.g.pick([0.5, -0.5, 0.25, 1.5]), real.dtype))
    if k.g.flag(80):
        real = k.emit(k.g.pick(["round", "floor", "ceil", "trunc"]), real)
    return k.emit("astype", real, dtype=x.dtype)


def _looked_up(k: _Kernel) -> Operand:
    x, length = k.as_type(k.newest(), k.g.pick(dtypes.INDICES)), k.g.pick([4, 7, 16])
    index = k.emit("floor_mod", x, k.constant(length, x.dtype))
    return k.emit("take", k.g.fresh((length,), x.dtype, Domain(-20, 20), constant=False), index)


_STEPS: tuple[Callable[[_Kernel], Operand], ...] = (
    _divided, _divided, _divided, _linear, _recombined, _clamped, _bits, _selected, _selected, _cast, _rounded,
    _looked_up,
)  # fmt: skip


def _range(k: _Kernel, dtype: str) -> Operand:
    start, length = k.g.pick([0, 0, 0, -3, -8, 1, -20]), k.g.pick([8, 5, 16, 7, 12, 3, 33])
    return k.emit("arange", start=start, end=start + length, step=1, dtype=dtype)


def draw_kernel(below: Callable[[int], int]) -> Case:
    g = Generator(below, KERNEL_OPS, KERNEL_OPS, ("int32",))
    g.special = False
    k, dtype = _Kernel(g), g.pick(["int32", "int64"])
    if g.flag(
        35
    ):  # The simplifier knows the range of a loop's variable, and nothing of a value that is loaded.
        k.integers.append(g.fresh((), dtype, Domain(-20, 20), constant=False))
    if g.flag(60):
        k.integers.append(k.emit("expand_dims", _range(k, dtype), axis=(1,)))
    k.integers.append(_range(k, g.pick([dtype, dtype, "int32", "int64"])))
    for _ in range(g.integer(2, 6)):
        if result := g.builder.attempt(lambda: g.pick(_STEPS)(k), tries=3):
            k.integers.append(result)
    spec = Spec(check_bounds=True, one_kernel=g.pick(["select", "branch"]))
    return g.builder.case(k.newest().name, spec, dataflow=True)
