"""A compile spec that a user wrote: the checks that need the installs, and what it makes of a user's file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from difftest.base.errors import BadInput, unknown
from difftest.catalog.targets import parse_target
from difftest.generate import groups
from difftest.inputs.userfiles import Module
from difftest.ir.case import Case
from difftest.ir.outcome import dialect_of
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS
from difftest.oracle import precision
from difftest.runner.probing import ProbedInstall
from difftest.runner.refusals import refusal, target_refusal
from difftest.runner.session import spec_for


def check_spec(spec: Spec, where: Mapping[ProbedInstall, Sequence[str]]) -> None:
    """A name that no install has is the user's slip."""
    for p in spec.passes:
        offered = [name for tvm in where for name in tvm.facts["passes"].get(p.dialect, ())]
        if offered and p.name not in offered:
            raise unknown(f"{p.dialect} pass", p.name, offered)
    for name in set(spec.excluded_ops) - OPS.keys():
        raise unknown("op", name, OPS)
    options = {name for tvm in where for name in tvm.facts["options"]}
    for name in {name for variant, _ in spec.variants() for name, _ in variant.backend_options} - options:
        raise unknown("back-end option", name, options)
    cpu = parse_target(spec.target).get("mcpu")
    for tvm in where:
        if cpu and cpu not in tvm.facts["cpus"]:
            raise unknown("CPU", cpu, tvm.facts["cpus"])
        if reason := target_refusal(spec.target, tvm):
            raise BadInput(f"the target {spec.target!r} cannot run here: {reason}")


def fuzzing_notes(spec: Spec, where: Mapping[ProbedInstall, Sequence[str]]) -> list[str]:
    """Checks a spec for `fuzz`, and says what each dialect refuses of it."""
    check_spec(spec, where)
    for input_set in filter(None, (input_set for _, input_set in spec.variants())):
        groups.program_on(input_set, "", ["abs"])
    notes = (
        f"{dialect_of(path).capitalize()} on {tvm.name} cannot follow the spec: {reason}."
        for variant, _ in spec.variants()
        for tvm, paths in where.items()
        for path in paths
        if (reason := refusal(spec_for(path, variant), tvm, path))
    )
    return list(dict.fromkeys(notes))


def _needs_our_ir(spec: Spec) -> str | None:
    if any(input_set for _, input_set in spec.variants()):
        return "input sets"
    if spec.excluded_ops or spec.start_index is not None or spec.end_index is not None:
        return "limits on which ops fuse"
    lossy = any(own.converts() or precision.approximates(own) for own, _ in spec.variants())
    return "a lower precision" if lossy else None


def compilations(subject: Case | Module, spec: Spec) -> Iterator[Case | Module]:
    """The subject under each variant of the spec."""
    if isinstance(subject, Case):
        yield from groups.cases_of(replace(subject, spec=spec))
    elif setting := _needs_our_ir(spec):
        if subject.lifted is None:
            raise BadInput(
                f"the spec has {setting}, which takes a module that has a reference: {subject.obstacle}"
            )
        yield from groups.cases_of(replace(subject.lifted, spec=spec))
    else:
        for own, _ in spec.variants():
            yield replace(subject, spec=own, lifted=subject.lifted and replace(subject.lifted, spec=own))
