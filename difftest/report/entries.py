"""One finding, as a report shows it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.catalog.paths import PATHS
from difftest.ir.case import Case
from difftest.ir.text import show_case
from difftest.report.text import clipped, counted
from difftest.triage.findings import Finding

# In the order in which a reader should meet them.
GROUPS = ("new", "back again", "fixed", "still there", "inherited", "known")
FAILING = GROUPS[:2]

_MOST_OPS = 6
_LONGEST_PROGRAM = 20_000
_LONGEST_REPRO = 100_000


class Comparison(NamedTuple):
    """indices: those of the elements shown, if the message has them."""

    expected: str
    actual: str
    indices: str = ""


@dataclass(frozen=True)
class Entry:
    """group: one of `GROUPS`. folder: where its files are, within the output folder.
    retried: it is from the baseline, and was run again.
    """

    finding: Finding
    group: str
    folder: str
    retried: bool = False

    @property
    def name(self) -> str:
        return self.finding.known or self.finding.id

    @property
    def never_folded(self) -> bool:
        return self.finding.symptom == "crash" and self.group != "fixed"

    @property
    def is_unchecked(self) -> bool:
        """Carried over from the baseline, with nothing in this run to say that it still fails."""
        return self.group == "still there" and not (self.finding.hits or self.retried)

    @property
    def evidence(self) -> str:
        if self.group == "fixed":
            return "now passes"
        if self.is_unchecked:
            return "not run again"
        return "failed again" if self.retried and not self.finding.hits else counted(self.finding.hits, "hit")

    @property
    def culprits(self) -> str:
        finding = self.finding
        ops = finding.ops[:_MOST_OPS]
        if len(finding.ops) > _MOST_OPS:
            ops.append(f"{len(finding.ops) - _MOST_OPS} more")
        text = " + ".join(ops) or "main"
        if finding.conditions:
            text += f" ({', '.join(finding.conditions)})"
        return f"{text} after {', '.join(finding.passes)}" if finding.passes else text

    @property
    def gist(self) -> str:
        """One line on what is wrong. For a known bug, that is its cause."""
        finding = self.finding
        text = finding.blame[0] if finding.known and finding.blame else finding.message
        return clipped(" ".join(text.split()), 240)

    @cached_property
    def program(self) -> str:
        """A case as difftest's text. A user's own module is already text."""
        name, content = next(iter(self.finding.files.items()))
        try:
            text = (
                show_case(Case.from_json(documents.parse(str(content))))
                if name.endswith(".json")
                else content
            )
        except BadInput as error:
            text = f"{name} cannot be read: {error}"
        return clipped(str(text).strip(), _LONGEST_PROGRAM)

    @property
    def repro(self) -> str | None:
        """None if it is too large to show. Part of a script would be of no use."""
        script = str(self.finding.files["repro.py"])
        return script if len(script) <= _LONGEST_REPRO else None

    @property
    def comparison(self) -> Comparison:
        symptom, message = self.finding.symptom, self.finding.message
        if not symptom.startswith("wrong"):
            expected = "the same after the round trip" if symptom == "round-trip" else "a result"
            return Comparison(expected, message or symptom)
        parts = re.fullmatch(r"expected (.*?), got (.*?)(?:, at index ([\[\]\d, ]+))?", message, re.DOTALL)
        if not parts:
            return Comparison("the reference's result", message or symptom)
        expected, actual, indices = parts.groups("")
        if expected.startswith("shape"):
            actual = f"shape {actual}"
        return Comparison(expected, actual, indices)

    @property
    def failing_paths(self) -> list[str]:
        """A known bug's paths are its matcher's, and its reproducer was run only on the first."""
        return self.finding.paths[:1] if self.finding.known else self.finding.paths

    @property
    def path_states(self) -> list[tuple[str, str]]:
        states = self.finding.others | dict.fromkeys(self.finding.paths, "not run")
        states |= dict.fromkeys(self.failing_paths, "fails")
        order = {path: place for place, path in enumerate(PATHS)}
        return sorted(states.items(), key=lambda item: order.get(item[0], len(order)))

    def affected_installs(self, versions: Mapping[str, str]) -> list[str]:
        """`versions` has the version of each install in the run. A pinned install is named after its release."""
        finding = self.finding
        names = {finding.tvm}
        for label, state in finding.versions.items():
            if state == "affected":
                names.add(label.rpartition(" (")[0] or label)
        if finding.known:
            # It was not tried on the other installs, so the list's word stands.
            names.update(finding.releases)
            for name, version in versions.items():
                if ".".join(version.split(".")[:2]) in finding.releases:
                    names.add(name)
        return sorted(names)
