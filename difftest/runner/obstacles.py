"""The one answer to "why can this not run here?". What TVM refuses only as it runs is in `oracle.refusals`."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from difftest.catalog import paths, pipelines, schedules, spellings, targets
from difftest.catalog.targets import parse_target
from difftest.ir import call_patterns, frameworks
from difftest.ir.case import Case
from difftest.ir.spec import Pass, Spec
from difftest.languages import kernel, support
from difftest.oracle import precision, preconditions, reference
from difftest.runner import tools
from difftest.runner.probing import ProbedInstall

_LINUX_NAMES = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm"}


def _plain(feature: str) -> str:
    return re.sub(r"[_.-]", "", _LINUX_NAMES.get(feature, feature))


@cache
def _host_features() -> frozenset[str]:
    try:
        flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        flags = None
    return frozenset(map(_plain, flags[1].split() if flags else ()))


def of_target(text: str, tvm: ProbedInstall) -> str | None:
    """Code with an instruction that this CPU lacks would crash, through no fault of TVM's."""
    if (record := targets.named(text)) is not targets.HOST:
        if not tvm.has_schedules:
            return f"the target {record.name} needs TVM 0.25 or later"
        return tools.why_missing(record)
    target = parse_target(text)
    if "mcpu" in target and target["mcpu"] not in tvm.survey.cpus:
        return f"this TVM's LLVM has no CPU named {target['mcpu']} of this machine's kind"
    wanted = [*tvm.survey.cpus.get(target.get("mcpu", ""), "").split()]
    wanted += [feature[1:] for feature in target.get("mattr", ()) if feature[0] == "+"]
    lacking = [feature for feature in wanted if _plain(feature) not in _host_features()]
    return f"this machine's CPU lacks {', '.join(lacking)}" if lacking else None


def offered(spec: Spec, tvm: ProbedInstall) -> Spec:
    """The spec less the settings that `of_spec` would name because this install, or this machine, lacks them."""
    is_optional = spec.target not in targets.TARGETS  # Generation drew it, and nobody asked for it.
    return replace(
        spec,
        passes=tuple(p for p in spec.passes if tvm.offers(p)),
        backend_options=tuple(option for option in spec.backend_options if option[0] in tvm.survey.options),
        pipeline="fused" if spec.pipeline == "target" and not tvm.survey.target_pipeline else spec.pipeline,
        target="llvm" if is_optional and of_target(spec.target, tvm) else spec.target,
    )


def _of_pass(step: Pass, tvm: ProbedInstall) -> str | None:
    if not tvm.offers(step):
        return f"this TVM has no {step.name}"
    if step.name == call_patterns.PASS:
        for op in call_patterns.ops_in(step.args.get("patterns", [])):
            if f"relax.{op}" not in tvm.survey.registered:
                return f"a pattern names {op}, which this TVM lacks"
    return None


def of_spec(spec: Spec, path: str, tvm: ProbedInstall) -> str | None:
    """Why the install, the path or this machine cannot follow the settings that reach the path."""
    record, spec = paths.named(path), pipelines.spec_for(path, spec)
    if spec.opt_level == 0 and record.no_opt_level_0:
        return record.no_opt_level_0
    if targets.named(spec.target) is not targets.HOST and not record.any_target:
        return f"{path} builds only for this CPU"
    if schedules.is_scheduled(spec) and record.takes != paths.SCHEDULES:
        return f"{path} takes no schedule"
    if spec.min_group_size and record.dialect == "relay":
        return "Relay fuses inside its build, which has no least group size"
    if spec.pipeline == "target" and not tvm.survey.target_pipeline:
        return "this TVM has no pipeline for each target"
    for step in spec.passes:
        if reason := _of_pass(step, tvm):
            return reason
    if len(pipelines.conventions(spec)) > 1:
        return "only one pass may change main's signature"
    for name, _ in spec.backend_options:
        if name not in tvm.survey.options:
            return f"this TVM has no option {name}"
    return of_target(spec.target, tvm)


def _of_opaques(case: Case) -> str | None:
    return next((failure.refusal for failure in reference.opaque_failures(case) if failure.refusal), None)


def _of_spelling(case: Case, path: str, written: bool) -> str | None:
    spelling = pipelines.spec_for(path, case.spec).spelling
    if not spelling:
        return None
    if not written:
        return "a module of your own is spelled as you wrote it"
    return spellings.obstacle(case.program, spelling)


def of_importer(path: str, tvm: ProbedInstall) -> str | None:
    if path in tvm.survey.importers:
        return None
    package = paths.named(path).takes
    if tvm.install.pinned:
        return f"{tvm.name} has no {package}; `difftest tvm add {tvm.name}` adds it"
    return f"{tvm.name} has no {package}; install it with `{tvm.install.python} -m pip install {package}`"


def _of_model(case: Case, tvm: ProbedInstall) -> str | None:
    if case.spec.spelling:
        return "a model is spelled by its importer"
    if precision.lowers_precision(case.spec):
        return "the error of a framework's op at a lower precision is not known"
    for binding in case.program.walk():
        if binding.attrs.get(frameworks.OPSET, 0) > tvm.survey.newest_opset:
            return f"the onnx of {tvm.name} ends at opset {tvm.survey.newest_opset}"
    return None


def _below_the_graph(case: Case) -> str | None:
    program, spec = case.program, case.spec
    if spec.one_kernel and (reason := kernel.obstacle(program)):
        return reason
    target = targets.named(spec.target)
    if pipelines.halves(spec) and "float16" in target.lacks:
        return f"{target.name} cannot take float16: {target.lacks['float16']}"
    lacking = support.target_obstacles(program, target)
    return next(iter(lacking.values()), None) or schedules.obstacle(program, spec)


def of_case(case: Case, path: str, tvm: ProbedInstall, written: bool = True) -> str | None:
    """Why the path cannot take the case, if it cannot. Without `written`, TVM gets a user's own text for it."""
    record, framework = paths.named(path), frameworks.of_program(case.program)
    if (framework or record.kind is paths.Kind.IMPORTER) and record.takes != framework:
        return f"it is a model of {framework}" if framework else "an importer takes only a model"
    if framework:
        return (
            of_importer(path, tvm)
            or of_spec(case.spec, path, tvm)
            or _of_model(case, tvm)
            or _below_the_graph(case)
        )
    return (
        of_spec(case.spec, path, tvm)
        or _of_opaques(case)
        or _of_spelling(case, path, written)
        or _below_the_graph(case)
        or preconditions.obstacle(case.program, pipelines.spec_for(path, case.spec), paths.dialect_of(path))
        or precision.obstacle(case)
        or support.program_obstacle(case.program, path, tvm.abilities, written)
    )
