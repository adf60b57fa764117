"""Cuts a failure's trace down to the steps that it needs, before any matcher sees it.

A drawn trace holds many primitives, so by their names alone it would fit many a known bug. So would a small
kernel by its ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from difftest.catalog import schedules
from difftest.ir.case import Case
from difftest.ir.outcome import BY_CHANCE
from difftest.ir.spec import Pass
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject
from difftest.triage import confirmation
from difftest.triage.confirmation import Failing

_KERNEL_BUDGET = 40  # In compiles.


def _as_called(subject: Subject, failure: Verdict) -> Subject:
    """Once each step names its block and loop, it keeps its meaning when another is taken away."""
    spec = schedules.as_called(subject.case.spec, failure.calls)
    return subject.edited(replace(subject.case, spec=spec)) or subject


def _is_the_same(verdict: Verdict, failure: Verdict) -> bool:
    return verdict.signature == failure.signature or {verdict.status, failure.status} == set(BY_CHANCE)


def _with_fewest_steps(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
) -> Failing:
    def tried(trace: Sequence[Pass]) -> Failing | None:
        spec = schedules.with_trace(subject.case.spec, trace)
        candidate = subject.edited(replace(subject.case, spec=spec))
        if candidate is None:
            return None
        verdict = confirmation.rerun(session, tvm, candidate, failure, route)
        return (_as_called(candidate, verdict), verdict) if _is_the_same(verdict, failure) else None

    # One that has waited in a campaign's folder has lost its calls.
    best = (
        (_as_called(subject, failure), failure)
        if failure.calls
        else tried(schedules.trace_of(subject.case.spec))
    )
    if best is None:
        return subject, failure
    needed = 0  # The steps in a row, counted from the last, that could not be taken away.
    while needed < len(trace := schedules.trace_of(best[0].case.spec)):
        place = len(trace) - 1 - needed
        if shorter := tried((*trace[:place], *trace[place + 1 :])):
            best, needed = shorter, 0
        else:
            needed += 1
    return best


def _with_fewest_ops(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
) -> Failing:
    best = subject, failure

    def holds(case: Case) -> bool | None:
        nonlocal best
        candidate = subject.edited(case)
        if candidate is None:
            return None
        verdict = confirmation.rerun(session, tvm, candidate, failure, route)
        if verdict.signature == failure.signature:
            best = candidate, verdict
        return verdict.signature == failure.signature

    subject.reduce(Problem(subject.case, holds, _KERNEL_BUDGET), failure.place)
    return best


def narrowed(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
) -> Failing:
    """The failure with a trace from which no one step can be taken. Any other comes back as it is."""
    if schedules.trace_of(subject.case.spec) and failure.status != "timeout":
        subject, failure = _with_fewest_steps(session, tvm, subject, failure, route)
    # One kernel has one result, so a matcher's culprits cannot be cut from it to see whether the failure goes.
    if subject.case.spec.one_kernel and failure.status == "wrong-value":
        return _with_fewest_ops(session, tvm, subject, failure, route)
    return subject, failure
