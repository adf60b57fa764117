"""How a program is compiled. docs/specs.md describes each setting."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from difftest.base import documents
from difftest.base.documents import at, each
from difftest.base.errors import BadInput, unknown
from difftest.catalog.targets import parse_target
from difftest.ir import call_patterns
from difftest.ir.groups import GROUP_SETTINGS, Group, InputSet, read_settings

VERSION = 1
DIALECTS = ("relax", "relay")
_FUSING = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
# The passes that each pipeline runs before `relax.build`. After `fused`, as after TVM's `zero`, the build legalizes
# again. `target` is `relax.get_default_pipeline`, which does not; so it holds only as a whole, and is never expanded.
PIPELINES = {"default": (), "fused": _FUSING, "target": _FUSING}
# What Relay's builds add at opt level 3.
LEVEL_3_PASSES = (
    "AlterOpLayout", "EliminateCommonSubexpr", "BackwardFoldScaleAxis", "ForwardFoldScaleAxis",
    "CanonicalizeCast", "CanonicalizeOps",
)  # fmt: skip
# The passes inside each dialect's build that it can do without.
OPTIONAL_PASSES = {
    "relax": ("StaticPlanBlockMemory", "RewriteDataflowReshape", "KillAfterLastUse"),
    "relay": ("SimplifyExpr", "SimplifyExprPostAlterOp", "FlattenAtrousConv", *LEVEL_3_PASSES),
}
# These change how `main` is called. `worker.conventions` has a function of the name given for each.
CONVENTIONS = {
    "BundleModelParams": "with_bundled_weights",
    "LiftTransformParams": "with_lifted_weights",
    "LazyGetInput": "with_lazy_weights",
    "LazySetOutput": "with_lazy_outputs",
}
_FUSION = ("excluded_ops", "min_group_size", "max_group_size", "start_index", "end_index")
_RANGES = {
    "opt_level": (0, 4),
    "llvm_opt_level": (0, 3),
    "min_group_size": (1, 10**6),
    "max_group_size": (1, 10**6),
    "start_index": (0, 10**6),
    "end_index": (0, 10**6),
}


@dataclass(frozen=True)
class Pass:
    """A class in `relax.transform` or `relay.transform`. It runs only in its own dialect."""

    dialect: str
    name: str
    args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Spec:
    """`None` leaves a setting to TVM. What is run is one of the `variants`, which have no groups."""

    passes: tuple[Pass, ...] = ()
    pipeline: str = "default"
    opt_level: int | None = None
    llvm_opt_level: int | None = None
    target: str = "llvm"
    disabled_passes: tuple[str, ...] = ()
    fuse: bool | None = None
    serialize: bool = False

    excluded_ops: tuple[str, ...] = ()
    min_group_size: int | None = None
    max_group_size: int | None = None
    start_index: int | None = None
    end_index: int | None = None

    float16: bool = False
    clip_float16: bool = False
    backend_options: tuple[tuple[str, Any], ...] = ()
    groups: tuple[Group, ...] = ()

    def variants(self) -> Iterator[tuple[Spec, InputSet | None]]:
        """One compilation for each input set of each group. A fusion setting turns fusion on."""
        fuse = self.fuse is None and bool(self.options().keys() & set(_FUSION))
        for group in self.groups or (Group(),):
            for input_set in group.input_sets or (None,):
                yield replace(self, groups=(), fuse=fuse or self.fuse, **dict(group.settings)), input_set

    def for_dialect(self, dialect: str) -> Spec:
        """The settings that have an effect in this dialect, with their passes spelled out."""
        return self._by_dialect[dialect]

    @cached_property
    def _by_dialect(self) -> dict[str, Spec]:
        spec = self.expanded()
        return {
            dialect: replace(
                spec,
                passes=tuple(p for p in spec.passes if p.dialect == dialect),
                pipeline=spec.pipeline if dialect == "relax" else "default",
                disabled_passes=tuple(
                    name for name in spec.disabled_passes if name in OPTIONAL_PASSES[dialect]
                ),
            )
            for dialect in DIALECTS
        }

    def expanded(self) -> Spec:
        """The same compilation, with every setting that stands for passes replaced by them."""
        if not self.options():
            return self
        passes = [Pass(dialect, "ToMixedPrecision") for dialect in DIALECTS if self.float16]
        passes += [*self.passes, *(Pass("relax", name) for name in _FUSING if self.pipeline == "fused")]
        if (
            self.fuse
            and self.pipeline != "target"
            and ("relax", "FuseOps") not in [(p.dialect, p.name) for p in passes]
        ):
            passes += [Pass("relax", name) for name in _FUSING if name != "FoldConstant"]
        off = (*self.disabled_passes, *("FuseOps",) * (self.fuse is False))
        return replace(
            self,
            passes=tuple(p for p in passes if p.name not in off),
            pipeline="target" if self.pipeline == "target" else "default",
            float16=False,
            fuse=False if "FuseOps" in off else None,
            disabled_passes=tuple(n for n in off if any(n in names for names in OPTIONAL_PASSES.values())),
        )

    def steps(self, dialect: str) -> tuple[Pass, ...]:
        """Every pass that is applied before the dialect's build."""
        own = self.for_dialect(dialect)
        names = (name for name in PIPELINES[own.pipeline] if name != "FuseOps" or own.fuse is not False)
        return (*own.passes, *(Pass(dialect, name) for name in names))

    def running(self, dialect: str) -> set[str]:
        """The passes that run on top of those of a default build."""
        implied = LEVEL_3_PASSES if dialect == "relay" and (self.opt_level or 0) >= 3 else ()
        return {*(p.name for p in self.steps(dialect)), *implied} - set(self.disabled_passes)

    def converts(self) -> bool:
        """Whether some pass converts float32 to float16."""
        return any(p.name == "ToMixedPrecision" for p in self.expanded().passes)

    def convention(self) -> str | None:
        return next((CONVENTIONS[p.name] for p in self.passes if p.name in CONVENTIONS), None)

    def options(self) -> dict[str, Any]:
        """The settings other than passes that differ from the default."""
        return {
            name: value for name, default in _DEFAULTS.items() if (value := getattr(self, name)) != default
        }

    def setting(self, name: str) -> Any:
        """A setting as JSON would hold it, or None if there is no such setting."""
        value = getattr(self, name, None)
        return (
            dict(value or ())
            if name == "backend_options"
            else list(value)
            if isinstance(value, tuple)
            else value
        )

    def size(self) -> int:
        """How much there is to take away. An opt level stands for several passes, so it counts as more than one."""
        spec = self.expanded()
        words = sum(len(v) if isinstance(v, tuple) else len(str(v).split()) for v in spec.options().values())
        return (
            words
            + sum(1 + len(p.args) for p in spec.passes)
            + (spec.opt_level is not None)
            + len(PIPELINES[spec.pipeline])
        )

    def simpler(self) -> Iterator[Spec]:
        """Each spec with one setting fewer, or with passes in place of the pipeline or the opt level."""
        for name, value in self.options().items():
            yield replace(self, **{name: _DEFAULTS[name]})
            if isinstance(value, tuple) and len(value) > 1:
                yield from (replace(self, **{name: _less(value, i)}) for i in range(len(value)))  # type: ignore[arg-type]
        words = tuple(self.target.split())
        yield from (replace(self, target=" ".join(_less(words, i))) for i in range(1, len(words)))
        # From the last, since a pass may require those before it.
        yield from (replace(self, passes=_less(self.passes, i)) for i in reversed(range(len(self.passes))))
        if self.pipeline == "target":
            yield replace(self, pipeline="fused")
        for name in LEVEL_3_PASSES if self.opt_level == 3 else ():
            yield replace(self, opt_level=None, passes=(*self.passes, Pass("relay", name)))

    def to_json(self) -> dict[str, Any]:
        options = {name: self.setting(name) for name in self.options()}
        nested = {
            "passes": [{"dialect": p.dialect, "name": p.name, "args": dict(p.args)} for p in self.passes],
            "fusion": {name: options.pop(name) for name in _FUSION if name in options},
            "groups": [group.to_json() for group in self.groups],
        }
        return {"version": VERSION, **options, **{name: part for name, part in nested.items() if part}}

    @staticmethod
    def from_json(data: object) -> Spec:
        if isinstance(data, dict) and "version" in data:
            documents.check_version(data, "spec", VERSION)
            for name in data.keys() & set(_FUSION):
                raise BadInput(f"{name} belongs inside the field 'fusion'")
            data = {name: value for name, value in data.items() if value is not None}
        kinds = {
            "passes": list,
            "pipeline": str,
            "opt_level": object,
            "llvm_opt_level": object,
            "target": str,
        }
        kinds |= {"disabled_passes": list, "fuse": bool, "serialize": bool, "fusion": dict, "groups": list}
        record = documents.record(data, {"version": int}, kinds | GROUP_SETTINGS)
        with at("fusion"):
            fusion = documents.record(record.get("fusion", {}), {}, dict.fromkeys(_FUSION, object))
        given = {
            name: value
            for name, value in (record | fusion).items()
            if name in _DEFAULTS and value is not None
        }
        readers = {
            "disabled_passes": documents.identifier,
            "excluded_ops": documents.string,
            "groups": Group.from_json,
        }
        given |= {name: each(given[name], name, read) for name, read in readers.items() if name in given}
        spec = Spec(
            each(record.get("passes", []), "passes", _read_pass), **given | dict(read_settings(record))
        )
        _check(spec)
        return spec


