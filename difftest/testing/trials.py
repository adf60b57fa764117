"""Runs cases with and without a user's pass or path, and reduces a failure that only they bring about."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.bugs import steering
from difftest.bugs.known import KnownBug, Matcher
from difftest.inputs import userfiles
from difftest.ir.case import Case, digest, positional_inputs
from difftest.ir.spec import Pass
from difftest.languages import lifting
from difftest.languages import source as sources
from difftest.languages.source import Source
from difftest.ops.registry import calls
from difftest.oracle import precision, reference
from difftest.oracle.verdicts import Verdict, judge_all, mismatch
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session, obstacle, source_for
from difftest.subjects import repro
from difftest.testing.extensions import Extension
from difftest.triage import confirmation
from difftest.triage.findings import Finding
from difftest.triage.triager import BUDGET

_TIMEOUT_BUDGET = 4  # Each of these may take the whole time limit.

# A worker has difftest's modules but not its front door, which a pass's own file may import from.
_FRONT_DOOR = """import difftest, pathlib
exec(pathlib.Path(difftest.__path__[0], "__init__.py").read_text(), vars(difftest))
"""


@dataclass(frozen=True, eq=False)
class Shown:
    """A reduced failure. `after` is the module as the pass left it, if the pass returned one."""

    case: Case
    finding: Finding
    after: str


class Trial:
    """One subject, on one path of one install. The passes in `first` run with the subject and without."""

    def __init__(
        self,
        session: Session,
        tvm: ProbedInstall,
        bugs: Sequence[KnownBug],
        subject: Extension,
        path: str,
        first: Sequence[Pass],
    ) -> None:
        self.session, self.tvm, self.subject, self.first = session, tvm, subject, tuple(first)
        self.matchers = [bug.matcher for bug in bugs]
        self.usual_path, self.path = path, subject.own_path or path
        self._shown: dict[str, Shown] = {}

    def load(self) -> None:
        """A subject that cannot even be made is the user's slip, and nothing to reduce."""
        additions = self.subject.additions
        made = [expression for _, expression in additions.passes]
        if built_in := self.subject.built_in:
            made.append(f"{built_in.dialect}.transform.{built_in.name}(**{dict(built_in.args)!r})")
        imports = ["import numpy as np, tvm", f"from tvm import {self.subject.dialect}"]
        code = "\n".join([_FRONT_DOOR, *imports, additions.code, *made])
        if ending := self.session.ask(self.tvm, kind="script", code=code).ending:
            raise BadInput(
                f"{self.subject.name} cannot be loaded on the install {self.tvm.name!r} "
                f"(TVM {self.tvm.version}): {ending.message}"
            )

    def _prepared(self, case: Case, with_subject: bool) -> Case:
        built_in = [self.subject.built_in] if with_subject and self.subject.built_in else []
        return replace(case, spec=replace(case.spec, passes=(*case.spec.passes, *self.first, *built_in)))

    def _source(self, case: Case, in_worker: bool = True) -> Source:
        own = self.subject.additions
        own = replace(own, code=_FRONT_DOOR + own.code) if in_worker and own.code else own
        return replace(source_for(case, self.usual_path, self.tvm), additions=own)

    def _with(self, case: Case, route: Route, path: str | None = None, patience: float = 1) -> Verdict:
        path, case = path or self.path, self._prepared(case, True)
        if reason := obstacle(case, self.usual_path, self.tvm):
            return Verdict(path, "unsupported", message=reason)
        source, inputs = self._source(case), positional_inputs(case)
        outcomes = self.session.run(self.tvm, source, inputs, case.spec, [path], route, patience)
        return judge_all(outcomes, precision.expected(case))[0]

    def _fails_without(self, case: Case, route: Route) -> bool:
        verdict = self.session.check(self.tvm, self._prepared(case, False), [self.usual_path], route)[0]
        return verdict.failed or verdict.status == "unsupported"

    def _steered(self, case: Case, matchers: Sequence[Matcher]) -> Case | None:
        """The part of the case that the path can take, less the triggers of these bugs."""
        ((part, _),) = steering.variants(self._prepared(case, True), self.tvm, [self.usual_path], matchers)
        return part and replace(part, spec=case.spec)

    def _is_unchanged(self, case: Case) -> bool:
        """A round trip builds nothing, so this costs a small part of a compile."""
        self.session.passes.clear()
        self._with(case, "fast", f"{self.subject.dialect}.json")
        ran = {changed for _, name, changed in self.session.passes if name == self.subject.name}
        return ran == {False}

    def _known_in_a_pass(self, case: Case, verdict: Verdict) -> list[Matcher]:
        """The known bugs of TVM's passes that fit. A user's pass may call one, which only a message betrays."""
        case, verdict = self._prepared(case, True), replace(verdict, path=self.usual_path)
        return [
            matcher
            for matcher in self.matchers
            if matcher.passes
            and (
                replace(matcher, passes=())
                if verdict.status == "error"
                and re.search(r"\w", matcher.message)
                and not self.subject.built_in
                else matcher
            ).recognises(case, verdict)
        ]

    def _rewritten(self, case: Case) -> tuple[str, Case | None]:
        """The module that the pass returns: as text, and as a case if it can be one."""
        source, dialect = self._source(case), self.subject.dialect
        steps = sources.transforms(self._prepared(case, True).spec, source, self.path)
        lines = [source.code, source.additions.code, 'with tvm.target.Target("llvm"):']
        lines += (f"    mod = {made}(mod)" for _, made in steps)
        printed = ""
        with contextlib.suppress(BadInput, KeyError):
            answer = userfiles.ask_to_read(self.session, self.tvm, "script", "\n".join(lines), describe=True)
            printed = answer["printed"]
            types = [param.type for param in case.program.main.params] if dialect == "relay" else ()
            program = lifting.lift(answer["functions"], dialect, types)
            names = [param.name for param in program.main.params]
            inputs = tuple(dict(zip(names, values)) for values in positional_inputs(case))
            return printed, reference.validated(Case(program, inputs))
        return printed, None

    def _is_in_the_pass(self, verdict: Verdict) -> bool:
        return verdict.stage.removeprefix("type after ") == self.subject.name

    def _leads_to_a_known_bug(self, case: Case, verdict: Verdict) -> bool:
        """A right pass can write something that TVM is known to get wrong."""
        if self.subject.own_path or self._is_in_the_pass(verdict):
            return False
        rewritten = self._rewritten(case)[1]
        if rewritten is None or not _same_results(case, rewritten):
            return False
        return any(matcher.recognises(rewritten, verdict) for matcher in self.matchers)

    def check(self, whole: Case) -> str | Shown:
        """What to count the case as, or else the reduced failure."""
        case = self._steered(whole, self.matchers)
        if case is None:
            return "left out"
        if not self.subject.own_path and self._is_unchanged(case):
            return "unchanged"
        verdict = self._with(case, "fast")
        if verdict.failed and (known := self._known_in_a_pass(case, verdict)):
            # Another bug may hide behind it.
            case = self._steered(case, [replace(m, broad=False, passes=()) for m in known])
            if case is None or not (verdict := self._with(case, "fast")).failed:
                return "known"
        if not verdict.failed:
            return verdict.status
        if self._fails_without(case, "fast"):
            return "failed anyway"
        if self._known_in_a_pass(case, verdict) or self._leads_to_a_known_bug(case, verdict):
            return "known"
        # If Hypothesis is left to shrink, it brings the same failure many times.
        return self._shown.get(verdict.signature) or self._investigate(case, verdict)

    def _investigate(self, case: Case, failure: Verdict) -> str | Shown:
        def holds(candidate: Case) -> bool | None:
            if self._steered(candidate, self.matchers) is None or self._known_in_a_pass(candidate, failure):
                return None
            fails = self._with(candidate, "fast").signature == failure.signature
            return fails and not self._fails_without(candidate, "fast")

        start = self.session.compiles
        problem = Problem(case, holds, _TIMEOUT_BUDGET if failure.status == "timeout" else BUDGET)
        reduce(problem, failure.place)
        patience = confirmation.TIMEOUT_PATIENCE if failure.status == "timeout" else 1
        for candidate in dict.fromkeys([problem.best, case]):
            verdict = self._with(candidate, "alone", patience=patience)
            if not verdict.failed or self._leads_to_a_known_bug(candidate, verdict):
                continue
            # A bug of TVM's that reads stale memory passes now and then.
            if any(self._fails_without(candidate, "alone") for _ in range(2)):
                continue
            shown = self._show(candidate, verdict, self.session.compiles - start)
            if shown.finding.rate:
                return self._shown.setdefault(failure.signature, shown)
        return "unconfirmed"

    def _show(self, case: Case, verdict: Verdict, compiles: int) -> Shown:
        session, subject, prepared = self.session, self.subject, self._prepared(case, True)
        source, inputs, expected = (
            self._source(case, False),
            positional_inputs(case),
            precision.expected(prepared),
        )
        script = repro.script(source, prepared.spec, inputs, expected, verdict, session.limits.seconds)
        after, rewritten = ("", None) if subject.own_path else self._rewritten(case)
        blame = []
        if rewritten and not self._is_in_the_pass(verdict) and _same_results(case, rewritten):
            blame.append(
                "The reference finds the pass's output right, so the fault may be in TVM's build of it."
            )
        finding = Finding(
            id=digest([repr((subject, self.first)), self.tvm.name, verdict.path, case.digest])[:6],
            tvm=self.tvm.name,
            paths=[verdict.path],
            symptom=verdict.status,
            ops=calls(case.program),
            passes=[
                name for name, _ in sources.transforms(prepared.spec, source, verdict.path) if " " not in name
            ],
            message=verdict.message,
            environment=self.tvm.describe(),
            stage=verdict.stage,
            blame=blame,
            rate=confirmation.failure_rate(session, self.tvm, _FRONT_DOOR + script, verdict),
            compiles=compiles,
            files={"case.json": documents.dumps(case.to_json()) + "\n", "repro.py": script},
        )
        return Shown(case, finding, after)


def _same_results(case: Case, other: Case) -> bool:
    runs = list(zip(reference.expected(case), reference.expected(other)))
    return all(
        len(ours) == len(theirs) and not any(mismatch(b.array(), a) for a, b in zip(ours, theirs))
        for ours, theirs in runs
    )
