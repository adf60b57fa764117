"""Explains every failure of a subject: as a known bug, as a finding already made, or as a new one.

A failure is put down to a bug only if it goes away when that bug's trigger is cured or cut out. Whatever still
fails then is explained in its turn, so that no bug can hide behind another. On an own build, a failure is
old only if the nearest pinned release has it too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from difftest.bugs import cures
from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.catalog.paths import dialect_of
from difftest.edit import edits
from difftest.oracle.verdicts import Verdict
from difftest.runner import machine
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject
from difftest.triage import confirmation, effects, identity, imports, narrowing, torch_opinions, writeup
from difftest.triage.confirmation import Failing
from difftest.triage.contrast import Contrast
from difftest.triage.events import Event, Hit, Pending, Unconfirmed, describe
from difftest.triage.findings import INHERITED
from difftest.triage.inheritance import Inheritance
from difftest.triage.investigation import Investigation, rewritten

BUDGET = 120  # Compiles for one reduction.
_ROUNDS = 12  # Bugs that are looked for in one subject, one behind another.


class LearnedMatcher(NamedTuple):
    """The folder of a finding, and a matcher for more of the same."""

    folder: str
    matcher: Matcher


class Triager:
    """`known` holds the bugs to expect on each install, by its name. Results go to `emit`.

    still_has: asked before a failure is put down to one of them, where the install has not been probed.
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
        defer: Callable[[ProbedInstall, Subject, list[Verdict], Route], None] | None = None,
        still_has: Callable[[ProbedInstall, KnownBug], bool] = lambda tvm, bug: True,
    ) -> None:
        self.session, self.known, self.emit, self.budget = session, known, emit, budget
        self.follow_up, self.defer, self.still_has = follow_up, defer, still_has
        self._inheritance = Inheritance(session)
        self.learned: list[LearnedMatcher] = []
        self.made: set[str] = set()
        self.credited: dict[str, tuple[ProbedInstall, KnownBug]] = {}
        self.other_installs: Callable[[ProbedInstall], list[ProbedInstall]] = cache(writeup.other_installs)

    def explain(
        self, tvm: ProbedInstall, subject: Subject, verdicts: Sequence[Verdict], route: Route, depth: int = 0
    ) -> None:
        """Explain all of the failures among the verdicts, which came by this route."""
        if any(verdict.failed for verdict in verdicts):
            machine.require_sound()
        groups: dict[tuple[Subject, str], list[Verdict]] = {}
        forms: list[Failing] = []
        for verdict in verdicts:
            if not verdict.failed:
                continue
            form = next((form for form, earlier in forms if earlier.is_like(verdict)), None)
            if form is None:
                form, verdict = rewritten(self.session, tvm, subject, verdict)
                forms.append((form, verdict))
            elif form is not subject:
                continue  # The write-up of the rewriting names every path that fails alike.
            # The paths of a dialect have most of their bugs in common, and one cut serves them all.
            shares_bugs_with = verdict.path if verdict.in_torch else dialect_of(verdict.path)
            groups.setdefault((form, shares_bugs_with), []).append(verdict)
        for (form, _), failures in groups.items():
            self._explain_in_turn(tvm, form, failures, route if form is subject else "fast", depth)

    def explain_one(self, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> None:
        """Reduce and report this failure, and look for nothing behind it."""
        subject, failure = rewritten(self.session, tvm, subject, failure)
        self._investigate(tvm, *narrowing.narrowed(self.session, tvm, subject, failure, "fast"), "fast")

    def _section(self, tvm: ProbedInstall) -> str:
        """What only the install of reference has, the one under test has fixed."""
        fixed = isinstance(self.session, Contrast) and tvm.name == self.session.against.name
        return "fixed/" if fixed else "findings/"

    def _known_for(self, tvm: ProbedInstall, subject: Subject) -> Sequence[KnownBug]:
        """A failure that needs the user's own pass is none of TVM's known bugs."""
        return () if subject.additions else self.known.get(tvm.name, ())

    def _suspect(
        self, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
    ) -> tuple[KnownBug | str | None, set[str]]:
        """The known bug, or the folder of the finding, that the failure is put down to, and the bindings to blame."""
        for bug in self._known_for(tvm, subject):
            if not bug.matcher.recognises(subject.case, failure):
                continue
            if self._is_due_to(tvm, subject, failure, route, bug):
                return bug, bug.matcher.culprits(subject.case)
        for folder, matcher in self.learned:
            if not matcher.recognises(subject.case, failure):
                continue
            if folder.startswith(self._section(tvm)):
                return folder, matcher.culprits(subject.case)
            if folder.startswith(INHERITED) and self._is_inherited(tvm, subject, failure, route):
                return folder, matcher.culprits(subject.case)
        return None, set()

    def _is_inherited(
        self, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route
    ) -> bool | None:
        """Without a list of known bugs, everything is reported."""
        if not self.known.get(tvm.name):
            return None
        return self._inheritance.is_inherited(tvm, subject, failure, route)

    def _is_due_to(
        self, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route, bug: KnownBug
    ) -> bool:
        """The bug's matcher takes the failure. On an own build that only proposes it."""
        if effects.rules_out(self.session, tvm, subject, failure, route, bug.matcher):
            return False
        inherited = self._inheritance.is_inherited(tvm, subject, failure, route, bug)
        if inherited:
            return True
        if inherited is not None and self._inheritance.release_has(tvm, bug):
            return False
        return self.still_has(tvm, bug)

    def _explain_in_turn(
        self, tvm: ProbedInstall, subject: Subject, failures: list[Verdict], route: Route, depth: int
    ) -> None:
        """Put the first failure down to a bug, cut that bug's trigger out, and go on with what still fails."""
        for _ in range(_ROUNDS):
            subject, first = narrowing.narrowed(self.session, tvm, subject, failures[0], route)
            failures = [first, *failures[1:]]
            suspect, culprits = self._suspect(tvm, subject, first, route)
            if suspect is None:
                if self.defer:
                    break
                culprits = _working_names(self._investigate(tvm, subject, first, route, depth))
            matcher = suspect.matcher if isinstance(suspect, KnownBug) else None
            if changed := _without(subject, culprits, matcher):
                if matcher and matcher.may_corrupt_memory:
                    self.session.worker(tvm).retire()
                verdicts = changed.check(self.session, tvm, [v.path for v in failures], route)
                subject, failures = changed, [v for v in verdicts if v.failed]
            else:
                # Nothing is left to hide behind the first on its paths. Other failures stand on their own.
                failures = [v for v in failures if not v.is_like(first)]
            if suspect and not _persists(first, failures):
                self._credit(tvm, suspect)
            if not failures:
                return
        if self.defer:
            self.defer(tvm, subject, failures, route)
        else:
            self._investigate(tvm, subject, failures[0], route, depth)

    def _credit(self, tvm: ProbedInstall, suspect: KnownBug | str) -> None:
        if isinstance(suspect, str):
            self.emit(Hit(suspect))
            return
        folder = f"known/{suspect.name}"
        self.credited.setdefault(folder, (tvm, suspect))
        if folder in self.made:
            self.emit(Hit(folder))
        else:
            self.made.add(folder)
            self.emit(writeup.known_finding(self.session, tvm, suspect))

    def _investigate(
        self, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route, depth: int = 0
    ) -> Subject | None:
        """Reduce, confirm and report one failure. Returns the reduced subject, or None if it was not confirmed."""
        for part_of in (imports.decomposed_part, imports.compilers_part):
            if part := part_of(self.session, tvm, subject, failure):
                self._explain_in_turn(tvm, part[0], [part[1]], "fast", depth)
                return subject
        key, start = subject.case.digest, self.session.compiles

        def note(so_far: Subject, verdict: Verdict) -> None:
            self.emit(Pending(key, so_far, describe(tvm.name, verdict)))

        def hand_on(failing: Failing, on_route: Route) -> None:
            """Another form of the failure is explained in its place."""
            self.emit(Pending(key, None))
            self._explain_in_turn(tvm, failing[0], [failing[1]], on_route, depth + 1)

        note(subject, failure)
        inquiry = Investigation(self.session, tvm, self.known.get(tvm.name, ()), self.budget, note)
        if self._is_inherited(tvm, subject, failure, route) is False:
            if self._inheritance.release_fails(tvm, subject, failure, route):
                # Otherwise a new fault could be reduced to an old one with the same symptom.
                inquiry.is_another = partial(self._is_inherited, tvm)
            else:
                # The repro must pass once the change is mended, so no step may bring in any old fault.
                inquiry.is_another = partial(self._inheritance.release_fails, tvm)
        confirmed = inquiry.confirmed(subject, failure, route)
        if confirmed and self._shows_as_known(tvm, (subject, failure), confirmed):
            hand_on(confirmed, "alone")
            return confirmed[0]
        if confirmed and (known := self._known_once_decomposed(tvm, *confirmed)):
            hand_on(known, "fast")
            return confirmed[0]
        if confirmed and (upstream := inquiry.upstream(*confirmed, route)):
            if inquiry.has_too(subject, upstream, route):
                hand_on(upstream, route)
                return upstream[0]
            # The reduction has run into a second bug, which must not take the first one's place.
            inquiry.side[upstream[1].signature], inquiry.keeps_operands_right = upstream, True
            confirmed = inquiry.confirmed(subject, failure, route)
        if confirmed and (compiled := imports.compilers_part(self.session, tvm, *confirmed)):
            hand_on(compiled, "stock")
            return confirmed[0]
        if confirmed and (excuse := self._excuse(tvm, *confirmed)):
            self.emit(Unconfirmed(confirmed[0], f"{describe(tvm.name, confirmed[1])}; {excuse}"))
        elif not (confirmed and self._report(tvm, *confirmed, self.session.compiles - start)):
            self.emit(Unconfirmed(subject, describe(tvm.name, failure)))
            confirmed = None
        self.emit(Pending(key, None))
        if self.follow_up and depth == 0:
            for other, verdict in inquiry.side.values():
                self._explain_in_turn(tvm, other, [verdict], route, depth + 1)
        return confirmed[0] if confirmed else None

    def _shows_as_known(self, tvm: ProbedInstall, first: Failing, confirmed: Failing) -> bool:
        """A known bug can have another symptom on the fast route, or in a larger program."""
        for bug in self._known_for(tvm, confirmed[0]):
            recognises = bug.matcher.recognises
            is_news = recognises(confirmed[0].case, confirmed[1]) and not recognises(first[0].case, first[1])
            if is_news and self._is_due_to(tvm, *confirmed, "alone", bug):
                return True
        return False

    def _known_once_decomposed(
        self, tvm: ProbedInstall, subject: Subject, failure: Verdict
    ) -> Failing | None:
        """A reduced torch model may come to the ops of a known bug, where the whole one did not fail alike in parts."""
        part = imports.decomposed_part(self.session, tvm, subject, failure)
        if part and isinstance(self._suspect(tvm, *part, "fast")[0], KnownBug):
            return part
        return None

    def _excuse(self, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str | None:
        if torch_opinions.is_torchs_own(subject.case, failure):
            return "torch itself gives this"
        if imports.is_torchs_own(subject, failure):
            return "torch's own decomposition gives this"
        return subject.excuse(self.session, tvm, failure)

    def _report(self, tvm: ProbedInstall, subject: Subject, failure: Verdict, compiles: int) -> bool:
        """Whether or not the finding was made before, this gives the same answer and learns the same matcher."""
        machine.require_sound()
        verdicts, failing = confirmation.on_every_path(self.session, tvm, subject, failure)
        first = failing[0]
        section = INHERITED if self._is_inherited(tvm, subject, failure, "alone") else self._section(tvm)
        folder = self._folder(section, subject, first)
        event: Event | None
        if folder in self.made:
            event = Hit(folder) if confirmation.script_fails(self.session, tvm, subject, first) else None
        elif event := writeup.finding(self.session, tvm, subject, verdicts, failing, self._others(tvm)):
            event.compiles, event.fixed, event.inherited = compiles, section == "fixed/", section == INHERITED
        self.session.worker(tvm).retire()
        if event is None:
            return False
        matcher = identity.matcher_for(subject.case, failing)
        if matcher and (folder, matcher) not in self.learned:
            self.learned.append(LearnedMatcher(folder, matcher))
        self.made.add(folder)
        self.emit(event)
        return True

    def _folder(self, section: str, subject: Subject, failure: Verdict) -> str:
        """A baseline may hold this very finding under its released id, which has no suffix."""
        id_ = identity.finding_id(subject.case, failure, subject.passes(failure.path))
        released = section + id_.partition("-")[0]
        for folder, matcher in self.learned:
            if folder == released and identity.needs_the_same_attributes(subject.case, matcher):
                return released
        return section + id_

    def _others(self, tvm: ProbedInstall) -> list[ProbedInstall]:
        others = self.other_installs(tvm)
        if isinstance(self.session, Contrast):
            others = [self.session.partners[tvm.name], *others]
        return list({other.name: other for other in others}.values())


def _without(subject: Subject, culprits: set[str], matcher: Matcher | None) -> Subject | None:
    """The subject with each culprit cured if the known bug's matcher shows how, or else cut out.

    None if that leaves nothing, or changes nothing.
    """
    cured = subject
    if matcher:
        cured = subject.edited(cures.cured(subject.case, matcher)) or subject
        culprits = matcher.culprits(cured.case)
    program = cured.case.program
    names = edits.enclosing(program, culprits) - edits.result_tuples(program.main).keys()
    changed = cured.without(names) if names else cured
    return changed if changed and changed.case.digest != subject.case.digest else None


def _working_names(reduced: Subject | None) -> set[str]:
    """A reduction keeps names, so these are the culprits in the subject that it came from."""
    bindings = list(reduced.case.program.walk()) if reduced else []
    return {b.name for b in bindings if b.op != "const"} or {b.name for b in bindings}


def _persists(failure: Verdict, left: Sequence[Verdict]) -> bool:
    """All crashes read alike, so a second one says nothing about the first."""
    return any((v.path, v.message) == (failure.path, failure.message) and v.status != "crash" for v in left)
