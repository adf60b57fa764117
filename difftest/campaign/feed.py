"""Decides which programs a campaign checks: the distinct ones, in the order of batches and positions.

Batches are taken in order however they arrive, so the choice depends on neither the jobs nor the machines.
"""

from __future__ import annotations

import math
import re
from collections import deque
from itertools import count
from typing import NamedTuple

from difftest.base.errors import BadInput
from difftest.campaign.store import Campaign
from difftest.campaign.tasks import Check, Generate
from difftest.ir.case import Case

_BARREN_BATCHES = 200  # In a row with no new program: the ops chosen allow no more.
_USUAL_BATCH = 20


class Part(NamedTuple):
    """One machine's share of the batches. `number` counts from 1."""

    number: int = 1
    of: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def owns(self, index: int) -> bool:
        return index % self.of == self.number - 1

    @staticmethod
    def parse(text: str) -> Part:
        """Some CI systems count from 0, so 0/n is n/n."""
        match = re.fullmatch(r"(\d{1,6})/([1-9]\d{0,5})", text)
        if not match or int(match[1]) > int(match[2]):
            raise BadInput(f"--shard {text!r} is not a share such as 2/8")
        return Part(int(match[1]) or int(match[2]), int(match[2]))


class Feed:
    """`programs` is the count for all parts together. So with it, the others' batches are generated too."""

    def __init__(self, campaign: Campaign, programs: int | None, part: Part) -> None:
        self.campaign, self.part = campaign, part
        self._room = math.inf if programs is None else programs - campaign.tally.totals["programs"]
        wanted = (index for index in count() if programs is not None or part.owns(index))
        self._indices = (index for index in wanted if not campaign.is_searched(index))
        self._asked: dict[int, list[Case] | None] = {}
        self._ready: deque[Check] = deque()
        self._todo: dict[int, set[int]] = {}
        self._cut_short: set[int] = set()
        self._admitted, self._barren = -1, 0

    @property
    def _has_more(self) -> bool:
        return self._room > 0 and self._barren < _BARREN_BATCHES

    def next_task(self, slots: int) -> Generate | Check | None:
        """Batches are asked for a little ahead, so that no job waits for one."""
        expected: float = len(self._asked) * _USUAL_BATCH
        if math.isfinite(self._room):
            expected /= self.part.of  # The others' batches are asked for too, and bring no task.
        wanted = len(self._ready) + expected < slots or (not self._ready and len(self._asked) < slots)
        if wanted and self._has_more and len(self._asked) * _USUAL_BATCH < self._room:
            index = next(self._indices)
            self._asked[index] = None
            return Generate(index)
        return self._ready.popleft() if self._ready else None

    def generated(self, index: int, cases: list[Case]) -> None:
        self._asked[index] = cases
        for earliest, batch in list(self._asked.items()):
            if batch is None:
                break
            del self._asked[earliest]
            if self._has_more:
                self._admit(earliest, batch)

    def _admit(self, index: int, cases: list[Case]) -> None:
        own, seen = self.part.owns(index), self.campaign.seen
        checked = self.campaign.shard(str(index)).programs if own else {}
        chosen = []
        for position, case in enumerate(cases):
            if position in checked or case.search_digest in seen:
                continue
            if self._room <= 0:
                self._cut_short.add(index)
                break
            chosen.append(Check(index, position, case))
            seen.add(case.search_digest)
            self._room -= 1
        self._admitted = index
        self._barren = 0 if chosen or checked else self._barren + 1
        if own:
            self._ready += chosen
            self._todo[index] = {task.position for task in chosen}
            self._close_if_done(index)

    def checked(self, task: Check) -> None:
        self.campaign.shard(str(task.index)).programs[task.position] = task.case.search_digest
        self._todo[task.index].remove(task.position)
        self._close_if_done(task.index)

    def _close_if_done(self, index: int) -> None:
        if not self._todo[index]:
            del self._todo[index]
            if index not in self._cut_short:
                self.campaign.close(index)

    def reached(self, index: int, position: int) -> bool:
        """Whether every program of the batch that comes before this position has been checked."""
        if index in self._todo:
            return min(self._todo[index]) > position
        over = self.campaign.is_searched(index) or not self.part.owns(index) or not self._has_more
        return over or index <= self._admitted
