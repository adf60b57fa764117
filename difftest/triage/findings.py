"""A finding, and its folder: the case, the repro script, a report for TVM's tracker, and the record."""

from __future__ import annotations

import os
import platform
import re
import shutil
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from difftest.base import documents, durable, records
from difftest.base.errors import BadInput, at
from difftest.catalog.paths import dialect_of
from difftest.catalog.targets import HOST

VERSION = 1
INHERITED = "inherited/"


class _FindingFiles(msgspec.Struct):
    """The part of a record that is no field of the finding."""

    case: str


@dataclass
class Finding:
    """paths: those that fail alike. others: what each other path of the dialect did.
    versions: for each install, whether it has the bug.
    blame: sentences on where the fault is. rate: the share of fresh runs that fail.
    matcher: a known-bug matcher that recognises it. known: the name of the known bug that it is.
    fixed: it is gone from the install under test.
    inherited: it was met on an own build, and the nearest pinned release fails in the same way.
    conditions: the dtypes, attributes and oddities that reduction could not take away.
    target: the plainest target that shows it.
    files: the text or bytes of each file in its folder, by name. The first is the subject.
    """

    id: str
    tvm: str
    paths: list[str]
    symptom: str
    ops: list[str]
    passes: list[str]
    message: str
    environment: str
    stage: str = ""
    others: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    releases: list[str] = field(default_factory=list)
    blame: list[str] = field(default_factory=list)
    rate: float = 1.0
    compiles: int = 0
    matcher: dict[str, Any] | None = None
    known: str | None = None
    fixed: bool = False
    inherited: bool = False
    conditions: list[str] = field(default_factory=list)
    hits: int = 1
    target: str = HOST.name
    files: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def folder(self) -> str:
        if self.known:
            return f"known/{self.known}"
        if self.inherited:
            return INHERITED + self.id
        return f"{'fixed' if self.fixed else 'findings'}/{self.id}"

    @property
    def is_old(self) -> bool:
        """TVM had it already, so it fails no run."""
        return bool(self.known) or self.inherited

    @property
    def title(self) -> str:
        ops = " + ".join(self.ops) or "main"
        if self.conditions:
            ops += f" ({', '.join(self.conditions)})"
        passes = f" after {', '.join(self.passes)}" if self.passes else ""
        target = "" if self.target == HOST.name else f" for {self.target}"
        return f"{self.symptom} on {self.paths[0]}{target}: {ops}{passes}"

    def to_json(self) -> dict[str, Any]:
        """An entry of `--json`. File names are relative to the output folder."""
        record = asdict(self)
        case = next(iter(record.pop("files")))
        files = {"case": f"{self.folder}/{case}", "repro": f"{self.folder}/repro.py"}
        return record | {"dialect": dialect_of(self.paths[0]), "flaky": self.rate < 1} | files

    def save_record(self, folder: Path) -> None:
        durable.write(folder / "finding.json", documents.dumps({"version": VERSION, **self.to_json()}) + "\n")

    def save(self, out: Path) -> None:
        """Write the folder whole or not at all. An earlier one, which may hold the user's own input, is set aside."""
        folder = out / self.folder
        draft = folder.with_name(f".{folder.name}.{os.getpid()}")
        try:
            self.save_record(draft)
            for name, content in (self.files | {"issue.md": self.markdown()}).items():
                durable.write(draft / name, content)
            if folder.exists():
                places = (out / "earlier" / f"{folder.name}-{n}" for n in count(1))
                (out / "earlier").mkdir(exist_ok=True)
                folder.rename(next(place for place in places if not place.exists()))
            draft.rename(folder)
            durable.sync_folder(folder.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @staticmethod
    def load(folder: Path) -> Finding:
        with at(folder / "finding.json"):
            data = documents.read(folder / "finding.json")
            records.check_version(data, "finding", VERSION)
            documents.check_finite(data)
            stored = records.convert(data, _FindingFiles)
            finding = records.convert({key: value for key, value in data.items() if key != "files"}, Finding)
            for name in filter(None, (finding.id, finding.known)):
                if "/" in name or name in (".", "..") or not name.isprintable():
                    raise BadInput(f"{name!r} cannot name a folder")
            if not finding.paths:
                raise BadInput("there must be a path")
        for name in (Path(stored.case).name, "repro.py"):
            with at(folder / name):
                finding.files[name] = documents.read_text(folder / name)
        if (folder / "inputs.npz").is_file():
            finding.files["inputs.npz"] = (folder / "inputs.npz").read_bytes()
        return finding

    def markdown(self) -> str:
        """In the layout of TVM's bug template."""
        where = f" in stage `{self.stage}`" if self.stage else ""
        if self.symptom == "round-trip":
            expected = "The module or binary is unchanged by the round trip."
        elif self.symptom.startswith("wrong"):
            expected = "The paths agree with the NumPy reference."
        else:
            expected = "A valid program runs."
        lines = [
            f"# [Bug] {self.title}",
            "### Expected behavior",
            expected,
            "### Actual behavior",
            f"`{self.symptom}`{where} on {', '.join(f'`{path}`' for path in self.paths)}:",
            fenced(self.message or self.symptom),
            "\n".join(f"- {line}" for line in self.notes()),
            "### Environment",
            f"{self.environment}, on {platform.system()} {platform.machine()}",
            "### Steps to reproduce",
            fenced(str(self.files["repro.py"]), "python"),
        ]
        return "\n\n".join(filter(None, lines)) + "\n"

    def notes(self) -> list[str]:
        notes = list(self.blame)
        if self.inherited:
            notes.append("Inherited: the nearest pinned release fails in the same way.")
        if self.rate < 1:
            notes.append(f"Flaky: it fails in {self.rate:.0%} of fresh runs.")
        for heading, states in (("Other paths", self.others), ("Installs", self.versions)):
            groups: dict[str, list[str]] = {}
            for name, state in states.items():
                groups.setdefault(state, []).append(name)
            parts = [f"{state}: {', '.join(names)}" for state, names in groups.items()]
            if parts:
                notes.append(f"{heading}: {'; '.join(parts)}.")
        return notes


def ticks(text: str, least: int) -> str:
    """The backticks around a piece of code in Markdown, so that no text inside can close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str, language: str = "text") -> str:
    return f"{ticks(text, 3)}{language}\n{text.rstrip()}\n{ticks(text, 3)}"
