"""Cuts a failure's trace down to the steps that it needs, before any matcher sees it.

A drawn trace holds many primitives, so by their names alone it would fit many a known bug.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from difftest.catalog import schedules
from difftest.ir.outcome import BY_CHANCE
from difftest.ir.spec import Pass
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject
from difftest.triage import confirmation
from difftest.triage.confirmation import Failing


def _as_called(subject: Subject, failure: Verdict) -> Subject:
    """Once each step names its block and loop, it keeps its meaning when another is taken away."""
    spec = schedules.as_called(subject.case.spec, failure.calls)
    return subject.edited(replace(subject.case, spec=spec)) or subject


def _is_the_same(verdict: Verdict, failure: Verdict) -> bool:
    return verdict.signature == failure.signature or {verdict.status, failure.status} == set(BY_CHANCE)


def narrowed(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
) -> Failing:
    """The failure with a trace from which no one step can be taken. Any other comes back as it is."""
    if not schedules.trace_of(subject.case.spec) or failure.status == "timeout":
        return subject, failure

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
