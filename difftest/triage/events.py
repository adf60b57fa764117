"""What triage tells whoever keeps the results."""

from __future__ import annotations

from dataclasses import dataclass

from difftest.oracle.verdicts import Verdict
from difftest.subjects.subject import Subject
from difftest.triage.findings import Finding


@dataclass(frozen=True)
class Hit:
    """One more sighting of the finding that has this folder."""

    folder: str


@dataclass(frozen=True, eq=False)
class Pending:
    """An unexplained failure, as small as it is by now. With `subject` None, it has been dealt with."""

    key: str
    subject: Subject | None
    description: str = ""


@dataclass(frozen=True, eq=False)
class Unconfirmed:
    """A failure that stock TVM did not repeat in a fresh process, or that has an excuse. It is counted, and is no finding."""

    subject: Subject
    description: str


Event = Finding | Hit | Pending | Unconfirmed


def describe(install: str, failure: Verdict) -> str:
    return f"{install} {failure.path}: {failure.describe()}"
