"""Known bugs: each is a case file with a `bug` section that says how to recognise the bug."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.documents import at, each, string
from difftest.base.errors import BadInput, unknown
from difftest.base.memo import kept_with
from difftest.ir.case import Case
from difftest.ir.outcome import BUILT_ON, PATHS, SYMPTOMS, dialect_of
from difftest.ops.facts import matches
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs
from difftest.runner.session import spec_for
from difftest.runner.snapshots import corpora_dir

VERSION = 1
CLASSES = ("defect", "unimplemented", "unsettled")


@kept_with
def _names_by_op(case: Case) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for binding in case.program.walk():
        names.setdefault(binding.op, []).append(binding.name)
    return names


@dataclass(frozen=True)
class Matcher:
    """A failure matches if it is on one of `paths`, with one of `symptoms`, and all else here holds.

    triggers: patterns of facts (see `ops.facts`), of which some binding must fit one.
    message: a regular expression to be found in an error's text.
    difference: one to be found in the text of a round trip that is not equal.
    passes: these are all in the spec. options: these settings of the spec have one of these values.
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

    @cached_property
    def ops(self) -> frozenset[str] | None:
        """The ops that the triggers can fit, or None if they can fit any."""
        named = [re.search(r"(?:^| )op=(\S+)", trigger) for trigger in self.triggers]
        return frozenset(op for found in named if found for op in found[1].split("|")) if all(named) else None

    def covers(self, path: str) -> bool:
        """A bug of an executor is also one of the paths that are built on it."""
        return path in self.paths or BUILT_ON.get(path) in self.paths

    def _path_of(self, verdict: Verdict) -> str:
        """What fails before the paths part is the VM's failure too, whichever path tells of it."""
        shared = verdict.precedes_path and not self.covers(verdict.path)
        return f"{dialect_of(verdict.path)}.vm" if shared else verdict.path

    def applies(self, case: Case, path: str) -> bool:
        if not self.covers(path):
            return False
        if not self.passes and not self.options:
            return True
        spec = spec_for(path, case.spec)
        settings = all(spec.setting(name) in values for name, values in self.options.items())
        return settings and set(self.passes) <= spec.running(dialect_of(path))

    def culprits(self, case: Case) -> set[str]:
        """The bindings, at any depth, that fit a trigger."""
        kept = vars(case).setdefault("_culprits", {})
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
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in asdict(self).items()
            if value
        }

    @staticmethod
    def from_json(data: object) -> Matcher:
        optional = {"triggers": list, "message": str, "passes": list, "options": dict, "broad": bool}
        record = documents.record(data, {"paths": list, "symptoms": list}, optional | {"difference": str})
        lists = {
            key: each(record.get(key, []), key, string) for key in ("paths", "symptoms", "triggers", "passes")
        }
        for kind, choices in (("path", PATHS), ("symptom", SYMPTOMS)):
            if not lists[f"{kind}s"]:
                raise BadInput(f"there must be a {kind}")
            for name in set(lists[f"{kind}s"]) - set(choices):
                raise unknown(kind, name, choices)
        texts, options = (
            {key: record.get(key, "") for key in ("message", "difference")},
            record.get("options", {}),
        )
        for key, text in texts.items():
            try:
                re.compile(text)
            except re.error as error:
                raise BadInput(f"{key}: {error}") from None
        if not all(isinstance(values, list) for values in options.values()):
            raise BadInput("each of the options must be a list of values")
        by_message = texts["message"] and set(lists["symptoms"]) <= {"error", "crash"}
        # A pass may write what cannot be read back.
        by_pass = (lists["passes"] or texts["difference"]) and lists["symptoms"] == ("round-trip",)
        if not all(map(str.strip, lists["triggers"])) or not (lists["triggers"] or by_message or by_pass):
            raise BadInput(
                "a matcher needs a trigger, or for an error a message; this one would hide every failure"
            )
        fields: dict[str, Any] = {"options": options, "broad": record.get("broad", False), **texts, **lists}
        return Matcher(**fields)


@dataclass(frozen=True, eq=False)
class KnownBug:
    """name: that of its file. id: that of the finding that its reproducer is. versions: releases affected.

    source: the file and function of TVM's that would have to change.
    same_as: the name of the main entry, if this one has the same cause.
    """

    name: str
    id: str
    cause: str
    versions: tuple[str, ...]
    matcher: Matcher
    reproducer: Case
    upstream: str = ""
    kind: str = "defect"
    source: str = ""
    same_as: str = ""

    @cached_property
    def case(self) -> Case:
        """The reproducer, checked when first needed."""
        with at(f"known bug {self.name}"):
            return reference.validated(self.reproducer)

    def to_json(self) -> dict[str, Any]:
        bug = {
            "version": VERSION,
            "id": self.id,
            "cause": self.cause,
            "kind": self.kind,
            "versions": list(self.versions),
        }
        notes = {"upstream": self.upstream, "source": self.source, "same_as": self.same_as}
        bug |= {key: note for key, note in notes.items() if note} | {"matcher": self.matcher.to_json()}
        case = self.reproducer.to_json()
        return {"format": case["format"], "version": case["version"], "bug": bug} | case


def read(file: Path) -> KnownBug | None:
    """The known bug in a case file, or None if the case has no `bug` section."""
    with at(file):
        data = documents.read(file)
        case = Case.from_json(data)
        if "bug" not in data:
            return None
        with at("bug"):
            documents.check_version(data["bug"], "known bug", VERSION)
            required = {"version": int, "id": str, "cause": str, "versions": list, "matcher": dict}
            optional = {"upstream": str, "kind": str, "source": str, "same_as": str}
            bug = documents.record(data["bug"], required, optional)
            if bug.get("kind", "defect") not in CLASSES:
                raise unknown("kind", bug["kind"], CLASSES)
            with at("matcher"):
                matcher = Matcher.from_json(bug["matcher"])
            versions = each(bug["versions"], "versions", string)
    return KnownBug(
        file.stem,
        bug["id"],
        bug["cause"],
        versions,
        matcher,
        case,
        bug.get("upstream", ""),
        bug.get("kind", "defect"),
        bug.get("source", ""),
        bug.get("same_as", ""),
    )


def user_dir() -> Path:
    return installs.home() / "known"


def _files(places: Iterable[Path]) -> Iterable[Path]:
    for place in places:
        yield from sorted(place.rglob("*.json")) if place.is_dir() else [place]


def load(extra: Sequence[Path] = ()) -> list[KnownBug]:
    """The built-in list, the user's own, and any others. A later entry replaces one of the same name."""
    places = [corpora_dir() / "known", *([user_dir()] if user_dir().is_dir() else []), *extra]
    return list({bug.name: bug for bug in map(read, _files(places)) if bug}.values())
