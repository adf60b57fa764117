"""A program in our IR, as a subject. TVM gets it as `languages` writes it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from difftest.base import documents
from difftest.ir import archives, frameworks
from difftest.ir.case import Case
from difftest.languages import importing, support
from difftest.languages.source import Abilities, Additions, Source, fresh_names
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session, source_for
from difftest.subjects import excerpts
from difftest.subjects.subject import CASE_FILE, Files, Subject


@dataclass(frozen=True, eq=False)
class ProgramSubject(Subject):
    """`home` is the install that read it, if it comes from a module. Only that one can take its opaque bindings.

    only: the paths to try it on, if not all.
    """

    case: Case
    home: ProbedInstall | None = None
    patience: float = 1
    origin: str = ""
    additions: Additions | None = None
    only: Collection[str] | None = None

    def check(
        self, session: Session, tvm: ProbedInstall, paths: Sequence[str], route: Route, patience: float = 1
    ) -> list[Verdict]:
        return session.check(tvm, self.case, paths, route, patience * self.patience, additions=self.additions)

    def paths(self, tvm: ProbedInstall) -> list[str]:
        if self.home and self.home.name != tvm.name and self.case.program.opaques():
            return []
        return [path for path in super().paths(tvm) if self.only is None or path in self.only]

    def rewritings(self) -> Iterator[Subject]:
        if self.additions:
            yield replace(self, additions=None, only=None)
        if self.only is not None:
            yield replace(self, only=None)

    def edited(self, case: Case) -> Subject:
        return replace(self, case=case)

    def source(self, path: str, tvm: ProbedInstall) -> Source:
        return self._with_additions(source_for(self.case, path, tvm))

    def files(self) -> Files:
        if opaques := self.case.program.opaques():
            # A case file never holds code.
            return self.module_files(opaques[0].dialect) | self.spec_file()
        return {CASE_FILE: documents.dumps(self.case.to_json()) + "\n"}

    def module_files(self, dialect: str) -> Files:
        """The program as Python that builds its module, and its first set of inputs."""
        program, names = self.case.program, fresh_names(self.case.program)
        if frameworks.of_program(program):
            code = importing.lower(self.case, dialect).code
        else:
            code = support.lower(program, dialect, self.home.abilities if self.home else Abilities()).code
        inputs = {names[name]: array for name, array in self.case.inputs[0].items()}
        return {"module.py": excerpts.standalone(code) + "\n", "inputs.npz": archives.packed(inputs)}
