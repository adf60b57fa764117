"""The output folder of a command. One process writes to it, and everything is saved as it arrives."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from filelock import FileLock, Timeout

from difftest.base import documents, durable, records
from difftest.base.errors import BadInput, at
from difftest.campaign import shards
from difftest.campaign.shards import Shard
from difftest.campaign.tally import Count, Counts, Tally
from difftest.subjects.subject import CASE_FILE, Files, Subject
from difftest.triage.events import Event, Hit, Pending, Unconfirmed
from difftest.triage.findings import Finding

VERSION = 2
POINT = ("seconds", "cpu_seconds", "programs", "findings", "ops", "passes", "memory_mib")
CHANGES = ("new", "back again", "still there", "fixed")
SECTIONS = ("findings", "fixed", "known", "inherited")
MOST_KEPT = 50  # Of unconfirmed failures, and of harness errors.


def default_dir() -> Path:
    stem = Path("difftest-out") / time.strftime("%Y%m%d-%H%M%S")
    place, number = stem, 0
    while place.exists():
        number += 1
        place = Path(f"{stem}-{number}")
    return place


def stored_case(subject: Subject) -> Any:
    """The subject as a case file's data, or None if it cannot be one."""
    text = subject.files().get(CASE_FILE)
    return text and documents.parse(str(text))


def saved_folders(out: Path) -> list[str]:
    records = (file for section in SECTIONS for file in out.glob(f"{section}/[!.]*/finding.json"))
    return sorted(str(file.parent.relative_to(out)) for file in records)


