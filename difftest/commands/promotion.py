"""Turns a finding into an entry of a known-bug list."""

from __future__ import annotations

import re
from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput, at
from difftest.bugs import known
from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.inputs.userfiles import read_case
from difftest.triage.findings import Finding


def promote(folder: Path, corpus: Path | None, name: str | None, cause: str | None, upstream: str) -> Path:
    """Returns the new file. An entry that is there is never replaced."""
    folder = folder.parent if folder.is_file() else folder
    finding = Finding.load(folder)
    if finding.matcher is None or "case.json" not in finding.files:
        raise BadInput(f"{folder}: this finding is of a module that is not in our IR, so it cannot be listed")
    name = name or re.sub(
        r"[._]", "-", "-".join([finding.paths[0], *dict.fromkeys(finding.ops[:3]), finding.id])
    )
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f"{name!r} cannot name a known bug: use letters, digits and dashes")
    with at(folder / "case.json"):
        case = read_case(documents.parse(str(finding.files["case.json"])), None)
    with at(folder / "finding.json"):
        matcher = Matcher.from_json(finding.matcher)
    file = (corpus or known.user_dir()) / f"{name}.json"
    if file.exists():
        raise BadInput(f"{file} is there already; choose another --name")
    bug = KnownBug(name, finding.id, cause or finding.title, tuple(finding.releases), matcher, case, upstream)
    documents.write(file, bug.to_json())
    return file
