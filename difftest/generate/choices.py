"""Random choices, all made from one source of small integers so that Hypothesis can shrink them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

# Hypothesis mixes numbers of 100 and above from the source of imported modules into its draws, which
# would make a seed's programs depend on what else is installed. So every draw stays below that.
BASE = 100


class Choices:
    """`below(n)` gives an integer in [0, n). Zero always stands for the simplest choice."""

    def __init__(self, below: Callable[[int], int]) -> None:
        self._below = below

    def integer(self, low: int, high: int) -> int:
        count = high - low + 1
        if count <= 1:
            return low
        if count <= BASE:
            return low + self._below(count)
        # Too many for one draw, so they are laid out in a grid. Its few spare cells wrap around.
        rows = math.ceil(count / BASE)
        columns = math.ceil(count / rows)
        row = self.integer(0, rows - 1)
        return low + (row * columns + self._below(columns)) % count

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self, percent: int = 50) -> bool:
        return self._below(BASE) >= BASE - percent

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def either_end(self, axis: int, rank: int, percent: int) -> int:
        return axis - rank if self.flag(percent) else axis

    def axis(self, rank: int) -> int:
        return self.either_end(self.integer(0, rank - 1), rank, 30)

    def axes(self, rank: int) -> tuple[int, ...]:
        order = self.shuffled(range(rank))
        count = self.integer(1, rank) if self.flag(40) else 1
        return tuple(self.either_end(axis, rank, 25) for axis in order[:count])
