"""Patterns around matrix products.

The passes are written for plain matrices, so each pattern comes once with each twist on them. One
twist at a time keeps a failure on one from hiding the failure on another.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, Step, now_and_then
from difftest.ir import dtypes
from difftest.ir.dims import Dim, Shape
from difftest.ops.op import Operand
from difftest.ops.shapes import wider

_TWISTS = ("plain", "widened", "vector", "batched", "constant", "degenerate")
_NARROW = [dtype for dtype in dtypes.NUMBERS if wider(dtype) and dtype != "bfloat16"]


class _Factors:
    """Draws operands and products. Now and then a second twist joins the given one."""

    def __init__(self, g: Generator, twist: str) -> None:
        self.g = g
        self.twists = {twist, g.pick(_TWISTS) if g.flag(15) else twist}
        self.dtype = g.dtype(_NARROW if "widened" in self.twists else dtypes.NUMBERS)
        self._square = g.integer(2, 3)
        self._batch = tuple(self.dim() for _ in range(g.pick([1, 1, 2])))

    def has(self, twist: str, percent: int = 100) -> bool:
        return twist in self.twists and self.g.flag(percent)

    def dim(self, static: bool = False) -> Dim:
        if "permuted" in self.twists:  # Among equal sizes, a wrong permutation still fits.
            return self._square
        if self.has("degenerate", 40):
            return self.g.pick([1, 1, 0])
        (dim,) = self.g.shape(1, 1, static=static)
        return self.g.integer(2, 5) if isinstance(dim, int) and dim > 9 else dim

    def batch(self) -> Shape:
        """Leading dimensions that broadcast with every other draw of them."""
        if "stacked" in self.twists:  # The only batches that Relay has an op for.
            return self._batch[:1]
        if not (self.has("batched", 80) or self.has("permuted", 30)):
            return ()
        batch = self._batch[1:] if self.g.flag(20) else self._batch
        return tuple(1 if self.g.flag(15) else dim for dim in batch)

    def tensor(self, shape: Shape, dtype: str | None = None) -> Operand:
        if "constant" in self.twists:
            return self.g.fresh(shape, dtype or self.dtype, constant=self.g.flag(60))
        with self.g.constants(0):
            return self.g.of_type(shape, dtype or self.dtype)

    def matrix(self) -> Operand:
        return self.tensor((*self.batch(), self.dim(), self.dim()))

    def _outer(self) -> Dim:
        """Unlike the inner dimensions, or else every order of a chain would cost the same."""
        return self.g.pick([1, 5]) if "permuted" in self.twists else self.dim()

    def left_of(self, y: Operand, vector: int = 70) -> Operand:
        rows = () if self.has("vector", vector) else (*self.batch(), self._outer())
        return self.tensor((*rows, y.shape[max(y.rank - 2, 0)]), y.dtype)

    def right_of(self, x: Operand, vector: int = 50) -> Operand:
        if self.has("vector", vector):
            return self.tensor(x.shape[-1:], x.dtype)
        return self.tensor((*self.batch(), x.shape[-1], self._outer()), x.dtype)

    def out_dtype(self, dtype: str, percent: int = 100) -> str | None:
        return self.g.pick(wider(dtype)) if wider(dtype) and self.has("widened", percent) else None

    def product(self, x: Operand, y: Operand, widened: int = 100) -> Operand:
        return self.g.emit("matmul", x, y, out_dtype=self.out_dtype(x.dtype, widened))

    def transposed(self, x: Operand) -> Operand:
        """Mostly of the last two axes, which is what the passes take any permutation to be."""
        axes = list(range(x.rank))
        axes[-2:] = reversed(axes[-2:])
        if self.has("permuted", 85) or self.g.flag(25 if x.rank > 2 else 10):
            axes = self.g.shuffled(axes)
        if axes == sorted(axes, reverse=True) and self.g.flag(60):
            # With no axes given, the op reverses them.
            return self.g.emit("permute_dims", x)
        return self.g.emit("permute_dims", x, axes=tuple(self.g.either_end(axis, x.rank, 5) for axis in axes))


def _chained(f: _Factors) -> None:
    y = f.tensor((f.dim(),)) if f.has("vector", 30) else f.matrix()
    count = f.g.pick([2, 2, 2, 3])
    for i in range(count):
        last = i == count - 1
        if last and y.rank > 1 and (f.has("permuted") or f.g.flag(30)):
            y = f.transposed(y)
        if y.rank == 0:  # The product of two vectors ends the chain.
            break
        if f.g.flag():
            left, right = y, f.right_of(y)
        else:
            left, right = f.left_of(y, 50), y
        y = f.product(left, right, widened=100 if last else 15)


def _of_sum(f: _Factors) -> None:
    y = f.tensor((f.dim(),)) if f.has("vector", 50) else f.matrix()
    other = f.g.beside(y) if f.twists & {"degenerate", "batched"} else f.tensor(y.shape)
    y = f.g.emit("add", *f.g.shuffled([y, other]))
    if f.g.flag(30):
        y = f.transposed(y)
    f.product(f.left_of(y), y)


def _of_transpose(f: _Factors) -> None:
    y = f.transposed(f.tensor((f.dim(),)) if f.has("vector", 25) else f.matrix())
    f.product(y if f.g.flag(5) else f.left_of(y, 90), y)


def _of_gathered(f: _Factors) -> None:
    """Columns picked from the weights, or one matrix of weights picked for each batch."""
    g, count, by_batch = f.g, f.g.integer(1, 4), f.has("batched", 50)
    size = g.integer(1, 4)
    rows = () if f.has("vector", 40) else (*f.batch(), f.dim())
    weights = f.tensor((size, f.dim(), f.dim()) if by_batch else (*rows, size))
    mode = g.pick(["fast", "fast", "clip", "wrap"] if f.twists != {"plain"} else ["clip", "wrap"])
    indices = [g.integer(0, size - 1) for _ in range(count)]
    if mode != "fast":
        indices[g.integer(0, count - 1)] = g.pick([size, size + 1, -1, -size - 1, 3 * size])
    if by_batch:
        axis = 0
    elif g.flag(8):
        axis = -1
    else:
        axis = weights.rank - 1
    y = g.emit("take", weights, g.given(np.array(indices, g.pick(dtypes.INDICES))), axis=axis, mode=mode)
    f.product(f.tensor((count, f.dim(), y.shape[1])) if by_batch else f.left_of(y), y)


def _parallel(f: _Factors) -> None:
    """Products with one left operand, each perhaps followed by a bias and an activation."""
    g, batch = f.g, f.batch()
    x = f.tensor((f.dim(),) if f.has("vector", 75) else (*batch, f.dim(), f.dim()))
    vectors = f.has("vector", 20 if x.rank == 1 else 100)
    if not g.flag(75):
        batch = f.batch()
    width, alike = f.dim(), g.flag()
    bias = g.pick(["", "row", "row", "scalar", "partial", "partial"])
    activation = g.pick(["", "", "nn.relu", "nn.gelu", "nn.gelu_tanh", "nn.silu"])
    out_dtype = f.out_dtype(x.dtype)
    for _ in range(g.pick([2, 3, 3, 4])):
        shape = x.shape[-1:]
        if not vectors:
            columns = width if alike else f.dim()
            shape = (*batch, x.shape[-1], columns)
        weights = g.fresh(shape, x.dtype, constant=f.has("constant", 70))
        y = g.emit("matmul", x, weights, out_dtype=None if g.flag(30) else out_dtype)
        if bias and not g.flag(4):
            row = (1,) if f.has("degenerate", 50) else y.shape[-1:]
            partial = tuple(1 if g.flag() else dim for dim in y.shape[:-1]) + row
            shape = {"row": row, "scalar": (), "partial": partial}[bias]
            y = g.emit("add", y, g.fresh(shape, y.dtype, constant=f.has("constant", 50)))
        if activation:
            now_and_then(g, 92, activation, y)


def _scaled(g: Generator) -> None:
    """Constant scales before and after a product with constant weights."""
    dtype = g.dtype(dtypes.FLOATS)
    rows, inner, columns = g.integer(1, 4), g.integer(1, 4), g.integer(1, 4)

    def scaled(x: Operand) -> Operand:
        shape = g.pick([x.shape[-1:], x.shape[-1:], (1, x.shape[-1]), (x.shape[0], 1), ()])
        return g.emit("multiply", x, g.fresh(shape, x.dtype, constant=True))

    x = now_and_then(g, 30, "nn.relu", scaled(g.fresh((rows, inner), dtype, constant=False)))
    y = g.emit("matmul", x, g.fresh((inner, columns), dtype, constant=True))
    if g.flag(75):
        y = g.emit("add", y, g.fresh((columns,), dtype, constant=True))
    scaled(now_and_then(g, 30, "nn.relu", y))


def _twisted(plant: Callable[[_Factors], None], twist: str) -> Step:
    return lambda g: plant(_Factors(g, twist))


_PASSES = {
    _chained: ("AdjustMatmulOrder", ""),
    _of_sum: ("ExpandMatmulOfSum", ""),
    _of_transpose: ("FuseTransposeMatmul", "SimplifyExpr"),
    _of_gathered: ("ReorderTakeAfterMatmul", ""),
    _parallel: ("CombineParallelMatmul", "CombineParallelDense"),
}


def _with_every_twist() -> list[Pattern]:
    patterns = []
    for plant, passes in _PASSES.items():
        for twist in _TWISTS:
            patterns.append(Pattern(_twisted(plant, twist), *passes))
    return patterns


PATTERNS = (
    *_with_every_twist(),
    Pattern(_twisted(_parallel, "stacked"), "CombineParallelMatmul", "CombineParallelBatchMatmul"),
    Pattern(_twisted(_parallel, "vector"), "CombineParallelMatmul"),
    *[Pattern(_twisted(_chained, "permuted"), "AdjustMatmulOrder")] * 2,
    Pattern(_twisted(_chained, "widened"), "AdjustMatmulOrder"),
    Pattern(
        _scaled, "AttachAttrLayoutFreeBuffers", "ForwardFoldScaleAxis BackwardFoldScaleAxis CanonicalizeOps"
    ),
)
