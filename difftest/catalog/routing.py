"""Which paths a case is meant for."""

from __future__ import annotations

from collections.abc import Iterable

from difftest.catalog import paths, schedules, targets
from difftest.ir import frameworks
from difftest.ir.case import Case


def kind_of(case: Case) -> str:
    """The `takes` of the paths that it is meant for."""
    if framework := frameworks.of_program(case.program):
        return framework
    return paths.SCHEDULES if schedules.is_scheduled(case.spec) else paths.PROGRAMS


def paths_for(case: Case, names: Iterable[str]) -> list[str]:
    kind = kind_of(case)
    meant = [name for name in names if paths.named(name).takes == kind]
    if targets.named(case.spec.target) is targets.HOST:
        return meant
    return [name for name in meant if paths.named(name).any_target]