class Results:
    """To write, use it as a context manager. `announce` is told of each finding as it first appears.

    findings, fixed: by their folders. The second holds those that the install under test lacks.
    pending: what each unexplained failure looks like, by the name of its file.
    changes: for a finding's folder, one of `CHANGES`. It is empty if there was nothing to compare with.
    timeline: running totals, with the keys of `POINT`.
    state: whatever a campaign needs in order to go on.
    """

    def __init__(self, out: Path, announce: Callable[[Finding], None] = lambda _: None) -> None:
        self.out, self.announce = out, announce
        self.tally = Tally()
        self.findings: dict[str, Finding] = {}
        self.fixed: dict[str, Finding] = {}
        self.pending: dict[str, str] = {}
        self.changes: dict[str, str] = {}
        self.timeline: list[dict[str, float]] = []
        self.state: dict[str, Any] = {}
        self.interrupted = False
        self._owns_record = self._finished = False
        self._lock = FileLock(out / ".lock")

    def __enter__(self) -> Self:
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise BadInput(f"{self.out}: another run is writing to this folder") from None
        except OSError as error:
            raise BadInput(f"{self.out}: cannot write there: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def load(self) -> Self:
        """Take up what a run left here, or has written so far. Reading needs no lock."""
        data = read_record(self.out)
        self.state, self.timeline = data["state"], data.get("timeline", [])
        self.changes, self.interrupted = data.get("changes", {}), data.get("interrupted", False)
        hits = Counter[str]()
        if "run" in self.state:  # The record's own counts are only a summary, and may be behind.
            for shard in shards.read_all(self.out):
                self._take(shard)
                hits.update(shard.hits)
        else:
            self.tally, hits = Tally(data["counts"]), Counter(data["hits"])
        # A finding is saved before it is counted, so a kill may have come in between.
        unlisted = set(saved_folders(self.out)) - set(self.state.get("older", ()))
        for folder in (*hits, *sorted(unlisted - hits.keys())):
            if not re.fullmatch(r"(findings|fixed|known|inherited)/(?!\.\.?$)[^/]+", folder):
                raise BadInput(f"{self.out}: {folder!r} is not the folder of a finding")
            if (self.out / folder).exists():  # The user may have thrown it away.
                finding = Finding.load(self.out / folder)
                finding.hits = hits.get(folder, 0 if "run" in self.state else 1)
                self._register(finding)
        for file in sorted(self.out.glob("pending/[!.]*.json")):
            if not shards.is_key(file.stem):
                self.pending[file.stem] = "not yet explained"
        self._owns_record = True
        self.classify()
        return self

    def _take(self, shard: Shard) -> None:
        self.tally.add(shard.tally.counts)
        self.pending |= {key: failure.describe() for key, failure in shard.failures.items()}

    def _register(self, finding: Finding) -> None:
        section = self.fixed if finding.fixed else self.findings
        section[finding.folder] = finding

    def find(self, folder: str) -> Finding | None:
        return self.findings.get(folder) or self.fixed.get(folder)

    def classify(self) -> None:
        """Work out `changes`. `state["baseline"]` says, by id, what each finding of the baseline was there."""
        if (before := self.state.get("baseline")) is None and not self.state.get("against"):
            return
        names = {"open": "still there", "fixed": "back again", None: "new"}
        live = {f.id: f for f in self.findings.values() if not f.is_old}
        self.changes = {f.folder: names[(before or {}).get(id_)] for id_, f in live.items()}
        for finding in self.fixed.values():
            if before is None or (before.get(finding.id) == "open" and finding.id not in live):
                self.changes[finding.folder] = "fixed"

    def set_aside(self, *entries: str) -> None:
        """Move what an earlier campaign left here to `earlier/`."""
        if present := [entry for entry in entries if (self.out / entry).exists()]:
            place = next(p for n in count(1) if not (p := self.out / "earlier" / f"campaign-{n}").exists())
            place.mkdir(parents=True)
            for entry in present:
                (self.out / entry).rename(place / entry)

    def save(self) -> None:
        if not self._owns_record and (self.out / "shards").exists():
            self.set_aside("campaign.json", "shards")
        self._owns_record = True
        self.classify()
        # A kill leaves no word, so every save before the last says that more is to come.
        self.state |= {"finished": self._finished, "saved": int(time.time())}
        record = {
            "version": VERSION,
            "state": self.state,
            "interrupted": self.interrupted,
            "counts": self.tally.counts,
            "hits": {folder: finding.hits for folder, finding in (self.findings | self.fixed).items()},
            "changes": self.changes,
            "timeline": self.timeline,
        }
        durable.write(self.out / "campaign.json", documents.dumps(record) + "\n")

    def finish(self) -> None:
        for finding in (self.findings | self.fixed).values():
            finding.save_record(self.out / finding.folder)
        self._finished = True
        self.save()

    def add(self, finding: Finding, quietly: bool = False) -> None:
        """Save a finding unless it is here already. This counts no hit."""
        if not self.find(finding.folder):
            finding.hits = 0
            finding.save(self.out)
            self._register(finding)
            if finding.folder in self.state.get("older", ()):
                self.state["older"].remove(finding.folder)
            if not quietly:
                self.announce(finding)

    def record(self, event: Event) -> None:
        match event:
            case Finding():
                self.add(event)
                self.record(Hit(event.folder))
            case Hit(folder) if finding := self.find(folder):
                finding.hits += 1
            case Pending(key, None):
                self.pending.pop(key, None)
                self.pending_file(key).unlink(missing_ok=True)
            case Pending(key, subject, description) if subject:
                files = subject.files()
                if CASE_FILE in files:
                    self.pending[key] = description
                    documents.write_text(self.pending_file(key), files[CASE_FILE])
                else:
                    self.keep_reduced(files)
            case Unconfirmed(subject, description):
                self.keep("unconfirmed", subject.case.digest, stored_case(subject), description)

    def keep_reduced(self, files: Files) -> None:
        """The best so far of a reduction that `pending/` cannot hold."""
        for name, content in files.items():
            documents.write_text(self.out / "reduced" / name, content)

    def pending_file(self, key: str) -> Path:
        return self.out / "pending" / f"{key}.json"

    def keep(self, kind: str, name: str, case: Any, description: str) -> None:
        """Count something that is no finding, and save the first few."""
        self.tally.totals[kind] += 1
        if self.tally.totals[kind] <= MOST_KEPT:
            documents.write_text(self.out / kind / f"{name}.txt", description + "\n")
            if case:
                documents.write(self.out / kind / f"{name}.json", case)

    def new_findings(self) -> list[Finding]:
        """Those that fail a job: neither known bugs, nor inherited, nor there in the baseline."""
        self.classify()
        old = {folder for folder, change in self.changes.items() if change == "still there"}
        return [f for folder, f in self.findings.items() if not f.is_old and folder not in old]

    def exit_code(self) -> int:
        """A failure that there was no time to explain is not green either."""
        if self.tally.totals["harness_errors"]:
            return 3
        if self.new_findings() or self.pending:
            return 1
        if self.interrupted:
            return 130
        return 0 if self.tally.compared_anything() else 3

    def to_json(self) -> dict[str, Any]:
        self.classify()
        findings = sorted(
            self.findings.values(), key=lambda finding: (bool(finding.known), finding.inherited, finding.id)
        )
        return self.tally.to_json() | {
            "findings": [f.to_json() | {"change": self.changes.get(f.folder)} for f in findings],
            "fixed": [f.to_json() for folder, f in sorted(self.fixed.items()) if folder in self.changes],
            "pending": [f"pending/{key}.json" for key in self.pending],
            "interrupted": self.interrupted,
            "seed": self.state.get("seed"),
            "out": str(self.out),
        }


class _State(msgspec.Struct):
    """The entries of `state` that are read back. It may have others."""

    seed: int = 0
    run: str = ""
    options: dict[str, Any] = {}
    builds: dict[str, str] = {}
    baseline: dict[str, str] = {}
    older: list[str] = []
    parts: list[str] = []
    standing: list[str] = []
    seconds: Count = 0
    until: Count | None = None
    finished: bool = True
    saved: Annotated[int, msgspec.Meta(ge=0, lt=2**35)] = 0
    unfinished_parts: list[str] = []
    passes: list[str] = []
    importer_ops: list[str] = []
    no_known: bool = False
    # Of version 1, or of a folder that was converted from it.
    first: int = 0
    next: int = 0
    open: dict[str, list[int]] = {}


class _CampaignRecord(records.Record):
    version: int
    state: _State
    counts: Counts
    hits: dict[str, int]
    timeline: list[dict[str, Count]] = []
    changes: dict[str, str] = {}
    interrupted: bool = False


def read_record(out: Path) -> dict[str, Any]:
    """`campaign.json`, of any version. It stays plain data, since `state` is written back as it is."""
    file = out / "campaign.json"
    with at(file):
        data = documents.read(file)
        records.check_version(data, "campaign", VERSION)
        records.convert(data, _CampaignRecord)
        documents.check_finite(data)
    return dict(data)