_DEFAULTS: dict[str, Any] = {f.name: f.default for f in fields(Spec)[1:]}


def _less(items: tuple[Any, ...], index: int) -> tuple[Any, ...]:
    return items[:index] + items[index + 1 :]


def _check(spec: Spec) -> None:
    if spec.pipeline not in PIPELINES:
        raise unknown("pipeline", spec.pipeline, PIPELINES)
    for name, (low, high) in _RANGES.items():
        number = getattr(spec, name)
        if number is not None and not (type(number) is int and low <= number <= high):
            raise BadInput(f"{name} must be a whole number from {low} to {high}")
    for first, last in (("min_group_size", "max_group_size"), ("start_index", "end_index")):
        if getattr(spec, last) is not None and (getattr(spec, first) or 0) > getattr(spec, last):
            raise BadInput(f"{first} is greater than {last}")
    parse_target(spec.target)
    own = replace(spec, disabled_passes=()).expanded().passes
    spare = {*(name for names in OPTIONAL_PASSES.values() for name in names), *(p.name for p in own)}
    for name in set(spec.disabled_passes) - spare:
        raise BadInput(
            f"disabled_passes takes only the spec's own and those that a build can do without: {unknown('pass', name, spare)}"
        )
    if any(variant.clip_float16 and not variant.float16 for variant, _ in spec.variants()):
        raise BadInput("clip_float16 needs float16")


def _read_pass(data: object) -> Pass:
    record = documents.record(data, {"dialect": str, "name": str}, {"args": dict})
    if record["dialect"] not in DIALECTS:
        raise unknown("dialect", record["dialect"], DIALECTS)
    args = record.get("args", {})
    # Names go into repro scripts as they are.
    if not re.fullmatch(r"[A-Z]\w*", record["name"], re.ASCII):
        raise BadInput(f"{record['name']!r} is not the name of a pass")
    for name in args:
        documents.identifier(name)
    if record["name"] == call_patterns.PASS:
        call_patterns.check(args.get("patterns"))
    return Pass(record["dialect"], record["name"], args)
