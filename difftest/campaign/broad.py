"""The plan of a campaign that names no ops: it opens with a little of everything."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from itertools import zip_longest

from difftest.campaign.plan import Plan
from difftest.catalog import passes
from difftest.catalog.paths import PATHS, PROGRAMS
from difftest.generate import aimed, sweep, variants
from difftest.generate.groups import prescribed
from difftest.generate.passes import drawn
from difftest.ir.case import Case
from difftest.ir.spec import DIALECTS
from difftest.ops.registry import OPS

# The programs of each sweep that are added to a batch.
_VARIANTS = {
    variants.lone_calls: 6,
    variants.aliased: 2,
    variants.stressed: 3,
    variants.run_twice: 2,
    variants.among_idle_passes: 1,
}


@dataclass(frozen=True)
class BroadPlan(Plan):
    """Batch 0 has every op and every pass once, so that a gross fault anywhere shows within a minute.
    Each later batch is `Plan`'s, and some programs of `generate.variants`.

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
        return [case for pair in zip_longest(tours, with_passes) for case in pair if case]

    def _variants(self, index: int) -> list[Case]:
        cases = []
        for make, count in _VARIANTS.items():
            cases += [make(self.seed, count * index + i, self.ops) for i in range(count)]
        return list(filter(None, cases))

    def _under_the_spec(self, cases: list[Case], key: str) -> list[Case]:
        return list(prescribed(self.spec, cases, f"{self.seed}/{key}", self.ops)) if self.spec else cases

    def _programs(self, index: int) -> list[Case]:
        if len(self.ops) < len(OPS):
            return super()._programs(index)
        if index == 0:
            return self._under_the_spec(self._opening(), "opening")
        return super()._programs(index - 1) + self._under_the_spec(
            self._variants(index - 1), f"{index}/variants"
        )
