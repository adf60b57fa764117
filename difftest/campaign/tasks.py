"""The units of a campaign's work. A task holds all that it depends on, so any job can run it, and run it again."""

from __future__ import annotations

import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from difftest.base.errors import HarnessError
from difftest.campaign.checking import check_program
from difftest.campaign.plan import Plan
from difftest.campaign.shards import PendingFailure
from difftest.campaign.tally import Tally, ops_of
from difftest.catalog import schedules
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.runner import machine
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.triage import writeup
from difftest.triage.contrast import Contrast
from difftest.triage.events import Event, Hit, Unconfirmed
from difftest.triage.findings import Finding
from difftest.triage.triager import LearnedMatcher, Triager

_SPARE_SECONDS = 30  # How long after a finding the other installs that tried it keep their workers.


@dataclass(frozen=True)
class Memory:
    """What a task is told of the findings so far. See `Triager`."""

    learned: Sequence[LearnedMatcher] = ()
    made: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Generate:
    index: int


@dataclass(frozen=True, eq=False)
class Check:
    """Run a program, and put its failures down to the bugs at hand. It reduces nothing."""

    index: int
    position: int
    case: Case
    memory: Memory = Memory()


@dataclass(frozen=True, eq=False)
class Explain:
    """Reduce and confirm a pending case. With no `failure` on record, every path is tried first."""

    key: str
    case: Case
    failure: PendingFailure | None
    memory: Memory = Memory()


Task = Generate | Check | Explain


@dataclass
class Done:
    """kept: the arguments for `Results.keep`. failures: those left to explain, each with its case's JSON."""

    cases: list[Case] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    findings: list[Finding] = field(default_factory=list)
    hits: Counter[str] = field(default_factory=Counter)
    learned: list[LearnedMatcher] = field(default_factory=list)
    failures: list[tuple[PendingFailure, Any]] = field(default_factory=list)
    kept: list[tuple[str, str, Any, str]] = field(default_factory=list)
    seconds: float = 0


def harness_error(task: Task, description: str) -> tuple[str, str, Any, str]:
    if isinstance(task, Generate):
        return "harness_errors", f"batch-{task.index}", None, description
    return "harness_errors", task.case.digest, task.case.to_json(), description


def session_for(plan: Plan) -> Session:
    if plan.against is None:
        return Session(plan.limits)
    tested, against = sorted(plan.paths, key=lambda tvm: tvm.name == plan.against)
    return Contrast(tested, against, plan.limits)


class TaskRunner:
    """Runs tasks with the workers of one session. `early` gets each finding as soon as it is made."""

    def __init__(
        self, plan: Plan, session: Session, early: Callable[[Finding], None] = lambda _: None
    ) -> None:
        self.plan, self.session, self.early = plan, session, early
        self._installs = {tvm.name: tvm for tvm in plan.paths}
        self._known = {f"known/{bug.name}" for bugs in plan.known.values() for bug in bugs}
        self._listed = cache(writeup.other_installs)
        self._spare: dict[ProbedInstall, float] = {}

    def run(self, task: Task) -> Done:
        done, start = Done(), time.monotonic()
        try:
            if isinstance(task, Generate):
                # Asking for each digest here spares the coordinator that work.
                done.cases = [case for case in self.plan.batch(task.index) if case.search_digest]
            else:
                self._triage(task, done)
        except HarnessError:
            raise
        except Exception:
            done.kept.append(harness_error(task, traceback.format_exc()))
            self._retire()
        if done.kept:
            machine.require_sound()
        self._release_spare()
        done.seconds = time.monotonic() - start
        return done

    def _other_installs(self, tvm: ProbedInstall) -> list[ProbedInstall]:
        others = self._listed(tvm)
        self._spare |= {other: time.monotonic() for other in others if other.name not in self._installs}
        return others

    def _release_spare(self) -> None:
        for tvm, used in list(self._spare.items()):
            self.session.worker(tvm).retire()
            if time.monotonic() > used + _SPARE_SECONDS:
                self.session.worker(tvm).close()
                del self._spare[tvm]

    def _retire(self) -> None:
        for tvm in self.plan.paths:
            self.session.worker(tvm).retire()

    def _triage(self, task: Check | Explain, done: Done) -> None:
        plan = self.plan
        if plan.repeatable:
            self._retire()  # What a bug reads from stale memory depends on what the process ran before.
        triager = self._triager(task, done)
        if isinstance(task, Check):
            plan.check(triager, done.tally, task.case, task.index, task.position)
        elif task.failure and task.failure.tvm in self._installs:
            tvm, case = self._installs[task.failure.tvm], reference.validated(task.case)
            triager.explain(
                tvm, ProgramSubject(case, additions=plan.additions), task.failure.verdicts, task.failure.route
            )
        else:
            case = reference.validated(task.case)
            check_program(triager, Tally(), plan.paths, case, "stock", trim=True, additions=plan.additions)
        done.learned = triager.learned[len(task.memory.learned) :]
        for folder, (tvm, bug) in sorted(triager.credited.items()):
            if folder not in task.memory.made:
                done.findings.append(writeup.known_finding(self.session, tvm, bug))

    def _triager(self, task: Check | Explain, done: Done) -> Triager:
        def emit(event: Event) -> None:
            if isinstance(event, Finding):
                done.findings.append(event)
                self.early(event)
            if isinstance(event, Finding | Hit):
                done.hits[event.folder] += 1
            elif isinstance(event, Unconfirmed):
                case = event.subject.case
                done.kept.append(("unconfirmed", case.digest, case.to_json(), event.description))

        def defer(tvm: ProbedInstall, subject: Subject, failures: list[Verdict], route: Route) -> None:
            verdicts = tuple(replace(verdict, results=(), calls=()) for verdict in failures)
            steps = {step.name for step in schedules.trace_of(subject.case.spec)}
            pending = PendingFailure(tvm.name, route, verdicts, tuple(sorted(ops_of(subject.case) | steps)))
            done.failures.append((pending, subject.case.to_json()))

        triager = Triager(
            self.session, self.plan.known, emit, defer=defer if isinstance(task, Check) else None
        )
        # Known bugs are written up afterwards, so that meeting one first changes nothing in the worker.
        triager.learned, triager.made = list(task.memory.learned), self._known | task.memory.made
        triager.other_installs = self._other_installs
        return triager
