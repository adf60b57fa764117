"""How a program is compiled, as data, and its JSON. docs/specs.md describes each setting.

What the settings come to in passes is in `catalog.pipelines`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from difftest.base import documents, records
from difftest.base.errors import BadInput, unknown
from difftest.ir import call_patterns, traces
from difftest.ir.groups import Group, GroupRecord, InputSet, SettingsRecord

VERSION = 1
DIALECTS = ("relax", "relay")
# Other ways to write a program in Relax: see `catalog.spellings`.
Spelling = Literal[
    "unknown-rank", "unknown-sizes", "unknown-dtype", "named-operands", "symbolic-operands", "tupled-results"
]
# A file holds these settings inside its field `fusion`.
_FUSION = ("excluded_ops", "min_group_size", "max_group_size", "start_index", "end_index")


@dataclass(frozen=True)
class Pass:
    """A class in `relax.transform` or `relay.transform`, with its arguments. It runs only in its own dialect.

    In the dialect `tir` it is a step of a schedule: see `ir.traces`.
    """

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
    check_bounds: bool = False
    one_kernel: str | None = None
    spelling: Spelling | None = None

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
        fuse = self.fuse
        if fuse is None and not self.options().keys().isdisjoint(_FUSION):
            fuse = True
        for group in self.groups or (Group(),):
            for input_set in group.input_sets or (None,):
                yield replace(self, groups=(), fuse=fuse, **dict(group.settings)), input_set

    def options(self) -> dict[str, Any]:
        """The settings other than passes that differ from the default."""
        changed = {}
        for name, default in DEFAULTS.items():
            if getattr(self, name) != default:
                changed[name] = getattr(self, name)
        return changed

    def setting(self, name: str) -> Any:
        """A setting as JSON would hold it, or None if there is no such setting."""
        if name == "backend_options":
            return dict(self.backend_options)
        value = getattr(self, name, None)
        return list(value) if isinstance(value, tuple) else value

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"version": VERSION}
        fusion: dict[str, Any] = {}
        for name in self.options():
            if name in _FUSION:
                fusion[name] = self.setting(name)
            else:
                data[name] = self.setting(name)
        if self.passes:
            data["passes"] = [
                {"dialect": p.dialect, "name": p.name, "args": dict(p.args)} for p in self.passes
            ]
        if fusion:
            data["fusion"] = fusion
        if self.groups:
            data["groups"] = [group.to_json() for group in self.groups]
        return data

    @staticmethod
    def from_json(data: object) -> Spec:
        """Read the form only. `catalog.pipelines.check` says whether the settings can be followed."""
        if isinstance(data, dict) and "version" in data:
            records.check_version(data, "spec", VERSION)
            for name in _FUSION:
                if name in data:
                    raise BadInput(f"{name} belongs inside the field 'fusion'")
            data = {name: value for name, value in data.items() if value is not None}
        record = records.convert(data, _SpecRecord)
        return Spec(
            passes=records.each(record.passes, "passes", _read_pass),
            pipeline=record.pipeline,
            opt_level=record.opt_level,
            llvm_opt_level=record.llvm_opt_level,
            target=record.target,
            disabled_passes=records.each(record.disabled_passes, "disabled_passes", records.identifier),
            fuse=record.fuse,
            serialize=record.serialize,
            check_bounds=record.check_bounds,
            one_kernel=record.one_kernel,
            spelling=record.spelling,
            groups=records.each(record.groups, "groups", Group.read),
            **_read_fusion(record.fusion),
            **record.settings(),
        )


DEFAULTS: dict[str, Any] = {f.name: f.default for f in fields(Spec) if f.name != "passes"}

_GroupSize = Annotated[int, Meta(ge=1, le=10**6)]
_Index = Annotated[int, Meta(ge=0, le=10**6)]


class _PassRecord(records.Record):
    dialect: str
    name: str
    args: dict[str, Any] = {}


class _FusionRecord(records.Record):
    excluded_ops: tuple[str, ...] | None = None
    min_group_size: _GroupSize | None = None
    max_group_size: _GroupSize | None = None
    start_index: _Index | None = None
    end_index: _Index | None = None


class _SpecRecord(SettingsRecord):
    version: int
    passes: list[_PassRecord] = []
    pipeline: str = "default"
    opt_level: Annotated[int, Meta(ge=0, le=4)] | None = None
    llvm_opt_level: Annotated[int, Meta(ge=0, le=3)] | None = None
    target: str = "llvm"
    disabled_passes: list[str] = []
    fuse: bool | None = None
    serialize: bool = False
    check_bounds: bool = False
    one_kernel: Literal["select", "branch"] | None = None
    spelling: Spelling | None = None
    fusion: _FusionRecord | None = None
    groups: list[GroupRecord] = []


def _read_fusion(record: _FusionRecord | None) -> dict[str, Any]:
    given = records.given(record) if record else {}
    for first, last in (("min_group_size", "max_group_size"), ("start_index", "end_index")):
        if last in given and given.get(first, 0) > given[last]:
            raise BadInput(f"{first} is greater than {last}")
    return given


def _read_pass(record: _PassRecord) -> Pass:
    if record.dialect == traces.DIALECT:
        records.identifier(record.name)
        traces.check(record.args)
    elif record.dialect not in DIALECTS:
        raise unknown("dialect", record.dialect, (*DIALECTS, traces.DIALECT))
    # Names go into repro scripts as they are.
    elif not re.fullmatch(r"[A-Z]\w*", record.name, re.ASCII):
        raise BadInput(f"{record.name!r} is not the name of a pass")
    for name in record.args:
        records.identifier(name)
    documents.check_finite(record.args)
    if record.name == call_patterns.PASS:
        call_patterns.check(record.args.get("patterns"))
    return Pass(record.dialect, record.name, record.args)
