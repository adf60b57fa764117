"""Spends the checks on what has not been seen: of several programs generated, the most novel one is run."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from difftest.ir.case import Case
from difftest.ops.registry import OPS
from difftest.oracle import reference

_ONE_IN = 3
_OVERHEAD = 6  # What a program costs before its first op, in ops.
_MOST_PARENTS = 500
_ASIDE = ("op=", "dtype=", "kind=", "from=", "to=", "operand")


def _sights(case: Case) -> Iterator[str]:
    facts = reference.facts_of(case)
    for b in case.program.walk():
        if b.op in OPS:
            dtype = next(fact for fact in facts[b.name] if fact.startswith("from="))
            traits = sorted(fact for fact in facts[b.name] if not fact.startswith(_ASIDE))
            own = [trait for trait in traits if not trait.startswith("producer=")]
            yield from (f"{b.op} {trait}" for trait in (dtype, *traits))
            yield from (f"{b.op} {dtype} {trait}" for trait in own)
            yield " ".join([b.op, *own])  # It stands for the kernel.
            yield from (f"{b.op} {p.dialect}.{p.name}" for p in case.spec.passes)


def sights(case: Case) -> frozenset[str]:
    """What a program shows: each op with its dtype, classes of attributes, producers and passes."""
    return frozenset(_sights(case))


class Guide:
    def __init__(self) -> None:
        self.seen = Counter[str]()
        self.corpus: list[Case] = []

    def choose(self, cases: Sequence[Case], shown: Sequence[Collection[str]]) -> list[int]:
        """The positions of the cases with the most novelty for their size."""
        costs = [_OVERHEAD + sum(b.op in OPS for b in case.program.walk()) for case in cases]
        left, chosen = list(range(len(cases))), []
        for _ in range(-(-len(cases) // _ONE_IN)):
            best = max(left, key=lambda i: sum((1 + self.seen[s]) ** -2 for s in shown[i]) / costs[i])
            left.remove(best)
            chosen.append(best)
            self.seen.update(shown[best])
        return sorted(chosen)

    def observe(self, case: Case, shown: Collection[str], events: Collection[str]) -> None:
        """`events` are what only TVM can tell: the passes that fired, and the errors."""
        ops = {b.op for b in case.program.walk()}
        reached = {f"{op} {event}" for event in events for op in ops} | set(events)
        self.seen.update(reached)
        if any(self.seen[sight] == 1 for sight in (*reached, *shown)):
            self.corpus = [*self.corpus[1 - _MOST_PARENTS :], case]

    def parents(self, seed: str, count: int) -> list[Case]:
        return random.Random(seed).sample(self.corpus, min(count, len(self.corpus)))
