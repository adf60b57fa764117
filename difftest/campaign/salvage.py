"""Moves what is damaged in a campaign's folder to `damaged/`, so that the rest can be resumed."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from pathlib import Path

from difftest.base import documents, durable
from difftest.base.errors import BadInput, TooLarge, at
from difftest.bugs.matchers import Matcher
from difftest.campaign import shards
from difftest.campaign.results import SECTIONS, read_record, saved_folders
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.subjects.subject import CASE_FILE
from difftest.triage.findings import Finding


def set_aside(out: Path, entry: Path, error: BadInput, say: Callable[[str], None]) -> None:
    """`entry` is a file or a folder inside `out`."""
    if isinstance(error, TooLarge):
        raise error  # It is whole, and a flag lets it be read.
    places = (out / "damaged" / str(number) / entry.relative_to(out) for number in count(1))
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    entry.rename(place)
    say(f"{error}. It is set aside as {place}.")


def _check_finding(folder: Path) -> None:
    finding = Finding.load(folder)
    with at(folder / "finding.json"):
        if finding.folder != f"{folder.parent.name}/{folder.name}":
            raise BadInput(f"it is the record of {finding.folder}")
        if finding.matcher:
            Matcher.from_json(finding.matcher)
    if CASE_FILE in finding.files:
        with at(folder / CASE_FILE):
            Case.from_json(documents.parse(finding.files[CASE_FILE]))


def _queue_again(out: Path, folder: Path, say: Callable[[str], None]) -> bool:
    """Its batch is over, so nothing else would bring the finding back. False if its case is damaged too."""
    try:
        text = documents.read_text(folder / CASE_FILE)
        case = reference.validated(Case.from_json(documents.parse(text)))
    except BadInput:
        return False
    durable.write(out / "pending" / f"{case.digest}.json", text)
    say(f"The case of {folder} is whole, and will be run again.")
    return True


def set_aside_damage(out: Path, say: Callable[[str], None]) -> list[str]:
    """Gives the ids of the findings that are lost. Only for the process that holds the lock.

    It touches only what belongs to the campaign.
    """
    record, lost = read_record(out), []
    own = set(saved_folders(out)) - set(record["state"].get("older", ()))
    own.update(record["hits"])
    for name in shards.names(out):
        try:
            own.update(shards.read(out, name).hits)
        except BadInput as error:
            set_aside(out, shards.file_of(out, name), error, say)
    for section in SECTIONS:
        for folder in sorted(out.glob(f"{section}/*")):
            if f"{section}/{folder.name}" not in own:
                continue
            try:
                _check_finding(folder)
            except BadInput as error:
                if section == "findings" and not _queue_again(out, folder, say):
                    lost.append(folder.name)
                set_aside(out, folder, error, say)
    return lost
