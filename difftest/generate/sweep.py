"""Systematic programs beside the random ones: each op with each dtype and rank, and each pair of ops.

Random draws reach a given op, dtype and rank, or a given producer and consumer, only by luck. These
sequences are endless, and any stretch of them can be made on its own.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from difftest.generate import structure
from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import last_call
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.dims import Dim, Shape, symbol
from difftest.ir.program import Binding
from difftest.ir.spec import Spec
from difftest.ops.op import ANY, Domain, Operand
from difftest.ops.registry import COMMON, ELEMENTWISE, OPS

RANKS = (2, 1, 3, 0, 4, 5)
_TRIES = 12
LINKS = 8  # The ops in a tour, and the pairs in a chain.
# One program holds a call for each dtype of a group. TVM tends to refuse all of a group or none.
_DTYPE_GROUPS = (
    ("float32", "float64", "float16"), ("int32", "int64"), ("int8", "int16", "uint8"),
    ("uint16", "uint32", "uint64"), ("bfloat16",), ("bool",),
)  # fmt: skip


class Directed(Generator):
    """A generator that can be told the dtype and rank of its next tensor. Each holds for one draw."""

    def __init__(self, seed: str, ops: Sequence[str]) -> None:
        super().__init__(random.Random(seed).randrange, ops, ops, dtypes.ALL)
        self._dtype: str | None = None
        self._rank: int | None = None
        self.always_broadcasts = self.always_batched = False
        self.one_size: int | None = None  # One axis of each directed tensor has it.

    def dtype(self, choices: Sequence[str] | None = None) -> str:
        chosen, self._dtype = self._dtype, None
        return chosen or super().dtype(choices)

    def shape(self, low: int = 0, high: int = 5, *, static: bool = False, filled: bool = False) -> Shape:
        is_directed = self._rank is not None
        if self._rank is not None:
            if static and self.always_batched:
                raise Rejected("no symbol fits")  # An op on images may take one at the next try.
            low = high = min(max(self._rank, low), high)
            self._rank = None
        shape = super().shape(low, high, static=static, filled=filled)
        if shape and self.always_batched and not static:
            return (symbol("n"), *shape[1:])
        if shape and is_directed and self.one_size is not None and (self.one_size or not filled):
            sizes: list[Dim] = [self.integer(1, 3) for _ in shape]
            sizes[self.integer(0, len(sizes) - 1)] = self.one_size
            return tuple(sizes)
        return shape

    def beside(self, other: Operand, domain: Domain = ANY, dtype: str | None = None) -> Operand:
        operand = super().beside(other, domain, dtype)
        if self.always_broadcasts and operand.shape == other.shape:
            raise Rejected("the shapes are the same")
        return operand

    def tensors(self, most: int | None = None) -> list[Operand]:
        if self._dtype:  # With nothing to reuse, the op gets a new tensor of that dtype.
            return []
        return super().tensors(most)

    def directed_call(self, op: str, dtype: str, rank: int) -> Operand | None:
        """A call on a new tensor of this dtype, and of the nearest rank that the op allows."""
        for _ in range(_TRIES):
            self.main_dtype, self._dtype, self._rank = dtype, dtype, rank
            result: Operand | None = self.builder.attempt(lambda: self.call(op))
            self._dtype = self._rank = None
            if result:
                return result
        return None

    def finished(self) -> Case | None:
        if not self.builder.frames[0].bindings:
            return None
        return self.builder.case(structure.finish(self), Spec(), dataflow=True)


def single(op: str, dtype: str, rank: int, seed: object, plain: bool = False) -> Case | None:
    """One call of the op, with attributes drawn from the seed. A `plain` one has ordinary inputs only."""
    g = Directed(f"{op}/{dtype}/{rank}/{seed}", [op])
    if plain:
        g.symbolic = g.empty = g.special = False
        g.constant_share = 0
    g.directed_call(op, dtype, rank)
    return g.finished()


@cache
def _rows(seed: int, ops: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    rows = []
    for op in ops:
        for group in _DTYPE_GROUPS:
            taken = [dtype for dtype in group if dtype in OPS[op].dtypes]
            if not taken:
                continue
            rows.append((op, taken))
            # A common op gets a second turn, unless it has one in the sweep of elementwise ops.
            if op in COMMON and op not in ELEMENTWISE:
                rows.append((op, taken))
    return random.Random(seed).sample(rows, len(rows))


def singles(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """Independent calls of one op. A round takes every op with every dtype; the next moves each rank on."""
    rows = _rows(seed, tuple(ops))
    turn, row = divmod(position, len(rows))
    op, group = rows[row]
    g = Directed(f"{seed}/{position}", [op])
    for i, dtype in enumerate(group):
        g.directed_call(op, dtype, RANKS[(row + turn + i) % len(RANKS)])
    return g.finished()


@cache
def _by_attributes(seed: int, ops: tuple[str, ...]) -> list[str]:
    turns = []
    for op in ops:
        turns += [op] * (len(OPS[op].attrs) // 2)
    return random.Random(seed).sample(turns, len(turns))


def variations(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """A few calls of one op on ordinary tensors. The more attributes an op has, the more turns it gets."""
    turns = _by_attributes(seed, tuple(ops))
    if not turns:
        return None
    op = turns[position % len(turns)]
    g = Directed(f"{seed}/{position}/attributes", [op])
    g.empty = g.special = False
    g.constant_share = 0
    for _ in range(3):
        g.directed_call(op, OPS[op].dtypes[0], g.pick(RANKS[:3]))
    return g.finished()


def calls_of(op: str, seed: str, ordinary: bool) -> Case | None:
    """Independent calls of the op, mostly in its plainest dtype. `ordinary` rules out empty and extreme operands."""
    g = Directed(f"{seed}/calls", [op])
    if ordinary:
        g.empty = g.special = False
        g.constant_share = g.pick([0, 0, 20])
    else:
        g.empty, g.special = g.flag(), g.flag()
    for _ in range(4):
        dtype = g.pick(OPS[op].dtypes) if g.flag(25) else OPS[op].dtypes[0]
        g.directed_call(op, dtype, g.pick((*RANKS, *RANKS[:3])))
    return g.finished()


def _toured(
    g: Directed, seed: int, position: int, varied: bool, ranks: Sequence[int] = RANKS[:3]
) -> Case | None:
    order = random.Random(seed).sample(list(g.ops), len(g.ops))
    g.symbolic = g.empty = g.special = False
    for i in range(position * LINKS, position * LINKS + min(LINKS, len(order))):
        op = order[i % len(order)]
        usual = [dtype for dtype in OPS[op].dtypes if dtype != "bfloat16"]
        dtype = g.pick(usual) if varied and i >= len(order) else usual[0]
        for rank in g.shuffled(ranks):
            if g.directed_call(op, dtype, rank):
                break
    return g.finished()


def tour(seed: int, position: int, ops: Sequence[str] = tuple(OPS), varied: bool = False) -> Case | None:
    """Independent calls of the next few ops, so that even a short run uses every one.

    Each has its plainest dtype. In a `varied` tour, that holds only for the first round.
    """
    return _toured(Directed(f"{seed}/{position}", ops), seed, position, varied)


def batched_tour(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """A tour in which the first dimension is symbolic wherever an op allows it, as in a model for any batch size."""
    g = Directed(f"{seed}/{position}/batched", ops)
    g.always_batched = True
    for run, size in zip(g.builder.runs, g.shuffled((2, 3, 1))):
        run.sizes["n"] = size
    return _toured(g, seed, position, varied=False)


def edge_tour(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """Four tours in turn, at the edges of what an op takes: a long axis, an empty one, the lowest rank and the highest."""
    turn, edge = divmod(position, 4)
    g = Directed(f"{seed}/{position}/edge", ops)
    # The long axis is just past what int8 and uint8 can count to.
    g.one_size, ranks = [(260, (1, 2)), (0, (1, 2, 3)), (None, (0,)), (None, (5,))][edge]
    return _toured(g, seed + edge, turn, varied=True, ranks=ranks)


def elementwise(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """One elementwise op with all of its dtypes, since such kernels are cheap. Every other round broadcasts."""
    names = [op for op in ELEMENTWISE if op in ops]
    if not names:
        return None
    turn, row = divmod(position, len(names))
    op = random.Random(seed).sample(names, len(names))[row]
    g = Directed(f"{seed}/{position}", [op])
    g.always_broadcasts = turn % 2 == 0
    usual = [dtype for dtype in OPS[op].dtypes if dtype != "bfloat16"]
    for i, dtype in enumerate(usual):
        g.directed_call(op, dtype, RANKS[(turn + i) % len(RANKS)])
    return g.finished()


def _pair_at(link: int, order: Sequence[str]) -> tuple[str, str]:
    """Walk the ops with a stride, and take up the next stride once every op has been a producer."""
    count = len(order)
    stride, step = divmod(link + count, count)
    # A stride that shares a factor with the count comes back early, and the walk then moves on by one.
    cycles_done = step * math.gcd(stride, count) // count
    start = cycles_done + step * stride
    return order[start % count], order[(start + stride) % count]


def _changes_nothing(g: Directed, binding: Binding) -> bool:
    """As a reshape to the same shape, or a concat of one tensor. TVM may make no kernel for such a call."""
    if (
        binding.op in ELEMENTWISE
        or len(binding.args) != 1
        or binding.type != g.builder.types[binding.args[0]]
    ):
        return False
    (result, *_), (operand, *_) = g.builder.values(binding.name), g.builder.values(binding.args[0])
    return bool(np.array_equal(result.data, operand.data))


def _link(g: Directed, consumer: str, x: Operand, plain: bool) -> list[Operand]:
    """The consumer's results on `x`, the last of which carries the chain on."""
    result = g.call(consumer, x)
    if not plain:
        return [result]
    first = last_call(g)
    if _changes_nothing(g, first):
        raise Rejected("the consumer does nothing")
    if consumer not in ELEMENTWISE or len(first.args) != 2:
        return [result]

    def on_the_other_side() -> Operand:
        again = g.call(consumer, x)
        if last_call(g).args.index(x.name) == first.args.index(x.name):
            raise Rejected("it is the same side")
        return again

    other = g.builder.attempt(on_the_other_side, _TRIES)
    return [other, result] if other else [result]


