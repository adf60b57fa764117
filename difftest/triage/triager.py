"""Explains every failure of a case: as a known bug, as a finding already made, or as a new one.

A failure is put down to a bug only if it goes away when that bug's trigger is cut out. Whatever still
fails then is explained in its turn, so that no bug can hide behind another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from difftest.ir.case import Case
from difftest.ir.outcome import dialect_of
from difftest.ir.types import is_data
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce import edits
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner.profiles import Profile
from difftest.runner.session import Route, Session
from difftest.triage import confirmation, identity
from difftest.triage.findings import Finding
from difftest.triage.known import KnownBug, Matcher

BUDGET = 120  # Compiles for one reduction.
_TIMEOUT_BUDGET = 8  # Each of these may take the whole time limit.
_ROUNDS = 12
_MOST_OPERANDS = 6


@dataclass(frozen=True)
class Hit:
    """One more sighting of the finding that has this folder."""

    folder: str


@dataclass(frozen=True, eq=False)
class Pending:
    """An unexplained failure, as small as it is by now. With `case` None, it has been dealt with."""

    key: str
    case: Case | None
    description: str = ""


@dataclass(frozen=True, eq=False)
class Unconfirmed:
    """A failure that stock TVM did not repeat in a fresh process. It is counted, and is no finding."""

    case: Case
    description: str


Event = Finding | Hit | Pending | Unconfirmed


class Triager:
    """`known` holds the bugs to expect on each install, by its name. Results go to `emit`."""

    def __init__(
        self,
        session: Session,
        known: Mapping[str, Sequence[KnownBug]],
        emit: Callable[[Event], None],
        budget: int = BUDGET,
        follow_up: bool = True,
    ) -> None:
        self.follow_up = follow_up  # Whether failures met while reducing are explained too.
        self.session, self.known, self.emit, self.budget = session, known, emit, budget
        self._made: set[str] = set()
        self._learned: list[tuple[str, Matcher]] = []
        self._other_installs = cache(confirmation.other_installs)

    def learn(self, finding: Finding) -> None:
        """Take note of a finding, made here or elsewhere, so that its cause is not reduced again."""
        if finding.folder not in self._made and finding.matcher and not finding.known:
            self._learned.append((finding.folder, Matcher.from_json(finding.matcher)))
        self._made.add(finding.folder)

    def explain(
        self, tvm: Profile, case: Case, verdicts: Sequence[Verdict], route: Route, depth: int = 0
    ) -> None:
        groups: dict[str, list[Verdict]] = {}
        for verdict in verdicts:
            if verdict.failed:
                group = verdict.path if confirmation.in_converter(verdict) else dialect_of(verdict.path)
                groups.setdefault(group, []).append(verdict)
        for failures in groups.values():
            self._peel(tvm, case, failures, route, depth)

    def _suspects(self, tvm: Profile) -> Iterator[tuple[KnownBug | str, Matcher]]:
        yield from ((bug, bug.matcher) for bug in self.known.get(tvm.name, ()))
        yield from self._learned

    def _peel(self, tvm: Profile, case: Case, failures: list[Verdict], route: Route, depth: int) -> None:
        for _ in range(_ROUNDS):
            first = failures[0]
            suspect, matcher = next(
                (s for s in self._suspects(tvm) if s[1].recognises(case, first)), (None, None)
            )
            if matcher:
                culprits = matcher.culprits(case)
            else:
                reduced = self.investigate(tvm, case, first, route, depth)
                left_in = list(reduced.program.walk()) if reduced else []
                culprits = {b.name for b in left_in if b.op != "const"} or {b.name for b in left_in}
            names = edits.enclosing(case.program, culprits) - edits.result_tuples(case.program.main).keys()
            cut = edits.without(case, names) if names else None
            if cut is None or cut.digest == case.digest:
                # Nothing is left to hide behind it on these paths. Other failures stand on their own.
                left = [v for v in failures if not confirmation.alike(v, first)]
            else:
                case = cut
                left = [
                    v for v in self.session.check(tvm, case, [v.path for v in failures], route) if v.failed
                ]
            if suspect and not any(
                (v.path, v.message) == (first.path, first.message) and v.status != "crash" for v in left
            ):
                self._credit(tvm, suspect)
            if not (failures := left):
                return
        self.investigate(tvm, case, failures[0], route, depth)

    def _credit(self, tvm: Profile, suspect: KnownBug | str) -> None:
        folder = suspect if isinstance(suspect, str) else f"known/{suspect.name}"
        if isinstance(suspect, KnownBug) and folder not in self._made:
            self._made.add(folder)
            self.emit(confirmation.known_finding(self.session, tvm, suspect))
        else:
            self.emit(Hit(folder))

    def investigate(
        self, tvm: Profile, case: Case, failure: Verdict, route: Route, depth: int = 0
    ) -> Case | None:
        """Reduce, confirm and report one failure. Returns the reduced case, or None if it was not confirmed."""
        key, session = case.digest, self.session
        self.emit(Pending(key, case, f"{tvm.name} {failure.path}: {failure.describe()}"))
        start, side_failures = session.compiles, dict[str, tuple[Case, Verdict]]()
        confirmed = self._reduced(tvm, case, failure, route, key, side_failures)
        if confirmed is None or confirmed[1].signature != failure.signature:
            # The smaller case may fail only on the fast route, or after what the worker ran before.
            whole = confirmation.alone(session, tvm, case, failure)
            confirmed = whole and (self._reduced(tvm, *whole, "alone", key, side_failures) or whole)
        if confirmed and (upstream := self._upstream(tvm, *confirmed, route)):
            self.emit(Pending(key, None))
            self._peel(tvm, upstream[0], [upstream[1]], route, depth + 1)
            return upstream[0]
        if not (confirmed and self._report(tvm, *confirmed, session.compiles - start)):
            self.emit(Unconfirmed(case, f"{tvm.name} {failure.path}: {failure.describe()}"))
            confirmed = None
        self.emit(Pending(key, None))
        for other, verdict in side_failures.values() if self.follow_up and depth == 0 else ():
            self.explain(tvm, other, [verdict], route, depth + 1)
        return confirmed[0] if confirmed else None

    def _upstream(
        self, tvm: Profile, case: Case, failure: Verdict, route: Route
    ) -> tuple[Case, Verdict] | None:
        """An operand that is already wrong. A failure further on, such as a type error, only follows from it."""
        main = case.program.main
        gathering = edits.result_tuples(main)
        work = [b for b in main.bindings if b.name not in gathering]
        for binding in work[:-1][:_MOST_OPERANDS]:
            if is_data(binding.type):
                part = reference.retyped(edits.pruned(edits.returning(case, [binding.name])))
                if (verdict := confirmation.rerun(self.session, tvm, part, failure, route)).failed:
                    return part, verdict
        return None

    def _reduced(
        self,
        tvm: Profile,
        case: Case,
        failure: Verdict,
        route: Route,
        key: str,
        side: dict[str, tuple[Case, Verdict]],
    ) -> tuple[Case, Verdict] | None:
        if failure.status == "timeout" and route != "alone":
            return None
        # A step that brings in a known bug's trigger could trade this failure for that one.
        decoys = [
            bug.matcher
            for bug in self.known.get(tvm.name, ())
            if bug.matcher.triggers
            and bug.matcher.fits_failure(failure)
            and not bug.matcher.recognises(case, failure)
        ]

        def holds(candidate: Case) -> bool | None:
            if any(matcher.recognises(candidate, failure) for matcher in decoys):
                return None
            verdict = confirmation.rerun(self.session, tvm, candidate, failure, route)
            if verdict.signature == failure.signature:
                self.emit(Pending(key, candidate, f"{tvm.name} {failure.path}: {verdict.describe()}"))
                return True
            if verdict.failed:
                side.setdefault(verdict.signature, (candidate, verdict))
            return False

        problem = Problem(case, holds, _TIMEOUT_BUDGET if failure.status == "timeout" else self.budget)
        reduce(problem, failure.place)
        return confirmation.alone(self.session, tvm, problem.best, failure)

    def _report(self, tvm: Profile, case: Case, failure: Verdict, compiles: int) -> bool:
        verdicts, failing = confirmation.survey(self.session, tvm, case, failure)
        folder = f"findings/{identity.finding_id(case, failing[0])}"
        if folder in self._made:
            if matcher := identity.matcher_for(case, failing):
                self._learned.append((folder, matcher))
            self.emit(Hit(folder))
            return True
        finding = confirmation.finding(self.session, tvm, case, verdicts, failing, self._other_installs(tvm))
        if finding:
            finding.compiles = compiles
            self.learn(finding)
            self.emit(finding)
        return finding is not None
