"""A compile spec that a user wrote: the checks that need the installs, and what it makes of a user's file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from difftest.base.errors import BadInput, unknown
from difftest.catalog.paths import dialect_of, named
from difftest.catalog.targets import TARGETS, parse_target
from difftest.generate import groups
from difftest.ir import frameworks
from difftest.ir.spec import DIALECTS, Pass, Spec
from difftest.ops.registry import OPS
from difftest.oracle import precision
from difftest.runner import obstacles, tools
from difftest.runner.probing import ProbedInstall
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject


def check_spec(spec: Spec, where: Mapping[ProbedInstall, Sequence[str]]) -> None:
    """A name that no install has is the user's slip."""
    for p in spec.passes:
        offered = [name for tvm in where for name in tvm.survey.passes.get(p.dialect, ())]
        if offered and p.name not in offered:
            raise unknown(f"{p.dialect} pass", p.name, offered)
    for name in set(spec.excluded_ops) - OPS.keys():
        raise unknown("op", name, OPS)
    options = {name for tvm in where for name in tvm.survey.options}
    for name in {name for variant, _ in spec.variants() for name, _ in variant.backend_options} - options:
        raise unknown("back-end option", name, options)
    if spec.target in TARGETS:
        tools.require([spec.target])
        return
    cpu = parse_target(spec.target).get("mcpu")
    for tvm in where:
        if cpu and cpu not in tvm.survey.cpus:
            raise unknown("CPU", cpu, tvm.survey.cpus)
        if reason := obstacles.of_target(spec.target, tvm):
            raise BadInput(f"the target {spec.target!r} cannot run here: {reason}")


def fuzzing_notes(spec: Spec, where: Mapping[ProbedInstall, Sequence[str]]) -> list[str]:
    """Checks a spec for `fuzz`, and says what each dialect refuses of it."""
    check_spec(spec, where)
    notes = []
    for variant, input_set in spec.variants():
        if input_set:
            groups.program_on(input_set, "", ["abs"])  # It raises if no program can take these inputs.
        for tvm, paths in where.items():
            for path in paths:
                if reason := obstacles.of_spec(variant, path, tvm):
                    notes.append(
                        f"{dialect_of(path).capitalize()} on {tvm.name} cannot follow the spec: {reason}."
                    )
    return list(dict.fromkeys(notes))


def _needs_our_ir(spec: Spec) -> str | None:
    if any(input_set for _, input_set in spec.variants()):
        return "input sets"
    if spec.one_kernel:
        return "one kernel for the whole program"
    if spec.excluded_ops or spec.start_index is not None or spec.end_index is not None:
        return "limits on which ops fuse"
    lossy = any(precision.lowers_precision(variant) for variant, _ in spec.variants())
    return "a lower precision" if lossy else None


def compilations(subject: Subject, spec: Spec) -> list[Subject]:
    """The subject under each variant of the spec."""
    if isinstance(subject, ModuleSubject):
        setting = _needs_our_ir(spec)
        if setting and frameworks.of_program(subject.case.program):
            raise BadInput(f"the spec has {setting}, which a framework's model cannot take")
        if setting is None:
            return [subject.with_spec(variant) for variant, _ in spec.variants()]
        if calls := [name for opaque in subject.case.program.opaques() for name in opaque.calls]:
            raise BadInput(
                f"the spec has {setting}, which takes a reference for every op, and {calls[0]} has none"
            )
    only = subject.only if isinstance(subject, ModuleSubject | ProgramSubject) else None
    return [ProgramSubject(case, only=only) for case in groups.cases_of(replace(subject.case, spec=spec))]


def _named_passes(
    names: Sequence[str], dialects: Sequence[str], installs: Iterable[ProbedInstall]
) -> list[Pass]:
    """A name applies in each dialect that has it, unless it says which, as in `relay.FoldConstant`."""
    offered = set[tuple[str, str]]()
    for tvm in installs:
        for dialect in dialects:
            offered.update((dialect, name) for name in tvm.survey.passes.get(dialect, ()))
    found = []
    for given in names:
        fitting = [
            Pass(dialect, name) for dialect, name in sorted(offered) if given in (name, f"{dialect}.{name}")
        ]
        if not fitting:
            raise unknown(
                "pass", given, (f"{dialect}.{name}" if "." in given else name for dialect, name in offered)
            )
        found += fitting
    return found


def with_passes(spec: Spec, names: Sequence[str], where: Mapping[ProbedInstall, Sequence[str]]) -> Spec:
    dialects = sorted({dialect_of(path) for paths in where.values() for path in paths})
    return replace(spec, passes=(*spec.passes, *_named_passes(names, dialects or DIALECTS, where)))


def for_passes(
    where: Mapping[ProbedInstall, Sequence[str]], paths_were_named: bool, has_own: bool
) -> dict[ProbedInstall, list[str]]:
    """The paths that apply passes. A user's own pass is for one TVM and dialect: by default, the first install's own."""
    chosen = {}
    for tvm, paths in where.items():
        own = [path for path in paths if named(path).takes_spec]
        if has_own and not paths_were_named:
            return {
                tvm: [path for path in own if dialect_of(path) == ("relay" if tvm.survey.relay else "relax")]
            }
        if own:
            chosen[tvm] = own
    if not chosen:
        raise BadInput("none of the chosen paths applies passes")
    return chosen


def configured(
    subject: Subject,
    spec: Spec | None,
    passes: Sequence[str],
    where: Mapping[ProbedInstall, Sequence[str]],
    on: Sequence[str] = (),
) -> list[Subject]:
    """The subject with `--spec` in place of its own, and each `--pass` added: once for each variant and `--target`."""
    chosen = {tvm: [path for path in subject.paths(tvm) if path in where[tvm]] for tvm in where}
    spec = with_passes(spec or subject.case.spec, passes, chosen)
    check_spec(spec, where)
    if not on:
        return compilations(subject, spec)
    specs = [replace(spec, target=name) for name in dict.fromkeys(on)]
    return [variant for own in specs for variant in compilations(subject, own)]
