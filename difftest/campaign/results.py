"""The output folder of a run. One process writes to it, and everything is saved as it arrives."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from difftest.campaign.tally import Tally
from difftest.ir import documents
from difftest.ir.errors import BadInput
from difftest.triage.findings import Finding
from difftest.triage.triager import Event, Hit, Pending, Unconfirmed

VERSION = 1
POINT = ("seconds", "cpu_seconds", "programs", "findings", "ops", "passes", "memory_mib")
CHANGES = ("new", "back again", "still there", "fixed")
_MOST_KEPT = 50  # Of unconfirmed failures, and of harness errors.


def default_dir() -> Path:
    stem = Path("difftest-out") / time.strftime("%Y%m%d-%H%M%S")
    return next(place for n in range(10**6) if not (place := Path(f"{stem}-{n}" if n else stem)).exists())


class Results:
    """Use it as a context manager. `announce` is told of each finding as it first appears."""

    def __init__(self, out: Path, announce: Callable[[Finding], None] = lambda _: None) -> None:
        self.out, self.announce = out, announce
        self.tally = Tally()
        self.findings: dict[str, Finding] = {}
        self.pending: dict[str, str] = {}
        self.state: dict[str, Any] = {}  # Whatever a fuzzing run needs in order to go on.
        self.timeline: list[dict[str, float]] = []  # Running totals: see `POINT`.
        self.changes: dict[str, str] = {}  # For a finding's folder, one of `CHANGES`. Empty with no baseline.
        self.fixed: dict[str, Finding] = {}  # By the keys of `changes`. Their files are in `fixed/ID`.
        self.interrupted = False
        self._lock = FileLock(out / ".lock")

    def __enter__(self) -> Results:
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

    def load(self) -> Results:
        """Take up what an earlier run left here. Reading needs no lock."""
        file = self.out / "campaign.json"
        with documents.at(file):
            data = documents.parse(documents.read_text(file))
            documents.check_version(data, "campaign", VERSION)
            documents.record(data, {"version": int, "state": dict, "counts": dict, "hits": dict})
        self.state, self.tally = data["state"], Tally(data["counts"])
        # A finding saved just before a kill may be missing from the record.
        unlisted = (str(f.parent.relative_to(self.out)) for f in self.out.glob("findings/[!.]*/finding.json"))
        for folder, hits in (dict.fromkeys(unlisted, 1) | data["hits"]).items():
            self.findings[folder] = Finding.load(self.out / folder)
            self.findings[folder].hits = hits
        self.pending = {file.stem: "" for file in sorted(self.out.glob("pending/[!.]*.json"))}
        return self

    def save(self) -> None:
        hits = {folder: finding.hits for folder, finding in self.findings.items()}
        record = {"version": VERSION, "state": self.state, "counts": self.tally.counts, "hits": hits}
        documents.write(self.out / "campaign.json", record)

    def finish(self) -> None:
        for finding in self.findings.values():
            finding.save_record(self.out / finding.folder)
        self.save()

    def record(self, event: Event) -> None:
        match event:
            case Finding(folder=folder) | Hit(folder) if folder in self.findings:
                self.findings[folder].hits += 1
            case Finding():
                self.findings[event.folder] = event
                event.save(self.out)
                self.announce(event)
            case Pending(key, None):
                self.pending.pop(key, None)
                (self.out / "pending" / f"{key}.json").unlink(missing_ok=True)
            case Pending(key, case, description) if case:
                self.pending[key] = description
                documents.write(self.out / "pending" / f"{key}.json", case.to_json())
            case Unconfirmed(case, description):
                self.keep("unconfirmed", case.digest, case.to_json(), description)

    def keep(self, kind: str, name: str, case: Any, description: str) -> None:
        """Count something that is no finding, and save the first few."""
        self.tally.totals[kind] += 1
        if self.tally.totals[kind] <= _MOST_KEPT:
            documents.write_text(self.out / kind / f"{name}.txt", description + "\n")
            if case:
                documents.write(self.out / kind / f"{name}.json", case)

    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if not finding.known]

    def exit_code(self) -> int:
        """A failure that there was no time to explain is not green either."""
        if self.tally.totals["harness_errors"]:
            return 3
        if self.new_findings() or self.pending:
            return 1
        return 130 if self.interrupted else 0 if self.tally.compared_anything() else 3

    def to_json(self) -> dict[str, Any]:
        findings = sorted(self.findings.values(), key=lambda finding: (bool(finding.known), finding.id))
        return self.tally.to_json() | {
            "findings": [finding.to_json() for finding in findings],
            "pending": [f"pending/{key}.json" for key in self.pending],
            "interrupted": self.interrupted,
            "seed": self.state.get("seed"),
            "out": str(self.out),
        }
