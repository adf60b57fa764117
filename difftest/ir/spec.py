"""How a program is compiled."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from difftest.ir import documents
from difftest.ir.errors import BadInput, unknown

VERSION = 1
DIALECTS = ("relax", "relay")
# The passes that each pipeline runs before `relax.build`. `fused` is TVM's CPU pipeline.
PIPELINES = {
    "default": (),
    "fused": ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR"),
}


@dataclass(frozen=True)
class Pass:
    """A class in `relax.transform` or `relay.transform`. It runs only in its own dialect."""

    dialect: str
    name: str
    args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Spec:
    """`None` leaves a setting to TVM.

    passes: applied in order, before the build.
    pipeline: `fused` builds Relax through the CPU pipeline, which folds constants and fuses.
    opt_level: that of TVM's PassContext.
    llvm_opt_level: that of the target.
    """

    passes: tuple[Pass, ...] = ()
    pipeline: str = "default"
    opt_level: int | None = None
    llvm_opt_level: int | None = None

    def for_dialect(self, dialect: str) -> Spec:
        """The settings that have an effect in this dialect."""
        passes = tuple(p for p in self.passes if p.dialect == dialect)
        return replace(self, passes=passes, pipeline=self.pipeline if dialect == "relax" else "default")

    def expanded(self) -> Spec:
        """The same compilation, with the pipeline spelled out as passes."""
        own = tuple(Pass("relax", name) for name in PIPELINES[self.pipeline])
        return replace(self, passes=self.passes + own, pipeline="default")

    def options(self) -> dict[str, Any]:
        """The settings other than passes that differ from the default."""
        return {f.name: getattr(self, f.name) for f in fields(self)[1:] if getattr(self, f.name) != f.default}

    def simpler(self) -> Iterator[Spec]:
        """Each spec with one setting fewer."""
        for name in self.options():
            yield replace(self, **{name: getattr(Spec(), name)})
        for i in range(len(self.passes)):
            yield replace(self, passes=self.passes[:i] + self.passes[i + 1 :])

    def to_json(self) -> dict[str, Any]:
        passes = [{"dialect": p.dialect, "name": p.name, "args": dict(p.args)} for p in self.passes]
        return {"version": VERSION, **({"passes": passes} if passes else {}), **self.options()}

    @staticmethod
    def from_json(data: object) -> Spec:
        record = documents.record(data, {"version": int}, {f.name: object for f in fields(Spec)})
        documents.check_version(record, "spec", VERSION)
        pipeline = record.get("pipeline", "default")
        if pipeline not in list(PIPELINES):
            raise unknown("pipeline", pipeline, PIPELINES)
        # Relay's level 4 turns on approximate math, which the reference's bounds do not allow for.
        for name in ("opt_level", "llvm_opt_level"):
            level = record.get(name)
            if level is not None and not (type(level) is int and 0 <= level <= 3):
                raise BadInput(f"{name} must be a whole number from 0 to 3")
        passes = documents.each(record.get("passes", []), "passes", _read_pass)
        return Spec(passes, pipeline, record.get("opt_level"), record.get("llvm_opt_level"))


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
    return Pass(record["dialect"], record["name"], args)
