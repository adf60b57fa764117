"""Writes the settings of a spec as Python for TVM: the steps before a build, the target and the PassContext."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from difftest.catalog import passes, paths, pipelines, targets
from difftest.catalog.targets import parse_target
from difftest.ir import call_patterns
from difftest.ir.program import Program
from difftest.ir.spec import Pass, Spec
from difftest.ir.stages import Step
from difftest.languages.source import Source, quoted

RETYPING = "UpdateParamType"


def kept_apart(program: Program, spec: Spec) -> frozenset[str]:
    """The bindings that the spec keeps out of fusion. Ops are numbered from 0, in the order of the case file."""
    ops = program.tensor_ops()
    inside = ops[spec.start_index : spec.end_index]
    return frozenset(b.name for b in ops) - {b.name for b in inside if b.op not in spec.excluded_ops}


def _call_pattern(pattern: Any) -> str:
    if pattern in call_patterns.LEAVES:
        return "relax.dpl.wildcard()" if pattern == "*" else "relax.dpl.is_const()"
    operands = ", ".join(map(_call_pattern, pattern[1:]))
    if pattern[0] == "tuple":
        return f"relax.dpl.is_tuple([{operands}])"
    return f"relax.dpl.is_op({quoted('relax.' + pattern[0])})({operands})"


def _argument(name: str, key: str, value: Any) -> str:
    if (name, key) != (call_patterns.PASS, "patterns"):
        return repr(value)
    # MergeCompositeFunctions reads the back end from the part of a name before the dot.
    named = (f'("own.group{i}", {_call_pattern(pattern)})' for i, pattern in enumerate(value))
    return f"[{', '.join(named)}]"


def pass_step(p: Pass) -> Step:
    args = ", ".join(f"{key}={_argument(p.name, key, value)}" for key, value in p.args.items())
    return Step(p.name, f"{p.dialect}.transform.{p.name}({args})")


def calls_target_pipeline(spec: Spec, source: Source, path: str) -> bool:
    """Whether `relax.get_default_pipeline` itself is called. Elsewhere its passes are spelled out, to be edited or copied."""
    is_plain = spec.fuse is None and not (spec.min_group_size or spec.serialize or spec.check_bounds)
    is_on_the_vm = path == paths.vm_of("relax") and targets.named(spec.target) is targets.HOST
    return spec.pipeline == "target" and is_plain and is_on_the_vm and not source.additions.passes


def steps(spec: Spec, source: Source, path: str) -> list[Step]:
    """What is done to the module on its way to the path. `spec` holds only the settings that reach it."""
    if calls_target_pipeline(spec, source, path):
        spec = replace(spec, pipeline="default")
    found = []
    if paths.named(path).kind is not paths.Kind.CONVERTER:  # A converter builds nothing.
        found += [pass_step(Pass(source.dialect, name)) for name in source.prerequisites]
    retyping = [Step(RETYPING, source.retyping)] if source.retyping else []
    for p in pipelines.steps(spec, source.dialect):
        if retyping and pipelines.needs_whole_types(p):
            found.append(retyping.pop())
        if passes.record_of(p).convention:
            found.append(Step("marking weights", "mark_weights", is_pass=False))
        found.append(pass_step(p))
        if p.name == "MergeCompositeFunctions":
            found.append(Step("keeping the groups here", "without_back_ends", is_pass=False))
        if p.name == "FuseOps" and spec.min_group_size:
            found.append(
                Step("unfusing small groups", f"unfuse_below({spec.min_group_size:d})", is_pass=False)
            )
    found += [*retyping, *source.additions.passes]
    if spec.serialize:
        found.append(Step("through JSON", "through_json", is_pass=False))
    return found


def convention(spec: Spec, source: Source) -> str | None:
    """The function of `worker.conventions` by which main must be called, if it is not called as it was written."""
    own = "with_shapes_as_vectors" if source.gives_shapes else None
    return next((record.convention for record in pipelines.conventions(spec)), own)


def runners(spec: Spec, source: Source, path: str) -> dict[str, str]:
    """For each path whose function of `worker.paths` will not do, the expression for the one that will."""
    function = targets.named(spec.target).function or ("fenced" if spec.check_bounds else "")
    if calls_target_pipeline(spec, source, path):
        function = "relax_vm_with_target_pipeline"
    own = {record.name: function for record in paths.PATHS.values() if function and record.any_target}
    return own | dict(source.additions.runners)


def target(spec: Spec) -> dict[str, Any]:
    described = parse_target(spec.target)
    if spec.llvm_opt_level is not None and described["kind"] == "llvm":
        described["opt-level"] = spec.llvm_opt_level
    return described


def context(spec: Spec, source: Source, path: str) -> dict[str, Any]:
    """The arguments of TVM's PassContext."""
    config, dialect = dict(spec.backend_options), source.dialect
    if spec.fuse is False and dialect == "relay":
        # Relay compiles fused functions only, so without fusion each op is a group of its own.
        config["relay.FuseOps.max_depth"] = 1
    elif spec.max_group_size:
        config[f"{dialect}.FuseOps.max_depth"] = spec.max_group_size
    if dialect == "relay" and pipelines.halves(spec):
        config["relay.ToMixedPrecision.keep_orig_output_dtype"] = True
    disabled = list(spec.disabled_passes)
    if spec.pipeline == "target" and not calls_target_pipeline(spec, source, path):
        # That pipeline legalizes once, in its own step, and not again in the build.
        disabled.append("LegalizeOps")
    given = {"opt_level": spec.opt_level, "disabled_pass": disabled or None, "config": config or None}
    return {name: value for name, value in given.items() if value is not None}
