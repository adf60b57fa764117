"""TVM's sequences of passes, and which passes the settings of a spec come to."""

from __future__ import annotations

from dataclasses import replace

from difftest.base.errors import BadInput, unknown
from difftest.base.memo import kept_with
from difftest.catalog import passes, paths, schedules, targets
from difftest.catalog.passes import TvmPass
from difftest.catalog.targets import parse_target
from difftest.ir.spec import DIALECTS, Pass, Spec

FUSING = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
# The passes that each pipeline runs before `relax.build`. After `fused`, as after TVM's `zero`, the build legalizes
# again. `target` is `relax.get_default_pipeline`, which does not; so it holds only as a whole, and is never expanded.
PIPELINES = {"default": (), "fused": FUSING, "target": FUSING}
# After LegalizeOps, these may come in any order.
ON_KERNELS = ("AttachAttrLayoutFreeBuffers", "SpecializePrimFuncBasedOnCallSite")
CLEANUPS = ("DeadCodeElimination", "CanonicalizeBindings", "EliminateCommonSubexpr", "TopologicalSort")
# The rest of `relax.build`, in which each step needs all before it.
TO_THE_VM = (
    "RewriteDataflowReshape", "ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite",
    "StaticPlanBlockMemory", "LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin",
)  # fmt: skip

_PLAIN = Spec()


def _optional_in_any_build() -> set[str]:
    return {name for dialect in DIALECTS for name in passes.optional(dialect)}


def expanded(spec: Spec) -> Spec:
    """The same compilation, with every setting that stands for passes replaced by them."""
    if not spec.options():
        return spec
    listed = list(spec.passes)
    if spec.float16:
        listed = [Pass(dialect, "ToMixedPrecision") for dialect in DIALECTS] + listed
    if spec.pipeline == "fused":
        listed += [Pass("relax", name) for name in FUSING]
    fuses = spec.pipeline == "target" or any((p.dialect, p.name) == ("relax", "FuseOps") for p in listed)
    if spec.fuse and not fuses:
        listed += [Pass("relax", name) for name in FUSING if name != "FoldConstant"]
    off = list(spec.disabled_passes)
    if spec.fuse is False:
        off.append("FuseOps")
    return replace(
        spec,
        passes=tuple(p for p in listed if p.name not in off),
        pipeline="target" if spec.pipeline == "target" else "default",
        float16=False,
        fuse=False if "FuseOps" in off else None,
        disabled_passes=tuple(name for name in off if name in _optional_in_any_build()),
    )


@kept_with
def _by_dialect(spec: Spec) -> dict[str, Spec]:
    whole, found = expanded(spec), {}
    for dialect in DIALECTS:
        trace = schedules.trace_of(whole) if dialect == "relax" else ()
        found[dialect] = replace(
            whole,
            passes=(*(p for p in whole.passes if p.dialect == dialect), *trace),
            pipeline=whole.pipeline if dialect == "relax" else "default",
            spelling=whole.spelling if dialect == "relax" else None,
            disabled_passes=tuple(name for name in whole.disabled_passes if name in passes.optional(dialect)),
        )
    return found


def for_dialect(spec: Spec, dialect: str) -> Spec:
    """The settings that have an effect in this dialect, with their passes spelled out."""
    return _by_dialect(spec)[dialect]


def spec_for(path: str, spec: Spec) -> Spec:
    """The settings that reach the path."""
    record = paths.named(path)
    return for_dialect(spec, record.dialect) if record.takes_spec else _PLAIN


def steps(spec: Spec, dialect: str) -> tuple[Pass, ...]:
    """Every pass that is applied before the dialect's build, and before any trace."""
    own = for_dialect(spec, dialect)
    listed = [p for p in own.passes if p.dialect == dialect]
    for name in PIPELINES[own.pipeline]:
        if name != "FuseOps" or own.fuse is not False:
            listed.append(Pass(dialect, name))
    return tuple(listed)


def names_on(path: str, spec: Spec) -> list[str]:
    """The names of the passes that are applied on the way to the path."""
    spec = spec_for(path, spec)
    names = [p.name for p in steps(spec, paths.dialect_of(path))]
    if trace := schedules.trace_of(spec):
        # Legalization and fusion only make the kernels that the trace is about.
        return [name for name in names if name not in FUSING] + [step.name for step in trace]
    return names


def running(spec: Spec, dialect: str) -> set[str]:
    """The passes that run on top of those of a default build."""
    names = {p.name for p in steps(spec, dialect)}
    names.update(step.name for step in schedules.trace_of(for_dialect(spec, dialect)))
    if targets.named(spec.target).threads:
        names.update(FUSING)  # A GPU's build fuses.
    if (spec.opt_level or 0) >= 3:
        names.update(passes.added_at_level_3(dialect))
    return names - set(spec.disabled_passes)


@kept_with
def _all_running(spec: Spec) -> list[tuple[str, str]]:
    """Names and not records, since what is kept with a spec is pickled with it."""
    return [(dialect, name) for dialect in DIALECTS for name in running(spec, dialect)]


def running_records(spec: Spec) -> list[TvmPass]:
    """The records of the passes that are `running` in either dialect."""
    return [passes.named(dialect, name) for dialect, name in _all_running(spec)]


def needs_whole_types(step: Pass) -> bool:
    """Whether this Relax pass makes kernels or functions, whose types it must know in full."""
    record = passes.record_of(step)
    is_lowering = step.name in (*FUSING, *ON_KERNELS, *TO_THE_VM) and step.name != "FoldConstant"
    return is_lowering or step.name == "FuseOpsByPattern" or bool(record.convention or record.approximates)


def halves(spec: Spec) -> bool:
    """Whether some pass converts float32 to float16."""
    return any(record.halves for record in running_records(spec))


def conventions(spec: Spec) -> list[TvmPass]:
    """The spec's passes that change how main is called."""
    return [record for record in map(passes.record_of, spec.passes) if record.convention]


def executor_for(path: str, spec: Spec) -> str:
    """The path whose executor does the work. With `serialize`, an executor runs what was written out."""
    if spec.serialize:
        return paths.reload_of(path) or path
    return path


def check(spec: Spec) -> None:
    """Raises BadInput unless a spec from a file names what exists, and its settings fit together."""
    if spec.pipeline not in PIPELINES:
        raise unknown("pipeline", spec.pipeline, PIPELINES)
    parse_target(spec.target)
    schedules.check(spec)
    own = expanded(replace(spec, disabled_passes=())).passes
    spare = _optional_in_any_build() | {p.name for p in own}
    for name in spec.disabled_passes:
        if name not in spare:
            hint = unknown("pass", name, spare)
            raise BadInput(
                f"disabled_passes takes only the spec's own and those that a build can do without: {hint}"
            )
    if any(variant.clip_float16 and not variant.float16 for variant, _ in spec.variants()):
        raise BadInput("clip_float16 needs float16")
