"""One finding, as a report shows it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.catalog.paths import PATHS
from difftest.ir.case import Case
from difftest.ir.text import show_case
from difftest.report.text import clipped, counted
from difftest.triage.findings import Finding

# In the order in which a reader should meet them.
GROUPS = ("new", "back again", "fixed", "still there", "known")
FAILING = GROUPS[:2]

_MOST_OPS = 6
_LONGEST_PROGRAM = 20_000
_LONGEST_REPRO = 100_000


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
    def anchor(self) -> str:
        return re.sub(r"[^\w.-]", "-", self.folder, flags=re.ASCII)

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
        text = " + ".join(ops) or "a program with no op"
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
    def comparison(self) -> tuple[str, str]:
        """What was expected, and what happened."""
        symptom, message = self.finding.symptom, self.finding.message
        if symptom.startswith("wrong") and (
            parts := re.fullmatch(r"expected (.*?), got (.*)", message, re.DOTALL)
        ):
            return parts[1], ("shape " if parts[1].startswith("shape") else "") + parts[2]
        expected = "the same after the round trip" if symptom == "round-trip" else "a result"
        return "the reference's result" if symptom.startswith("wrong") else expected, message or symptom

    @property
    def path_states(self) -> list[tuple[str, str]]:
        states = self.finding.others | dict.fromkeys(self.finding.paths, "fails")
        order = {path: place for place, path in enumerate(PATHS)}
        return sorted(states.items(), key=lambda item: order.get(item[0], len(order)))
