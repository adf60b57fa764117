"""The plan of a campaign that names no ops: it opens with a little of everything."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest

from difftest.campaign.checking import PathsByInstall
from difftest.campaign.plan import Plan
from difftest.catalog import passes
from difftest.catalog.paths import PATHS, PROGRAMS, Kind, vm_of
from difftest.generate import aimed, dense, sweep, variants
from difftest.generate.groups import prescribed
from difftest.generate.passes import drawn
from difftest.ir.case import Case
from difftest.ir.spec import DIALECTS, Spec
from difftest.ops.registry import OPS, calls
from difftest.runner.session import Route

# The programs of each sweep that are added to a batch.
_VARIANTS = {
    variants.lone_calls: 6,
    variants.later_patterns: 2,
    variants.stressed: 3,
    variants.run_twice: 2,
    variants.among_idle_passes: 1,
}


# Of three batches, two are dense until most of their sweeps have been round twice. From then on, one is.
_EARLY_ROUNDS = 9


class BatchSort(Enum):
    OPENING = auto()
    DENSE = auto()
    USUAL = auto()


def _sort_in_turn(turn: int) -> tuple[BatchSort, int]:
    """The sort of a batch of programs, and how many of that sort came before it."""
    if turn == 0:
        return BatchSort.OPENING, 0
    rounds, place = divmod(turn - 1, 3)
    early_rounds = min(rounds, _EARLY_ROUNDS)
    dense_before, usual_before = rounds + early_rounds, 2 * rounds - early_rounds
    dense_now = 2 if rounds < _EARLY_ROUNDS else 1
    if place < dense_now:
        return BatchSort.DENSE, dense_before + place
    return BatchSort.USUAL, usual_before + place - dense_now


def _differs_by_op(path: str) -> bool:
    """The other executors run the VM's kernels. A serializer has code for each op's attributes."""
    record = PATHS[path]
    return record.takes != PROGRAMS or record.kind is Kind.ROUND_TRIP or path == vm_of(record.dialect)


@dataclass(frozen=True)
class BroadPlan(Plan):
    """The opening has every op and every pass once, so that a gross fault anywhere shows within a minute.
    Then come dense batches (see `generate.dense`) and usual ones: `Plan`'s, with some of `generate.variants`.

    A campaign that names its ops goes without, and so keeps the programs that its seed always gave.
    """

    def _passes(self) -> list[tuple[str, str]]:
        chosen = {path for paths in self.paths.values() for path in paths}
        found = []
        for dialect in DIALECTS:
            if any(PATHS[path].dialect == dialect and PATHS[path].takes == PROGRAMS for path in chosen):
                names = drawn(dialect) | {record.name for record in passes.of_dialect(dialect)}
                found += [(dialect, name) for name in sorted(names) if aimed.has_programs_for(dialect, name)]
        return random.Random(self.seed).sample(found, len(found))

    def _opening(self) -> list[Case]:
        tours = [
            sweep.tour(self.seed + 3, i, self.ops) for i in range(math.ceil(len(self.ops) / sweep.LINKS))
        ]
        with_passes, met = [], set[tuple[str, str]]()
        for dialect, name in self._passes():
            # A program for a late step of the lowering has taken the earlier ones too.
            if (dialect, name) in met and not aimed.patterns_for(dialect, name):
                continue
            if case := aimed.for_pass(dialect, name, self.seed, 0, self.ops):
                with_passes.append(case)
                met.update((step.dialect, step.name) for step in case.spec.passes)
        cases = [case for pair in zip_longest(tours, with_passes) for case in pair if case]
        # The user and the other jobs wait for the first result, and a tour can take many seconds.
        smallest = min(range(len(cases)), key=lambda position: len(calls(cases[position].program)))
        cases.insert(0, cases.pop(smallest))
        return cases

    def _variants(self, index: int) -> list[Case]:
        cases = []
        for make, count in _VARIANTS.items():
            cases += [make(self.seed, count * index + i, self.ops) for i in range(count)]
        return list(filter(None, cases))

    def _under_the_spec(self, cases: list[Case], key: str) -> list[Case]:
        return list(prescribed(self.spec, cases, f"{self.seed}/{key}", self.ops)) if self.spec else cases

    def _sort(self, turn: int) -> tuple[BatchSort, int]:
        return _sort_in_turn(turn)

    def _is_of_sort(self, sort: BatchSort, index: int) -> bool:
        return len(self.ops) == len(OPS) and self._sort(index // len(self.kinds))[0] is sort

    def _programs(self, index: int) -> list[Case]:
        if len(self.ops) < len(OPS):
            return super()._programs(index)
        sort, number = self._sort(index)
        if sort is BatchSort.OPENING:
            return self._under_the_spec(self._opening(), "opening")
        if sort is BatchSort.DENSE:
            return self._under_the_spec(dense.batch(self.seed, number), f"{number}/dense")
        return super()._programs(number) + self._under_the_spec(self._variants(number), f"{number}/variants")

    def _route_at(self, case: Case, index: int, position: int) -> Route:
        """The opening takes every op through LLVM's optimizer too."""
        route = super()._route_at(case, index, position)
        is_a_tour = self.kinds[index % len(self.kinds)] == PROGRAMS and case.spec == Spec()
        if route == "fast" and is_a_tour and self._is_of_sort(BatchSort.OPENING, index):
            return "optimized"
        return route

    def _paths_at(self, index: int, position: int) -> PathsByInstall:
        """A dense batch takes only the paths that differ from op to op, unless paths were singled out."""
        where = dict(super()._paths_at(index, position))
        if self.shortcuts and self._is_of_sort(BatchSort.DENSE, index):
            for tvm, paths in self.paths.items():
                if self._has_every_path(tvm):
                    where[tvm] = list(filter(_differs_by_op, paths))
        return where
