"""Which paths a case is meant for."""

from __future__ import annotations

from collections.abc import Iterable

from difftest.catalog import paths
from difftest.ir import frameworks
from difftest.ir.case import Case


def kind_of(case: Case) -> str:
    """The `takes` of the paths that it is meant for."""
    return frameworks.of_program(case.program) or paths.PROGRAMS


def paths_for(case: Case, names: Iterable[str]) -> list[str]:
    kind = kind_of(case)
    return [name for name in names if paths.named(name).takes == kind]
