"""Takes one failure to its smallest form that stock TVM still shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from difftest.base.errors import BadInput
from difftest.bugs.known import KnownBug
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.triage import confirmation

_TIMEOUT_BUDGET = 8  # Each of these compiles may take the whole time limit.
_MOST_OPERANDS = 6

Failing = tuple[Case, Verdict]


@dataclass
class Investigation:
    """`progress` is told of each smaller case. `side` gathers the other failures met, one for each signature."""

    session: Session
    tvm: ProbedInstall
    known: Sequence[KnownBug]
    budget: int
    progress: Callable[[Case, Verdict], None]
    side: dict[str, Failing] = field(default_factory=dict)

    def confirmed(self, case: Case, failure: Verdict, route: Route) -> Failing | None:
        """The reduced failure as a fresh worker shows it, or None if it will not."""
        reduced = self._reduced(case, failure, route)
        if reduced and reduced[1].signature == failure.signature:
            return reduced
        # The smaller case may fail only on the fast route, or after what the worker ran before.
        whole = confirmation.alone(self.session, self.tvm, case, failure)
        return whole and (self._reduced(*whole, "alone") or whole)

    def upstream(self, case: Case, failure: Verdict, route: Route) -> Failing | None:
        """An operand that is already wrong. A failure further on, such as a type error, only follows from it."""
        main = case.program.main
        gathering = edits.result_tuples(main)
        work = [b for b in main.bindings if b.name not in gathering]
        for binding in work[:-1][:_MOST_OPERANDS]:
            try:
                part = reference.retyped(edits.pruned(edits.returning(case, [binding.name])))
            except BadInput:
                continue  # It is no data, or it has a size that only another step gives.
            if (verdict := confirmation.rerun(self.session, self.tvm, part, failure, route)).failed:
                return part, verdict
        return None

    def _reduced(self, case: Case, failure: Verdict, route: Route) -> Failing | None:
        if failure.status == "timeout" and route != "alone":
            return None
        # A step that brings in a known bug's trigger could trade this failure for that one.
        decoys = [
            bug.matcher
            for bug in self.known
            if bug.matcher.triggers
            and bug.matcher.fits_failure(failure)
            and not bug.matcher.recognises(case, failure)
        ]

        def holds(candidate: Case) -> bool | None:
            if any(matcher.recognises(candidate, failure) for matcher in decoys):
                return None
            verdict = confirmation.rerun(self.session, self.tvm, candidate, failure, route)
            if verdict.signature == failure.signature:
                self.progress(candidate, verdict)
                return True
            if verdict.failed:
                self.side.setdefault(verdict.signature, (candidate, verdict))
            return False

        problem = Problem(case, holds, _TIMEOUT_BUDGET if failure.status == "timeout" else self.budget)
        reduce(problem, failure.place)
        return confirmation.alone(self.session, self.tvm, problem.best, failure)
