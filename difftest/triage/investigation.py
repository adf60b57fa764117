"""Takes one failure to its smallest form that stock TVM still shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject
from difftest.triage import confirmation
from difftest.triage.confirmation import Failing

_TIMEOUT_BUDGET = 8  # Each of these compiles may take the whole time limit.
_MOST_OPERANDS = 6


def rewritten(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> Failing:
    """The failure in the first of the subject's rewritings that shows it, or else as it is."""
    for form in subject.rewritings():
        verdict = confirmation.rerun(session, tvm, form, failure, "stock")
        if verdict.signature == failure.signature:
            return form, verdict
    return subject, failure


@dataclass
class Investigation:
    """`progress` is told of each smaller subject. `side` gathers the other failures met, one for each signature.

    is_another: whether a smaller subject's failure, for all that it looks the same, is not the one at hand.
    keeps_operands_right: no step may bring in an `upstream` failure. That costs more compiles for each step.
    """

    session: Session
    tvm: ProbedInstall
    known: Sequence[KnownBug]
    budget: int
    progress: Callable[[Subject, Verdict], None]
    is_another: Callable[[Subject, Verdict, Route], bool | None] = lambda *_: False
    side: dict[str, Failing] = field(default_factory=dict)
    keeps_operands_right: bool = False

    def confirmed(self, subject: Subject, failure: Verdict, route: Route) -> Failing | None:
        """The reduced failure as a fresh worker shows it, or None if it will not."""
        reduced = self._reduced(subject, failure, self._cheapest_route(subject, failure, route))
        if reduced and reduced[1].signature == failure.signature:
            return reduced
        # The smaller case may fail only on the fast route, or after what the worker ran before.
        whole = confirmation.alone(self.session, self.tvm, subject, failure)
        if whole is None:
            return None
        return self._reduced(*whole, "alone") or whole

    def _cheapest_route(self, subject: Subject, failure: Verdict, route: Route) -> Route:
        """Most failures that come by a costlier route need nothing of it."""
        if route not in ("optimized", "stock") or failure.status == "timeout":
            return route
        verdict = confirmation.rerun(self.session, self.tvm, subject, failure, "fast")
        is_the_same = (verdict.signature, verdict.place) == (failure.signature, failure.place)
        return "fast" if is_the_same else route

    def _failing_at(self, subject: Subject, name: str, failure: Verdict, route: Route) -> Failing | None:
        """The subject as far as this binding, if that fails."""
        part = subject.up_to([name])
        if part and (verdict := confirmation.rerun(self.session, self.tvm, part, failure, route)).failed:
            return part, verdict
        return None

    def upstream(self, subject: Subject, failure: Verdict, route: Route) -> Failing | None:
        """An operand that is already wrong. A failure further on, such as a type error, only follows from it."""
        main = subject.case.program.main
        gathering = edits.result_tuples(main)
        work = [b for b in main.bindings if b.name not in gathering and b.op != "const"]
        for binding in work[:-1][:_MOST_OPERANDS]:
            if failing := self._failing_at(subject, binding.name, failure, route):
                return failing
        return None

    def _follows_from_another(self, subject: Subject, failure: Verdict, route: Route) -> bool:
        upstream = self.upstream(subject, failure, route)
        return upstream is not None and upstream[1].signature != failure.signature

    def has_too(self, whole: Subject, upstream: Failing, route: Route) -> bool:
        """Whether that operand was wrong before any reduction. A reduction keeps names."""
        name = upstream[0].case.program.main.result
        is_there = any(binding.name == name for binding in whole.case.program.main.bindings)
        return is_there and self._failing_at(whole, name, upstream[1], route) is not None

    def _decoys(self, case: Case, failure: Verdict) -> list[Matcher]:
        """A step that brings in one of these known bugs' triggers could trade this failure for that one."""
        matchers = (bug.matcher for bug in self.known if bug.matcher.triggers)
        return [m for m in matchers if m.fits_failure(failure) and not m.recognises(case, failure)]

    def _reduced(self, subject: Subject, failure: Verdict, route: Route) -> Failing | None:
        if failure.status == "timeout" and route != "alone":
            return None
        decoys = self._decoys(subject.case, failure)

        def holds(case: Case) -> bool | None:
            candidate = subject.edited(case)
            if candidate is None or any(matcher.recognises(case, failure) for matcher in decoys):
                return None
            verdict = confirmation.rerun(self.session, self.tvm, candidate, failure, route)
            if verdict.signature == failure.signature:
                if self.is_another(candidate, verdict, route):
                    return False
                if self.keeps_operands_right and self._follows_from_another(candidate, verdict, route):
                    return False
                self.progress(candidate, verdict)
                return True
            if verdict.failed:
                self.side.setdefault(verdict.signature, (candidate, verdict))
            return False

        problem = Problem(
            subject.case, holds, _TIMEOUT_BUDGET if failure.status == "timeout" else self.budget
        )
        subject.reduce(problem, failure.place)
        return confirmation.alone(self.session, self.tvm, subject.edited(problem.best) or subject, failure)
