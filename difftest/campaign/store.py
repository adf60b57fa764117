"""The folder of a campaign, for the one process that writes it.

A shard's file is the only place where work is counted, and it is replaced in one step. Whatever it names, a
finding or a pending case, is on the disk before it is. So after a kill each task either counts once or runs again.
"""

from __future__ import annotations

import contextlib
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from difftest.base import documents, durable
from difftest.base.errors import BadInput
from difftest.bugs.matchers import Matcher
from difftest.campaign import salvage, shards, timeline
from difftest.campaign.results import SECTIONS, Results, saved_folders
from difftest.campaign.shards import PendingFailure, Shard
from difftest.campaign.tally import Tally
from difftest.campaign.tasks import Done
from difftest.ir.case import digest
from difftest.triage.findings import Finding
from difftest.triage.triager import LearnedMatcher


class Campaign(Results):
    """seen: the digests of the programs checked. searched: the batches that have no more to check.

    failures: those that wait, by key. learned: the matchers from every shard.
    """

    def __init__(
        self,
        out: Path,
        announce: Callable[[Finding], None] = lambda _: None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        super().__init__(out, announce)
        self.say = say
        self.seen: set[str] = set()
        self.searched: set[int] = set()
        self.failures: dict[str, PendingFailure] = {}
        self.learned: list[LearnedMatcher] = []
        self._open: dict[str, Shard] = {}  # A shard that is over is not kept in memory.
        self._changed: set[str] = set()
        self._obsolete: list[Path] = []

    def begin(self, seed: int) -> None:
        """Start afresh. The findings of an earlier run stay where they are, and are no part of this one."""
        self.set_aside("campaign.json", "shards", "pending")
        self.state = {"run": secrets.token_hex(6), "seed": seed, "older": saved_folders(self.out)}
        self.save()

    def resume(self, seed: int) -> None:
        lost = salvage.set_aside_damage(self.out, self.say)
        self.load()
        self.interrupted, self.timeline = False, timeline.complete(self.timeline)
        self._sweep()
        if "run" not in self.state:
            self._migrate(seed)
        if self.state.get("seed") != seed:
            raise BadInput(f"{self.out}: another run has just begun in this folder")
        for name in lost:  # The run must not end green without them.
            with self.outside_batches():
                self.keep(
                    "harness_errors",
                    name,
                    None,
                    f"The finding {name} was damaged, case and all: see damaged/.",
                )

    def _take(self, shard: Shard) -> None:
        super()._take(shard)
        self.seen.update(shard.programs.values())
        self.failures |= shard.failures
        self.learn(shard.learned)
        if shard.searched and shard.index is not None:
            self.searched.add(shard.index)
        if shard.failures or not shard.searched:
            self._open[shard.name] = shard

    def _sweep(self) -> None:
        """Remove what a killed run had half written, and the cases of failures that no shard lists."""
        for draft in (*self.out.glob(".campaign.json.*"), *self.out.glob("*/.*.[0-9]*")):
            if draft.parent != self.out and draft.parent.name not in ("shards", "pending", *SECTIONS):
                continue
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink()
        for file in self.out.glob("pending/*.json"):
            if shards.is_key(file.stem) and file.stem not in self.failures:
                file.unlink()

    def _migrate(self, seed: int) -> None:
        """A folder of version 1, or of `difftest run`, has totals and no shards. The record is replaced last."""
        old = self.state
        self.state = {"run": digest([old, self.tally.counts]), "seed": old.get("seed", seed)}
        self.state["first"] = old.get("next", 0)
        self.rest.tally = Tally(self.tally.counts)
        self.rest.hits.update({folder: finding.hits for folder, finding in self.findings.items()})
        self.rest.learned = learned_from(list(self.findings.values()))
        self.learn(self.rest.learned)
        for name, positions in old.get("open", {}).items():
            self.shard(str(int(name))).programs = dict.fromkeys(positions, "")
        self.save()

    def learn(self, learned: list[LearnedMatcher]) -> None:
        self.learned += [entry for entry in learned if entry not in self.learned]

    def is_searched(self, index: int) -> bool:
        """Batches before `first` were run by a release that kept no shards."""
        return index in self.searched or (index < self.state.get("first", 0) and str(index) not in self._open)

    def shard(self, name: str) -> Shard:
        """A shard that is under way, to be changed. The next `flush` writes it."""
        self._changed.add(name)
        return self._open.setdefault(name, Shard(name))

    def learned_in(self, name: str) -> list[LearnedMatcher]:
        return self._open[name].learned if name in self._open else []

    @property
    def rest(self) -> Shard:
        return self.shard(f"rest-{self.state['run']}")

    def count(self, shard: Shard, counts: Mapping[str, Mapping[str, float]]) -> None:
        shard.tally.add(counts)
        self.tally.add(counts)

    def commit(self, shard: Shard, done: Done) -> None:
        """Count the result of a task."""
        self.count(shard, done.tally.counts)
        for kind, name, case, description in done.kept:
            self.keep(kind, name, case, description)
            shard.tally.totals[kind] += 1
        for finding in done.findings:
            self.add(finding)
        for folder, hits in done.hits.items():
            if found := self.find(folder):
                shard.hits[folder] += hits
                found.hits += hits
        shard.learned += done.learned
        self.learn(done.learned)

    def postpone(self, key: str, failure: PendingFailure, case: object) -> None:
        durable.write(self.pending_file(key), documents.dumps(case) + "\n")
        self.shard(shards.place_of(key)[0]).failures[key] = self.failures[key] = failure
        self.pending[key] = failure.describe()

    def settle(self, key: str) -> None:
        """The failure is explained. Its case stays until its shard says so."""
        if self.failures.pop(key, None):
            del self.shard(shards.place_of(key)[0]).failures[key]
        del self.pending[key]
        self._obsolete.append(self.pending_file(key))

    def close(self, index: int) -> None:
        self.shard(str(index)).searched = True
        self.searched.add(index)

    @contextlib.contextmanager
    def outside_batches(self) -> Iterator[None]:
        """What is recorded inside, as in any `Results`, is counted in this campaign's own shard."""
        counts = {group: Counter(numbers) for group, numbers in self.tally.counts.items()}
        hits = Counter({folder: finding.hits for folder, finding in self.findings.items()})
        yield
        self.rest.tally.add(
            {group: now - counts.get(group, Counter()) for group, now in self.tally.counts.items()}
        )
        self.rest.hits.update(Counter({folder: f.hits for folder, f in self.findings.items()}) - hits)

    def mark(self, seconds: float, cpu_seconds: float, memory_mib: float) -> None:
        """Add time that has been spent, and a point to the timeline."""
        self.count(self.rest, {"totals": {"cpu_seconds": cpu_seconds}})
        self.state["seconds"] = round(self.state.get("seconds", 0) + seconds, 2)
        timeline.extend(self.timeline, timeline.point(self, self.state["seconds"], memory_mib))

    def flush(self) -> None:
        for name in sorted(self._changed):
            shard = self._open[name]
            shard.save(self.out)
            if shard.searched and not shard.failures:
                del self._open[name]
        self._changed.clear()
        while self._obsolete:
            self._obsolete.pop().unlink(missing_ok=True)

    def save(self) -> None:
        self._owns_record = True
        self.flush()
        super().save()


def learned_from(findings: list[Finding]) -> list[LearnedMatcher]:
    return [
        LearnedMatcher(f.folder, Matcher.from_json(f.matcher)) for f in findings if f.matcher and not f.known
    ]