def _new_chain(g: Directed, producer: str, consumer: str, plain: bool) -> list[Operand]:
    """The results of the producer on a new tensor and of the consumer on that, or none if no try fits."""
    shared = [dtype for dtype in OPS[producer].dtypes if dtype in OPS[consumer].dtypes]
    choices = shared or OPS[producer].dtypes

    def both() -> list[Operand]:
        dtype = g.pick(choices) if g.flag(25) else choices[0]
        x = g.directed_call(producer, dtype, g.pick(RANKS))
        if x is None or (plain and _changes_nothing(g, last_call(g))):
            raise Rejected("the producer does not fit")
        return [x, *_link(g, consumer, x, plain)]

    return g.builder.attempt(both, tries=16 if plain else 4) or []


def pairs(seed: int, position: int, ops: Sequence[str] = tuple(OPS), plain: bool = False) -> Case | None:
    """A chain in which each op reads the one before. A round tries every ordered pair of ops once.

    A `plain` one tries harder to fit each pair. It has no empty tensor, which would leave nothing to compare, and no
    constant, which would be folded before the two ops meet. Each of its calls does something, and an elementwise op
    of two operands gets the producer on both sides.
    """
    order = random.Random(seed).sample(list(ops), len(ops))
    g = Directed(f"{seed}/{position}", ops)
    g.special = False
    if plain:
        g.empty, g.constant_share = False, 0
    results: list[Operand] = []
    last = None  # The op at the end of the chain, while it can be carried on.
    for link in range(position * LINKS, (position + 1) * LINKS):
        producer, consumer = _pair_at(link, order)
        added = None
        if last == producer:
            added = g.builder.attempt(partial(_link, g, consumer, results[-1], plain), tries=2)
        added = added or _new_chain(g, producer, consumer, plain)
        results += added
        last = consumer if added else None
    if not results:
        return None
    # Later ops would often hide a wrong value, so all are returned.
    names, spec = [x.name for x in results], Spec()
    if g.flag(30):
        spec = Spec(pipeline="fused", opt_level=3)
        if not plain:
            return g.builder.case(structure.finish(g), spec, dataflow=True)
        # A value that is returned is not fused with its reader, so every other one stays inside.
        read = {name for binding in g.builder.frames[0].bindings for name in binding.args}
        names = [name for place, name in enumerate(names) if place % 2 or name not in read]
    return g.builder.case(g.builder.emit("tuple", names), spec, dataflow=True)
