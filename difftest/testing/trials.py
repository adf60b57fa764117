"""Runs cases with and without a user's pass or path. Only a failure that it brings about goes to triage."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.bugs import steering
from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.catalog import pipelines
from difftest.catalog.paths import Kind, of_kind
from difftest.inputs import userfiles
from difftest.ir import stages
from difftest.ir.case import Case, positional_inputs
from difftest.ir.spec import Pass
from difftest.languages import settings
from difftest.languages.source import Source
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, mismatch
from difftest.runner import readings
from difftest.runner.measuring import Measurer
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session, source_for
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import CASE_FILE, Files, Subject
from difftest.testing.extensions import Extension
from difftest.triage.events import Event
from difftest.triage.findings import Finding
from difftest.triage.triager import Triager

_FAILS_ANYWAY = "it fails without the extension too"


@dataclass(frozen=True, eq=False)
class Shown:
    """A reduced failure. `after` is the module as the pass left it, if the pass returned one."""

    case: Case
    finding: Finding
    after: str


@dataclass(frozen=True, eq=False)
class TrialSubject(Subject):
    """A program under a user's extension. `case` holds the trial's passes of TVM too, and reduction must keep them."""

    case: Case
    trial: Trial

    @property
    def tests_tvm(self) -> bool:
        return False

    def check(
        self, session: Session, tvm: ProbedInstall, paths: Sequence[str], route: Route, patience: float = 1
    ) -> list[Verdict]:
        trial = self.trial
        (verdict,) = session.check(
            tvm, self.case, paths, route, patience, additions=trial.extension.additions
        )
        if not verdict.failed:
            return [verdict]
        plain = _less(self.case, trial.tested)
        # A bug of TVM's that reads stale memory passes now and then, so a confirmation tries twice.
        for _ in range(2 if route == "alone" else 1):
            (without,) = session.check(tvm, plain, [trial.usual_path], route)
            if without.failed or without.status == "unsupported":
                return [Verdict(verdict.path, "inconclusive", message=_FAILS_ANYWAY)]
        return [verdict]

    def paths(self, tvm: ProbedInstall) -> list[str]:
        return [self.trial.path] if tvm.name == self.trial.tvm.name else []

    def passes(self, path: str) -> list[str]:
        return [*super().passes(path), *(step.name for step in self.trial.extension.additions.passes)]

    def excuse(self, session: Session, tvm: ProbedInstall, failure: Verdict) -> str | None:
        if self.trial.known_in_a_pass(self, failure) or self.trial.leads_to_a_known_bug(self, failure):
            return "it is a known bug of TVM's"
        return None

    def edited(self, case: Case) -> Subject | None:
        remaining = iter(case.spec.passes)
        keeps_the_passes = all(step in remaining for step in self.trial.passes)  # In their order.
        return TrialSubject(case, self.trial) if keeps_the_passes else None

    def source(self, path: str, tvm: ProbedInstall) -> Source:
        return replace(source_for(self.case, path, tvm), additions=self.trial.extension.additions)

    def files(self) -> Files:
        """The case as the user would give it to the assertion again."""
        return ProgramSubject(_less(self.case, self.trial.passes)).files()

    def notes(self, session: Session, tvm: ProbedInstall, failure: Verdict) -> list[str]:
        if self.trial.right_output(self, failure):
            return ["The reference finds the pass's output right, so the fault may be in TVM's build of it."]
        return []


def _less(case: Case, passes: Sequence[Pass]) -> Case:
    """The case without the last use of each of these passes."""
    kept = list(reversed(case.spec.passes))
    for step in passes:
        kept.remove(step)
    return replace(case, spec=replace(case.spec, passes=tuple(reversed(kept))))


class Trial:
    """One extension, on one path of one install. The passes in `first` run with the extension and without.

    tested: the extension, if it is a pass of TVM's. passes: all that the trial adds to a case's spec.
    """

    def __init__(
        self,
        session: Session,
        tvm: ProbedInstall,
        bugs: Sequence[KnownBug],
        extension: Extension,
        path: str,
        first: Sequence[Pass],
    ) -> None:
        self.session, self.tvm, self.bugs, self.extension = session, tvm, bugs, extension
        self.tested = [extension.built_in] if extension.built_in else []
        self.passes = [*first, *self.tested]
        self.usual_path, self.path = path, extension.own_path or path
        self._shown: dict[str, Shown] = {}

    def load(self) -> None:
        """An extension that cannot even be made is the user's slip, and nothing to reduce."""
        additions = self.extension.additions
        made = [step.expression for step in (*additions.passes, *map(settings.pass_step, self.tested))]
        imports = ["import numpy as np, tvm", f"from tvm import {self.extension.dialect}"]
        if ending := self.session.run_script(self.tvm, "\n".join([*imports, additions.code, *made])):
            raise BadInput(
                f"{self.extension.name} cannot be loaded on the install {self.tvm.name!r} "
                f"(TVM {self.tvm.version}): {ending.message}"
            )

    def _steered(self, case: Case, matchers: Sequence[Matcher]) -> TrialSubject | None:
        """The part of the case that the path can take, less the triggers of these bugs."""
        ((part, _),) = steering.variants(case, self.tvm, [self.usual_path], matchers)
        return TrialSubject(replace(part, spec=case.spec), self) if part else None

    def _is_unchanged(self, case: Case) -> bool:
        """A round trip builds nothing, so this costs a small part of a compile."""
        self.session.passes.clear()
        round_trip = of_kind(self.extension.dialect, Kind.ROUND_TRIP)[0]
        self.session.check(self.tvm, case, [round_trip], "fast", additions=self.extension.additions)
        ran = {changed for _, name, changed in self.session.passes if name == self.extension.name}
        return ran == {False}

    def known_in_a_pass(self, subject: TrialSubject, verdict: Verdict) -> list[Matcher]:
        """The known bugs of TVM's passes that fit."""
        verdict, found = replace(verdict, path=self.usual_path), []
        for matcher in (bug.matcher for bug in self.bugs if bug.matcher.passes):
            # A user's pass may call one of TVM's, which only a message betrays.
            by_message = not self.tested and verdict.status == "error" and re.search(r"\w", matcher.message)
            if (replace(matcher, passes=()) if by_message else matcher).recognises(subject.case, verdict):
                found.append(matcher)
        return found

    def _after_the_pass(self, subject: TrialSubject) -> readings.Reading | None:
        """The module that the pass returns, if it returns one."""
        if self.extension.own_path:
            return None
        source, spec = subject.source(self.path, self.tvm), pipelines.spec_for(self.path, subject.case.spec)
        lines = [source.code, source.additions.code, 'with tvm.target.Target("llvm"):']
        lines += [f"    mod = {step.expression}(mod)" for step in settings.steps(spec, source, self.path)]
        with contextlib.suppress(BadInput):
            return readings.read(self.session, self.tvm, "script", "\n".join(lines), describe=True)
        return None

    def right_output(self, subject: TrialSubject, failure: Verdict) -> Case | None:
        """What the pass returns, if the reference alone shows that it means what the program meant."""
        if stages.belongs_to_pass(failure.stage, self.extension.name):
            return None
        reading = self._after_the_pass(subject)
        if reading is None:
            return None
        try:
            output = reading.lifted(positional_inputs(subject.case), Measurer(self.session, self.tvm))
        except BadInput:
            return None
        return output if not output.program.opaques() and _same_results(subject.case, output) else None

    def leads_to_a_known_bug(self, subject: TrialSubject, failure: Verdict) -> bool:
        """A right pass can write something that TVM is known to get wrong."""
        output = self.right_output(subject, failure)
        return output is not None and any(bug.matcher.recognises(output, failure) for bug in self.bugs)

    def _verdict(self, subject: TrialSubject) -> Verdict:
        return subject.check(self.session, self.tvm, [self.path], "fast")[0]

    def check(self, whole: Case) -> str | Shown:
        """What to count the case as, or else the reduced failure."""
        prepared = replace(whole, spec=replace(whole.spec, passes=(*whole.spec.passes, *self.passes)))
        subject = self._steered(prepared, [bug.matcher for bug in self.bugs])
        if subject is None:
            return "left out"
        if not self.extension.own_path and self._is_unchanged(subject.case):
            return "unchanged"
        verdict = self._verdict(subject)
        if verdict.failed and (known := self.known_in_a_pass(subject, verdict)):
            # Another bug may hide behind it.
            subject = self._steered(subject.case, [replace(m, broad=False, passes=()) for m in known])
            if subject is None or not (verdict := self._verdict(subject)).failed:
                return "known"
        if not verdict.failed:
            return "failed anyway" if verdict.message == _FAILS_ANYWAY else verdict.status
        if subject.excuse(self.session, self.tvm, verdict):
            return "known"
        # If Hypothesis is left to shrink, it brings the same failure many times.
        return self._shown.get(verdict.signature) or self._explained(subject, verdict)

    def _explained(self, subject: TrialSubject, failure: Verdict) -> str | Shown:
        events: list[Event] = []
        # Any other known bug fails without the extension too, so it cannot be taken for this failure.
        of_passes = [bug for bug in self.bugs if bug.matcher.passes]
        triager = Triager(self.session, {self.tvm.name: of_passes}, events.append, follow_up=False)
        triager.explain_one(self.tvm, subject, failure)
        findings = [event for event in events if isinstance(event, Finding)]
        finding = next((finding for finding in findings if not finding.known), None)
        if finding is None:
            return "known" if findings else "unconfirmed"
        case = reduced_case(finding)
        with_passes = replace(case, spec=replace(case.spec, passes=(*case.spec.passes, *self.passes)))
        after = self._after_the_pass(TrialSubject(with_passes, self))
        self._shown[failure.signature] = Shown(case, finding, after.printed if after else "")
        return self._shown[failure.signature]


def reduced_case(finding: Finding) -> Case:
    return userfiles.read_case(documents.parse(finding.files[CASE_FILE]), None)


def _same_results(case: Case, other: Case) -> bool:
    for ours, theirs in zip(reference.expected(case), reference.expected(other)):
        if len(ours) != len(theirs) or any(mismatch(their.array(), our) for our, their in zip(ours, theirs)):
            return False
    return True
