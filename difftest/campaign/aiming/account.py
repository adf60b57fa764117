"""What an aimed run has exercised of the change."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from difftest.campaign.aiming.aims import Aim, Sort
from difftest.campaign.aiming.change import Change, Part
from difftest.campaign.aiming.diffs import CPP, PYTHON
from difftest.campaign.aiming.watch import RAN, RAN_AT_IMPORT
from difftest.campaign.tally import Tally

EXERCISED = "aims"  # A group of a tally: the compared programs that exercised each aim.


def key_of(aim: Aim) -> str:
    return f"{aim.sort}:{aim.name}"


@dataclass(frozen=True)
class Account:
    """watched: whether the workers could be watched, which those on other machines cannot."""

    change: Change
    tally: Tally
    watched: bool = True

    def exercised(self, aim: Aim) -> int:
        return self.tally.counts[EXERCISED][key_of(aim)]

    def _watched_lines(self, part: Part) -> list[int]:
        """One that runs only while TVM is imported, such as a factory's, does its work through what it made."""
        counts, lines = self.tally.counts, []
        for line, _ in part.statements if self.watched else ():
            key = f"{part.file}:{line}"
            if counts[RAN][key] or not counts[RAN_AT_IMPORT][key]:
                lines.append(line)
        return lines

    def _of_part(self, part: Part) -> dict[str, Any]:
        ran, lines = self.tally.counts[RAN], self._watched_lines(part)
        programs = ran[part.key]
        if is_inferred := not programs and len(lines) < max(len(part.statements), 1):
            programs = max(map(self.exercised, part.aims), default=0)
        return {
            "name": part.name,
            "aims": [aim.name for aim in part.aims],
            "programs": programs,
            "observed": not is_inferred,
            "lines_not_run": [line for line in lines if not ran[f"{part.file}:{line}"]],
            "not_aimed_at": part.obstacles,
        }

    def _why_unreached(self, file: str, parts: list[Part]) -> str:
        if not parts:
            is_source = file.endswith((*PYTHON, *CPP))
            return "it holds none of the compiler's code" if is_source else "it is no source file"
        if any(part.aims for part in parts):
            watched = any(map(self._watched_lines, parts))
            return (
                "no program ran the edited lines"
                if watched
                else "no program was compared on what it implements"
            )
        obstacles = Counter(f"{name}: {why}" for part in parts for name, why in part.obstacles.items())
        return "; ".join(list(obstacles)[:3]) or "no op, pass or path leads to it"

    def _of_file(self, file: str, parts: list[Part]) -> dict[str, Any]:
        rows = list(map(self._of_part, parts))
        programs = max([self.tally.counts[RAN][file], *(row["programs"] for row in rows)])
        reason = None if programs else self._why_unreached(file, parts)
        return {"file": file, "programs": programs, "why_unreached": reason, "functions": rows}

    def to_json(self) -> dict[str, Any]:
        change = self.change
        aims: dict[str, dict[str, int]] = {sort.value: {} for sort in Sort}
        for aim in change.weights():
            aims[aim.sort][aim.name] = self.exercised(aim)
        parts: dict[str, list[Part]] = {file: [] for file in change.files}
        for part in change.parts:
            parts[part.file].append(part)
        files = [self._of_file(file, own) for file, own in parts.items()]
        return {
            "tvm": change.tvm,
            "tree": str(change.root),
            "base": change.base,
            "reached": any(row["programs"] for row in files),
            "aims": aims,
            "files": files,
            "unreached": [row["file"] for row in files if not row["programs"]],
            "unbuilt": list(change.unbuilt),
        }
