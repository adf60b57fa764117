"""Random choices, all made from one source of small integers so that Hypothesis can shrink them."""

from __future__ import annotations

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
        rows = -(-count // BASE)
        return low + (self.integer(0, rows - 1) * -(-count // rows) + self._below(-(-count // rows))) % count

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self, percent: int = 50) -> bool:
        return self._below(BASE) >= BASE - percent

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def axis(self, rank: int) -> int:
        return self.integer(0, rank - 1) - rank * self.flag(30)

    def axes(self, rank: int) -> tuple[int, ...]:
        chosen = self.shuffled(range(rank))[: self.integer(1, rank) if self.flag(40) else 1]
        return tuple(axis - rank * self.flag(25) for axis in chosen)
