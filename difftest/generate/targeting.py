"""Moves a generated case to another target."""

from __future__ import annotations

from dataclasses import replace

from difftest.catalog import pipelines, schedules, targets
from difftest.ir.case import Case


def for_target(case: Case, name: str) -> Case:
    """The case less the settings that were drawn for another kind of machine."""
    target, spec = targets.TARGETS[name], case.spec
    if target is targets.HOST and targets.named(spec.target) is target:
        return case  # It keeps any options that it has for this CPU.
    spec = schedules.fitted(case.program, replace(spec, target=name))
    if pipelines.conventions(spec) or (target.threads and not schedules.is_scheduled(spec)):
        # A GPU's build has passes of its own, which take a module that is not yet lowered.
        spec = replace(spec, passes=(), pipeline="default", fuse=None)
    return replace(case, spec=spec)
