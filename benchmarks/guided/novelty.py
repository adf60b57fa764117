"""Spends the checks on what has not been seen: of several programs generated, the most novel one is run."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from difftest.ir.case import Case
from difftest.ops.registry import OPS
from difftest.oracle import reference

_ONE_IN = 3  # Of this many programs generated, one is run.
_OVERHEAD = 6  # What a program costs before its first op, in ops.
_MOST_PARENTS = 500
_ASIDE = ("op=", "dtype=", "kind=", "from=", "to=", "operand")


def _sights(case: Case) -> Iterator[str]:
    facts = reference.facts_of(case)
    for b in case.program.walk():
        if b.op not in OPS:
            continue
        dtype = next(fact for fact in facts[b.name] if fact.startswith("from="))
        traits = sorted(fact for fact in facts[b.name] if not fact.startswith(_ASIDE))
        own = [trait for trait in traits if not trait.startswith("producer=")]
        for trait in (dtype, *traits):
            yield f"{b.op} {trait}"
        for trait in own:
            yield f"{b.op} {dtype} {trait}"
        yield " ".join([b.op, *own])  # It stands for the kernel.
        for p in case.spec.passes:
            yield f"{b.op} {p.dialect}.{p.name}"


def sights(case: Case) -> frozenset[str]:
    """What a program shows: each op with its dtype, classes of attributes, producers and passes."""
    return frozenset(_sights(case))


def _cost(case: Case) -> int:
    calls = [b for b in case.program.walk() if b.op in OPS]
    return _OVERHEAD + len(calls)


class Guide:
    def __init__(self) -> None:
        self.seen = Counter[str]()
        self.corpus: list[Case] = []

    def choose(self, cases: Sequence[Case], shown: Sequence[Collection[str]]) -> list[int]:
        """The positions of the cases with the most novelty for their size."""
        costs = [_cost(case) for case in cases]

        def novelty_per_cost(i: int) -> float:
            return sum((1 + self.seen[sight]) ** -2 for sight in shown[i]) / costs[i]

        left, chosen = list(range(len(cases))), []
        for _ in range(math.ceil(len(cases) / _ONE_IN)):
            best = max(left, key=novelty_per_cost)
            left.remove(best)
            chosen.append(best)
            self.seen.update(shown[best])
        return sorted(chosen)

    def observe(self, case: Case, shown: Collection[str], events: Collection[str]) -> None:
        """`events` are what only TVM can tell: the passes that fired, and the errors."""
        ops = {b.op for b in case.program.walk()}
        reached = set(events)
        for event in events:
            reached.update(f"{op} {event}" for op in ops)
        self.seen.update(reached)
        if any(self.seen[sight] == 1 for sight in (*reached, *shown)):
            self.corpus = [*self.corpus, case][-_MOST_PARENTS:]

    def parents(self, seed: str, count: int) -> list[Case]:
        return random.Random(seed).sample(self.corpus, min(count, len(self.corpus)))
