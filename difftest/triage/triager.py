"""Explains every failure of a case: as a known bug, as a finding already made, or as a new one.

A failure is put down to a bug only if it goes away when that bug's trigger is cut out. Whatever still
fails then is explained in its turn, so that no bug can hide behind another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from difftest.bugs.known import KnownBug, Matcher
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.ir.outcome import dialect_of
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.triage import blame, confirmation, identity
from difftest.triage.contrast import Contrast
from difftest.triage.findings import Finding
from difftest.triage.investigation import Failing, Investigation

BUDGET = 120  # Compiles for one reduction.
_ROUNDS = 12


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
    """A failure that stock TVM did not repeat in a fresh process, or that is torch's. It is counted, and is no finding."""

    case: Case
    description: str


Event = Finding | Hit | Pending | Unconfirmed


# The folder of a finding, and a matcher for more of the same.
LearnedMatcher = tuple[str, Matcher]


class Triager:
    """`known` holds the bugs to expect on each install, by its name. Results go to `emit`.

    follow_up: whether failures met while reducing are explained too.
    defer: if given, it gets each failure that would have to be reduced.
    learned: a failure that one of these recognises is not reduced. So they decide which findings are made.
    credited: for the folder of each known bug that was met, the install that showed it first.
    made: the folders of findings that need not be written up again. They only save time.
    """

    def __init__(
        self,
        session: Session,
        known: Mapping[str, Sequence[KnownBug]],
        emit: Callable[[Event], None],
        budget: int = BUDGET,
        follow_up: bool = True,
        defer: Callable[[ProbedInstall, Case, list[Verdict], Route], None] | None = None,
    ) -> None:
        self.session, self.known, self.emit, self.budget = session, known, emit, budget
        self.follow_up, self.defer = follow_up, defer
        self.learned: list[LearnedMatcher] = []
        self.made: set[str] = set()
        self.credited: dict[str, tuple[ProbedInstall, KnownBug]] = {}
        self.other_installs: Callable[[ProbedInstall], list[ProbedInstall]] = cache(
            confirmation.other_installs
        )

    def explain(
        self, tvm: ProbedInstall, case: Case, verdicts: Sequence[Verdict], route: Route, depth: int = 0
    ) -> None:
        groups: dict[str, list[Verdict]] = {}
        for verdict in verdicts:
            if verdict.failed:
                group = verdict.path if confirmation.in_converter(verdict) else dialect_of(verdict.path)
                groups.setdefault(group, []).append(verdict)
        for failures in groups.values():
            self._explain_in_turn(tvm, case, failures, route, depth)

    def _section(self, tvm: ProbedInstall) -> str:
        """What only the install of reference has, the one under test has fixed."""
        fixed = isinstance(self.session, Contrast) and tvm.name == self.session.against.name
        return "fixed/" if fixed else "findings/"

    def _suspects(self, tvm: ProbedInstall) -> Iterator[tuple[KnownBug | str, Matcher]]:
        yield from ((bug, bug.matcher) for bug in self.known.get(tvm.name, ()))
        section = self._section(tvm)
        yield from (lesson for lesson in self.learned if lesson[0].startswith(section))

    def _explain_in_turn(
        self, tvm: ProbedInstall, case: Case, failures: list[Verdict], route: Route, depth: int
    ) -> None:
        """Put the first failure down to a bug, cut that bug's trigger out, and go on with what still fails."""
        for _ in range(_ROUNDS):
            first = failures[0]
            suspect = next((s for s in self._suspects(tvm) if s[1].recognises(case, first)), None)
            if suspect:
                culprits = suspect[1].culprits(case)
            elif self.defer:
                break
            else:
                culprits = _working_names(self.investigate(tvm, case, first, route, depth))
            case, failures = self._without(tvm, case, culprits, failures, route)
            if suspect and not _persists(first, failures):
                self._credit(tvm, suspect[0])
            if not failures:
                return
        if self.defer:
            self.defer(tvm, case, failures, route)
        else:
            self.investigate(tvm, case, failures[0], route, depth)

    def _without(
        self, tvm: ProbedInstall, case: Case, culprits: set[str], failures: list[Verdict], route: Route
    ) -> tuple[Case, list[Verdict]]:
        """The case with the culprits cut out, and the failures that are left."""
        names = edits.enclosing(case.program, culprits) - edits.result_tuples(case.program.main).keys()
        cut = edits.without(case, names) if names else None
        if cut is None or cut.digest == case.digest:
            # Nothing is left to hide behind the first on its paths. Other failures stand on their own.
            return case, [v for v in failures if not confirmation.alike(v, failures[0])]
        verdicts = confirmation.check(self.session, tvm, cut, [v.path for v in failures], route)
        return cut, [v for v in verdicts if v.failed]

    def _credit(self, tvm: ProbedInstall, suspect: KnownBug | str) -> None:
        folder = suspect if isinstance(suspect, str) else f"known/{suspect.name}"
        if isinstance(suspect, KnownBug):
            self.credited.setdefault(folder, (tvm, suspect))
        if isinstance(suspect, KnownBug) and folder not in self.made:
            self.made.add(folder)
            self.emit(confirmation.known_finding(self.session, tvm, suspect))
        else:
            self.emit(Hit(folder))

    def investigate(
        self, tvm: ProbedInstall, case: Case, failure: Verdict, route: Route, depth: int = 0
    ) -> Case | None:
        """Reduce, confirm and report one failure. Returns the reduced case, or None if it was not confirmed."""
        key, start = case.digest, self.session.compiles

        def note(so_far: Case, verdict: Verdict) -> None:
            self.emit(Pending(key, so_far, describe(tvm.name, verdict)))

        note(case, failure)
        inquiry = Investigation(self.session, tvm, self.known.get(tvm.name, ()), self.budget, note)
        confirmed = inquiry.confirmed(case, failure, route)
        if confirmed and self._shows_as_known(tvm, (case, failure), confirmed):
            self.emit(Pending(key, None))
            self._explain_in_turn(tvm, confirmed[0], [confirmed[1]], "alone", depth + 1)
            return confirmed[0]
        if confirmed and (upstream := inquiry.upstream(*confirmed, route)):
            self.emit(Pending(key, None))
            self._explain_in_turn(tvm, upstream[0], [upstream[1]], route, depth + 1)
            return upstream[0]
        if confirmed and blame.is_torchs_own(*confirmed):
            self.emit(
                Unconfirmed(confirmed[0], f"{describe(tvm.name, confirmed[1])}; torch itself gives this")
            )
        elif not (confirmed and self._report(tvm, *confirmed, self.session.compiles - start)):
            self.emit(Unconfirmed(case, describe(tvm.name, failure)))
            confirmed = None
        self.emit(Pending(key, None))
        for other, verdict in inquiry.side.values() if self.follow_up and depth == 0 else ():
            self.explain(tvm, other, [verdict], route, depth + 1)
        return confirmed[0] if confirmed else None

    def _shows_as_known(self, tvm: ProbedInstall, first: Failing, confirmed: Failing) -> bool:
        """A known bug can have another symptom on the fast route, or in a larger program."""
        matchers = (bug.matcher for bug in self.known.get(tvm.name, ()))
        return any(m.recognises(*confirmed) and not m.recognises(*first) for m in matchers)

    def _report(self, tvm: ProbedInstall, case: Case, failure: Verdict, compiles: int) -> bool:
        """Whether or not the finding was made before, this gives the same answer and the same lesson."""
        verdicts, failing = confirmation.survey(self.session, tvm, case, failure)
        folder = self._section(tvm) + identity.finding_id(case, failing[0])
        event: Event | None
        if folder in self.made:
            event = Hit(folder) if confirmation.script_fails(self.session, tvm, case, failing[0]) else None
        elif event := confirmation.finding(self.session, tvm, case, verdicts, failing, self._others(tvm)):
            event.compiles, event.fixed = compiles, folder.startswith("fixed/")
        self.session.worker(tvm).retire()
        if event is None:
            return False
        if (matcher := identity.matcher_for(case, failing)) and (folder, matcher) not in self.learned:
            self.learned.append((folder, matcher))
        self.made.add(folder)
        self.emit(event)
        return True

    def _others(self, tvm: ProbedInstall) -> list[ProbedInstall]:
        partner = [self.session.partners[tvm.name]] if isinstance(self.session, Contrast) else []
        return list({other.name: other for other in (*partner, *self.other_installs(tvm))}.values())


def describe(install: str, failure: Verdict) -> str:
    return f"{install} {failure.path}: {failure.describe()}"


def _working_names(reduced: Case | None) -> set[str]:
    """A reduction keeps names, so these are the culprits in the case that it came from."""
    bindings = list(reduced.program.walk()) if reduced else []
    return {b.name for b in bindings if b.op != "const"} or {b.name for b in bindings}


def _persists(failure: Verdict, left: Sequence[Verdict]) -> bool:
    """All crashes read alike, so a second one says nothing about the first."""
    return any((v.path, v.message) == (failure.path, failure.message) and v.status != "crash" for v in left)
