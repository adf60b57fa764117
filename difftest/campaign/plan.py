"""The plan that every job of a campaign works from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from difftest.bugs.known import KnownBug
from difftest.campaign import importing
from difftest.campaign.checking import PathsByInstall, check_program
from difftest.campaign.tally import Tally
from difftest.catalog.paths import PATHS, PROGRAMS, SCHEDULES, taking_programs
from difftest.catalog.schedules import is_scheduled
from difftest.catalog.targets import HOST, THREADED
from difftest.generate import schedules
from difftest.generate.cases import batch
from difftest.generate.groups import prescribed
from difftest.generate.pattern_sweep import patterned
from difftest.generate.specs import demanding
from difftest.generate.sweep import batched_tour, elementwise, pairs, singles, tour, variations
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.spec import Spec
from difftest.languages.source import Additions
from difftest.ops.registry import COMMON
from difftest.runner import obstacles, tools
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route
from difftest.runner.workers import Limits
from difftest.triage.triager import Triager

# The programs in a batch. A seed must keep giving the same ones, so more of a sweep goes into `generate.dense`.
_RANDOM, _SINGLES, _ELEMENTWISE, _VARIATIONS, _CHAINS, _PATTERNS, _DEMANDING = 14, 3, 3, 3, 5, 15, 2
# In each batch, a tour of the next few ops takes the optimized route, so that every op meets LLVM's optimizer.
_OPTIMIZED_TOUR_AT = 5
# One case in this many takes the stock route: a prime, so that every kind gets its turn.
_STOCK_EVERY = 31
# Between two of those, one program in this many takes the optimized route.
_OPTIMIZED_EVERY = 7
_SAMPLED_EVERY = 3
_UNSTEERED_EVERY = 8
# The other programs keep their triggers. A failure then costs a second build, without the trigger.
_STEERED_EVERY = 4
# With every target at hand, one case in this many is also built for one of the others, each of which costs ten times as much.
_ELSEWHERE_EVERY = 8
# Users run their kernels on several threads, so in any run one program in this many is built for that too.
_THREADED_EVERY = 59


@dataclass(frozen=True)
class Plan:
    """What to fuzz. Batch `i` of a plan always holds the same programs.

    against: one of two installs. A failure that both have is left out.
    repeatable: what a shard finds depends neither on other shards nor on the jobs that ran it.
    targets: those that were asked for. everything: with none, take every target that is at hand.
    framework_ops: those that the importers get models of. By default they get all.
    additions: the user's own passes, which every case takes.
    """

    seed: int
    paths: PathsByInstall
    ops: Sequence[str]
    known: Mapping[str, Sequence[KnownBug]]
    spec: Spec | None = None
    shortcuts: bool = True
    limits: Limits = Limits()  # noqa: RUF009
    against: str | None = None
    repeatable: bool = False
    targets: Sequence[str] = ()
    everything: bool = False
    framework_ops: Sequence[str] = ()
    additions: Additions | None = None

    def __post_init__(self) -> None:
        tools.require(self.targets)

    @cached_property
    def _other_targets(self) -> list[str]:
        """Those that take turns, besides the plain one."""
        if self.targets or not self.everything:
            return []
        return [name for name in tools.at_hand() if name != HOST.name]

    @cached_property
    def _takes_threads(self) -> bool:
        """A spec, or targets that were asked for, say all that there is to say of where programs run."""
        is_possible = any(obstacles.of_target(THREADED.name, tvm) is None for tvm in self.paths)
        return is_possible and not self.targets and not self.spec

    def _mix_of_targets(self) -> list[str]:
        """To draw from, so that the others come up as often as `_ELSEWHERE_EVERY` says."""
        plain = max(1, (_ELSEWHERE_EVERY - 1) * len(self._other_targets))
        return [*(HOST.name for _ in range(plain)), *self._other_targets]

    @cached_property
    def kinds(self) -> list[str]:
        """The kinds of case that the chosen paths take. Batches take turns among them."""
        chosen = {path for paths in self.paths.values() for path in paths}
        return list(dict.fromkeys(path.takes for path in PATHS.values() if path.name in chosen)) or [PROGRAMS]

    def batch(self, index: int) -> list[Case]:
        turn, place = divmod(index, len(self.kinds))
        return self._batch_of(self.kinds[place], turn)

    def _batch_of(self, kind: str, index: int) -> list[Case]:
        if kind in frameworks.PREFIXES:
            return importing.batch(self.seed, index, self.paths, kind, self.framework_ops)
        if kind == SCHEDULES:
            cases = schedules.batch(self.seed, index, self.ops, self.targets or self._mix_of_targets())
            return [schedules.under(case, self.spec) for case in cases] if self.spec else cases
        assert kind == PROGRAMS, kind
        return self._programs(index)

    def _programs(self, index: int) -> list[Case]:
        common = [op for op in self.ops if op in COMMON] or self.ops
        swept = [singles(self.seed, _SINGLES * index + i, self.ops) for i in range(_SINGLES)]
        swept += [elementwise(self.seed, _ELEMENTWISE * index + i, self.ops) for i in range(_ELEMENTWISE)]
        swept += [variations(self.seed, _VARIATIONS * index + i, self.ops) for i in range(_VARIATIONS)]
        swept += [pairs(self.seed, _CHAINS * index + i, common) for i in range(_CHAINS)]
        swept.append(tour(self.seed + 1, index, self.ops))
        swept += [patterned(self.seed, _PATTERNS * index + i, self.ops) for i in range(_PATTERNS)]
        swept += [demanding(self.seed, _DEMANDING * index + i, self.ops) for i in range(_DEMANDING)]
        swept += [pairs(self.seed, index, self.ops), batched_tour(self.seed + 2, index, self.ops)]
        cases = [*filter(None, swept), *batch(self.seed, index, _RANDOM, self.ops)]
        if optimized_tour := tour(self.seed, index, self.ops, varied=True):
            cases.insert(_OPTIMIZED_TOUR_AT, optimized_tour)
        return list(prescribed(self.spec, cases, f"{self.seed}/{index}", self.ops)) if self.spec else cases

    def check(self, triager: Triager, tally: Tally, case: Case, index: int, position: int) -> None:
        """Check the program that has this place in this batch."""
        where, route = self._paths_at(index, position), self._route_at(case, index, position)
        # Some batches avoid no known bug, so that its neighbourhood is still searched.
        avoid = index % _UNSTEERED_EVERY != _UNSTEERED_EVERY - 1
        # A model is one call or a few, so a cut would leave nothing of it to check.
        trim = not frameworks.of_program(case.program)
        on = self._targets_at(index, position)
        check_program(
            triager,
            tally,
            where,
            case,
            route,
            trim=trim,
            avoid=avoid,
            avoid_all=(index + position) % _STEERED_EVERY == 0,
            additions=self.additions,
            on=on,
        )

    def _targets_at(self, index: int, position: int) -> Sequence[str]:
        turn, place = divmod(index * 7 + position, _ELSEWHERE_EVERY)
        is_program = self.kinds[index % len(self.kinds)] == PROGRAMS  # A schedule is drawn for one target.
        if self._other_targets and not place and is_program:
            return [HOST.name, self._other_targets[turn % len(self._other_targets)]]
        if is_program and self._takes_threads and (index * 7 + position + 1) % _THREADED_EVERY == 0:
            return [HOST.name, THREADED.name]
        return list(dict.fromkeys(self.targets))

    def _route_at(self, case: Case, index: int, position: int) -> Route:
        if not self.shortcuts:
            return "separate"
        place = (index * 53 + position + 1) % _STOCK_EVERY
        if place == 0:
            return "stock"
        # An importer or a primitive does the same however its kernels are compiled.
        if frameworks.of_program(case.program) or is_scheduled(case.spec):
            return "fast"
        if place % _OPTIMIZED_EVERY == 0 or position == _OPTIMIZED_TOUR_AT:
            return "optimized"
        return "fast"

    def _has_every_path(self, tvm: ProbedInstall) -> bool:
        return set(self.paths[tvm]) >= set(taking_programs(tvm.paths))

    def _paths_at(self, index: int, position: int) -> PathsByInstall:
        """Most programs are spared the sampled paths, unless paths were singled out."""
        if not self.shortcuts or (index + position) % _SAMPLED_EVERY == 0:
            return self.paths
        where = dict(self.paths)
        for tvm, paths in self.paths.items():
            if self._has_every_path(tvm):
                where[tvm] = [path for path in paths if not PATHS[path].sampled]
        return where
