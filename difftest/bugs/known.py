"""Known bugs: each is a case file with a `bug` section that says how to recognise the bug."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from difftest.base import documents, records
from difftest.base.errors import BadInput, at, unknown
from difftest.bugs import spelling
from difftest.bugs.matchers import Matcher
from difftest.catalog.releases import RELEASES
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.runner import installs
from difftest.runner.snapshots import corpora_dir

# Version 2 lets a range stand for releases, and a group for paths. What is written here spells both out.
VERSION, _WRITTEN_VERSION = 2, 1
CLASSES = ("defect", "unimplemented", "unsettled")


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
            "version": _WRITTEN_VERSION,
            "id": self.id,
            "cause": self.cause,
            "kind": self.kind,
            "versions": list(self.versions),
        }
        notes = {"upstream": self.upstream, "source": self.source, "same_as": self.same_as}
        bug |= {key: note for key, note in notes.items() if note}
        bug["matcher"] = self.matcher.to_json()
        case = self.reproducer.to_json()
        # The section comes before the program, where a reader meets it first.
        return {"format": case["format"], "version": case["version"], "bug": bug} | case


class _BugRecord(records.Record):
    version: int
    id: str
    cause: str
    versions: list[str]
    matcher: dict[str, Any]
    upstream: str = ""
    kind: str = "defect"
    source: str = ""
    same_as: str = ""


def _releases_in(version: str) -> list[str]:
    """A range such as `>=0.25` takes in each release that is added later, until the entry is given an end."""
    if not version.startswith((">", "<")):
        return [version]
    try:
        return list(SpecifierSet(version).filter(RELEASES))
    except InvalidSpecifier:
        raise BadInput(f"{version!r} is not a range of releases such as '>=0.25,<0.27'") from None


def read(file: Path) -> KnownBug | None:
    """The known bug in a case file, or None if the case has no `bug` section."""
    with at(file):
        data = documents.read(file)
        case = Case.from_json(data)
        if data.get("bug") is None:
            return None
        with at("bug"):
            records.check_version(data["bug"], "known bug", VERSION)
            bug = records.convert(data["bug"], _BugRecord)
            if bug.kind not in CLASSES:
                raise unknown("kind", bug.kind, CLASSES)
            with at("matcher"):
                matcher = Matcher.from_json(bug.matcher)
                spelling.check(matcher, case.spec)
            versions = tuple(release for version in bug.versions for release in _releases_in(version))
    return KnownBug(
        file.stem, bug.id, bug.cause, versions, matcher, case, bug.upstream, bug.kind, bug.source, bug.same_as
    )


def user_dir() -> Path:
    return installs.home() / "known"


def _files(places: Iterable[Path]) -> Iterator[Path]:
    for place in places:
        if not place.is_dir():
            yield place
            continue
        for file in sorted(place.rglob("*.[jJ][sS][oO][nN]")):
            # Such as macOS's ._NAME.json, an editor's lock, or a copy in .ipynb_checkpoints.
            is_hidden = any(part.startswith(".") for part in file.parts[len(place.parts) :])
            if not is_hidden and not file.is_dir():
                yield file


def load(extra: Sequence[Path] = ()) -> list[KnownBug]:
    """The built-in list, the user's own, and any others. A later entry replaces one of the same name."""
    places = [corpora_dir() / "known"]
    if user_dir().is_dir():
        places.append(user_dir())
    by_name = {}
    for file in _files([*places, *extra]):
        if bug := read(file):
            by_name[bug.name] = bug
    return list(by_name.values())
