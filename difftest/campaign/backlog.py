"""Decides when a pending failure is reduced, and which, so that no common bug starves the search.

Reductions that bring nothing new get as much time as the search has had, and those that bring a finding twice
as much. Failures that look like a finding already made come last, and only so many of them are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from difftest.campaign import shards
from difftest.campaign.shards import PendingFailure
from difftest.campaign.store import Campaign
from difftest.catalog import paths
from difftest.catalog.primitives import PRIMITIVES

_HEAD_START_SECONDS = 30
_FRUITFUL_RATE = 0.5
_MOST_FAMILIAR, _MOST_PENDING = 50, 500


def _kind(failure: PendingFailure | None) -> tuple[str, str] | None:
    return (failure.verdicts[0].path, failure.verdicts[0].signature) if failure else None


class Backlog:
    """With `reached` (see `Feed`), each shard's failures are taken one at a time, in order, and none is dropped."""

    def __init__(self, campaign: Campaign, reached: Callable[[int, int], bool] | None = None) -> None:
        self.campaign, self._reached = campaign, reached
        self._credit: float = _HEAD_START_SECONDS
        self._busy: set[str] = set()
        self._familiar: dict[PendingFailure, bool] = {}
        self._findings = 0

    def _is_familiar(self, failure: PendingFailure | None) -> bool:
        """Whether it holds the ops, or for a schedule the steps, of some finding with its symptom and path."""
        findings = self.campaign.findings.values()
        if failure is None:
            return False
        if len(findings) != self._findings or len(self._familiar) > 2 * _MOST_PENDING:
            self._familiar, self._findings = {}, len(findings)
        if failure not in self._familiar:
            first, ops = failure.verdicts[0], set(failure.ops)
            alike = (f for f in findings if f.symptom == first.status and first.path in f.paths)
            by_steps = paths.named(first.path).kind is paths.Kind.SCHEDULE
            needs = (f.passes if by_steps and f.passes else f.ops for f in alike if not f.is_old)
            self._familiar[failure] = any(map(ops.issuperset, needs))
        return self._familiar[failure]

    def has_room_for(self, failure: PendingFailure) -> bool:
        waiting = self.campaign.failures.values()
        if self._reached or len(waiting) < _MOST_FAMILIAR or not self._is_familiar(failure):
            return True
        return sum(map(self._is_familiar, waiting)) < _MOST_FAMILIAR

    @property
    def is_due(self) -> bool:
        """A full backlog holds the search up, which bounds the disk that it takes."""
        return self._credit > 0 or len(self.campaign.pending) >= _MOST_PENDING

    def _candidates(self) -> Iterable[str]:
        pending, failures = self.campaign.pending, self.campaign.failures
        if self._reached is None:
            return (key for key in pending if key not in self._busy)
        heads: dict[str, str] = {}
        for key in sorted(failures, key=shards.place_of):
            heads.setdefault(shards.place_of(key)[0], key)
        ready = [key for name, key in heads.items() if self._reached(int(name), shards.place_of(key)[1])]
        return (key for key in (*ready, *sorted(pending.keys() - failures.keys())) if key not in self._busy)

    def take(self, idle: bool = False) -> str | None:
        """The next failure. One like a failure under way comes later, since that may yet explain it.

        Reducing a hang takes many time limits, so only a job that would be `idle` takes on a second one.
        """
        failures = self.campaign.failures
        under_way = {_kind(failures.get(key)) for key in self._busy}

        def hangs(key: str) -> bool:
            return key in failures and failures[key].verdicts[0].status == "timeout"

        def rank(key: str) -> tuple[bool, bool, int]:
            """The finding from a short schedule may explain longer ones too."""
            failure = failures.get(key)
            steps = sum(name in PRIMITIVES for name in failure.ops) if failure else 0
            return self._is_familiar(failure), _kind(failure) in under_way, steps

        keys = self._candidates()
        if not idle and any(map(hangs, self._busy)):
            keys = (key for key in keys if not hangs(key))
        if (key := min(keys, key=rank, default=None)) is not None:
            self._busy.add(key)
        return key

    def searched(self, seconds: float) -> None:
        self._credit += seconds

    def explained(self, key: str, seconds: float, fruitful: bool) -> None:
        self._busy.discard(key)
        self._credit -= seconds * (_FRUITFUL_RATE if fruitful else 1)
