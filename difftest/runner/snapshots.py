"""The committed record of what each release supports, so that a regression cannot pass as unsupported."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.runner.installs import RELEASES

VERSION = 1

# For each op and path, the dtypes that the path takes, whether or not it gets them right.
Support = Mapping[str, Mapping[str, list[str]]]


def corpora_dir() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "corpora" if (package / "corpora").is_dir() else package.parent / "corpora"


def version_number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def baseline(version: str) -> Path | None:
    """The snapshot of the newest release that this version includes, if its Relay is the same era's."""
    number = version_number(version)
    earlier = [
        r
        for r in RELEASES
        if version_number(r) < number or (version_number(r) == number and "dev" not in version)
    ]
    if not earlier or (earlier[-1] == RELEASES[0] and number != version_number(RELEASES[0])):
        return None
    file = corpora_dir() / "support" / f"{earlier[-1]}.json"
    return file if file.exists() else None


def read(file: Path) -> Support:
    with documents.at(file):
        data = documents.read(file)
        documents.check_version(data, "support snapshot", VERSION)
        ops = documents.record(data, {"version": int, "ops": dict})["ops"]
    return {
        op: {path: types.split() for paths, types in row.items() for path in paths.split()}
        for op, row in ops.items()
    }


def write(file: Path, support: Support) -> None:
    """Paths that take the same dtypes share a line."""
    ops: dict[str, Any] = {}
    for op, row in support.items():
        lists = dict.fromkeys(" ".join(types) for types in row.values() if types)
        ops[op] = {" ".join(path for path in row if " ".join(row[path]) == types): types for types in lists}
    documents.write(file, {"version": VERSION, "ops": ops})
