"""A shard: what became of one batch of programs. A campaign's results are the sum of its shards."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from difftest.base import documents, durable, records
from difftest.base.errors import BadInput, at
from difftest.base.limits import MAX_FILE_BYTES
from difftest.bugs.matchers import Matcher
from difftest.campaign.tally import Counts, Tally
from difftest.oracle.verdicts import Verdict
from difftest.runner.session import Route
from difftest.triage.events import describe
from difftest.triage.triager import LearnedMatcher

VERSION = 1
_SUFFIX = ".json.gz"


@dataclass(frozen=True, eq=False)
class PendingFailure:
    """One that waits to be explained. Its case is in `pending/`. `ops` holds the steps of its trace too."""

    tvm: str
    route: Route
    verdicts: tuple[Verdict, ...]
    ops: tuple[str, ...]

    def describe(self) -> str:
        return describe(self.tvm, self.verdicts[0])

    def to_json(self) -> dict[str, Any]:
        kept = ("path", "status", "stage", "message", "place")
        return asdict(self) | {"verdicts": [{key: getattr(v, key) for key in kept} for v in self.verdicts]}


@dataclass
class Shard:
    """name: the batch's number, or `rest-...` for what one campaign did outside its batches.

    programs: the digest of each program checked, by its position. searched: there are no more to check.
    hits: by the finding's folder. failures: by key, in the order of their programs.
    """

    name: str
    programs: dict[int, str] = field(default_factory=dict)
    searched: bool = False
    tally: Tally = field(default_factory=Tally)
    hits: Counter[str] = field(default_factory=Counter)
    failures: dict[str, PendingFailure] = field(default_factory=dict)
    learned: list[LearnedMatcher] = field(default_factory=list)

    @property
    def index(self) -> int | None:
        return int(self.name) if self.name.isdigit() else None

    def progress(self) -> tuple[float, ...]:
        """Of two records of one shard, the later has more of this."""
        return len(self.programs), self.searched, -len(self.failures), self.tally.totals["cpu_seconds"]

    def save(self, out: Path) -> None:
        record = {
            "version": VERSION,
            "programs": self.programs,
            "searched": self.searched,
            "counts": self.tally.counts,
            "hits": self.hits,
            "failures": {key: failure.to_json() for key, failure in self.failures.items()},
            "lessons": [{"folder": folder, "matcher": matcher.to_json()} for folder, matcher in self.learned],
        }
        packed = gzip.compress(json.dumps(record).encode(), compresslevel=6, mtime=0)
        durable.write(file_of(out, self.name), packed)


def file_of(out: Path, name: str) -> Path:
    return out / "shards" / f"{name}{_SUFFIX}"


def is_key(name: str) -> bool:
    """The key of a failure is its shard, its program's position there, and a count."""
    return bool(re.fullmatch(r"\d+-\d+-\d+", name))


def place_of(key: str) -> tuple[str, int, int]:
    name, position, number = key.rsplit("-", 2)
    return name, int(position), int(number)


class _VerdictRecord(records.Record):
    path: str
    status: str
    stage: str
    message: str
    place: tuple[int, int] | None = None


class _FailureRecord(records.Record):
    tvm: str
    route: Route
    verdicts: Annotated[list[_VerdictRecord], Meta(min_length=1)]
    ops: tuple[str, ...]


class _LearnedRecord(records.Record):
    folder: str
    matcher: dict[str, Any]


class _ShardRecord(records.Record):
    version: int
    programs: dict[str, str]
    searched: bool
    counts: Counts
    hits: dict[str, int]
    failures: dict[str, _FailureRecord]
    learned: list[_LearnedRecord] = msgspec.field(name="lessons")


def _failure(record: _FailureRecord) -> PendingFailure:
    verdicts = tuple(Verdict(**records.given(verdict)) for verdict in record.verdicts)
    return PendingFailure(record.tvm, record.route, verdicts, record.ops)


def _parse(name: str, data: Any) -> Shard:
    records.check_version(data, "shard", VERSION)
    record = records.convert(data, _ShardRecord)
    if not all(is_key(key) and place_of(key)[0] == name for key in record.failures):
        raise BadInput("it lists a failure of another shard")
    return Shard(
        name,
        {int(position): digest for position, digest in record.programs.items()},
        record.searched,
        Tally(record.counts),
        Counter(record.hits),
        {key: _failure(failure) for key, failure in record.failures.items()},
        [LearnedMatcher(entry.folder, Matcher.from_json(entry.matcher)) for entry in record.learned],
    )


def read(out: Path, name: str) -> Shard:
    file = file_of(out, name)
    with at(file):
        try:
            with gzip.open(file, "rt") as stream:
                return _parse(name, documents.parse(stream.read(MAX_FILE_BYTES)))
        except (OSError, EOFError, zlib.error, ValueError, TypeError) as error:
            raise BadInput(f"it is damaged ({error}); --resume runs it again") from None


def names(out: Path) -> list[str]:
    found = [file.name.removesuffix(_SUFFIX) for file in out.glob(f"shards/[!.]*{_SUFFIX}")]
    return sorted(found, key=lambda name: (len(name), name))


def read_all(out: Path) -> Iterator[Shard]:
    """One at a time, since together they are large."""
    return (read(out, name) for name in names(out))
