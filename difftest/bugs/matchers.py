"""A matcher: what a failure must look like to be put down to a certain bug."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta

from difftest.base import records
from difftest.base.errors import BadInput, unknown
from difftest.base.memo import kept_with, memo
from difftest.bugs.effects import EFFECTS
from difftest.catalog import paths, pipelines, schedules
from difftest.ir.case import Case
from difftest.ir.outcome import BY_CHANCE, SYMPTOMS
from difftest.ir.stages import Stage
from difftest.ops.facts import matches
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict


@kept_with
def _names_by_op(case: Case) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for binding in case.program.walk():
        ops = set(binding.op_names)
        if binding.opaque and binding.opaque.meaning:
            ops.add(binding.opaque.meaning[0])
        for op in ops:
            names.setdefault(op, []).append(binding.name)
    return names


@dataclass(frozen=True)
class Matcher:
    """A failure matches if it is on one of `paths`, with one of `symptoms`, and all else here holds.

    triggers: lists of facts (see `ops.facts`), of which some binding must fit one.
    message: a regular expression to be found in an error's text.
    difference: one to be found in the text of a round trip that is not equal.
    passes: these are all in the spec. options: these settings of the spec have one of these values.
    trace: a regular expression to be found in the text of the trace, once that has been cut to what the failure needs.
    gives: what the wrong elements of a culprit's result can be (see `effects`). Triage checks this, since it takes a run.
    broad: the triggers fit far more than the bug does, so generation does not avoid them.
    """

    paths: tuple[str, ...]
    symptoms: tuple[str, ...]
    triggers: tuple[str, ...] = ()
    message: str = ""
    passes: tuple[str, ...] = ()
    options: dict[str, list[Any]] = field(default_factory=dict)
    broad: bool = False
    difference: str = ""
    trace: str = ""
    gives: tuple[str, ...] = ()

    @cached_property
    def ops(self) -> frozenset[str] | None:
        """The ops that the triggers can fit, or None if they can fit any."""
        ops = set[str]()
        for trigger in self.triggers:
            named = re.search(r"(?:^| )op=(\S+)", trigger)
            if named is None:
                return None
            ops.update(named[1].split("|"))
        return frozenset(ops)

    @property
    def may_corrupt_memory(self) -> bool:
        """A stray access gives a wrong value or a crash, as chance has it."""
        return set(BY_CHANCE) <= set(self.symptoms)

    def covers(self, path: str) -> bool:
        """A bug of an executor is also one of the paths that hand it a module that they have made or scheduled."""
        record = paths.named(path)
        hands_on = record.is_derived or record.kind is paths.Kind.SCHEDULE
        return path in self.paths or (hands_on and record.built_on in self.paths)

    def _path_of(self, verdict: Verdict) -> str:
        """What fails before the paths part is the VM's failure too, whichever path tells of it.

        So is a crash while the VM runs the copy that a round trip made.
        """
        is_round_trip = paths.named(verdict.path).kind is paths.Kind.ROUND_TRIP
        crashes_the_vm = is_round_trip and (verdict.status, verdict.stage) == ("crash", Stage.RUN)
        if (verdict.precedes_path or crashes_the_vm) and not self.covers(verdict.path):
            return paths.vm_of(paths.dialect_of(verdict.path))
        return verdict.path

    def applies(self, case: Case, path: str) -> bool:
        if not self.covers(path):
            return False
        if self.trace and not re.search(self.trace, schedules.text(case.spec)):
            return False
        if not self.passes and not self.options:
            return True
        spec = pipelines.spec_for(path, case.spec)
        settings = all(spec.setting(name) in values for name, values in self.options.items())
        return settings and pipelines.running(spec, paths.dialect_of(path)).issuperset(self.passes)

    def culprits(self, case: Case) -> set[str]:
        """The bindings, at any depth, that fit a trigger."""
        kept = memo(case, "culprits")
        if self.triggers not in kept:
            facts, by_op = reference.facts_of(case), _names_by_op(case)
            names = facts if self.ops is None else [name for op in self.ops for name in by_op.get(op, ())]
            kept[self.triggers] = {name for t in self.triggers for name in names if matches(t, facts[name])}
        return set(kept[self.triggers])

    def fits_failure(self, verdict: Verdict) -> bool:
        if verdict.status not in self.symptoms or not self.covers(self._path_of(verdict)):
            return False
        wanted = {"error": self.message, "crash": self.message, "round-trip": self.difference}
        return bool(re.search(wanted.get(verdict.status, ""), verdict.message, re.DOTALL))

    def recognises(self, case: Case, verdict: Verdict) -> bool:
        if not (self.fits_failure(verdict) and self.applies(case, self._path_of(verdict))):
            return False
        return not self.triggers or bool(self.culprits(case))

    def to_json(self) -> dict[str, Any]:
        data = {}
        for key, value in asdict(self).items():
            if value:
                data[key] = list(value) if isinstance(value, tuple) else value
        return data

    @staticmethod
    def from_json(data: object) -> Matcher:
        record = records.convert(data, _MatcherRecord)
        for symptom in record.symptoms:
            if symptom not in SYMPTOMS:
                raise unknown("symptom", symptom, SYMPTOMS)
        for word in record.gives:
            if word not in EFFECTS:
                raise unknown("kind of wrong value", word, EFFECTS)
        for key in ("message", "difference", "trace"):
            try:
                re.compile(getattr(record, key))
            except (re.error, OverflowError, RecursionError) as error:
                raise BadInput(f"{key}: {error}") from None
        by_message = record.message and set(record.symptoms) <= {"error", "crash"}
        # A pass may write what cannot be read back.
        by_pass = (record.passes or record.difference) and record.symptoms == ("round-trip",)
        is_narrow = record.triggers or record.trace or by_message or by_pass
        if not all(map(str.strip, record.triggers)) or not is_narrow:
            raise BadInput(
                "a matcher needs a trigger, or for an error a message; this one would hide every failure"
            )
        return replace(Matcher(**records.given(record)), paths=_spelled_out(record.paths))


class _MatcherRecord(records.Record):
    paths: Annotated[tuple[str, ...], Meta(min_length=1)]
    symptoms: Annotated[tuple[str, ...], Meta(min_length=1)]
    triggers: tuple[str, ...] = ()
    message: str = ""
    passes: tuple[str, ...] = ()
    options: dict[str, list[Any]] = {}
    broad: bool = False
    difference: str = ""
    trace: str = ""
    gives: tuple[str, ...] = ()


def _spelled_out(names: tuple[str, ...]) -> tuple[str, ...]:
    """The paths, with the members of each group in its place."""
    groups, found = paths.groups(), []
    for name in names:
        if name not in groups and name not in paths.PATHS:
            raise unknown("path", name, [*paths.PATHS, *groups])
        found += groups.get(name, [name])
    return tuple(dict.fromkeys(found))
