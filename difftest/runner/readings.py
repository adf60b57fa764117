"""Has a worker read a module, and lifts what it describes. Every module that we did not write comes through here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from difftest.base.errors import BadInput, Inseparable
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.description import Description
from difftest.ir.dtypes import Array
from difftest.ir.types import Type, parse_type, symbols_given_by, symbols_of
from difftest.languages.lifting import Lifting, lift
from difftest.languages.source import Source
from difftest.oracle import reference
from difftest.runner.dispatch import Dispatcher
from difftest.runner.measuring import Measurer
from difftest.runner.probing import ProbedInstall
from difftest.worker.messages import ModuleRead, Printed, Read


@dataclass(frozen=True)
class Reading:
    """`printed` is empty if TVM cannot print the module. `problem` says why there is no description, if there is none."""

    module: ModuleRead
    printed: str
    description: Description | None
    problem: str

    @property
    def source(self) -> Source:
        return Source(self.module.dialect, self.module.code, tuple(self.module.prerequisites), foreign=True)

    def _param_types(self, inputs: Sequence[Array]) -> list[Type]:
        """Each as it is declared if we have that type, and otherwise that of its value."""
        of_values: list[Type] = [arrays.type_of(array) for array in inputs]
        if self.module.dialect == "relay":
            return of_values  # Relay does not say which of its `Any` dimensions are equal.
        types = [parse_type(p.type) if p.type else other for p, other in zip(self.module.params, of_values)]
        given = set[str]().union(*map(symbols_given_by, types))
        if any(symbols_of(type_) - given for type_ in types):
            raise Inseparable("no parameter gives the size of a symbol")
        return types

    def lifted(
        self, input_sets: Sequence[Sequence[Array]], measurer: Measurer, verbatim: bool = False
    ) -> Case:
        """The module as a case that has been run by the reference. Raises BadInput if it cannot be one."""
        if self.description is None:
            raise Inseparable(self.problem)
        setup = ""
        if self.module.registers:
            # TVMScript reads the source of the first class in a file that has the name, and ours is `Module`.
            setup = re.sub(r"(?<![\w.])Module\b", "UsersModule", self.module.code)
        types = self._param_types(input_sets[0])
        program = lift(
            Lifting(self.description, self.module.dialect, types, measurer.evaluate, setup, verbatim)
        )
        names = [param.name for param in program.main.params]
        return reference.retyped(Case(program, tuple(dict(zip(names, inputs)) for inputs in input_sets)))


def read(
    dispatcher: Dispatcher,
    tvm: ProbedInstall,
    form: str,
    text: str,
    describe: bool = False,
    patience: float = 1,
    entry: str | None = None,
    module: str | None = None,
) -> Reading:
    """Raises BadInput with TVM's complaint and its place."""
    reply = dispatcher.ask(tvm, Read(form, text, describe, entry, module), patience)
    complaint = dispatcher.complaint(tvm, reply.ending) if reply.ending else ""
    found, printed = reply.find(ModuleRead), reply.find(Printed)
    if found is None:
        reason = re.split(r"-->|[(]source.py", complaint)[0].strip()
        raise BadInput(f"{_place_in(complaint)}TVM {tvm.version} cannot read it: {reason[:600]}")
    return Reading(found, printed.text if printed else "", reply.find(Description), complaint)


def _place_in(complaint: str) -> str:
    place = re.search(r"(?:source\.py|from_string)[:,] ?(?:line )?(\d+)(?::(\d+))?", complaint)
    if place is None:
        return ""
    line, column = place.groups()
    return f"line {line}, column {column}: " if column else f"line {line}: "
