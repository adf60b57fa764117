"""The committed record of what each release supports, so that a regression cannot pass as unsupported."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from difftest.base import documents, records
from difftest.base.errors import at
from difftest.catalog import releases

VERSION = 1

# For each op and path, the dtypes that the path takes, whether or not it gets them right.
Support = Mapping[str, Mapping[str, list[str]]]


def corpora_dir() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "corpora" if (package / "corpora").is_dir() else package.parent / "corpora"


def baseline(version: str) -> Path | None:
    """The snapshot of the newest release that this version includes. One with Relay speaks only for itself.

    A release that has none yet takes the one before, since probing alone does not find every op.
    """
    newest = releases.included_in(version)
    for release in reversed(releases.RELEASES.values()):
        if newest is None or release.number > newest.number:
            continue
        if release.relay and releases.series(version) != release.number:
            return None
        file = corpora_dir() / "support" / f"{release.name}.json"
        if file.exists():
            return file
    return None


class _SnapshotRecord(records.Record):
    """For each op: paths, and the dtypes that they take. Both are lists with spaces between the names."""

    version: int
    ops: dict[str, dict[str, str]]


def read(file: Path) -> Support:
    with at(file):
        data = documents.read(file)
        records.check_version(data, "support snapshot", VERSION)
        rows = records.convert(data, _SnapshotRecord).ops
    support: dict[str, dict[str, list[str]]] = {op: {} for op in rows}
    for op, row in rows.items():
        for paths, dtypes in row.items():
            support[op] |= dict.fromkeys(paths.split(), dtypes.split())
    return support


def write(file: Path, support: Support) -> None:
    """Paths that take the same dtypes share a line."""
    ops = {}
    for op, row in support.items():
        paths_by_dtypes: dict[str, list[str]] = {}
        for path, dtypes in row.items():
            if dtypes:
                paths_by_dtypes.setdefault(" ".join(dtypes), []).append(path)
        ops[op] = {" ".join(paths): dtypes for dtypes, paths in paths_by_dtypes.items()}
    documents.write(file, {"version": VERSION, "ops": ops})
