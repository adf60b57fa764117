"""The plan of a campaign that is aimed at a change."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from difftest.campaign.aiming import account
from difftest.campaign.aiming.aims import Aim, Sort
from difftest.campaign.aiming.change import Change
from difftest.campaign.aiming.watch import Watch, watching_over
from difftest.campaign.broad import BroadPlan
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.plan import Plan
from difftest.campaign.tally import Tally
from difftest.catalog.paths import PATHS, PROGRAMS, vm_of
from difftest.generate import aimed
from difftest.generate.groups import prescribed
from difftest.ir.case import Case
from difftest.ops.registry import OPS
from difftest.triage.triager import Triager

# The programs in a batch. The unaimed ones reach users of the change that its source does not name.
_AIMED, _UNAIMED = 24, 3
_EVERY_PATH_EVERY = 5
_MOST_TURNS = 8  # That one aim has for each of the lightest's.


@dataclass(frozen=True)
class AimedPlan(BroadPlan):
    """watch: it counts the edited statements that run."""

    change: Change = field(kw_only=True)
    watch: Watch | None = None

    @staticmethod
    def of(plan: Plan, change: Change) -> AimedPlan:
        return AimedPlan(**{f.name: getattr(plan, f.name) for f in fields(plan)}, change=change)

    @cached_property
    def weights(self) -> dict[Aim, float]:
        """An op that --op leaves out is no aim."""
        weights = self.change.weights()
        return {aim: w for aim, w in weights.items() if aim.name not in OPS or aim.name in self.ops}

    def _names(self, sort: Sort) -> list[str]:
        return [aim.name for aim in self.weights if aim.sort is sort]

    @cached_property
    def _round(self) -> list[Aim]:
        """Every aim once, the heaviest first, and then further turns in proportion to weight."""
        order = sorted(self.weights, key=lambda aim: -self.weights[aim])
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
        dialect, _, name = aim.name.partition(".")
        return aimed.for_pass(dialect, name, self.seed, turn, self.ops, self._names(Sort.OP))

    def _programs(self, index: int) -> list[Case]:
        if not self.weights:
            return super()._programs(index)
        turns = [self._turn(position) for position in range(index * _AIMED, (index + 1) * _AIMED)]
        narrow = [(aim, turn) for aim, turn in turns if aim.sort in (Sort.OP, Sort.PASS)]
        if not narrow:
            return super()._programs(index)
        cases = [self._program_for(aim, turn) for aim, turn in narrow]
        # Any program will do for a path or a target.
        count = _UNAIMED + len(turns) - len(narrow)
        cases += [aimed.unaimed(self.seed, index * _AIMED + i, self.ops) for i in range(count)]
        made = list(filter(None, cases))
        return list(prescribed(self.spec, made, f"{self.seed}/{index}", self.ops)) if self.spec else made

    def _paths_at(self, index: int, position: int) -> PathsByInstall:
        """An op or a pass is the same on every executor, so most programs take only the VM and the aimed paths."""
        usual = super()._paths_at(index, position)
        if not self.weights or (index + position) % _EVERY_PATH_EVERY == _EVERY_PATH_EVERY - 1:
            return usual
        wanted = set(self._names(Sort.PATH))
        if any(aim.sort is not Sort.PATH for aim in self.weights):
            wanted.update(vm_of(path.dialect) for path in PATHS.values() if path.takes == PROGRAMS)
        where = {}
        for tvm, paths in usual.items():
            of_programs = [path for path in paths if PATHS[path].takes == PROGRAMS]
            spared = set(of_programs) - wanted if wanted.intersection(of_programs) else set()
            where[tvm] = [path for path in paths if path not in spared]
        return where

    def _was_exercised(self, aim: Aim, tally: Tally) -> bool:
        """`tally` is that of one program."""
        compared = [path for path, row in tally.paths().items() if row["compared"]]
        if aim.sort is Sort.OP:
            # A converter computes with torch, and runs none of the op's own code.
            built = [path for path in compared if not PATHS[path].in_torch]
            return any(tally.counts[f"op:{path}"][aim.name] for path in built)
        if aim.sort is Sort.PASS:
            return bool(tally.counts["passes_run"][aim.name])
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
