"""A module that we did not write, as a subject: a user's file, or a whole model. TVM gets it just as it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from difftest.base.errors import BadInput
from difftest.catalog.paths import dialect_of
from difftest.edit import edits, isolation
from difftest.ir import archives
from difftest.ir.case import Case, positional_inputs
from difftest.ir.spec import Spec
from difftest.languages.source import Additions, Source
from difftest.oracle.verdicts import Verdict
from difftest.reduce import reducer
from difftest.reduce.problem import Problem
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects import excerpts
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Files, Subject


@dataclass(frozen=True)
class Declined:
    """How a module fails to build with no setting, through no fault of TVM's. A pass may yet mend it."""

    signature: str
    reason: str


@dataclass(frozen=True, eq=False)
class ModuleSubject(Subject):
    """case: the module as it was lifted, or else as one opaque binding.
    home: the install that read it. own_source: the code that defines it. names: those of its parameters.
    forms: each makes it anew as a case that we can write and cut, or raises BadInput.
    label: what tells it from the others in its file.
    why_whole: why `case` is one opaque binding, if it is.
    relay_text: the module in Relay's text, if it is to be saved so.
    refusals: why a path cannot take it, where the case does not show that.
    only: the paths to try it on, if not all of its dialect.
    """

    case: Case
    home: ProbedInstall
    own_source: Source
    names: Sequence[str]
    forms: Sequence[Callable[[], Case]] = ()
    label: str = ""
    why_whole: str = ""
    relay_text: str = ""
    refusals: Mapping[str, str] = field(default_factory=dict)
    declined: Declined | None = None
    only: Collection[str] | None = None
    patience: float = 1
    origin: str = ""
    additions: Additions | None = None

    def _refusal(self, path: str) -> str | None:
        if self.declined and self.case.spec == Spec() and not self.additions:
            return self.declined.reason
        return self.refusals.get(path)

    def check(
        self, session: Session, tvm: ProbedInstall, paths: Sequence[str], route: Route, patience: float = 1
    ) -> list[Verdict]:
        verdicts = {}
        for path in paths:
            if reason := self._refusal(path):
                verdicts[path] = Verdict(path, "unsupported", message=reason)
        able = [path for path in paths if path not in verdicts]
        route = "stock" if route == "fast" else route  # The shortcuts are made for the code that we write.
        patience *= self.patience
        for verdict in session.check(tvm, self.case, able, route, patience, self.own_source, self.additions):
            if self.declined and verdict.signature == self.declined.signature:
                verdict = Verdict(verdict.path, "unsupported", message=self.declined.reason)
            verdicts[verdict.path] = verdict
        return [verdicts[path] for path in paths]

    def paths(self, tvm: ProbedInstall) -> list[str]:
        if tvm.name != self.home.name:
            return []
        own = [path for path in super().paths(tvm) if dialect_of(path) == self.own_source.dialect]
        return [path for path in own if self.only is None or path in self.only]

    def _written(self, case: Case) -> ProgramSubject:
        return ProgramSubject(case, self.home, self.patience, additions=self.additions)

    def rewritings(self) -> Iterator[Subject]:
        """Those without the user's passes come first, since a failure that needs none is TVM's own."""
        if self.additions:
            plain = replace(self, additions=None)
            yield from (*plain.rewritings(), plain)
        for make in self.forms:
            with contextlib.suppress(BadInput):
                yield self._written(replace(make(), spec=self.case.spec))

    def with_spec(self, spec: Spec) -> ModuleSubject:
        return replace(self, case=replace(self.case, spec=spec))

    def edited(self, case: Case) -> Subject | None:
        return replace(self, case=case) if case.program_digest == self.case.program_digest else None

    def without(self, names: Collection[str]) -> Subject | None:
        cut = edits.without(self.case, names) if not self.why_whole else None
        return self._written(isolation.with_weights_as_inputs(cut)) if cut else None

    def reduce(self, problem: Problem, place: tuple[int, int] | None) -> None:
        reducer.reduce_settings(problem)

    def source(self, path: str, tvm: ProbedInstall) -> Source:
        return self._with_additions(self.own_source)

    def files(self) -> Files:
        inputs = archives.packed(dict(zip(self.names, positional_inputs(self.case)[0])))
        if self.relay_text:
            return {"module.relay": self.relay_text, "inputs.npz": inputs}
        return {
            "module.py": excerpts.standalone(self.own_source.code) + "\n",
            "inputs.npz": inputs,
            **self.spec_file(),
        }

    def notes(self, session: Session, tvm: ProbedInstall, failure: Verdict) -> list[str]:
        whole = "This is the whole module: it no longer fails once it is taken apart and written anew."
        return [whole, *super().notes(session, tvm, failure)]
