"""Single ops taken systematically: every op with every dtype, then again at the next rank."""

from __future__ import annotations

import random
from collections.abc import Sequence

from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.dims import Shape
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS
from difftest.strategies import structure
from difftest.strategies.operands import Generator

RANKS = (2, 1, 3, 0, 4, 5)


class _Directed(Generator):
    """Its first dtype is the one asked for, and its first shape has the nearest rank that the op allows."""

    first_dtype: str | None = None
    first_rank: int | None = None

    def dtype(self, choices: Sequence[str] | None = None) -> str:
        chosen, self.first_dtype = self.first_dtype, None
        return chosen or super().dtype(choices)

    def shape(self, low: int = 0, high: int = 5, *, static: bool = False, filled: bool = False) -> Shape:
        if self.first_rank is not None:
            low = high = min(max(self.first_rank, low), high)
            self.first_rank = None
        return super().shape(low, high, static=static, filled=filled)


def single(op: str, dtype: str, rank: int, seed: object, plain: bool = False) -> Case | None:
    """One call of the op, with attributes drawn from the seed. A `plain` one has ordinary inputs only."""
    for attempt in range(40):
        g = _Directed(
            random.Random(f"{op}/{dtype}/{rank}/{seed}/{attempt}").randrange, [op], [op], dtypes.ALL
        )
        g.main_dtype, g.first_dtype, g.first_rank = dtype, dtype, rank
        if plain and (g.symbolic or g.empty or g.special or g.constant_share):
            g.symbolic = g.empty = g.special = False
            g.constant_share = 0
        if g.builder.attempt(lambda: g.call(op)):  # noqa: B023
            return g.builder.case(structure.finish(g), Spec(), dataflow=True)
    return None


def sweep(seed: int, start: int, count: int, ops: Sequence[str] = tuple(OPS)) -> list[Case]:
    """Positions `start` to `start + count` of an endless sweep. Each round visits every op once."""
    order = random.Random(seed).sample(list(ops), len(ops))
    cases = []
    for position in range(start, start + count):
        turn, op = position // len(order), order[position % len(order)]
        choices, shift = OPS[op].dtypes, random.Random(f"{seed}/{op}").randrange(720)
        # The rank steps on at every turn, and once more after each full cycle, so that all pairs come up.
        rank = RANKS[(shift + turn // len(choices) + turn % len(choices)) % len(RANKS)]
        cases.append(single(op, choices[(shift + turn) % len(choices)], rank, (seed, turn)))
    return [case for case in cases if case]
