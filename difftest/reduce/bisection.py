"""Finds the few steps that matter in a long program, in a number of trials that grows as a logarithm."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

Reads = Mapping[str, Collection[str]]


def _nearest_first(steps: Sequence[str], reads: Reads) -> list[str]:
    """The last step, its producers by distance, and then the others, latest first."""
    order = {steps[-1]: None}
    frontier, present = [steps[-1]], set(steps)
    while frontier:
        producers = [
            read for name in frontier for read in reads[name] if read in present and read not in order
        ]
        frontier = list(dict.fromkeys(producers))
        order |= dict.fromkeys(frontier)
    return list(order | dict.fromkeys(reversed(steps)))


def _shortest(items: Sequence[str], fails: Callable[[Sequence[str]], bool], low: int = 0) -> Sequence[str]:
    """The shortest prefix that fails, given that all of `items` do and the first `low` do not."""
    high = len(items)
    while high - low > 1:
        middle = (low + high) // 2
        if fails(items[:middle]):
            high = middle
        else:
            low = middle
    return items[:high]


def essential(steps: Sequence[str], reads: Reads, fails: Callable[[Collection[str]], bool]) -> list[str]:
    """`steps` are in program order, and `fails` tries the program with only some of them."""
    if len(steps) < 2:
        return list(steps)
    rest = _nearest_first(_shortest(steps, fails), reads)
    # Most faults lie in the last step and its nearest producers, so gallop outwards from there.
    kept, rest = rest[:1], rest[1:]
    while rest and not fails(kept):

        def fails_with(more: Collection[str]) -> bool:
            return fails([*kept, *more])

        low, reach = 0, 1
        while reach < len(rest) and not fails_with(rest[:reach]):
            low, reach = reach, 2 * reach
        *rest, needed = _shortest(rest[:reach], fails_with, low)
        kept.append(needed)
    return kept
