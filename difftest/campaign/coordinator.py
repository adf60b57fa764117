"""Runs a campaign: keeps the jobs busy with searching and reducing, and commits what they bring back."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError, at
from difftest.campaign import salvage, shards, usage
from difftest.campaign.backlog import Backlog
from difftest.campaign.feed import Feed
from difftest.campaign.plan import Plan
from difftest.campaign.pool import Answer, Executor
from difftest.campaign.store import Campaign
from difftest.campaign.tasks import Check, Done, Explain, Generate, Memory, Task, harness_error
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.triage.findings import Finding
from difftest.triage.triager import LearnedMatcher

# When time is up, reductions still begin for a while, and those under way get a while longer.
_LAST_CALL_SECONDS, _GRACE_SECONDS = 10, 30
_SAVE_SECONDS = 2
_TRIES = 3  # For a task whose job dies.
_ABANDONED = 3  # Tasks in a row that no job survived: it is not the tasks that are at fault.


class Coordinator:
    """`given` are learned that hold from the start, in every shard."""

    def __init__(
        self,
        plan: Plan,
        campaign: Campaign,
        feed: Feed,
        executor: Executor,
        given: Sequence[LearnedMatcher] = (),
    ) -> None:
        self.plan, self.campaign, self.feed, self.executor, self.given = plan, campaign, feed, executor, given
        self.backlog = Backlog(campaign, feed.reached if plan.repeatable else None)
        self._under_way = self._abandoned = 0
        self._losses = Counter[Task]()
        self._marked, self._cpu_seconds = time.monotonic(), 0.0
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler: the run ends between two commits."""
        self._stopping = True

    def run(self, seconds: float | None = None, tick: Callable[[], None] = lambda: None) -> None:
        deadline = time.monotonic() + seconds if seconds is not None else math.inf
        try:
            while not self._stopping and (late := time.monotonic() - deadline) < _GRACE_SECONDS:
                while self._under_way < self.executor.slots and (task := self._next_task(late)):
                    self.executor.submit(task)
                    self._under_way += 1
                self.campaign.flush()
                if not self._under_way:
                    break
                for task, answer in self.executor.collect(0.25):
                    self._receive(task, answer)
                if time.monotonic() > self._marked + _SAVE_SECONDS:
                    self._mark()
                tick()
            memory = usage.measure().memory_mib
        finally:
            self.executor.close()
        self.campaign.interrupted = self._stopping
        self._mark(memory)

    def _mark(self, memory: float | None = None) -> None:
        now, here, elsewhere = time.monotonic(), usage.measure(), self.executor.elsewhere()
        cpu_seconds = max(here.cpu_seconds + elsewhere.cpu_seconds, self._cpu_seconds)
        memory = (memory or here.memory_mib) + elsewhere.memory_mib
        self.campaign.mark(now - self._marked, cpu_seconds - self._cpu_seconds, memory)
        self._marked, self._cpu_seconds = now, cpu_seconds
        self.campaign.save()

    def _next_task(self, late: float) -> Task | None:
        """`late` is how many seconds the run is past its time."""
        if late < 0:
            if self.backlog.is_due and (reduction := self._reduction()):
                return reduction
            if search := self._search():
                return search
        return self._reduction(idle=True) if late < _LAST_CALL_SECONDS else None

    def _memory(self, shard: str | None) -> Memory:
        """In a repeatable campaign what a reduction learns stays in its shard, and serves only reductions."""
        campaign = self.campaign
        learned = campaign.learned_in(shard or "") if self.plan.repeatable else campaign.learned
        made = frozenset((*campaign.findings, *campaign.fixed))
        return Memory([*self.given, *(entry for entry in learned if entry.folder in made)], made)

    def _search(self) -> Task | None:
        task = self.feed.next_task(self.executor.slots)
        return replace(task, memory=self._memory(None)) if isinstance(task, Check) else task

    def _reduction(self, idle: bool = False) -> Task | None:
        while (key := self.backlog.take(idle)) is not None:
            failure = self.campaign.failures.get(key)
            if case := self._pending_case(key):
                return Explain(key, case, failure, self._memory(shards.place_of(key)[0] if failure else None))
            self.backlog.explained(key, 0, False)  # It was damaged, or the user has thrown it away.
            self.campaign.settle(key)
        return None

    def _pending_case(self, key: str) -> Case | None:
        campaign, file = self.campaign, self.campaign.pending_file(key)
        if not file.exists():
            return None
        try:
            with at(file):
                case = Case.from_json(documents.read(file))
                if key not in campaign.failures:  # No shard vouches for it.
                    reference.validated(case)
        except BadInput as error:
            salvage.set_aside(campaign.out, file, error, campaign.say)
            if key in campaign.failures:  # A failure that can no longer be explained must not end green.
                campaign.commit(campaign.rest, Done(kept=[("harness_errors", key, None, str(error))]))
            return None
        return case

    def _receive(self, task: Task, answer: Answer) -> None:
        if isinstance(answer, Finding):
            return self.campaign.add(answer)
        if isinstance(answer, Done):
            self._abandoned = 0
        else:
            # The job's workers are orphans now, and their CPU time has left the total that is measured.
            self._cpu_seconds = usage.measure().cpu_seconds + self.executor.elsewhere().cpu_seconds
            self._losses[task] += 1
            if self._losses[task] < _TRIES:
                return self.executor.submit(task)
            self._abandoned += 1
            if self._abandoned >= _ABANDONED:
                raise HarnessError(f"jobs keep dying; for the last task, {answer.reason}")
            answer = Done(kept=[harness_error(task, f"It was tried {_TRIES} times, and {answer.reason}.")])
        self._losses.pop(task, None)
        self._under_way -= 1
        self._commit(task, answer)

    def _commit(self, task: Task, done: Done) -> None:
        campaign = self.campaign
        if isinstance(task, Explain):
            name = task.failure and shards.place_of(task.key)[0]
            campaign.commit(campaign.shard(name) if name else campaign.rest, done)
            campaign.settle(task.key)
            return self.backlog.explained(task.key, done.seconds, bool(done.findings))
        self.backlog.searched(done.seconds)
        if isinstance(task, Generate):
            if done.kept:
                campaign.commit(campaign.rest, done)
            return self.feed.generated(task.index, done.cases)
        for number, (failure, case) in enumerate(done.failures):
            if self.backlog.has_room_for(failure):
                campaign.postpone(f"{task.index}-{task.position}-{number}", failure, case)
            else:
                done.tally.totals["dropped"] += 1
        campaign.commit(campaign.shard(str(task.index)), done)
        self.feed.checked(task)
