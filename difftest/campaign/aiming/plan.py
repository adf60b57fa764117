"""The plan of a campaign that is aimed at a change."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import zip_longest

from difftest.campaign import importing
from difftest.campaign.aiming import account
from difftest.campaign.aiming.aims import Aim, Sort, kinds_for
from difftest.campaign.aiming.change import Change
from difftest.campaign.aiming.watch import Watch, watching_over
from difftest.campaign.broad import BatchSort, BroadPlan
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.plan import Plan
from difftest.campaign.tally import Tally
from difftest.catalog.paths import PATHS, PROGRAMS, SCHEDULES, taking_programs, vm_of
from difftest.catalog.schedules import trace_of
from difftest.catalog.targets import HOST
from difftest.generate import aimed, schedules
from difftest.generate.targeting import for_target
from difftest.ir.case import Case
from difftest.ops.registry import OPS
from difftest.triage.triager import Triager

# The programs in a batch. The unaimed ones reach users of the change that its source does not name.
_AIMED, _UNAIMED = 24, 3
_EVERY_PATH_EVERY = 5
_SIFTED_BATCHES = 4
_MOST_TURNS = 8  # That one aim has for each of the lightest's.


@dataclass(frozen=True)
class AimedPlan(BroadPlan):
    """watch: it counts the edited statements that run."""

    change: Change = field(kw_only=True)
    watch: Watch | None = None

    @staticmethod
    def of(plan: Plan, change: Change) -> AimedPlan:
        given = {f.name: getattr(plan, f.name) for f in fields(plan)}
        return AimedPlan(**given, change=change)

    @cached_property
    def weights(self) -> dict[Aim, float]:
        """An op that --op leaves out is no aim."""
        weights = self.change.weights()
        return {aim: w for aim, w in weights.items() if aim.name not in OPS or aim.name in self.ops}

    def _names(self, sort: Sort, kind: str = PROGRAMS) -> list[str]:
        return [aim.name for aim in self.weights if aim.sort is sort and kind in kinds_for(aim)]

    def batch(self, index: int) -> list[Case]:
        """The kinds take turns case by case, since a short run may never get to a second batch."""
        by_kind = [self._batch_of(kind, index) for kind in self.kinds]
        return [case for cases in zip_longest(*by_kind) for case in cases if case]

    def _batch_of(self, kind: str, index: int) -> list[Case]:
        if kind == PROGRAMS:
            return self._programs(index)
        narrow = self._names(Sort.PRIMITIVE if kind == SCHEDULES else Sort.OP, kind)
        # Any case is an aim of its path. If there are narrower aims too, the path gets every other batch.
        if self._names(Sort.PATH, kind) and index % 2:
            narrow = []
        if kind == SCHEDULES:
            return self._schedules(index, narrow)
        ops = importing.matching(kind, narrow) if narrow else self.framework_ops
        return importing.batch(self.seed, index, self.paths, kind, ops)

    def _schedules(self, index: int, primitives: list[str]) -> list[Case]:
        """A schedule costs far less to draw than to run, so many are drawn and those with an aim are kept."""
        targets = list(self.targets) or self._names(Sort.TARGET, SCHEDULES)
        if not self.targets and (primitives or self._names(Sort.PATH, SCHEDULES) or not targets):
            targets = [*targets, *(HOST.name for _ in range(len(targets) + 1))]
        with_an_aim, others = [], []
        for number in range(_SIFTED_BATCHES if primitives else 1):
            for case in schedules.batch(self.seed, index * _SIFTED_BATCHES + number, self.ops, targets):
                if not primitives or any(step.name in primitives for step in trace_of(case.spec)):
                    with_an_aim.append(case)
                else:
                    others.append(case)
        cases = with_an_aim + others[: len(with_an_aim) * _UNAIMED // _AIMED + 1]
        return [schedules.under(case, self.spec) for case in cases] if self.spec else cases

    @cached_property
    def _round(self) -> list[Aim]:
        """The aims of programs: each once, the heaviest first, and then further turns in proportion to weight."""
        order = sorted((a for a in self.weights if PROGRAMS in kinds_for(a)), key=lambda a: -self.weights[a])
        if not order:
            return []
        unit = max(self.weights[order[-1]], self.weights[order[0]] / _MOST_TURNS)
        further = [aim for aim in order for _ in range(round(self.weights[aim] / unit) - 1)]
        return order + random.Random(self.seed).sample(further, len(further))

    def _turn(self, position: int) -> tuple[Aim, int]:
        """Whose turn it is, and how many it has had."""
        rounds, place = divmod(position, len(self._round))
        aim = self._round[place]
        return aim, rounds * self._round.count(aim) + self._round[:place].count(aim)

    def _program_for(self, aim: Aim, turn: int) -> Case | None:
        if aim.sort is Sort.OP:
            return aimed.around_op(aim.name, self.seed, turn, self.ops)
        if aim.sort is Sort.PASS:
            dialect, _, name = aim.name.partition(".")
            return aimed.for_pass(dialect, name, self.seed, turn, self.ops, self._names(Sort.OP))
        case = aimed.unaimed(f"{self.seed}/{aim.name}", turn, self.ops)
        return for_target(case, aim.name) if case and aim.sort is Sort.TARGET else case

    def _sort(self, turn: int) -> tuple[BatchSort, int]:
        """No batch is dense, since such a one would leave out a path that is aimed at."""
        return (BatchSort.USUAL, turn - 1) if turn else (BatchSort.OPENING, 0)

    def _programs(self, index: int) -> list[Case]:
        if all(aim.sort is Sort.PATH for aim in self._round):
            return super()._programs(index)
        cases = [self._program_for(*self._turn(index * _AIMED + i)) for i in range(_AIMED)]
        cases += [aimed.unaimed(str(self.seed), index * _UNAIMED + i, self.ops) for i in range(_UNAIMED)]
        return self._under_the_spec(list(filter(None, cases)), str(index))

    def _paths_at(self, index: int, position: int) -> PathsByInstall:
        """An op or a pass is the same on every executor, so most programs take only the VM and the aimed paths."""
        usual = super()._paths_at(index, position)
        if not self._round or (index + position) % _EVERY_PATH_EVERY == _EVERY_PATH_EVERY - 1:
            return usual
        wanted = set(self._names(Sort.PATH))
        if any(aim.sort is not Sort.PATH for aim in self._round):
            wanted.update(vm_of(path.dialect) for path in PATHS.values() if path.takes == PROGRAMS)
        where = {}
        for tvm, paths in usual.items():
            of_programs = taking_programs(paths)
            spared = set(of_programs) - wanted if wanted.intersection(of_programs) else set()
            where[tvm] = [path for path in paths if path not in spared]
        return where

    def _was_exercised(self, aim: Aim, tally: Tally) -> bool:
        """`tally` is that of one program."""
        compared = [path for path, row in tally.paths().items() if row["compared"]]
        match aim.sort:
            case Sort.OP:
                # A converter computes with torch, and runs none of the op's own code.
                ops = {
                    op for path in compared if not PATHS[path].in_torch for op in tally.counts[f"op:{path}"]
                }
                return aim.name in ops or any(op.startswith(f"{aim.name}.") for op in ops)  # An overload.
            case Sort.PASS | Sort.PRIMITIVE:
                return bool(tally.counts["passes_run"][aim.name])
            case Sort.TARGET:
                row = tally.targets().get(aim.name)
                return bool(row and (row["compared"] or row["built"]))
        return aim.name in compared

    def check(self, triager: Triager, tally: Tally, case: Case, index: int, position: int) -> None:
        own = Tally()
        if self.watch:
            self.watch.take()  # What ran while a failure was being reduced belongs to no program.
        try:
            super().check(triager, own, case, index, position)
        finally:
            tally.add(own.counts)
        if not own.compared_anything():
            return
        exercised = [account.key_of(aim) for aim in self.weights if self._was_exercised(aim, own)]
        tally.add({account.EXERCISED: exercised})
        if self.watch:
            tally.add(self.watch.take().counts)

    @contextmanager
    def watching(self) -> Iterator[AimedPlan]:
        """The same plan, on workers that note which edited statements run."""
        with watching_over(self.change) as watch:
            paths = {
                watch.on(tvm) if watch and tvm.name == self.change.tvm else tvm: own
                for tvm, own in self.paths.items()
            }
            yield replace(self, paths=paths, watch=watch)
