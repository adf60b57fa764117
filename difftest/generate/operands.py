"""Finds or makes the operands that an op's `sample` function asks for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from difftest.generate import elements
from difftest.generate.builder import Builder, Rejected
from difftest.generate.choices import Choices
from difftest.ir import arrays, dtypes
from difftest.ir.dims import Dim, Shape, Symbolic, symbol, symbols_in, volume
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType
from difftest.ops.op import ANY, Domain, Operand
from difftest.ops.registry import OPS
from difftest.oracle.reference import resolve

# A choice that is listed twice is drawn twice as often.
_RANKS = (1, 2, 2, 3, 0, 1, 2, 3, 4, 4, 5)
_SMALL = (2, 3, 1, 4, 2, 1, 3, 5)
_NEAR_VECTOR_WIDTHS = (4, 7, 8, 9, 15, 16, 17, 32, 33)
# Just past what int8, uint8, float16, int16 and uint16 can count to.
_PAST_NARROW_COUNTERS = (130, 260, 260, 2050, 33_000, 66_000)
_MOST_ELEMENTS = 1500  # Of a new tensor, unless it has one of the sizes just above.


class Generator(Choices):
    """Implements `Sampler`. Each program has traits of its own, so that rare things come in clusters.

    ops: the ops that may appear. favoured: those that are drawn for their own sake.
    """

    def __init__(
        self, below: Callable[[int], int], ops: Sequence[str], favoured: Sequence[str], types: Sequence[str]
    ) -> None:
        super().__init__(below)
        self.ops, self.favoured, self.dtypes = ops, favoured, types
        self.main_dtype = self.pick(types) if self.flag(55) else types[0]
        self.symbolic, self.empty, self.special = self.flag(20), self.flag(10), self.flag(15)
        self.constant_share = self.pick([0, 20, 20, 60])
        input_sets = self.integer(2 if self.symbolic else 1, 3)  # Two, so that a symbol can have two sizes.
        # Infinities, NaN and overflow leave fewer elements that can be judged.
        self.builder = Builder(input_sets, least_judged=0.25 if self.special else 0.9)
        if self.symbolic:
            for run in self.builder.runs:
                for name in "nm":
                    if self.empty and self.flag(30):
                        run.sizes[name] = 0
                    else:
                        run.sizes[name] = self.pick((*_SMALL, 9))
        self._op_dtypes: Sequence[str] = dtypes.ALL
        self._focus: Operand | None = None

    def operand(self, name: str) -> Operand:
        type_ = self.builder.types[name]
        if not isinstance(type_, TensorType):
            raise Rejected("not a tensor")
        return Operand(name, type_.shape, type_.dtype)

    def tensors(self, most: int | None = None) -> list[Operand]:
        """The tensors in scope, newest first."""
        found: list[Operand] = []
        for name in self.builder.visible():
            if len(found) == most:
                break
            type_ = self.builder.types[name]
            if isinstance(type_, TensorType):
                found.append(Operand(name, type_.shape, type_.dtype))
        return found

    def emit(self, op: str, /, *args: Operand, **attrs: Any) -> Operand:
        """Call an op with just these operands and attributes."""
        if op not in self.ops:
            raise Rejected("the op is not allowed")
        return self.operand(self.builder.emit(op, [arg.name for arg in args], **attrs))

    def call(self, op: str, focus: Operand | None = None) -> Operand:
        """Draw a call of the op, on `focus` if given. Of a tuple, some items are taken at once."""
        if op not in self.ops:
            raise Rejected("the op is not allowed")
        self._op_dtypes, self._focus = OPS[op].dtypes, focus
        try:
            args, attrs = OPS[op].sample(self)
        finally:
            self._op_dtypes, self._focus = dtypes.ALL, None
        name = self.builder.emit(op, [arg.name for arg in args], **attrs)
        fields = getattr(self.builder.types[name], "fields", ())
        items = []
        for i in range(len(fields)):
            if i == 0 or self.flag(70):
                items.append(self.builder.emit("item", [name], index=i))
        return self.operand(items[0] if items else name)

    def dtype(self, choices: Sequence[str] | None = None) -> str:
        allowed = [dtype for dtype in self.dtypes if dtype in (choices or self._op_dtypes)]
        if not allowed:
            raise Rejected("no dtype fits")
        if self.main_dtype in allowed and not self.flag(35):
            return self.main_dtype
        return self.pick(allowed)

    def _dim(self, static: bool, filled: bool) -> Dim:
        if self.symbolic and not static and self.flag(35):
            return symbol(self.pick("nnm"))
        if self.empty and not filled and self.flag(25):
            return 0
        return self.pick(_NEAR_VECTOR_WIDTHS if self.flag(10) else _SMALL)

    def shape(self, low: int = 0, high: int = 5, *, static: bool = False, filled: bool = False) -> Shape:
        rank = self.pick([rank for rank in _RANKS if low <= rank <= high])
        shape = [self._dim(static, filled) for _ in range(rank)]
        sizes = [d if isinstance(d, int) else 4 for d in shape]  # A symbol counts as a size of 4.
        while math.prod(sizes) > _MOST_ELEMENTS:
            longest = sizes.index(max(sizes))
            shape[longest] = sizes[longest] = 2
        if low < 2 and rank in (1, 2) and self.flag(2):
            length = self.pick(_PAST_NARROW_COUNTERS)
            shape = [length] if rank == 1 else self.shuffled([length, 2])
        return tuple(shape)

    def new_symbol(self) -> Symbolic:
        return self.builder.new_symbol()

    def _fits(self, x: Operand, domain: Domain) -> bool:
        return domain == ANY or all(elements.fits(value, domain) for value in self.builder.values(x.name))

    def _recent(self, candidates: Sequence[Operand]) -> Operand:
        return self.pick(candidates) if self.flag(40) else candidates[0]

    def tensor(
        self,
        low: int = 0,
        high: int = 5,
        *,
        domain: Domain = ANY,
        static: bool = False,
        filled: bool = False,
        among: Sequence[str] | None = None,
    ) -> Operand:
        allowed = among or self._op_dtypes
        pool = [self._focus] if self._focus else self.tensors(12)
        if static:
            pool = [x for x in pool if not symbols_in(x.shape)]
        if filled:
            pool = [x for x in pool if 0 not in x.shape]
        if self._focus or not self.flag(8):
            ready = [
                x for x in pool if low <= x.rank <= high and x.dtype in allowed and self._fits(x, domain)
            ]
            if ready:
                return self._recent(ready)
            if self._focus:
                raise Rejected("the op does not take the value at hand")
            if pool and self.flag(60):
                adapted = self.builder.attempt(
                    lambda: self._adapt(self._recent(pool), low, high, allowed, domain)
                )
                if adapted:
                    return adapted
        return self.fresh(self.shape(low, high, static=static, filled=filled), self.dtype(allowed), domain)

    def _adapt(self, x: Operand, low: int, high: int, allowed: Sequence[str], domain: Domain) -> Operand:
        """Make a computed value fit, so that demanding ops also have producers."""
        if x.dtype not in allowed:
            x = self.emit("astype", x, dtype=self.dtype(allowed))
        if x.rank < low:
            new_axes = self.shuffled(range(low))[: low - x.rank]
            x = self.emit("expand_dims", x, axis=tuple(sorted(new_axes)))
        elif x.rank > high:
            merged = x.rank - high + 1
            x = self.emit("reshape", x, shape=(volume(x.shape[:merged]), *x.shape[merged:]))
        if not self._fits(x, domain):
            least = 1 if domain.nonzero else max(domain.low, -8)
            x = self.emit("clip", x, min=least, max=min(domain.high, 8))
        if not low <= x.rank <= high or not self._fits(x, domain):
            raise Rejected("it still does not fit")
        return x

    def of_type(self, shape: Shape, dtype: str, domain: Domain = ANY) -> Operand:
        alike = [
            x for x in self.tensors(40) if x.shape == shape and x.dtype == dtype and self._fits(x, domain)
        ]
        # Where constants are all but demanded, a computed tensor will not do.
        if alike and self.constant_share < 90 and not self.flag(50):
            return self.pick(alike)
        return self.fresh(shape, dtype, domain)

    def beside(self, other: Operand, domain: Domain = ANY, dtype: str | None = None) -> Operand:
        shape = self._broadcasting_with(other.shape) if self.flag(60) else other.shape
        return self.of_type(shape, dtype or other.dtype, domain)

    def _broadcasting_with(self, shape: Shape) -> Shape:
        dims: list[Dim] = []
        for dim in shape:
            if self.flag(40):
                dims.append(1)
            elif dim == 1:
                dims.append(self.integer(1, 3))
            else:
                dims.append(dim)
        if self.flag(15):
            return (self.integer(1, 3), *dims)
        dropped = self.integer(0, len(dims))
        return tuple(dims[dropped:])

    @contextmanager
    def constants(self, percent: int) -> Iterator[None]:
        """For a while, make this share of new tensors constants."""
        usual, self.constant_share = self.constant_share, percent
        try:
            yield
        finally:
            self.constant_share = usual

    def _wants_constant(self) -> bool:
        return self.builder.in_function or self.flag(self.constant_share)

    def fresh(self, shape: Shape, dtype: str, domain: Domain = ANY, constant: bool | None = None) -> Operand:
        """A new input or constant."""
        type_ = TensorType(shape, dtype)
        shapes = [resolve(shape, run.sizes) for run in self.builder.runs]
        if max(map(math.prod, shapes)) > 2 * max(_PAST_NARROW_COUNTERS):
            raise Rejected("too large")
        extreme = self.special and self.flag(60)
        style = self.pick(elements.EXTREME_STYLES if extreme else elements.ORDINARY_STYLES)
        seed = self.integer(0, 9999)
        values = [elements.elements(s, dtype, domain, style, (seed, i)) for i, s in enumerate(shapes)]
        if type_.is_static:  # A constant cannot have a symbolic shape.
            if constant is None:
                constant = self._wants_constant()
            if constant:
                return self.operand(self.builder.constant(values[0]))
        return self.operand(self.builder.input(type_, values))

    def given(self, array: Array, *, constant: bool = False) -> Operand:
        if constant or self._wants_constant() or self.flag(25):
            return self.operand(self.builder.constant(array))
        return self.operand(self.builder.input(arrays.type_of(array), [array] * len(self.builder.runs)))
