"""What triage, campaigns and the pytest plugin know of a thing under test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.catalog import pipelines, routing, schedules, targets
from difftest.catalog.paths import Kind, dialect_of, named
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.languages.source import Additions, Source
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce import reducer
from difftest.reduce.problem import Problem
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects import repro

Files = dict[str, str | bytes]
CASE_FILE = "case.json"


class Subject(ABC):
    """A subject says how it runs, what can be cut from it, and how it is written as a repro.

    `case` is the subject as the reference understands it. Known bugs and ids go by that alone, so one cause
    gets one id in whatever subject it is met.
    """

    case: Case
    patience: float = 1  # Multiplies the time limit.
    additions: Additions | None = None  # The user's own passes, which come after those of the spec.
    origin: str = ""  # A sentence on where it came from, for the reader of a finding.

    @property
    def tests_tvm(self) -> bool:
        """Otherwise a failure is the user's: it is no known bug, and blame does not look for it in TVM's build."""
        return self.additions is None

    # How it runs.

    @abstractmethod
    def check(
        self, session: Session, tvm: ProbedInstall, paths: Sequence[str], route: Route, patience: float = 1
    ) -> list[Verdict]:
        """One verdict for each path, in the order given."""

    def paths(self, tvm: ProbedInstall) -> list[str]:
        """The paths of this install that it can be tried on."""
        meant = routing.paths_for(self.case, tvm.paths)
        return [path for path in meant if self.tests_tvm or named(path).takes_spec]

    def paths_beside(self, path: str, tvm: ProbedInstall) -> list[str]:
        """Reduction may have taken away what sent the case to `path`, and that is then among them all the same."""
        beside = [other for other in self.paths(tvm) if dialect_of(other) == dialect_of(path)]
        is_left_behind = named(path).kind is Kind.SCHEDULE and path not in beside
        return [*beside, path] if is_left_behind else beside

    def passes(self, path: str) -> list[str]:
        """The names of those that it applies on the way to the path."""
        own = [step.name for step in self.additions.passes] if self.additions else []
        return [*pipelines.names_on(path, self.case.spec), *own]

    def excuse(self, session: Session, tvm: ProbedInstall, failure: Verdict) -> str | None:
        """Why this failure, though confirmed, is no finding."""
        return None

    # What can be cut from it.

    def rewritings(self) -> Iterator[Subject]:
        """Other forms of it that can be cut further. Triage goes on with the first that still fails."""
        yield from ()

    @abstractmethod
    def edited(self, case: Case) -> Subject | None:
        """The same kind of subject around another case, or None if it cannot be changed in that way."""

    def without(self, names: Collection[str]) -> Subject | None:
        """What is left when these top-level bindings are cut out, if anything is."""
        cut = edits.without(self.case, names)
        return self.edited(cut) if cut else None

    def up_to(self, names: Sequence[str]) -> Subject | None:
        """The part that computes these top-level bindings and returns them, if it can stand alone."""
        try:
            return self.edited(reference.retyped(edits.pruned(edits.returning(self.case, names))))
        except BadInput:
            return None  # One is no data, or has a size that only another step gives.

    def reduce(self, problem: Problem, place: tuple[int, int] | None) -> None:
        """Offer smaller cases to the problem. `place` is that of the failure's verdict."""
        reducer.reduce(problem, place)

    # How it is written.

    @abstractmethod
    def source(self, path: str, tvm: ProbedInstall) -> Source: ...

    def _with_additions(self, source: Source) -> Source:
        return replace(source, additions=self.additions) if self.additions else source

    def script(self, tvm: ProbedInstall, failure: Verdict, seconds: float) -> str:
        """A script that shows the failure. `seconds` is the limit for a timeout."""
        return repro.script(self.source(failure.path, tvm), self.case, failure, seconds * self.patience)

    @abstractmethod
    def files(self) -> Files:
        """What `difftest run` takes to run it again, by name. The first is the file to name."""

    def spec_file(self) -> Files:
        """For `--spec`, beside a module's file, which holds neither its schedule nor its target."""
        spec = self.case.spec
        if not schedules.is_scheduled(spec) and targets.named(spec.target) is targets.HOST:
            return {}
        return {"spec.json": documents.dumps(spec.to_json()) + "\n"}

    def notes(self, session: Session, tvm: ProbedInstall, failure: Verdict) -> list[str]:
        """What the reader of a finding must know about this subject."""
        calls = [
            name for opaque in self.case.program.opaques() if not opaque.independent for name in opaque.calls
        ]
        notes = [self.origin] if self.origin else []
        if self.additions:
            notes.append("It is right without your own pass.")
        if calls and failure.status.startswith("wrong"):
            names = ", ".join(dict.fromkeys(calls))
            notes.append(
                f"There is no independent reference for {names}: its expected values are TVM's own, with no pass."
            )
        return notes
